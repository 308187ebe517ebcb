import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import random, single_node


def standardized(x, groups):
    rows = x.astype(np.float64).reshape(len(x), groups, -1)
    return ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)).reshape(x.shape)


@pytest.mark.parametrize(("opset", "parameters"), [(18, 2), (21, 6)])
def test_parameters_are_per_group_before_opset_21(opset, parameters):
    x, scale, bias = random(2, 6, 5), random(parameters), random(parameters, seed=1)
    expected = standardized(x, 2) * scale.repeat(6 // parameters)[:, None] + bias.repeat(6 // parameters)[:, None]
    check_node("GroupNormalization", [x, scale, bias], expected.astype(np.float32), opset=opset, num_groups=2)


def test_a_large_mean_does_not_cancel_the_variance():
    x = random(1, 3, 40) + 10000
    inputs = [x, np.ones(3, np.float32), np.zeros(3, np.float32)]
    check_node("InstanceNormalization", inputs, standardized(x, 3).astype(np.float32))


def test_an_even_lrn_window_reaches_further_forwards():
    x = random(2, 5, 3, dtype=np.float64)
    sums = np.stack([(x[:, max(0, c - 1) : c + 3] ** 2).sum(1) for c in range(5)], 1)
    check_node("LRN", [x], x / (2 + sums / 4) ** 0.5, size=4, alpha=1.0, beta=0.5, bias=2.0, rtol=1e-12)


def test_lp_normalization_of_negative_and_zero_vectors():
    x = np.array([[-1, 0], [3, 0]], np.float16)
    check_node("LpNormalization", [x], x / 4, p=1, axis=0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "word"),
    [
        ("GroupNormalization", [random(1, 6, 2), random(6), random(6)], {"num_groups": 4}, "num_groups"),
        ("InstanceNormalization", [random(1, 6, 2), random(5), random(6)], {}, "expected [6]"),
        ("LpNormalization", [random(3)], {"p": 3}, "p is 3"),
        ("LRN", [random(1, 2, 3)], {"size": 0}, "size"),
    ],
)
def test_refusals(op, inputs, attributes, word):
    check_refused(*single_node(op, inputs, **attributes), word)
