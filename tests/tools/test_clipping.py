"""Data beyond the calibrated range of an int8 layer still gets an answer within the budget."""

import json

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs, outputs_of
from support.command import twinrun, twinrun_json
from support.models import parse, random

BUDGET = 0.03
IMAGE, ROWS = (2, 19, 9, 9), (70, 19)
# The value r passes from one layer to the next. Each of these takes another way through the first one's epilogue.
BETWEEN = {
    "nothing": "r = Identity(a)",
    "relu": "r = Relu(a)",
    "gelu": "r = Gelu(a)",
    "residual": "r = Add(a, x)",
    "unfused": "r = Abs(a)",
}


class Tuned:
    """Two layers, with settings of format 1 that put them in int8, for inputs from 0 to 1."""

    def __init__(self, folder, shape, between):
        op, taps = ("Conv", (1, 1)) if shape == IMAGE else ("MatMul", ())
        inputs = f"(float[{','.join(map(str, shape))}] x)"
        body = f"{{ a = {op}(x, u) {BETWEEN[between]} y = {op}(r, v) }}"
        weights = {"u": random(19, 19, *taps), "v": random(19, 19, *taps, seed=1)}
        self.model, self.folder = parse(f"{inputs} => (y) {body}", **weights), folder
        self.x = random(*shape, low=0)
        (r,) = onnxruntime_outputs(parse(f"{inputs} => (r) {body}", **weights), {"x": self.x})
        zero = 128 if r.min() < 0 else 0
        layers = {"a": (0, 1 / 255), "y": (zero, float(abs(r).max()) / (255 - zero))}

        onnx.save(self.model, folder / "model.onnx")
        self.options = ("--config", folder / "settings.json")
        twinrun("tune", folder / "model.onnx", "--max-error", BUDGET, "--output", folder / "settings.json")
        settings = json.loads((folder / "settings.json").read_text())
        settings["format_version"] = 1
        settings["layers"] = [
            {"result": name, "precision": "int8", "zero_point": layers[name][0], "scales": [layers[name][1]] * 19}
            for name in layers
        ]
        (folder / "settings.json").write_text(json.dumps(settings))

    def outputs(self, x):
        return outputs_of(self.model, {"x": x}, *self.options)[0], onnxruntime_outputs(self.model, {"x": x})[0]

    def error(self, x):
        got, expected = self.outputs(x)
        return np.linalg.norm(got - expected) / np.linalg.norm(expected)

    def kernels(self, x):
        np.save(self.folder / "x.npy", x)
        arguments = ("--input", f"x={self.folder}/x.npy", "--profile", "--runs", 1, *self.options)
        (row,) = twinrun_json("bench", self.folder / "model.onnx", *arguments)["results"]
        return [step["kernel"] for step in row["profile"]]


def with_last(x, value):
    x = x.copy()
    x.flat[-1] = value
    return x


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("shape", [IMAGE, ROWS])
def test_inputs_beyond_the_range_keep_the_budget(tmp_path, shape, between):
    tuned = Tuned(tmp_path, shape, between)
    x = tuned.x
    assert 1e-3 < tuned.error(x) < BUDGET
    for odd in [x * 1.02, x * 1.1, x * 2, x * 1e10, x - 0.1, -x, with_last(x, 50)]:
        assert tuned.error(odd.astype(np.float32)) < BUDGET
    np.testing.assert_allclose(*tuned.outputs(with_last(x, np.nan)), rtol=0, atol=1e-4)


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("shape", [IMAGE, ROWS])
def test_a_later_layer_alone_may_be_beyond_its_range(tmp_path, shape, between):
    """The input is within the first layer's range, but its signs match one column's weights."""
    tuned = Tuned(tmp_path, shape, between)
    u = onnx.numpy_helper.to_array(tuned.model.graph.initializer[0]).reshape(19, 19)
    columns = u if shape == IMAGE else u.T
    signs = columns[np.maximum(columns, 0).sum(1).argmax()] > 0
    x = np.broadcast_to(signs.reshape(19, 1, 1) if shape == IMAGE else signs, shape).astype(np.float32)
    assert tuned.error(x) < 1e-5


@pytest.mark.parametrize("factor", [1.2, 1.3, 2])
def test_one_large_channel_beyond_its_range_keeps_the_budget(tmp_path, saved, factor):
    sizes, w = np.float32([200] + [1] * 1023), random(1024, 256)
    model = saved("(float[16, 1024] x) => (y) { y = MatMul(x, w) }", w=w)
    file = tmp_path / "settings.json"
    twinrun("tune", model, "--max-error", BUDGET, "--output", file)
    scales = 1.1 * 200 / 127 * (sizes / 200) ** 0.75
    layer = {"result": "y", "precision": "int8", "zero_point": 128, "scales": scales.tolist()}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"layers": [layer]}))
    x = random(16, 1024) * sizes
    x[:, 0] = np.linspace(-200, 200, 16) * factor
    (y,) = outputs_of(onnx.load(model), {"x": x}, "--config", file)
    assert np.linalg.norm(y - x @ w) / np.linalg.norm(x @ w) < BUDGET


def test_verify_says_that_the_run_started_again(tmp_path):
    tuned = Tuned(tmp_path, ROWS, "relu")
    for factor in (1, 2):
        np.save(tmp_path / "x.npy", tuned.x * factor)
        report = twinrun_json("verify", tmp_path / "model.onnx", "--input", f"x={tmp_path}/x.npy", *tuned.options)
        assert report["restarted_in_float32"] == (factor == 2)


def test_the_profile_shows_the_run_that_started_again(tmp_path):
    tuned = Tuned(tmp_path, ROWS, "relu")
    in_bytes = ["quantize.highway", "matmul.int8", "matmul.int8"]
    assert tuned.kernels(tuned.x) == tuned.kernels(with_last(tuned.x, 1.01)) == in_bytes
    assert tuned.kernels(tuned.x * 2) == ["quantize.highway", "matmul.packed", "matmul.packed"]


def test_a_kernel_may_be_forced_on_the_lowered_layers(tmp_path):
    tuned = Tuned(tmp_path, ROWS, "relu")
    tuned.options += ("--kernel", "MatMul=matmul.int8")
    assert tuned.error(tuned.x * 2) < 1e-5
