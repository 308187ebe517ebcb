"""What a process that runs for weeks, or on a crowded machine, relies on."""

import json
import os
import resource
import signal
import subprocess

import onnx
import pytest
from support.checks import outputs_of
from support.command import BIN, DIGITS
from support.models import random

MODEL = DIGITS / "model.onnx"


def started_with(prepare, *args):
    return subprocess.run([BIN / "twinrun", *map(str, args)], preexec_fn=prepare, capture_output=True, text=True)


def test_one_core_in_the_mask_means_one_thread():
    done = started_with(
        lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]), "bench", MODEL, "--runs=1", "--json"
    )
    assert json.loads(done.stdout)["results"][0]["threads"] == 1


def test_the_same_inputs_and_threads_give_the_same_bits():
    model, feeds = onnx.load(MODEL), {"image": random(700, 1, 8, 8)}
    first, *others = (outputs_of(model, feeds, "--threads", 3)[1] for _ in range(4))
    assert [other.tobytes() for other in others] == [first.tobytes()] * 3


@pytest.mark.parametrize("is_killed", [False, True], ids=["full", "killed"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("output_0.npy", "run {model} --dim batch=999 --output-dir {folder}"),
        ("copy.onnx", "convert {model} {file}"),
        ("page.html", "verify {model} --html {file}"),
    ],
)
def test_a_write_that_ends_early_leaves_the_old_file(name, arguments, is_killed, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)

    (file := tmp_path / name).write_text("old")
    done = started_with(
        limit_files, *(word.format(model=MODEL, folder=tmp_path, file=file) for word in arguments.split())
    )
    assert file.read_text() == "old"
    if is_killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert (done.returncode, list(tmp_path.iterdir())) == (2, [file])
        assert f"cannot write '{file}'" in done.stderr
