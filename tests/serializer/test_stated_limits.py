"""The limits of docs/limits.md on what a file holds."""

import numpy as np
import onnx
import pytest
from support.command import DIGITS, refusal, twinrun
from support.models import parse

HEAD = '<ir_version: 10, opset_import: ["": 21]> '


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ngraph.json", "[" * 100_000),
        ("onnx.json", '{"graph":' + '{"node":[{"attribute":[{"g":' * 100_000),
        ("unknown_key.json", '{"label":' + "[" * 100_000),
        ("graphs.onnxtxt", HEAD + "g () => () { y = If <then_branch = " * 100_000),
        ("types.onnxtxt", HEAD + "g (" + "seq(" * 100_000),
        ("graphs.textproto", "graph { " + "node { attribute { g { " * 100_000),
    ],
    ids=lambda value: value[:20],
)
def test_deep_nesting_is_refused(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    line = refusal("run", tmp_path / name)
    assert "limit of 100 levels" in line or "too deep" in line


def test_brackets_in_strings_and_comments_do_not_count(tmp_path):
    node = 'y = Constant <value_string = "\\"' + "(" * 200 + '"> ()'
    (tmp_path / "model.onnxtxt").write_text(f"{HEAD}g () => (string y) {{ # {'[' * 200}\n {node} }}")
    assert "(" * 20 in twinrun("run", tmp_path / "model.onnxtxt").stdout


def test_a_deep_settings_file(tmp_path):
    (tmp_path / "tuned.json").write_text("[" * 100_000)
    assert "limit of 100 levels" in refusal("run", DIGITS / "model.onnx", "--config", tmp_path / "tuned.json")


def test_rank(saved):
    def of_rank(rank):
        return saved(f"(float[{', '.join(['1'] * rank)}] x) => (y) {{ y = Neg(x) }}")

    twinrun("verify", of_rank(64))
    assert "'x' has rank 65; the limit is 64" in refusal("run", of_rank(65))


def test_nodes(tmp_path):
    # Protobuf appends what is repeated: here, empty nodes.
    nodes = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto()] * 1000)).SerializeToString()
    (tmp_path / "model.onnx").write_bytes(parse("(float x) => (y) { y = Neg(x) }").SerializeToString() + nodes * 2000)
    assert "it has 2000001 nodes; the limit is 2000000" in refusal("run", tmp_path / "model.onnx")


def test_a_node_without_an_operator(saved):
    model = parse("(float x) => (y) { y = Neg(x) }")
    model.graph.node[0].op_type = ""
    assert "the node 'y' names no operator" in refusal("run", saved(model))


def test_null_is_not_read_as_zero(tmp_path):
    model = parse("(float[2] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [2], np.array([1, 2.5])))
    onnx.save(model, file := tmp_path / "model.json")
    file.write_text(file.read_text().replace("2.5", "null"))
    assert "null" in refusal("run", file).partition("model.json")[2]
