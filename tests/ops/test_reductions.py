"""Reductions, and the softmax family."""

import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import ints, random, single_node

NAN, INF = np.nan, np.inf
OF_NOTHING = {"Sum": 0, "Prod": 1, "Max": -INF, "Min": INF, "L1": 0, "L2": 0, "SumSquare": 0, "Mean": NAN}
OF_NOTHING |= {"LogSum": -INF, "LogSumExp": -INF}


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("kind", OF_NOTHING)
def test_axes_as_an_attribute_nan_and_an_empty_axis(kind):
    op = "Reduce" + kind
    check_node(op, [random(2, 3, 4, low=0.5, high=2)], opset=11, axes=[-1, 0], keepdims=0)
    with_nan = np.float32([[NAN, 1, 2], [1, NAN, 2], [1, 2, NAN]])
    check_node(op, [with_nan, ints(1)], np.full((3, 1), NAN, np.float32), constants=[1])
    check_node(op, [random(2, 0), ints(1)], np.full((2, 1), OF_NOTHING[kind], np.float32), constants=[1])


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("ReduceSum", ints(2**62, 1, 2), 2**62 + 3),
        ("ReduceProd", ints(2**31 + 1, -(2**31) + 1), 1 - 2**62),
        ("ReduceL1", ints(-(2**62), 1), 2**62 + 1),
        ("ReduceMean", ints(2**63 - 1, 2**63 - 3), 2**63 - 2),
        ("ReduceMean", np.int32([-7, 0]), -3),
        ("ReduceMax", np.uint64([1, 2**64 - 1, 2**64 - 2]), 2**64 - 1),
        ("ReduceMin", np.uint64([2**63, 1]), 1),
        ("ReduceMin", np.int8([]), 127),
        ("ReduceSum", np.ones(4096, np.float16), 4096),
        ("ReduceSum", np.float64([1, 1e-12]), 1 + 1e-12),
        ("ReduceSum", np.float32(3), 3),
    ],
)
def test_exact_results(op, x, expected):
    check_node(op, [x], np.array(expected, x.dtype), keepdims=0, rtol=0, atol=0)


def test_log_sum_exp_does_not_overflow():
    x = np.float32([[1000, 1000], [-1000, -1001], [-INF, -INF], [INF, 0]])
    check_node("ReduceLogSumExp", [x, ints(1)], np.logaddexp(x[:, 0], x[:, 1]), keepdims=0)


def test_no_axes_leave_only_the_elementwise_part():
    check_node("ReduceL1", [random(2, 3)], np.abs(random(2, 3)), noop_with_empty_axes=1)


@pytest.mark.parametrize("x", [ints(2**62, 2**62 + 1, 2**62), np.uint64([1, 2**63, 0]), np.float32([1, NAN, 2, NAN])])
def test_arg_extremes(x):
    check_node("ArgMax", [x], np.argmax(x), keepdims=0)
    check_node("ArgMin", [x], len(x) - 1 - np.argmin(x[::-1]), keepdims=0, select_last_index=1)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("attributes", [{"opset": 11}, {"opset": 11, "axis": 0}, {"opset": 13, "axis": 1}])
def test_softmax_flattens_until_opset_13(op, attributes):
    check_node(op, [random(2, 3, 4)], **attributes)


def test_softmax_of_extreme_values():
    x = np.float32([[1e30, 1e30, 0], [-INF, 0, -1], [-1e4, -1e4 - 1, -1e30], [0, NAN, 1], [-INF] * 3, [INF, 0, 0]])
    with np.errstate(invalid="ignore"):
        check_node("Softmax", [x], softmax(x, 1))
    check_node("LogSoftmax", [np.float32([0, -1000])], np.float32([0, -1000]))


def test_softmax_in_other_types_and_of_nothing():
    x = random(3, 5, dtype=np.float64)
    check_node("Softmax", [x], softmax(x, 0), axis=0, rtol=1e-13, atol=0)
    half = x.astype(np.float16)
    check_node("Softmax", [half], softmax(half.astype(float), 1).astype(np.float16), rtol=1e-3)
    for empty in (random(0, 3), random(3, 0)):
        check_node("Softmax", [empty], empty)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("ReduceSum", [random(2, 3), ints(2)], {}, "use -2 to 1"),
        ("ReduceSum", [random(2, 3)], {"axes": [0]}, "'axes' is not supported"),
        ("ArgMax", [random(0, 3)], {}, "empty"),
        ("Softmax", [random()], {}, "scalar"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, **attributes), f"node 'subject' ({op})", words)
