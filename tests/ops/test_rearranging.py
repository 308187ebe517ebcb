"""Padding, tiling, scattering and the other operators that move elements."""

import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node

WORDS = np.array([["a", "b", "c"], ["d", "e", "f"]], object)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_first_and_may_exceed_the_input(mode):
    x = random(4, 5)
    check_node("Pad", [x, ints(-1, 9, 7, -2)], np.pad(x[1:, :-2], [(0, 7), (9, 0)], mode), mode=mode)


def test_pad_crops_past_the_input():
    check_node("Pad", [ints(1, 2, 3), ints(-5, 4), np.int64(7)], ints(7, 7))


@pytest.mark.parametrize(("opset", "name"), [(1, "paddings"), (2, "pads")])
def test_pad_by_attributes(opset, name):
    x = random(2, 3)
    expected = np.pad(x, [(1, 0), (0, 2)], constant_values=1.5)
    check_node("Pad", [x], expected, opset=opset, value=1.5, **{name: [1, 0, 0, 2]})


def test_pad_strings_and_empty_input():
    check_node("Pad", [WORDS, ints(1, 0), None, ints(-1)], np.array([["", *row] for row in WORDS], object))
    check_node("Pad", [random(0, 2), ints(1, 0, 1, 0), np.float32(3)], np.full((2, 2), 3, np.float32))


def test_explicit_zeros_take_part_in_a_maximum():
    text = "(float[1,2,4,4] x) => (y) { p = Pad(x, pads)  y = MaxPool<kernel_shape=[3,3]>(p) }"
    check(parse(text, pads=ints(0, 0, 1, 1, 0, 0, 1, 1)), {"x": random(1, 2, 4, 4, low=-2, high=-1)})


def test_negative_pads_crop_before_a_convolution():
    text = "(float[1,2,6,6] x) => (y) { p = Pad(x, pads)  y = Conv(p, w) }"
    check(parse(text, pads=ints(0, 0, -1, 1, 0, 0, 0, -2), w=random(3, 2, 3, 3)), {"x": random(1, 2, 6, 6)})


def test_tile():
    x = random(2, 3)
    check_node("Tile", [x, np.float32(3), np.float32(1)], np.tile(x, (1, 3)), opset=1)
    check_node("Tile", [WORDS, ints(2, 2)], np.tile(WORDS, (2, 2)))
    check_node("Tile", [x, ints(0, 2)], np.tile(x, (0, 2)))
    check_node("Tile", [np.float32(4), ints()], np.float32(4))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_scatter_reduces_repeated_indices_in_all_64_bits(reduction, dtype):
    limits = {"dtype": dtype, "low": np.iinfo(dtype).min, "high": np.iinfo(dtype).max}
    data, updates, rows = random(3, 2, **limits), random(4, 2, **limits), ints(0, -1, 2, 0)
    expected = data.copy()
    {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(expected, rows, updates)
    check_node("ScatterND", [data, rows[:, None], updates], expected, reduction=reduction)


def test_scatter_keeps_nan():
    operands = [np.float32([np.nan, 1, 2]), ints(0, 1), np.float32([5, np.nan])]
    check_node("ScatterElements", operands, np.float32([np.nan, np.nan, 2]), reduction="max")


def test_scatter_edge_cases():
    x = random(2, 3)
    check_node("ScatterND", [x, np.zeros((0, 1), np.int64), random(0, 3)], x)
    check_node("ScatterND", [x, np.zeros((1, 0), np.int64), -x[None]], -x)
    check_node("ScatterElements", [WORDS, np.int32([[-1, 0]]), np.array([["x", "y"]], object)])


def test_tensor_scatter_wraps_only_the_sequence_axis():
    cache, update = random(3, 2, 1), random(3, 1, 1)
    expected = cache.copy()
    expected[[0, 1, 2], [1, 0, 1]] = update[:, 0]
    check_node("TensorScatter", [cache, update, ints(5, 2, -1)], expected, opset=24, mode="circular")


@pytest.mark.parametrize("k", [np.iinfo(np.int64).min, np.iinfo(np.int64).max])
def test_diagonals_far_outside(k):
    x = random(2, 3, 4)
    check_node("Trilu", [x, np.int64(k)], x * (k < 0))
    check_node("Trilu", [x, np.int64(k)], x * (k > 0), upper=0)
    check_node("EyeLike", [x[0]], np.zeros((3, 4), np.float32), k=k)


@pytest.mark.parametrize(("opset", "first_row"), [(9, "---"), (11, "--+")])
def test_one_hot_counts_from_the_back_since_opset_11(opset, first_row):
    expected = np.array([list(row) for row in (first_row, "+--", "---")], object)
    check_node("OneHot", [ints(-1, 0, 3), np.int64(3), np.array(["-", "+"], object)], expected, opset=opset)


@pytest.mark.parametrize("dims", ["2,12,4,6", "N,12,4,6", "N,C,H,W"])
@pytest.mark.parametrize(
    "node", ["DepthToSpace<blocksize=2>", 'DepthToSpace<blocksize=2, mode="CRD">', "SpaceToDepth<blocksize=2>"]
)
def test_block_shuffles(node, dims):
    check(parse(f"(float[{dims}] x) => (y) {{ y = {node}(x) }}"), {"x": random(2, 12, 4, 6)})


def test_center_crop_pad_rounds_towards_the_start():
    x = random(5, 2)
    check_node("CenterCropPad", [x, np.int32([2, 5])], np.pad(x[1:3], [(0, 0), (1, 2)]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("Pad", [random(0, 2), ints(1, 0, 0, 0)], {"mode": "edge"}, "no elements"),
        ("Pad", [random(2), ints(-2, -1)], {}, "[-1]"),
        ("Pad", [random(2), ints(1)], {}, "two for each"),
        ("Pad", [random(2), ints(1, 1)], {"mode": "mirror"}, "mirror"),
        ("Tile", [random(2), ints(-1)], {}, "negative"),
        ("ScatterND", [random(3), ints(3)[None], random(1)], {}, "index 3"),
        ("ScatterND", [random(3, 2), ints(0)[None], random(1, 3)], {}, "expected [1, 2]"),
        ("ScatterElements", [random(3), ints(-4), random(1)], {}, "index -4"),
        ("TensorScatter", [random(1, 3, 1), random(1, 2, 1), ints(2)], {"opset": 24}, "does not fit"),
        ("DepthToSpace", [random(1, 6, 2, 2)], {"blocksize": 2}, "no multiple of 4"),
        ("ReverseSequence", [random(3, 2), ints(1, 4)], {}, "length 4"),
    ],
)
def test_refusals(op, inputs, attributes, reason):
    check_refused(*single_node(op, inputs, **attributes), op, reason)
