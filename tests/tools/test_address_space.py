"""Under `ulimit -v`, a command works or exits with 2. It never crashes, and never says that results differ."""

import json
import os
import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.command import BIN
from support.models import ints, parse, random

MB = 2**20
LOADER_FAILED = 127


def limited(megabytes, *args):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * MB, megabytes * MB))

    # OpenBLAS reserves 128 MB for each of OpenMP's default threads.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive", "OMP_NUM_THREADS": "1"}
    command = [BIN / "twinrun", *map(str, args), "--json"]
    return subprocess.run(command, preexec_fn=limit, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module", autouse=True)
def can_be_limited():
    if b"libasan" in (BIN / "twinrun").read_bytes():
        pytest.skip("the sanitizer reserves terabytes")


def write_case(folder, model, x, y):
    (folder / "test_data_set_0").mkdir()
    onnx.save(model, folder / "model.onnx")
    for name, array in ("input", x), ("output", y):
        (folder / f"test_data_set_0/{name}_0.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())


def large_tensor():
    text = "(float[1] x) => (y) { big = Expand(x, size)  top = ArgMax(big)  y = Gather(x, top) }"
    return parse(text, size=ints(6_000_000)), np.float32([3]), np.float32([3])


def openblas_product():
    x = random(256, 256, dtype=np.float64)
    return parse("(double[256, 256] x) => (y) { y = MatMul(x, x) }"), x, x @ x


def onednn_convolution():
    text = "(float[1, 8, 9, 9, 9] x) => (y) { y = Conv(x, w) }"
    ones = np.ones((8, 8, 3, 3, 3), np.float32)
    return parse(text, w=ones), np.ones((1, 8, 9, 9, 9), np.float32), np.full((1, 8, 7, 7, 7), 216, np.float32)


@pytest.mark.parametrize("command", ["verify", "test"])
@pytest.mark.parametrize(("make", "threads"), [(large_tensor, 1), (openblas_product, 2), (onednn_convolution, 8)])
def test_every_limit_gives_an_answer_or_status_2(make, threads, command, tmp_path):
    write_case(tmp_path, *make())
    statuses = []
    for megabytes in range(100, 3000, 11):
        done = limited(megabytes, command, tmp_path, "--threads", threads)
        statuses.append(done.returncode)
        if done.returncode == 0:
            break
        if set(statuses) == {LOADER_FAILED}:
            continue
        assert done.returncode == 2, (megabytes, done.stdout, done.stderr)
        assert "out of memory" in done.stderr.splitlines()[-1]
        assert json.loads(done.stdout)["kind"] == "stopped"
    assert statuses[-2:] == [2, 0]


@pytest.mark.parametrize("option", ["--threads", "--concurrency"])
def test_threads_that_cannot_start(option, saved):
    done = limited(700, "bench", saved(openblas_product()[0]), option, 500, "--runs", 1)
    assert (done.returncode, "out of memory" in done.stderr) == (2, True), done.stderr
