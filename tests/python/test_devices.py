"""Inputs, outputs and states in a device's memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import ints, parse, random

import twinrun

ON_EACH = pytest.mark.parametrize("backend", ["opencl", "cpu"])


@ON_EACH
def test_a_bound_output_feeds_the_next_run(backend):
    session = twinrun.Session(
        parse("(float[N] x, float[N] z) => (y, s) { y = Add(x, z)  s = Neg(x) }"), backend=backend
    )
    x, z = random(5), random(5, seed=1)
    held = session.to_device(x)
    for steps in range(3):
        y, negated = session.run_bound({"x": held, "z": z}, {"y": held})
        assert y is None
        np.testing.assert_allclose(negated, -(x + steps * z), atol=1e-6)
    assert held.shape == (5,)
    np.testing.assert_allclose(held.numpy(), x + 3 * z, atol=1e-6)


@ON_EACH
def test_ports_that_the_host_works_on_can_be_bound_too(backend):
    text = "(float[2, 2] x) => (d, same, y) { d = Det(x)  same = Identity(x)  y = Neg(x) }"
    session = twinrun.Session(parse(text), backend=backend)
    other = twinrun.Session(parse("(float[1] x) => (y) { y = Neg(x) }"), backend="opencl")
    x = random(2, 2)
    expected = {"d": np.linalg.det(x), "same": x, "y": -x}
    outputs = {name: other.to_device(np.zeros_like(value)) for name, value in expected.items()}
    session.run_bound({"x": other.to_device(x)}, outputs)
    for name, value in expected.items():
        np.testing.assert_allclose(outputs[name].numpy(), value, rtol=1e-6)


def test_a_bound_output_of_another_shape_is_refused():
    session = twinrun.Session(parse("(float[N] x) => (y) { y = Neg(x) }"), backend="opencl")
    with pytest.raises(twinrun.UsageError, match=r"the output 'y' is float32\[3\]"):
        session.run_bound({"x": random(3)}, {"y": session.to_device(random(4))})


@ON_EACH
def test_a_failed_run_leaves_an_input_that_is_an_output_too(backend):
    session = twinrun.Session(
        parse("(float[2] x, int64[2] i) => (y, z) { y = Gather(x, i)  z = Neg(x) }"), backend=backend
    )
    held = session.to_device(random(2))
    with pytest.raises(twinrun.ModelError):
        session.run_bound({"x": held, "i": ints(1, 9)}, {"y": held})
    np.testing.assert_array_equal(held.numpy(), random(2))
    with pytest.raises(twinrun.UsageError, match="overlaps the output"):
        session.run_bound({"x": random(2), "i": ints(1, 0)}, {"y": held, "z": held})


def test_states_on_the_device_can_be_read_set_and_branched():
    text = """(float[1, L] past, float[1, 1] x) => (present, sum) {
        present = Concat<axis = 1>(past, x)  sum = ReduceSum(present) }"""
    session = twinrun.StatefulSession(parse(text), {"present": "past"}, backend="opencl", fallback=False)
    session.set_state("past", np.array([[1, 2]], np.float32))
    branch = session.branch()
    for token in range(3, 9):
        (total,) = session.run(None, {"x": np.array([[token]], np.float32)})
        assert total == token * (token + 1) / 2
    assert session.state("past").tolist() == [list(range(1, 9))]
    assert branch.state("past").tolist() == [[1, 2]]


def test_threads_have_an_arena_each():
    w = random(8, 8)
    session = twinrun.Session(
        parse("(float[N, 8] x) => (y) { a = MatMul(x, w)  y = MatMul(a, w) }", w=w), backend="opencl"
    )

    def check(seed):
        x = random(3 + seed % 4, 8, seed=seed)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ w @ w, atol=1e-5)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100)))
