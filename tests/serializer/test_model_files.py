"""Loading ONNX files: their weights, their order, and what is wrong with them."""

import csv
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.checks import check, check_refused
from support.command import BACKENDS, refusal, shared_folder, twinrun, twinrun_json
from support.models import ints, parse, random

# Large enough for --map-weights to map it.
WEIGHTS = random(200, 100)


def external_model(location, **entries):
    model = parse("() => (y) { y = Neg(w) }")
    tensor = model.graph.initializer.add(
        name="w", data_type=TensorProto.FLOAT, dims=WEIGHTS.shape, data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


def write(file, contents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(contents)
    return file


@pytest.fixture
def output_of(tmp_path):
    def run(*args):
        return np.load(twinrun_json("run", *args, "--output-dir", tmp_path / "out")["outputs"][0]["file"])

    return run


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("offset", [0, 3, 4100])
@pytest.mark.parametrize("options", [(), ("--map-weights",)])
def test_external_data_at_any_offset(tmp_path, output_of, backend, offset, options):
    write(tmp_path / "data/weights", bytes(offset) + WEIGHTS.tobytes() + b"more")
    model = write(tmp_path / "model.onnx", external_model("./data/weights", offset=offset))
    assert np.array_equal(output_of(model, "--backend", backend, *options), -WEIGHTS)


def test_external_data_as_onnx_saves_it(tmp_path, output_of, monkeypatch):
    text = "() => (y) { c = Constant<value = int64[2] {1, 0}>() y = Gather(w, c) }"
    model = parse(text, w=WEIGHTS)
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(ints(1, 0), "c"))
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert np.array_equal(output_of("model.onnx"), WEIGHTS[[1, 0]])


def test_external_data_in_a_hugging_face_cache(tmp_path, output_of):
    write(tmp_path / "blobs/0a", external_model("model.onnx_data"))
    write(tmp_path / "blobs/1b", WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/2c/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/0a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/1b")
    (tmp_path / "latest").symlink_to(snapshot)
    for folder in (snapshot, tmp_path / "latest"):
        assert np.array_equal(output_of(folder / "model.onnx"), -WEIGHTS)


@pytest.mark.parametrize("location", ["../net2/w", "a/../../net2/w", "{root}/net2/w", "link", "folder_link/w"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    weights = write(tmp_path / "net2/w", WEIGHTS.tobytes())
    model = write(tmp_path / "net/model.onnx", external_model(location.format(root=tmp_path)))
    (tmp_path / "net/link").symlink_to(weights)
    (tmp_path / "net/folder_link").symlink_to(weights.parent)
    assert "outside the model's folder" in refusal("run", model)


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("absent.bin", {}, "absent.bin"),
        ("w", {"offset": 4}, "truncated"),
        ("w", {"offset": 2**64 - 4}, "truncated"),
        ("w", {"offset": -4}, "'-4'"),
        ("w", {"length": 4}, "needs 80000 bytes"),
    ],
)
def test_external_data_that_does_not_fit_is_refused(tmp_path, location, entries, words):
    write(tmp_path / "w", WEIGHTS.tobytes())
    line = refusal("run", write(tmp_path / "model.onnx", external_model(location, **entries)))
    assert "tensor 'w'" in line
    assert words in line


def test_unsorted_nodes():
    x = random(3)
    check(parse("(float[3] x) => (y) { y = Sub(b, a) b = Exp(a) a = Neg(x) }"), {"x": x}, np.exp(-x) + x)


def test_a_long_chain_in_reverse_order():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in reversed(range(3001)))
    check(parse(f"(int64[1] v0) => (v3001) {{ {nodes} }}"), {"v0": ints(5)}, ints(-5))


def sparse_model(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model = parse("() => (y, z) { y = Identity(w) }")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(helper.make_node("Constant", [], ["z"], sparse_value=sparse))
    return model


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_and_constants(indices):
    check(sparse_model(indices), {}, [np.float32([[0, 5, 0], [0, 0, 7]])] * 2)


@pytest.mark.parametrize("indices", [[1, 6], [-1, 0], [1], [[0, 1], [0, 3]]])
def test_sparse_indices_are_checked(indices):
    check_refused(sparse_model(indices), {}, "sparse tensor 'w'")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_initializer_that_is_also_an_input_can_be_overridden(tmp_path, output_of, backend):
    onnx.save(parse("(int64[1] w, int64[1] x) => (y) { y = Sub(x, w) }", w=ints(1)), tmp_path / "model.onnx")
    np.save(tmp_path / "input_0.npy", ints(100))
    np.save(tmp_path / "w.npy", ints(30))
    arguments = (tmp_path / "model.onnx", "--input-dir", tmp_path, "--backend", backend)
    assert output_of(*arguments) == [99]
    assert output_of(*arguments, "--input", f"w={tmp_path}/w.npy") == [70]


def test_placeholder_sizes_are_not_one_symbol():
    model = parse("(float[N] a, float[N] b) => (y) { y = Concat<axis = 0>(a, b) }")
    for placeholder in ({"dim_param": "?"}, {"dim_param": "None"}, {"dim_value": -1}):
        for declared in model.graph.input:
            declared.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**placeholder))
        check(model, {"a": np.float32([1]), "b": np.float32([2, 3])}, np.float32([1, 2, 3]))


def test_a_stale_output_shape_is_overruled():
    check(parse("(float[N] x) => (float[1] y) { y = Neg(x) }"), {"x": random(3)}, -random(3))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(float[1] x) => (y) { a = Add(x, y) y = Neg(a) }", "cycle"),
        ("(float[1] x) => (y) { y = Neg(x) y = Abs(x) }", "'y' is written twice"),
        ("(float[1] x, float[1] y) => (y) { y = Neg(x) }", "writes 'y'"),
        ("(float[1] x) => (y) { y = Neg(renamed) }", "'renamed'"),
        ("(float[1] x) => (lost) { y = Neg(x) }", "'lost'"),
        ("(float[1] x) => (y) { y = Neg(x, x) }", "has 2 inputs"),
        ("(float[1] x) => (y) { y = Neg<slope = 2>(x) }", "'slope' is not supported"),
        ("(float[1] x) => (y) { y = Flatten<axis = 0.5>(x) }", "'axis' must be an integer"),
    ],
)
def test_invalid_graphs_are_refused(text, words):
    check_refused(parse(text), {}, "model.onnx", words)


def test_a_model_cut_anywhere_is_refused(tmp_path):
    model = parse("(float[2] x) => (y) { y = Add(x, w) }", w=random(2))
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(0, len(whole), 3):
        assert re.search("empty|truncated", refusal("run", write(tmp_path / "cut.onnx", whole[:length])))


def test_the_shared_bad_files():
    folder = shared_folder("bad")
    with (folder / "bad.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        file = folder / row["file"]
        if row["good runtime"] == "runs":
            twinrun("run", file)
        else:
            line = refusal("run", file).replace(str(file), "").lower()
            assert any(word in line for word in row["message keywords"].split("|")), line
