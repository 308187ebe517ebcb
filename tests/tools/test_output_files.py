"""What the commands write replaces no pipe, link or permission, and nothing that they read."""

import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support.command import BIN, refusal, twinrun
from support.external import X, save_external
from support.models import random

# A command line, the file that it writes, and something that the file then holds.
WRITERS = {
    "html": ("verify model.onnx --html out/file", "out/file", b"<html"),
    "junit": ("verify model.onnx --junit out/file", "out/file", b"<testsuite"),
    "trace": ("bench model.onnx --runs 1 --trace out/file", "out/file", b"traceEvents"),
    "tune": ("tune model.onnx --max-error 0.1 --output out/file", "out/file", b"twinrun-settings"),
    "run": ("run model.onnx --output-dir out", "out/output_0.npy", b"NUMPY"),
    "convert": ("convert model.onnx out/file.onnx", "out/file.onnx", b"MatMul"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    save_external(tmp_path / "model.onnx", text="(float[N, 200] x) => (y) { y = MatMul(x, w) }")


@pytest.fixture(params=WRITERS.values(), ids=WRITERS.keys())
def writer(request, tmp_path):
    line, file, mark = request.param
    return lambda: twinrun(*line.split()), tmp_path / file, mark


def test_a_pipe_is_written_into(writer):
    write, file, mark = writer
    os.mkfifo(file)
    keeper = os.open(file, os.O_RDWR)  # So that the reader ends even if the command never opens the pipe.
    with file.open("rb") as pipe, ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read)
        try:
            write()
        finally:
            os.close(keeper)
        assert mark in received.result()
    assert file.is_fifo()


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(writer, exists, tmp_path):
    write, file, mark = writer
    file.symlink_to("../middle")
    (tmp_path / "middle").symlink_to("target")
    if exists:
        (tmp_path / "target").write_text("before")
    write()
    assert file.is_symlink() and (tmp_path / "middle").is_symlink()
    assert mark in (tmp_path / "target").read_bytes()


def test_owner_and_permissions_stay(writer):
    write, file, mark = writer
    file.write_text("before")
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    file.chmod(0o660)
    before = file.stat()
    write()
    after = file.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (0o660, before.st_uid, before.st_gid)
    assert mark in file.read_bytes()
    assert list(file.parent.iterdir()) == [file]


def test_a_terminal_is_written_into():
    ours, theirs = os.openpty()
    try:
        twinrun("verify", "model.onnx", "--junit", os.ttyname(theirs))
        os.set_blocking(ours, False)
        assert b"<testsuite" in os.read(ours, 4096)
    finally:
        os.close(ours)
        os.close(theirs)


def test_standard_output_keeps_what_it_held_and_what_follows(tmp_path):
    (log := tmp_path / "log").write_text("before\n")
    (tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    with log.open("a") as stream:
        subprocess.run([BIN / "twinrun", "verify", "model.onnx", "--junit", "stdout"], stdout=stream, check=True)
    text = log.read_text()
    assert text.startswith("before\n") and text.index("<testsuite") < text.index("Generated the input")


def test_a_name_may_be_as_long_as_the_system_allows(tmp_path):
    twinrun("verify", "model.onnx", "--junit", "n" * 255)
    assert "<testsuite" in (tmp_path / ("n" * 255)).read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("verify model.onnx --html model.onnx", "--html would overwrite 'model.onnx', which is the model itself"),
        ("verify model.onnx --csv link", "the model itself"),
        ("verify link --junit hard", "the model itself"),
        ("verify model.onnx --junit weights.bin", "external data"),
        ("verify model.onnx --input x=sets/a/x.npy --html sets/a/x.npy", "the input 'x'"),
        ("verify model.onnx --input-dir sets --csv sets/a/x.npy", "folder of inputs"),
        ("verify . --html model.onnx", "the model itself"),
        ("verify model.onnx --config saved.json --html saved.json", "--config"),
        ("verify model.onnx --html out/new --csv out/../out/new", "--html and --csv both name"),
        ("verify model.onnx --html out", "Is a directory"),
        ("bench other.onnx model.onnx --trace weights.bin", "external data"),
        ("bench model.onnx --baseline saved.json --csv saved.json", "the baseline"),
        ("tune model.onnx --max-error 0.1 --output weights.bin", "external data"),
        ("tune model.onnx --max-error 0.1 --input-dir sets/a --output sets/a/x.npy", "folder of inputs"),
        ("run model.onnx --input x=out/output_0.npy --output-dir out", "the input 'x'"),
        ("run model.onnx --input x=dump_0_y.npy --dump y", "the input 'x'"),
        ("run model.onnx --output-dir linked", "external data"),
        ("run model.onnx --output-dir model.onnx", "Not a directory"),
    ],
)
def test_no_output_overwrites_an_input(line, words, tmp_path):
    (tmp_path / "link").symlink_to("model.onnx")
    (tmp_path / "hard").hardlink_to("model.onnx")
    (tmp_path / "saved.json").write_text("{}")
    (tmp_path / "sets/a").mkdir(parents=True)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/output_0.npy").symlink_to("../weights.bin")
    onnx.save(onnx.load("model.onnx"), "other.onnx")
    for name in "sets/a/x.npy", "out/output_0.npy", "dump_0_y.npy":
        np.save(name, X)

    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = contents()
    assert words in refusal(*line.split())
    assert contents() == before


def test_outputs_may_lie_beside_the_inputs_and_replace_earlier_ones():
    for x in X, random(3, 200):
        np.save("x.npy", x)
        twinrun("run", "model.onnx", "--input-dir", ".", "--output-dir", ".")
        assert np.load("output_0.npy").shape == (len(x), 100)
