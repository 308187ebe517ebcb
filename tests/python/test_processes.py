"""Forks among busy threads, and a limited address space. Each script has a process of its own."""

import os
import subprocess
import sys

import pytest
from support.endless import endless_loop
from support.models import ints, parse, random

PRELUDE = """import itertools, os, resource, signal, sys, threading, numpy as np, twinrun
file = sys.argv[1]

def keep_doing(work):
    def loop():
        for turn in itertools.count():
            work(turn)
    threading.Thread(target=loop, daemon=True).start()

def check_in_children(count, check):
    for turn in range(count):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(0 if check(turn) else 1)
        if (status := os.waitpid(child, 0)[1]) != 0:
            print("child", turn, "ended with", status, flush=True)
            os._exit(1)
    os._exit(0)
"""


def run_script(script, file):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_WAIT_POLICY": "passive"}
    command = [sys.executable, "-c", PRELUDE + script, file]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_a_child_works_whatever_the_other_threads_were_doing(threads, saved):
    """New shapes keep oneDNN's cache and the packed weights' lock busy."""
    model = parse("(float[1, 8, 3, 3, N] x) => (y) { y = Conv(x, w) }", w=random(16, 8, 3, 3, 3) * 0 + 1)
    script = f"""
session = twinrun.Session(file, threads={threads})

def is_right(session, turn):
    return (session.run(None, {{"x": np.ones((1, 8, 3, 3, 3 + turn % 1500), "float32")}})[0] == 216).all()

keep_doing(lambda turn: is_right(session, turn))
keep_doing(lambda turn: (is_right(session, 7 * turn), session.release_memory()))
keep_doing(lambda turn: twinrun.Session(file, threads={threads}))
check_in_children(100, lambda turn: is_right(session, 11 * turn) and is_right(twinrun.Session(file), turn))"""
    run_script(script, saved(model))


def test_a_thread_forks_while_the_main_thread_is_in_an_endless_run(saved):
    script = """
check = lambda turn: twinrun.Session(twinrun.EXAMPLE_MODEL).inputs[0].name == "image"
threading.Timer(0.2, check_in_children, [100, check]).start()
twinrun.Session(file).run(None, {"x": [1.0]})"""
    run_script(script, saved(endless_loop()))


def test_a_child_can_use_a_stateful_session_that_another_thread_was_running(saved):
    model = parse("(float[1] past, float[N] x) => (now, sum) { sum = ReduceSum(x)  now = Add(past, sum) }")
    script = """
session, x = twinrun.StatefulSession(file, {"now": "past"}, threads=1), np.ones(2_000_000, "float32")
keep_doing(lambda turn: session.run(None, {"x": x}))
check_in_children(20, lambda turn: session.run(None, {"x": [1.0, 2.0]})[0].item() == 3)"""
    run_script(script, saved(model))


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer reserves terabytes")
def test_running_out_of_address_space_raises_and_leaves_the_process_usable(saved):
    model = parse(
        "(double[N, N] x, int64[1] size) => (y, z) { y = MatMul(x, x)  big = Expand(one, size)  z = ReduceMax(big) }",
        one=ints(1),
    )
    script = """
def limit(spare):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare * 2**20, resource.RLIM_INFINITY))

def refusal(work):
    try:
        work()
    except twinrun.StoppedError as error:
        return str(error)

session, x = twinrun.Session(file, threads=1), np.ones((300, 300))
limit(100)
assert "cannot start 200 threads: out of memory" in refusal(lambda: twinrun.Session(file, threads=200))
limit(100)
assert "(MatMul): out of memory" in refusal(lambda: session.run(None, {"x": x, "size": [1]}))
limit(400)
assert "(Expand): out of memory" in refusal(lambda: session.run(None, {"x": x, "size": [10**8]}))
assert (session.run(None, {"x": x, "size": [1]})[0] == 300).all()"""
    run_script(script, saved(model))


def test_the_installed_command_starts_without_loading_the_package():
    script = "import sys, twinrun_command; assert not {'twinrun', 'numpy'} & set(sys.modules); twinrun_command.main()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for start in ("-c", script), ("-m", "twinrun"):
        done = subprocess.run([sys.executable, *start, "--version"], capture_output=True, text=True, env=environment)
        assert done.stdout.startswith("twinrun "), done.stderr
