"""Whatever happens to `convert`, its output is the old model with the old weights, or the new with the new."""

import itertools
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnxruntime
import pytest
from support.command import BIN, refusal, twinrun
from support.external import TEXT, X, answer, save_external

SPLIT = ("--external-above", 0)
# Ends or fails the process at its Nth rename.
INTERRUPTER = """
#include <dlfcn.h>
#include <cerrno>
#include <csignal>
#include <cstdlib>
extern "C" int rename(const char* from, const char* to) {
  static int calls = 0;
  if (++calls != atoi(getenv("AT_RENAME")))
    return reinterpret_cast<decltype(&rename)>(dlsym(RTLD_NEXT, "rename"))(from, to);
  if (getenv("FAULT")[0] == 'k') raise(SIGKILL);
  errno = EIO;
  return -1;
}"""


def result(file):
    return onnxruntime.InferenceSession(file).run(None, {"x": X})[0]


def version_of(file):
    """The old model's graph negates, so no mixture of the two passes for either."""
    got = result(file)
    (version,) = (name for name, y in {"old": -answer(0), "new": answer(1)}.items() if np.allclose(got, y, atol=1e-4))
    return version


def save_old(file):
    text = TEXT.replace("y = Add(p, table)", "s = Add(p, table)  y = Neg(s)")
    return save_external(file, 0, file.name + ".data", text)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def new(tmp_path):
    return save_external(tmp_path / "new.onnx", 1)


@pytest.mark.parametrize("fault", ["kill", "error"])
def test_an_interruption_at_any_rename_leaves_a_whole_model(fault, new, tmp_path):
    library = tmp_path / "interrupter.so"
    compiler = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(compiler, input=INTERRUPTER, text=True, check=True)
    versions = []
    for count in itertools.count(1):
        (folder := tmp_path / str(count)).mkdir()
        out = save_old(folder / "out.onnx")
        environment = {"LD_PRELOAD": str(library), "AT_RENAME": str(count), "FAULT": fault}
        environment["ASAN_OPTIONS"] = "verify_asan_link_order=0"
        command = [BIN / "twinrun", "convert", new, out, "--external-above", "0"]
        status = subprocess.run(command, env=os.environ | environment, capture_output=True).returncode
        versions.append(version_of(out))
        if status == 0:
            break
        assert status == (-signal.SIGKILL if fault == "kill" else 2)
    assert (versions[0], versions[-1]) == ("old", "new")
    assert sorted(contents(folder)) == ["out.onnx", "out.onnx.data"]


@pytest.mark.parametrize("too_large", ["weights", "model"])
def test_a_full_disk_changes_nothing(too_large, tmp_path):
    remark = "x" * 400_000 * (too_large == "model")
    new = save_external(
        tmp_path / "new.onnx", 1, text=TEXT.replace("{", f'{{ c = Constant<value_string = "{remark}">()')
    )
    out = save_old(tmp_path / "out.onnx")
    before, most = contents(tmp_path), 300_000 if remark else 100_000

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    command = [BIN / "twinrun", "convert", new, out, "--external-above", "0"]
    done = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("location", "out"), [("out.onnx.data", "out.onnx"), ("weights.pb", "weights.pb")])
def test_the_sources_weights_are_not_overwritten(location, out, tmp_path):
    source = save_external(tmp_path / "source.onnx", location=location)
    before = contents(tmp_path)
    assert "the model's external data" in refusal("convert", source, tmp_path / out, *SPLIT)
    assert contents(tmp_path) == before


def test_a_copy_of_the_output_is_not_the_output(tmp_path):
    out = save_old(tmp_path / "out.onnx")
    for make, name in (shutil.copy, "copy.onnx"), (os.link, "hard.onnx"):
        make(out, tmp_path / name)
        assert "would overwrite" in refusal("convert", tmp_path / name, out, *SPLIT)


def test_a_model_converts_in_place_and_stays_private(tmp_path):
    out = save_external(tmp_path / "out.onnx", 1)
    out.chmod(0o600)
    for _ in range(2):
        twinrun("convert", out, out, *SPLIT)
        assert version_of(out) == "new"
        assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("out*")] == [0o600, 0o600]


def test_a_link_is_written_through_unless_that_parts_the_weights(new, tmp_path):
    (tmp_path / "v1").mkdir()
    out = save_old(tmp_path / "v1/out.onnx")
    (near := tmp_path / "v1/latest.onnx").symlink_to("out.onnx")
    (far := tmp_path / "out.onnx").symlink_to(out)
    assert "link into another folder" in refusal("convert", new, far, *SPLIT)
    assert version_of(out) == "old"
    for link, options in (near, SPLIT), (far, ()):
        twinrun("convert", new, link, *options)
        assert (link.is_symlink(), version_of(link), version_of(out)) == (True, "new", "new")
