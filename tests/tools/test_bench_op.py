"""twinrun bench-op."""

import pytest
from support.command import refusal, twinrun, twinrun_json

CONV = ["Conv", "--shapes", "1x8x12x12,16x8x3x3", "--constant", "1", "--attr", "pads=1,1,1,1"]


def results(*args, **options):
    return twinrun_json("bench-op", *args, "--runs", 3, **options)["results"]


def test_every_algorithm_is_timed_and_checked():
    rows = results("MatMul", "--shapes", "64x32,32x16")
    assert {"matmul.onednn", "matmul.openblas"} <= {row["algorithm"] for row in rows}
    assert [row["default"] for row in rows] == [True] + [False] * (len(rows) - 1)
    for row in rows:
        ms = row["latency_ms"]
        assert row["ok"] and row["runs"] == 3 and 0 < row["relative_rms_error"] < 1e-6
        assert 0 < ms["min"] <= ms["median"] <= ms["p90"] <= ms["p99"]
        assert row["gflops"] * ms["median"] * 1e6 == pytest.approx(2 * 64 * 32 * 16)


def test_an_algorithm_that_does_not_apply_is_left_out():
    rows = results("MatMul", "--shapes", "4x4,4x4", "--dtype", "f64")
    assert [row["algorithm"] for row in rows] == ["matmul.openblas"]


@pytest.mark.parametrize("forcing", [["--algorithm", "reference"], ["--kernel", "MatMul=reference"]])
def test_a_forced_algorithm_runs_alone(forcing):
    (row,) = results("MatMul", "--shapes", "4x4,4x4", *forcing)
    assert (row["algorithm"], row["default"], row["max_abs_error"]) == ("reference", False, 0)


def test_conversions_are_timed_apart():
    assert results(*CONV)[0]["conversion_ms"] > 0
    assert results("Relu", "--shapes", "1x8x12x12")[0]["conversion_ms"] == 0


@pytest.mark.parametrize(
    "args",
    [
        [*CONV, "--layout", "channels-last"],
        ["Add", "--shapes", "2x3x4x5,2x3x4x5", "--layout", "1=channels-last", "--normal", "0=5:2"],
        ["Gemm", "--shapes", "8x4,8x6,scalar", "--attr", "transA=1", "--attr", "alpha=2", "--attr", "beta=0.5"],
        ["Clip", "--shapes", "16,none,scalar", "--values", "2=0.25"],
        ["Gather", "--shapes", "100x8,5", "--dtype", "1=int32", "--range", "1=-100:99"],
        ["Pad", "--shapes", "4x4,4", "--values", "1=1,0,0,2", "--attr", "mode=reflect"],
        ["Cast", "--shapes", "16", "--dtype", "u8", "--attr", "to=float16"],
        ["Split", "--shapes", "4x6", "--outputs", "2", "--attr", "num_outputs=2"],
        ["Softmax", "--shapes", "4x6", "--backend", "interpreter"],
        ["Relu", "--shapes", "64", "--cold"],
    ],
    ids=lambda args: args[0],
)
def test_settings(args):
    assert {row["ok"] for row in results(*args)} == {True}


def test_a_result_beyond_the_tolerance_fails():
    text = twinrun(
        "bench-op", "MatMul", "--shapes", "8x64,64x8", "--runs", 1, "--rtol", 0, "--atol", 0, status=1
    ).stdout
    assert "WRONG" in text and "elements differ" in text


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ("Nothing --shapes 4", "no operator 'Nothing'"),
        ("MatMul --shapes 4x3,4x3", "(MatMul)"),
        ("MatMul --shapes 4x,4", "--shapes"),
        ("MatMul --shapes 4x4,4x4 --algorithm fastest", "no algorithm 'fastest'"),
        ("MatMul --shapes 4x4,4x4 --algorithm conv.onednn", "conv.onednn cannot run"),
        ("MatMul --shapes 4x4,4x4 --algorithm matmul.onednn --backend interpreter", "matmul.onednn"),
        ("Softmax --shapes 4 --dtype int32", "int32"),
        ("Relu --shapes 4 --dtype real", "--dtype"),
        ("Relu --shapes 4 --attr slope=1", "'slope'"),
        ("Relu --shapes 4 --constant 1", "only 1 shapes"),
        ("Relu --shapes 4 --constant 0", "nothing to time"),
        ("Relu --shapes 4x4 --layout channels-last", "rank 2"),
        ("Add --shapes 4,2 --values 1=1,2,3", "room for 2"),
    ],
)
def test_refusals(args, reason):
    assert reason in refusal("bench-op", *args.split())
