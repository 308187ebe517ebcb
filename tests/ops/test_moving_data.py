"""Views, slices, joins, gathers and constants, and the shape arithmetic that exporters write with them."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.checks import check, check_node, check_refused
from support.dtypes import ALL_TYPES, sample, type_name
from support.models import ints, parse, random, single_node

LOWEST, HIGHEST = -(2**63), 2**63 - 1
X = random(2, 3, 4)


@pytest.mark.parametrize("number", ALL_TYPES, ids=type_name)
def test_every_element_type(number):
    text = """(x) => (turned, sliced, joined, right, gathered, elements, rows, expanded, flat) {
        turned = Transpose(x)  sliced = Slice(x, minus, lowest, one, minus)  joined = Concat<axis = 1>(x, sliced)
        left, right = Split<axis = 1, num_outputs = 2>(x)  gathered = Gather<axis = 1>(x, picks)
        elements = GatherElements<axis = 1>(x, picks)  rows = GatherND(x, picks)  expanded = Expand(x, wider)
        flat = Reshape(x, minus) }"""
    x, picks = sample(number, 3, 5), np.array([[2], [-1], [0]])
    model = parse(text, 25, minus=ints(-1), one=ints(1), lowest=ints(LOWEST), picks=picks, wider=ints(2, 1, 1))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", number, x.shape))
    expected = [x.T, x[:, ::-1], np.hstack([x, x[:, ::-1]]), x[:, 3:], x[:, picks], np.take_along_axis(x, picks, 1)]
    check(model, {"x": x}, [*expected, x[picks[:, 0]], np.stack([x, x]), x.ravel()], rtol=0, atol=0)


def test_slice_clamps_extreme_bounds():
    cases = {
        (-1, LOWEST, -1): [4, 3, 2, 1, 0],
        (-1, HIGHEST, -1): [],
        (HIGHEST, -6, -2): [4, 2, 0],
        (LOWEST, HIGHEST, 1): [0, 1, 2, 3, 4],
        (LOWEST, LOWEST, -1): [0],
        (1, HIGHEST, HIGHEST): [1],
        (HIGHEST, LOWEST, LOWEST): [4],
        (HIGHEST, HIGHEST, 1): [],
        (3, 1, 1): [],
    }
    model, feeds = single_node("Slice", [np.arange(5), ints(0), ints(0), None, ints(1)])
    runs = [feeds | {"x1": ints(start), "x2": ints(end), "x4": ints(step)} for start, end, step in cases]
    check(model, runs, lambda x0, x1, x2, x4: ints(*cases[x1[0], x2[0], x4[0]]))
    backwards = [X, ints(-1), ints(LOWEST), ints(1), ints(-1)]
    check_node("Slice", backwards, X[:, ::-1], constants=range(1, 5), dynamic=True)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Reshape", [X], {"opset": 1, "shape": [0, -1]}, X.reshape(2, 12)),
        ("Slice", [X], {"opset": 9, "starts": [1, -3], "ends": [99, -1], "axes": [1, 2]}, X[:, 1:, -3:-1]),
        ("Squeeze", [X[:1, :1]], {"opset": 11, "axes": [-2]}, X[:1, 0]),
        ("Squeeze", [X[:1, :, :1]], {"opset": 1}, X[0, :, 0]),
        ("Unsqueeze", [X], {"opset": 11, "axes": [-1, 0]}, X[None, ..., None]),
        ("Concat", [X, X], {"opset": 1}, np.concatenate([X, X], 1)),
        ("Split", [X], {"opset": 11, "axis": -1, "split": [1, 3]}, [X[..., :1], X[..., 1:]]),
        ("Split", [X], {"opset": 2}, [X[:1], X[1:]]),
        ("Flatten", [X], {"opset": 1, "axis": 3}, X.reshape(24, 1)),
    ],
)
def test_old_opsets(op, inputs, attributes, expected):
    check_node(op, inputs, expected, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Concat", [X[:, :0], X, X[:, :0]], {"axis": 1}, X),
        ("Concat", [X[:0], X[:0]], {"axis": 1}, random(0, 6, 4)),
        ("Split", [X, ints(0, 2)], {}, [X[:0], X]),
        ("Slice", [X[:0], ints(-1), ints(LOWEST), ints(0), ints(-1)], {}, X[:0]),
        ("Gather", [X, ints()], {"axis": 1}, X[:, :0]),
        ("Gather", [X[0, 0], np.int32(-1)], {}, X[0, 0, -1]),
        ("GatherND", [X, np.zeros((0, 2), np.int64)], {}, random(0, 4)),
        ("Transpose", [X[:0]], {}, X[:0].T),
        ("Transpose", [random()], {}, random()),
        ("Expand", [X[:1], ints(0, 1, 1)], {}, X[:0]),
        ("Reshape", [X[:0], ints(-1, 6)], {}, random(0, 6)),
        ("Reshape", [random(1, 1), ints()], {}, random(1, 1)[0, 0]),
        ("Flatten", [random()], {"axis": 0}, random().reshape(1, 1)),
        ("Shape", [random()], {}, ints()),
        ("Size", [X[:0]], {}, np.int64(0)),
        ("ConstantOfShape", [ints()], {}, np.float32(0)),
    ],
)
def test_empty_tensors_and_scalars(op, inputs, attributes, expected):
    check_node(op, inputs, expected, **attributes)


def test_constants_keep_64_bits():
    big = 2**62 + 1
    check_node("Constant", [], ints(big, -big), value_ints=[big, -big])
    check_node("ConstantOfShape", [ints(2)], ints(big, big), value=numpy_helper.from_array(ints(big)))
    check_node("Range", list(ints(big, big + 5, 2)), ints(big, big + 2, big + 4))
    check_node("Range", list(ints(HIGHEST, LOWEST, LOWEST)), ints(HIGHEST, -1))


def test_float_ranges():
    check_node("Range", list(np.float32([0, 1, 0.1])), np.float32(np.arange(10) / 10))
    check_node("Range", list(np.float32([1, 0, 1])), np.float32([]))


def test_shapes_computed_in_the_graph_follow_each_input():
    text = """(float[B, T, 6] x) => (y, mask, positions, half) {
        shape = Shape(x)  batch = Gather(shape, first)  length = Gather(shape, one)  lengths = Unsqueeze(length, first)
        doubled = Mul(lengths, two)  target = Concat<axis = 0>(batch, doubled, minus)  y = Reshape(x, target)
        wanted = Concat<axis = 0>(batch, minus)  is_free = Equal(wanted, minus)  sizes = Where(is_free, one, wanted)
        mask = Expand(row, sizes)  positions = Range(zero, length, one)
        middle = Div(lengths, two)  axes = Add(first, one)  half = Slice(x, first, middle, axes) }"""
    model = parse(text, first=ints(0), minus=ints(-1), zero=0, one=1, two=2, row=random(1, 3))
    check(model, [{"x": random(batch, length, 6)} for batch, length in [(2, 5), (1, 1), (5, 2), (2, 5)]])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Reshape", [X, ints(5, -1)], {}, "cannot be reshaped"),
        ("Reshape", [X, ints(-1, -1)], {}, "more than one -1"),
        ("Reshape", [X, ints(-2, -12)], {}, "[-2, -12]"),
        ("Reshape", [X, ints(2**62, 2**62)], {}, "too large"),
        ("Squeeze", [X, ints(0)], {}, "is not 1"),
        ("Unsqueeze", [X, ints(0, -5)], {}, "twice"),
        ("Transpose", [X], {"perm": [0, 1, 1]}, "perm"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step"),
        ("Slice", [X, ints(0, 0), ints(1)], {}, "differ in length"),
        ("Concat", [X, X[0]], {"axis": 0}, "may differ only"),
        ("Split", [X, ints(1, 2)], {"outputs": 2}, "do not split"),
        ("Split", [X, ints(3, -1)], {"outputs": 2}, "-1"),
        ("Gather", [X, ints(2)], {}, "index 2"),
        ("Gather", [X, ints(LOWEST)], {}, f"index {LOWEST}"),
        ("GatherElements", [X[0, 0], ints(-5)], {}, "index -5"),
        ("GatherND", [X, ints(0, 3)], {}, "index 3"),
        ("Expand", [X, ints(1, 1, 1, 5)], {}, "do not broadcast"),
        ("ConstantOfShape", [ints(2**25, 2**25)], {}, "does not fit"),
        ("Range", list(ints(0, 1, 0)), {}, "step"),
        ("Range", list(np.float32([0, np.inf, 1])), {}, "not finite"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, **attributes), f"node 'subject' ({op})", words)
