"""Random operators are held to their distributions: within five standard errors, from fixed seeds."""

import numpy as np
import pytest
from onnx import TensorProto
from support.checks import check_node, check_refused, outputs_of
from support.command import BACKENDS
from support.models import parse, random, single_node

COUNT = 40_000
MARGIN = 5 / np.sqrt(COUNT)


def draws(model, feeds):
    """The outputs, which must be the same on all backends."""
    first, *others = (outputs_of(model, feeds, "--backend", backend) for backend in BACKENDS)
    for outputs in others:
        np.testing.assert_equal(outputs, first)
    return first


def test_normal():
    (y,) = draws(*single_node("RandomNormal", [], shape=[COUNT], mean=3.0, scale=2.0))
    standard = (y - 3) / 2
    observed = [standard.mean(), standard.std(), (abs(standard) < 1).mean()]
    assert observed == pytest.approx([0, 1, 0.6827], abs=MARGIN)


def test_uniform():
    (y,) = draws(*single_node("RandomUniform", [], shape=[COUNT], low=-2.0, high=6.0))
    assert np.histogram(y, 4, (-2, 6))[0] / COUNT == pytest.approx([0.25] * 4, abs=MARGIN / 2)


def test_uniform_never_rounds_up_to_one():
    (y,) = draws(*single_node("RandomUniformLike", [np.zeros(COUNT, np.int8)], dtype=TensorProto.FLOAT16))
    assert (y.dtype, y.min(), y.max()) == (np.float16, 0, 1 - 2**-11)


def test_bernoulli():
    (y,) = draws(*single_node("Bernoulli", [np.tile(np.float32([0, 0.3, 1]), (COUNT, 1))], dtype=TensorProto.BOOL))
    assert list(y.mean(0)) == [0, pytest.approx(0.3, abs=MARGIN / 2), 1]


def test_multinomial():
    logits = np.float32([[1000, -np.inf, 1000 + np.log(3)]])
    (y,) = draws(*single_node("Multinomial", [logits], sample_size=COUNT))
    assert y.dtype == np.int32
    assert list(np.bincount(y[0]) / COUNT) == [pytest.approx(0.25, abs=MARGIN / 2), 0, pytest.approx(0.75, abs=MARGIN)]


def test_nodes_draw_apart_unless_they_share_a_seed():
    text = """(double[8] x) => (a, b, c, d) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)
        c = RandomNormalLike<seed=1.0>(x)  d = RandomNormalLike<seed=1.0>(x) }"""
    a, b, c, d = draws(parse(text), {"x": np.zeros(8)})
    assert (a != b).all() and (c == d).all()


def test_each_iteration_draws_anew():
    text = """() => (y) {
        y = Loop(trips, "") <body = g (int64 i, bool go) => (go, r) { r = RandomUniform<shape=[2]>() }> }"""
    (y,) = draws(parse(text, trips=np.int64(5)), {})
    assert len(np.unique(y)) == 10


@pytest.mark.parametrize(
    ("inputs", "attributes"), [([np.float32(0.75), True], {"constants": (1, 2)}), ([], {"opset": 6, "ratio": 0.75})]
)
def test_dropout_in_training(inputs, attributes):
    x = random(COUNT)
    y, mask = draws(*single_node("Dropout", [x, *inputs], outputs=2, **attributes))
    assert mask.mean() == pytest.approx(0.25, abs=MARGIN / 2)
    np.testing.assert_array_equal(y, x * mask * 4)


@pytest.mark.parametrize(
    ("attributes", "mask_type"), [({"opset": 6, "is_test": 1}, np.float32), ({"opset": 7}, np.float32), ({}, bool)]
)
def test_dropout_in_inference(attributes, mask_type):
    x = random(2, 3)
    check_node("Dropout", [x], [x, np.ones(x.shape, mask_type)], **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "reason"),
    [
        ("Dropout", [random(3), np.float32(1), True], "ratio"),
        ("Bernoulli", [np.float32([1.5])], "no probability"),
        ("Multinomial", [np.float32([[0, np.nan]])], "no distribution"),
        ("RandomNormalLike", [np.int32([1])], "int32"),
    ],
)
def test_refusals(op, inputs, reason):
    check_refused(*single_node(op, inputs), op, reason)
