"""Bad usage and bad files get one line that says what was expected, and status 2."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.command import BIN, DIGITS, refusal, twinrun_json

MODEL = DIGITS / "model.onnx"
MODEL_COMMANDS = ["run", "verify", "bench", "inspect"]


@pytest.mark.parametrize("command", [*MODEL_COMMANDS, "test"])
def test_a_missing_file(command, tmp_path):
    assert f"'{tmp_path}/absent'" in refusal(command, tmp_path / "absent")


def test_json_holds_the_error():
    assert "absent.onnx" in twinrun_json("run", "absent.onnx", status=2)["error"]


@pytest.mark.parametrize("command", MODEL_COMMANDS)
@pytest.mark.parametrize(
    ("name", "array", "line"),
    [
        ("img", np.zeros((1, 1, 8, 8), np.float32), "the model has no input 'img'; it takes 'image'"),
        (
            "image",
            np.zeros((1, 1, 8, 8), int),
            "the input 'image' is int64[1, 1, 8, 8]; expected float32[batch, 1, 8, 8]",
        ),
        ("image", np.zeros((8, 8), np.float32), "the input 'image' is float32[8, 8]; expected float32[batch, 1, 8, 8]"),
    ],
)
def test_a_wrong_input(command, name, array, line, tmp_path):
    np.save(tmp_path / "x.npy", array)
    assert refusal(command, MODEL, "--input", f"{name}={tmp_path}/x.npy") == f"twinrun: {line}"


def test_unknown_operators_are_listed_at_once(saved):
    text = """(float[1] x, bool c) => (y) {
        a = Frob(x)  b = Frob(a)  d = com.example.Gate(b)  e = Mish(d)
        y = If(c) <then_branch = t () => (u) { u = Hidden(e) }, else_branch = f () => (v) { v = Relu(e) }> }"""
    line = refusal("run", saved(text, opset={"": 17, "com.example": 1}))
    assert [line.count(name) for name in ["Frob", "com.example::Gate", "Mish at opset 17", "Hidden"]] == [1] * 4
    assert "Relu" not in line


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--backend tpu", ["'tpu'", "cpu", "interpreter"]),
        ("--backend cpu --backend interpreter", ["--backend a,b"]),
        ("--reference tpu", ["'tpu'", "interpreter"]),
        ("--threads 0", ["--threads", "1"]),
        ("--precision f8", ["'f8'", "f32"]),
        ("--kernel Conv", ["--kernel", "NAME=VALUE"]),
        ("--input image", ["--input", "NAME=VALUE"]),
        ("--input image=absent.npy", ["absent.npy"]),
        ("--input-dir absent", ["no folder 'absent'"]),
        ("--shape image=1y8", ["--shape", "1x128"]),
        ("--shape image=1x1x9x8", ["[1, 1, 9, 8]", "[batch, 1, 8, 8]"]),
        ("--shape img=1", ["'img'", "'image'"]),
        ("--dim size=2", ["'size'", "batch"]),
        ("--dim batch=-1", ["--dim", "SYMBOL=N"]),
        ("--dim batch=1000000000000", ["does not fit"]),
        ("--range image=1:0", ["--range", "LO:HI"]),
        ("--range image=0:nan", ["--range", "LO:HI"]),
        ("--seed -1", ["--seed"]),
        ("--rtol -1", ["--rtol", "not negative"]),
        ("--atol 0,1", ["--atol", "'0,1'"]),
        ("--frobnicate", ["'--frobnicate'", "--help"]),
        ("second.onnx", ["'second.onnx'"]),
    ],
)
def test_a_bad_option(arguments, words):
    line = refusal("verify", MODEL, *arguments.split())
    assert all(word in line for word in words), line


def test_an_unknown_command():
    assert refusal("frobnicate") == "twinrun: 'frobnicate' is not expected here; see --help"


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("verfiy MODEL", "verify"),
        ("benchmark MODEL", "bench"),
        ("Run MODEL", "run"),
        ("version", "--version"),
        ("verify MODEL --thread 2", "--threads"),
        ("verify --input_dir=samples MODEL", "--input-dir"),
        ("bench MODEL --profiel", "--profile"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(arguments, meant):
    assert refusal(*arguments.replace("MODEL", str(MODEL)).split()).endswith(f"did you mean {meant}?")


def test_an_output_folder_that_cannot_be_made():
    assert str(MODEL) in refusal("run", MODEL, "--output-dir", MODEL / "out")


def test_a_report_that_cannot_be_written():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([BIN / "twinrun", "run", MODEL, "--json"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "twinrun: cannot write the report: No space left on device\n")
