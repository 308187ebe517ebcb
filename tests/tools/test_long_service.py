"""What a process that runs for weeks, or on a crowded machine, relies on."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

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


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::", {"cpu.max": "{quota} 100000"}),
        (":cpu[:,]", {"cpu/cpu.cfs_quota_us": "{quota}", "cpu/cpu.cfs_period_us": "100000"}),
    ],
    ids=["version-2", "version-1"],
)
@pytest.mark.parametrize(("quota", "cores"), [(50_000, 1), (100_000, 1), (150_000, 2)])
def test_a_cgroup_quota_sets_the_threads(membership, files, quota, cores, tmp_path):
    """The command sees a folder of ours in place of the system's cgroups."""
    if not re.search(membership, Path("/proc/self/cgroup").read_text()):
        pytest.skip("the system lacks this version of cgroups")
    if subprocess.run("unshare --map-root-user --mount true", shell=True).returncode != 0:
        pytest.skip("the system allows no private mounts")
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text.format(quota=quota) + "\n")
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"']
    printed = subprocess.check_output([*inside, tmp_path, BIN / "twinrun", "bench", MODEL, "--runs=1", "--json"])
    assert json.loads(printed)["results"][0]["threads"] == min(cores, len(os.sched_getaffinity(0)))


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
