"""Operators that pick elements by their values."""

import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node


def test_top_k_by_attribute():
    check_node("TopK", [random(4, 5)], outputs=2, opset=9, k=2, axis=0)


@pytest.mark.parametrize(("largest", "order"), [(1, [1, 4, 0, 2, 3]), (0, [3, 0, 2, 4, 1])])
def test_top_k_puts_nan_highest_and_ties_in_order(largest, order):
    x = np.float32([-0.0, np.nan, 0.0, -np.inf, np.inf])
    check_node("TopK", [x, ints(5)], [x[order], ints(*order)], largest=largest)


def test_top_k_compares_all_64_bits():
    x = np.uint64([2**63, 2**63 + 1, 5])
    check_node("TopK", [x, ints(2)], [x[[1, 0]], ints(1, 0)])


def test_top_k_of_none():
    check_node("TopK", [random(2, 3), ints(0)], [random(2, 0), np.zeros((2, 0), np.int64)])


def test_top_k_takes_k_from_a_shape():
    text = "(float[2,6] x, float[N] like) => (y, at) { s = Shape(like)  k = Gather(s, first)  y, at = TopK(x, k) }"
    check(parse(text, first=ints(0)), [{"x": random(2, 6), "like": random(n)} for n in (2, 5)])


def test_data_dependent_sizes_reach_later_nodes():
    text = "(float[6] x) => (y) { r = Relu(x)  at = NonZero(r)  picked = Gather(x, at)  y = Mul(picked, picked) }"
    feeds = [{"x": random(6, low=low, high=high)} for low, high in ((-1, 1), (-2, -1), (1, 2))]
    check(parse(text), feeds, lambda x: x[x > 0][None] ** 2)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32(3), np.zeros((0, 1))),
        (np.float32([-0.0, np.nan]), [[1]]),
        (np.array(["", "a"], object), [[1]]),
        (np.complex64([1j, 0, 1 + 1j]), [[0, 2]]),
    ],
)
def test_nonzero(x, expected):
    check_node("NonZero", [x], np.int64(expected))


@pytest.mark.parametrize(
    "x",
    [
        np.array(["b", "a", "b", ""], object),
        np.float16([np.nan, 1, np.nan, -2]),
        np.complex64([1 + 2j, 1 + 1j, 1 + 2j]),
        random(0),
    ],
)
def test_unique(x):
    check_node("Unique", [x], list(np.unique(x, return_index=True, return_inverse=True, return_counts=True)))


def test_compress_with_a_shorter_or_longer_condition():
    x = random(2, 3)
    check_node("Compress", [x, np.array([False, True])], x[:, 1:2], axis=1)
    check_node("Compress", [x, np.array([False, False, False])], x[:0], axis=0)


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        ("TopK", [random(3), ints(4)], "k is 4"),
        ("TopK", [random(3), ints(-1)], "k is -1"),
        ("Compress", [random(2), np.array([False, False, True])], "index 2"),
    ],
)
def test_refusals(op, inputs, reason):
    check_refused(*single_node(op, inputs), op, reason)
