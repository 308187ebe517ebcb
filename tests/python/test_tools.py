"""Verifying, timing, tuning and building."""

import inspect
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import BIN
from support.models import parse, random

import twinrun

HOSTILE = "<script>\x1b[31m"


def spoiled():
    """A model, and options with which the mock plug-in gets one node wrong."""
    twinrun.load_plugin(BIN.parent / "test_plugins/twinrun-mock.so")
    model = parse("(float[N] x) => (y) { a = Exp(x)  b = Neg(a)  y = Sin(b) }")
    model.graph.node[1].name = HOSTILE
    return model, {"backend": "mock,cpu", "backend_options": {"mock.wrong": HOSTILE}}


def test_a_right_backend_is_ok_on_generated_inputs():
    report = twinrun.verify(twinrun.EXAMPLE_MODEL, steps=True)
    assert report.ok and report
    assert report.generated_inputs == ["image"]
    assert report.first_wrong is None
    assert all(step.ok and step.relative_rms_error < 1e-5 for step in report.steps) and report.steps
    assert "Generated the inputs ['image']" in str(report)
    assert str(report).endswith("cpu agrees with interpreter.")


def test_a_wrong_node_is_named_and_its_name_stays_text():
    model, options = spoiled()
    x = random(9)
    report = pickle.loads(pickle.dumps(twinrun.verify(model, {"x": x}, **options)))
    assert not report.ok and not report
    assert (report.first_wrong.nodes, report.first_wrong.backend) == ([HOSTILE], "mock")
    assert report.outputs[0].max_abs_error == pytest.approx(2 * np.abs(np.sin(np.exp(x))).max())
    assert "DIFFERS" in repr(report) and "\x1b" not in repr(report)
    assert "DIFFERS" in report._repr_html_() and "<script" not in report._repr_html_()
    assert twinrun.verify(model, {"x": x}, atol=10, **options).outputs[0].ok


def test_generated_inputs_follow_the_given_ones():
    model = parse("(float[N] x, float[N, M] w) => (y) { y = MatMul(x, w) }")
    feed = twinrun.generate_inputs(model, {"x": random(4)}, dims={"M": 3}, ranges={"w": (5, 6)})
    assert feed["w"].shape == (4, 3) and feed["w"].min() >= 5


def test_bench_uses_the_inputs_and_options():
    model, options = spoiled()
    result = twinrun.bench(model, {"x": random(77)}, runs=5, threads=1, profile=True, **options)
    assert (result.runs, result.threads, result.backend) == (5, 1, "mock,cpu")
    assert "77" in result.details["shapes"]
    assert 0 < result.latency_ms["min"] <= result.latency_ms["median"]
    assert "Neg on mock.sum" in str(result) and "<td>median</td>" in result._repr_html_()


def test_tune_writes_settings_that_keep_the_budget(tmp_path):
    w = random(256, 256)
    model = parse("(float[N, 256] x) => (y) { y = MatMul(x, w) }", w=w)
    samples = [{"x": random(64, 256, seed=seed)} for seed in range(3)]
    tuning = twinrun.tune(model, samples, max_error=0.02, output=tmp_path / "tuned.json", threads=1)
    assert tuning.ok and [layer.op for layer in tuning.layers] == ["MatMul"]
    assert "times the speed of f32" in str(tuning)
    (y,) = twinrun.Session(model, config=tmp_path / "tuned.json").run(None, samples[0])
    assert np.linalg.norm(y - samples[0]["x"] @ w) <= 0.02 * np.linalg.norm(y)


def test_a_built_graph_runs_here_and_on_onnxruntime(tmp_path):
    x, w, b = random(4, 3), random(3, 6), random(6)
    graph = twinrun.GraphBuilder()
    hidden = graph.op("Relu", b + graph.input("x", ["batch", 3]) @ w)
    assert (hidden.dtype, hidden.shape) == (np.float32, ["batch", 6])
    left, right = graph.op_outputs("Split", 2, 1 - hidden / 2, axis=1, num_outputs=2)
    y = graph.op("Cast", graph.op("Pad", -left * right, [0, 1, 0, 0], mode="edge"), to=np.float64)
    model = graph.build({"y": y})
    model.save(tmp_path / "built.onnx")
    onnx.checker.check_model(tmp_path / "built.onnx")
    halves = np.split(1 - np.maximum(b + x @ w, 0) / 2, 2, axis=1)
    expected = np.pad(-halves[0] * halves[1], [(0, 0), (1, 0)], "edge").astype(np.float64)
    for session in (twinrun.Session(model), onnxruntime.InferenceSession(tmp_path / "built.onnx")):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-6, strict=True)


def test_a_building_error_names_the_line_of_python():
    x = twinrun.GraphBuilder().input("x", [2, 3])
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(twinrun.ModelError, match=f"^{__file__}:{line}: .*MatMul"):
        x @ x
