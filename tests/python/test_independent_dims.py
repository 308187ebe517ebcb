"""A session loads its model again when a run gives input axes of one name two sizes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import parse, random

import twinrun

JOIN = "(float[N] a, float[N] b) => (y, n) { y = Concat<axis = 0>(a, b)  n = Shape(b) }"


def check_join(session, first, second):
    y, n = session.run(None, {"a": random(first), "b": random(second)})
    assert (y.tolist(), n.tolist()) == ([*random(first), *random(second)], [second])


def test_a_model_from_bytes_on_many_threads():
    session = twinrun.Session(parse(JOIN).SerializeToString())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: check_join(session, 2, size), [1, 3, 2, 5] * 4))


def test_a_file_is_found_again_from_another_folder(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(saved(JOIN).parent)
    session = twinrun.Session("model.onnx")
    monkeypatch.chdir(tmp_path.parent)
    check_join(session, 1, 3)


def test_a_file_that_has_changed_is_not_used(saved):
    session = twinrun.Session(saved(JOIN))
    saved(JOIN.replace("(a, b)", "(b, a, a)"))
    with pytest.raises(twinrun.UsageError, match=r"'b' has N = 3, but 'a' has N = 1.*independent dims"):
        check_join(session, 1, 3)
    check_join(session, 2, 2)


def test_a_state_may_outgrow_the_name_that_it_shares():
    text = """(float[B,S] x, float[B,S] past, float[B] sum) => (present, more, y) {
        present = Concat<axis = 1>(past, x)  y = Neg(present)
        part = ReduceSum<keepdims = 0>(x, one)  more = Add(sum, part) }"""
    model = parse(text, one=np.int64([1])).SerializeToString()
    session, x = twinrun.StatefulSession(model, {"present": "past", "more": "sum"}), random(3, 2)
    session.set_state("past", x)
    for copies in (2, 3, 4):
        assert np.array_equal(session.run(None, {"x": x})[0], -np.tile(x, copies))
    np.testing.assert_allclose(session.state("sum"), 3 * x.sum(1), rtol=1e-6)
    session.reset()
    assert np.array_equal(session.run(None, {"x": x})[0], -x)
