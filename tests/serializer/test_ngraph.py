"""Small nGraph files: both spellings, the corners that nGraph's own models leave out, and refusals."""

import json

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs
from support.command import BACKENDS, refusal, twinrun, twinrun_json
from support.models import random

TYPE_NAMES = {"float32": "float", "float64": "double", "int32": "int32_t", "int64": "int64_t"}


def node(name, op, *reads, **attributes):
    return {"name": name, "op": op, **({"inputs": list(reads)} if reads else {}), **attributes}


def parameter(name, array):
    return node(name, "Parameter", element_type=TYPE_NAMES[array.dtype.name], shape=list(array.shape))


def constant(name, shape, *values, element_type="float"):
    return node(name, "Constant", element_type=element_type, shape=shape, value=list(values))


def function(feeds, *nodes, result=None):
    ops = [parameter(name, array) for name, array in feeds.items()] + list(nodes)
    return [{"name": "f", "ops": ops, "parameters": list(feeds), "result": result or [ops[-1]["name"]]}]


def saved(folder, document):
    file = folder / "model.json"
    file.write_text(json.dumps(document))
    return file


def check_file(file, feeds, *expected):
    """Both backends, and ONNX Runtime on the conversion."""
    folder = file.parent
    for position, array in enumerate(feeds.values()):
        np.save(folder / f"input_{position}.npy", array)
    twinrun("convert", file, folder / "model.onnx")
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    runs = [onnxruntime_outputs(model, feeds)]
    for backend in BACKENDS:
        report = twinrun_json("run", file, "--input-dir", folder, "--output-dir", folder, "--backend", backend)
        runs.append([np.load(output["file"]) for output in report["outputs"]])
    for results in runs:
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, strict=True)


X, W = random(2, 3), random(3, 4)
LAYER = (X @ W).sum(axis=1) + np.float32(0.5)
FLOAT = {"bitwidth": 32, "c_type_string": "float", "is_real": True, "is_signed": True}
OLDER = [
    node("w", "Parameter", inputs=[], value_type={"element_type": "float", "shape": [3, 4]}),
    node("x", "Parameter", inputs=[], element_type=FLOAT, shape=[2, 3]),
    node("half", "Constant", inputs=[], element_type=FLOAT, shape=[2], value=["0.5", "0.5"]),
    node("dot", "Dot", "x", "w", element_type=FLOAT, outputs=["dot_0"]),
    node("sum", "Sum", "dot", reduction_axes=[1]),
    node("y", "Add", "sum", "half"),
]
NEWER = [
    parameter("w", W) | {"cacheable": False, "op_version": 0, "type_info": {"name": "Parameter", "version": 0}},
    parameter("x", X),
    constant("half", [2], "0.5"),
    constant("axes", [1], "1", element_type="int64_t"),
    node("dot", "Dot", "x", "w", reduction_axes_count=1, control_deps=[]),
    node("sum", "Sum", "dot", "axes", reduction_axes=[1]),
    node("add", "Add", "sum", "half", friendly_name="bias"),
    node("y", "Result", "add", needs_default_layout=True),
]


def layer(ops):
    return [{"name": "layer", "ops": ops, "parameters": ["x", "w"], "result": ["y"]}]


@pytest.mark.parametrize("ops", [OLDER, NEWER], ids=["older", "newer"])
def test_both_spellings(ops, tmp_path):
    check_file(saved(tmp_path, layer(ops)), {"x": X, "w": W}, LAYER)


def test_the_way_a_file_was_saved_does_not_matter(tmp_path):
    text = json.dumps(layer([entry | {"note": {"by": [None]}} for entry in NEWER]), indent=2, sort_keys=True)
    file = tmp_path / "MODEL.JSON"
    file.write_text("\n" + text, encoding="utf-8-sig", newline="\r\n")
    check_file(file, {"x": X, "w": W}, LAYER)


def test_steps_carry_the_names_of_the_file(tmp_path):
    plan = twinrun_json("inspect", saved(tmp_path, layer(OLDER)), "--plan", "--backend", "interpreter")["plan"]
    assert [step["nodes"] for step in plan] == [["dot"], ["sum"], ["y"]]


def test_results_of_every_kind_and_unused_parameters(tmp_path):
    feeds = {"unused": random(5), "x": X}
    nodes = constant("c", [2], "1e-3", "-inf"), node("n", "Negative", "x"), node("a", "Abs", "n")
    file = saved(tmp_path, function(feeds, *nodes, result=["n", "x", "c", "a", "n", "x"]))
    check_file(file, feeds, -X, X, np.float32([1e-3, -np.inf]), np.abs(X), -X, X)
    assert [port["name"] for port in twinrun_json("inspect", file)["inputs"]] == ["unused", "x"]


def test_a_long_chain(tmp_path):
    chain = [node(f"n{i + 1}", "Negative", f"n{i}") for i in range(20_001)]
    assert twinrun_json("verify", saved(tmp_path, function({"n0": X}, *chain)))["ok"]


CUBE, IMAGE = random(2, 3, 4), random(1, 1, 4, 4)
NUMERATORS, DIVISORS = np.int64([7, -7, 7, -7, 2**60 + 1]), np.int64([2, 2, -2, -2, 1])
WINDOW = {"window_movement_strides": [1, 1], "padding_below": [0, 0], "padding_above": [0, 0]}
CONVOLUTION = WINDOW | {"window_dilation_strides": [1, 1], "data_dilation_strides": [1, 1]}
CORNERS = {
    "division rounds down": ("Divide", [NUMERATORS, DIVISORS], {}, NUMERATORS // DIVISORS),
    "division truncates": ("Divide", [NUMERATORS, DIVISORS], {"pythondiv": False}, np.int64([3, -3, -3, 3, 2**60 + 1])),
    "transposes first": ("Reshape", [CUBE], {"input_order": [2, 0, 1], "output_shape": [8, 3]},
                         CUBE.transpose(2, 0, 1).reshape(8, 3)),
    "empty reshape": ("Reshape", [random(2, 0)], {"input_order": [0, 1], "output_shape": [0, 5]}, random(0, 5)),
    "new inner axis": ("Broadcast", [X], {"axes": [1], "shape": [2, 3, 3]}, X[:, None].repeat(3, 1)),
    "strided slice": ("Slice", [W], {"lower_bounds": [0, 1], "upper_bounds": [3, 4], "strides": [2, 2]}, W[::2, 1::2]),
    "sum of no axes": ("Sum", [X], {"reduction_axes": []}, X),
    "dot of tensors": ("Dot", [CUBE, W], {"reduction_axes_count": 2}, np.tensordot(CUBE, W)),
    "padding": ("Pad", [X, np.array(7, np.float32)], {"padding_below": [1, 0], "padding_above": [0, 2]},
                np.pad(X, [(1, 0), (0, 2)], constant_values=7)),
    "negative padding": ("Convolution", [IMAGE, np.ones((1, 1, 1, 1), np.float32)],
                         CONVOLUTION | {"padding_below": [-1, 1], "padding_above": [0, -2]},
                         np.pad(IMAGE[:, :, 1:, :2], [(0, 0), (0, 0), (0, 0), (1, 0)])),
    "first of a tie": ("MaxPoolBackprop", [np.ones((1, 1, 2, 3), np.float32), np.float32([[[[5]]]])],
                       WINDOW | {"window_shape": [2, 2], "window_movement_strides": [2, 2]},
                       np.float32([[[[5, 0, 0], [0, 0, 0]]]])),
}  # fmt: skip


def one_node(op, inputs, attributes):
    feeds = {f"x{i}": array for i, array in enumerate(inputs)}
    return function(feeds, node("subject", op, *feeds, **attributes)), feeds


@pytest.mark.parametrize(("op", "inputs", "attributes", "expected"), CORNERS.values(), ids=CORNERS)
def test_corners(op, inputs, attributes, expected, tmp_path):
    document, feeds = one_node(op, inputs, attributes)
    check_file(saved(tmp_path, document), feeds, expected)


BOX = {"lower_bounds": [0, 0], "upper_bounds": [2, 3], "strides": [1, 1]}
PADS = {"padding_below": [0, 0], "padding_above": [0, 0]}
BAD_NODES = [
    ("Add", [X], {}, "has 1 inputs"),
    ("Add", [X, random(3)], {}, "[3]"),
    ("Abs", [X], {"op_version": 1}, "op_version"),
    ("Convert", [X], {"target_type": "bfloat16"}, "bfloat16"),
    ("Sum", [X], {}, "reduction_axes"),
    ("Sum", [X], {"reduction_axes": [-1]}, "negative"),
    ("Sum", [X], {"reduction_axes": [0.5]}, "list of integers"),
    ("Softmax", [X], {"softmax_axes": [0, 1]}, "softmax_axes"),
    ("Broadcast", [X], {"axes": [0], "shape": [4, 3, 2]}, "[3, 2]"),
    ("Reshape", [X], {"input_order": [0, 0], "output_shape": [6]}, "twice"),
    ("Reshape", [X], {"input_order": [0, 1], "output_shape": [-1]}, "-1"),
    ("Dot", [X, X], {}, "[2, 3]"),
    ("Slice", [X], BOX | {"upper_bounds": [2, 4]}, "does not lie within"),
    ("ReplaceSlice", [W, X], BOX, "only one"),
    ("Pad", [X, random()], PADS | {"padding_interior": [0, 1]}, "padding_interior"),
    ("Pad", [X, random()], PADS | {"pad_mode": 2}, "pad_mode"),
    ("Convolution", [IMAGE, IMAGE], CONVOLUTION | {"data_dilation_strides": [2, 2]}, "data_dilation_strides"),
    ("MaxPoolBackprop", [IMAGE, random(1, 1, 3, 3)], WINDOW | {"window_shape": [2, 2]}, "overlapping"),
    ("AvgPoolBackprop", [IMAGE], WINDOW | {"window_shape": [2, 2], "forward_arg_shape": [1, 1, 9, 9]}, "[1, 1, 9, 9]"),
    ("Constant", [], {"element_type": "float", "shape": [3], "value": ["1", "2"]}, "2 values"),
    ("Constant", [], {"element_type": "float", "shape": [], "value": ["1,5"]}, "'1,5'"),
    ("Constant", [], {"element_type": "int32_t", "shape": [], "value": ["3000000000"]}, "int32"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "word"), BAD_NODES, ids=[case[0] for case in BAD_NODES])
def test_refuses_a_node_by_name(op, inputs, attributes, word, tmp_path):
    line = refusal("inspect", saved(tmp_path, one_node(op, inputs, attributes)[0]))
    assert all(part in line for part in ("model.json", f"'subject' ({op})", word)), line


BAD_FILES = {
    "Erf, TopK": function({"x": X}, node("a", "TopK", "x"), node("b", "Erf", "a")),
    "'b', which is no earlier node": function({"x": X}, node("a", "Abs", "b"), node("b", "Abs", "a")),
    "two nodes have the name 'x'": function({"x": X}, node("x", "Abs", "x")),
    "'y', which is no node": function({"x": X}, result=["y"]),
    "does not list 'p'": function({"x": X}, parameter("p", X)),
    "no string 'op'": function({}, {"name": "a"}),
    "no array 'ops'": [7],
    "one function, but it has 2": layer(OLDER) * 2,
    "neither ONNX": layer(OLDER)[0],
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_refuses_a_file(words, tmp_path):
    assert words in refusal("inspect", saved(tmp_path, BAD_FILES[words]))


@pytest.mark.parametrize("text", [json.dumps(layer(OLDER))[:-30], "[" * 100], ids=["truncated", "deep"])
def test_refuses_broken_json(text, tmp_path):
    (tmp_path / "model.json").write_text(text)
    assert "not valid JSON: parse error at line 1" in refusal("inspect", tmp_path / "model.json")
