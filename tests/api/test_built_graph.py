"""What examples/build_graph.cpp builds, runs and saves."""

import numpy as np
import onnx
import onnxruntime
from support.command import twinrun
from support.models import random


def test_a_saved_graph_is_valid_and_runs_in_onnx_runtime(tmp_path):
    file = tmp_path / "built.onnx"
    assert twinrun(file, program="twinrun-build-graph").stdout.split() == ["2", "1"]
    onnx.checker.check_model(file, full_check=True)

    x = random(5, 2)
    weights = np.exp(np.maximum(x @ np.array([[1, -1, 2], [0, 1, -3]]) + [0.5, 0, 1], 0) / 2)
    probabilities, classes = onnxruntime.InferenceSession(file).run(["probabilities", "class"], {"x": x})
    np.testing.assert_allclose(probabilities, weights / weights.sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(classes[:, 0], weights.argmax(1))
    twinrun("verify", file, "--dim", "batch=3")
