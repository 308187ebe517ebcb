"""Running totals, losses, windows and the other operators that NumPy states in a line."""

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import check_node, check_refused
from support.models import ints, random, single_node


def test_running_totals_keep_all_64_bits():
    x = ints(2**53 + 1, 3, 2**62 + 1, 2**62)
    check_node("CumSum", [x, np.int64(0)], np.cumsum(x))
    check_node("CumProd", [x, np.int32(-1)], np.cumprod(x), opset=26)


def test_running_sum_is_rounded_once():
    expected = np.arange(1, 3001).astype(np.float16)
    check_node("CumSum", [np.ones(3000, np.float16), np.int64(0)], expected, rtol=0, atol=0)


def test_running_sum_of_nothing():
    check_node("CumSum", [random(2, 0), np.int64(1)], random(2, 0))


def test_cross_entropy_of_large_scores():
    scores = np.float64([[1000, 0], [-1000, -1000]])
    check_node("SoftmaxCrossEntropyLoss", [scores, np.int32([1, 0])], np.array([1000, np.log(2)]), reduction="none")


def test_an_ignored_sample_does_not_count_even_if_it_is_nan():
    inputs = [np.float32([[np.nan, np.nan], [-1, -3]]), ints(-100, 1)]
    check_node("NegativeLogLikelihoodLoss", inputs, np.float32(3), opset=12, ignore_index=-100)


@pytest.mark.parametrize("size", [0, 1, 7])
@pytest.mark.parametrize(("op", "window"), [("HannWindow", np.hanning), ("BlackmanWindow", np.blackman)])
def test_symmetric_windows_in_float64(op, window, size):
    check_node(op, [np.int64(size)], window(size), periodic=0, output_datatype=TensorProto.DOUBLE, rtol=0, atol=1e-15)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid_with_an_axis_of_one(align_corners):
    theta, edge = random(1, 2, 3), 1 if align_corners else 0.5
    expected = np.float32([[-edge, 0, 1], [edge, 0, 1]]) @ theta[0].T
    check_node("AffineGrid", [theta, ints(1, 1, 1, 2)], expected[None, None], align_corners=align_corners)


def test_mean_variance_normalization_survives_a_large_mean():
    x = random(3, 2, 5) + np.float32(1e4)
    centered = x - x.mean((0, 2), np.float64, keepdims=True)
    expected = centered / centered.std((0, 2), keepdims=True)
    check_node("MeanVarianceNormalization", [x], np.float32(expected), opset=9, axes=[0, -1])


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        ("CumSum", [random(3), np.int64(1)], "axis"),
        ("NegativeLogLikelihoodLoss", [random(1, 3), ints(3)], "target 3"),
        ("SoftmaxCrossEntropyLoss", [random(1, 3), ints(0), random(2)], "expected [3]"),
        ("HannWindow", [np.int64(-1)], "[-1]"),
        ("AffineGrid", [random(1, 2, 3), ints(2, 1, 3, 3)], "expected [2, 2, 3]"),
    ],
)
def test_refusals(op, inputs, reason):
    check_refused(*single_node(op, inputs), op, reason)
