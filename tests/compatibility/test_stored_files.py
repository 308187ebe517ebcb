"""Files that the release wrote open whole. Never regenerate them: add those of a new format beside them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs
from support.command import ROOT, twinrun_json
from support.models import parse

FOLDER = Path(__file__).parent


def wave(*shape):
    """Values that no release of NumPy can change, since the settings hold a fingerprint of the weights."""
    steps = np.arange(np.prod(shape), dtype=np.int64)
    return ((steps * steps * 7919 % 10007 % 255 - 127) / 128).astype(np.float32).reshape(shape)


def tuned_model():
    text = "(float[N, 16] x) => (y) { a = MatMul(x, u)  r = Relu(a)  b = MatMul(r, v)  y = MatMul(b, w) }"
    return parse(text, u=wave(16, 24) / 4, v=wave(24, 1024) / 4, w=wave(1024, 512) / 16)


def test_settings_of_format_1_set_every_layer(saved, tmp_path):
    model, x = saved(tuned_model()), wave(64, 16)
    np.save(tmp_path / "x.npy", x)
    settings = json.loads((FOLDER / "settings-1.json").read_text())
    arguments = (model, "--input", f"x={tmp_path}/x.npy", "--config", FOLDER / "settings-1.json")
    emulating = {"TWINRUN_EMULATE_BF16": "1"}
    plan = twinrun_json("inspect", *arguments, "--plan", env=emulating)["plan"]
    kernels = [step["kernel"] for step in plan if "MatMul" in step["op"]]
    assert [layer["precision"] for layer in settings["layers"]] == ["f32", "bf16", "int8"]
    assert kernels == ["matmul.packed", "matmul.bf16", "matmul.int8"]

    twinrun_json("run", *arguments, "--output-dir", tmp_path, env=emulating)
    (expected,) = onnxruntime_outputs(onnx.load(model), {"x": x})
    assert (
        1e-4
        < np.linalg.norm(np.load(tmp_path / "output_0.npy") - expected) / np.linalg.norm(expected)
        < settings["max_error"]
    )


def test_benchmark_results_of_format_1_serve_as_a_baseline():
    stored = json.loads((FOLDER / "bench-1.json").read_text())["results"]
    arguments = ("--backend", "cpu", "--backend", "interpreter", "--threads", 1, "--runs", 3)
    baseline = ("--baseline", FOLDER / "bench-1.json")
    # This machine may be slower than that one, so either verdict will do.
    rows = twinrun_json("bench", "models/digits/model.onnx", *arguments, *baseline, status=None, cwd=ROOT)["results"]
    for row, old in zip(rows, stored, strict=True):
        assert row["baseline_ratio"] == pytest.approx(row["latency_ms"]["median"] / old["latency_ms"]["median"])
        assert set(old) <= set(row)
