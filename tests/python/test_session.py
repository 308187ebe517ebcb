"""Options, errors, threads, signals and processes."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.command import DIGITS, refusal
from support.endless import endless_loop, huge_expand
from support.models import parse, random

import twinrun

IMAGES = {"image": np.load(DIGITS / "samples/input_0.npy")}
LABELS = list(map(int, (DIGITS / "samples/labels.txt").read_text().split()))
ONE = {"x": np.ones(1, np.float32)}
W = random(300, 300)
PRODUCT = parse("(float[N, 300] x) => (y) { y = MatMul(x, w) }", w=W)


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes(), onnx.load, twinrun.load])
def test_a_model_comes_from_any_source_and_pickles(form):
    source = form(twinrun.EXAMPLE_MODEL)
    session = twinrun.Session(source, backend="cpu", threads=2)
    for copy in (session, pickle.loads(pickle.dumps(session)), twinrun.Session(source)):
        assert copy.run(None, IMAGES)[0].tolist() == LABELS


def test_ports_and_named_outputs():
    session = twinrun.Session(parse("(float[N, 2, ?] x) => (a, b) { a = Neg(x)  b = Shape(x) }"))
    assert [(p.name, p.dtype, p.shape) for p in session.inputs] == [("x", "float32", ["N", 2, None])]
    b, a = session.run(["b", "a"], {"x": np.ones((1, 2, 1), np.float32)})
    assert (b.tolist(), a.tolist()) == ([1, 2, 1], [[[-1], [-1]]])
    with pytest.raises(twinrun.UsageError, match="no output 'c'"):
        session.run(["c"], {})


def test_errors_have_the_commands_messages(tmp_path, saved):
    unknown = saved("(float[1] x) => (y) { y = Frob(x) }")
    for kind, file, backend in [
        (twinrun.FileError, tmp_path / "absent.onnx", "cpu"),
        (twinrun.ModelError, unknown, "cpu"),
        (twinrun.UsageError, twinrun.EXAMPLE_MODEL, "tpu"),
    ]:
        for call in (twinrun.Session, twinrun.verify, twinrun.bench):
            with pytest.raises(kind) as raised:
                call(file, backend=backend)
            assert f"twinrun: {raised.value}" == refusal("run", file, "--backend", backend)


def test_a_misspelt_option_is_refused():
    with pytest.raises(twinrun.UsageError, match=r"no option 'thread'.*threads"):
        twinrun.Session(PRODUCT, thread=2)


def test_threads_share_a_session():
    session = twinrun.Session(PRODUCT, threads=1)
    inputs = [random(rows, 300) for rows in range(1, 60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(inputs) @ W, atol=1e-4)


def test_python_goes_on_during_a_run_and_can_end_it():
    session, options = twinrun.Session(endless_loop(), timeout=60), twinrun.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(twinrun.StoppedError, match="cancelled"):
        session.run(None, ONE, options)


@pytest.mark.parametrize("call", ["twinrun.Session(file).run(None, feed)", "twinrun.verify(file, feed)"])
def test_ctrl_c_interrupts(call, saved):
    script = f"""import os, signal, sys, threading, twinrun
signal.signal(signal.SIGINT, signal.default_int_handler)
file, feed = sys.argv[1], {{"x": [1.0]}}
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
{call}"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, saved(endless_loop())]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_limits_raise():
    with pytest.raises(twinrun.StoppedError, match=r"timeout of 0\.1 s"):
        twinrun.Session(endless_loop()).run(None, ONE, twinrun.RunOptions(timeout=0.1))
    with pytest.raises(twinrun.StoppedError, match="memory limit"):
        twinrun.Session(huge_expand("x"), max_memory=10**7).run(None, ONE)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_session_that_has_used_threads_serves_other_processes(method):
    session, x = twinrun.Session(PRODUCT, threads=2), random(200, 300)
    session.run(None, {"x": x})
    with multiprocessing.get_context(method).Pool(1) as pool:
        (y,) = pool.apply_async(session.run, (None, {"x": x})).get(timeout=120)
    np.testing.assert_allclose(y, x @ W, atol=1e-4)


def test_state_is_carried_and_branches():
    model = parse("(float[N] past, float[1] x) => (now, sum) { now = Concat<axis = 0>(past, x)  sum = ReduceSum(now) }")
    session = twinrun.StatefulSession(model, {"now": "past"})
    assert [session.run(None, {"x": [x]})[0].item() for x in (1, 2)] == [1, 3]
    branch = session.branch()
    assert branch.run(None, {"x": [10]})[0].item() == 13
    assert session.state("past").tolist() == [1, 2]
    session.set_state("past", np.array([5], np.float32))
    assert session.run(None, {"x": [1]})[0].item() == 6
    session.reset()
    assert session.run(None, {"x": [4]})[0].item() == 4


def test_a_stateful_run_is_verified_and_moves_the_state_on():
    model = parse("(float[N] past, float[1] x) => (now, sum) { now = Concat<axis = 0>(past, x)  sum = ReduceSum(now) }")
    session = twinrun.StatefulSession(model, {"now": "past"})
    for x, total in [(1, 1), (2, 3), (4, 7)]:
        (got,), report = session.verify_run(model, {"x": [x]})
        assert report.ok
        assert got.item() == total
    assert session.state("past").tolist() == [1, 2, 4]


def test_a_verification_that_raises_leaves_the_state():
    session = twinrun.StatefulSession(
        parse("(float[N] a, float[1] x) => (b) { b = Concat<axis = 0>(a, x) }"), {"b": "a"}
    )
    session.run(None, {"x": [1]})
    with pytest.raises(twinrun.UsageError):
        session.verify_run(parse("(float[1] x) => (y) { y = Neg(x) }"), {"x": [2]})
    assert session.state("a").tolist() == [1]


def test_verified_runs_draw_what_plain_runs_draw():
    model = parse("(float[2] sum) => (next, y) { r = RandomUniform<shape = [2]>()  y = Exp(r)  next = Add(sum, y) }")
    plain, verified = (twinrun.StatefulSession(model, {"next": "sum"}) for _ in range(2))
    for _ in range(3):
        (y,), report = verified.verify_run(model, {})
        assert report.ok
        assert y.tolist() == plain.run(None, {})[0].tolist()
