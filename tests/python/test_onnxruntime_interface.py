"""twinrun.onnxruntime, held against onnxruntime itself."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import DIGITS
from support.models import parse, random

import twinrun.onnxruntime as ort


def both(model):
    return [module.InferenceSession(model.SerializeToString()) for module in (ort, onnxruntime)]


def test_ports_and_metadata():
    model = parse("""(double[N, 2] x, string[?] s, seq(int8[1]) q, bool c) => (double[N, 2] y, seq(int8[1]) r) {
        y = Neg(x)  r = Identity(q) }""")
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "About", 7
    model.graph.doc_string = "Negates"
    onnx.helper.set_model_props(model, {"licence": "free"})
    keys = [
        "producer_name",
        "domain",
        "description",
        "graph_name",
        "graph_description",
        "version",
        "custom_metadata_map",
    ]

    def facts(session):
        ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
        return ports, [getattr(session.get_modelmeta(), key) for key in keys]

    ours, theirs = map(facts, both(model))
    assert ours == theirs


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_a_usual_script_gives_the_same_and_no_warning(level):
    def script(module):
        options = module.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.execution_mode = module.ExecutionMode.ORT_SEQUENTIAL
        options.graph_optimization_level = getattr(module.GraphOptimizationLevel, level)
        session = module.InferenceSession(str(DIGITS / "model.onnx"), options, providers=["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: np.load(DIGITS / "samples/input_0.npy")}
        return session.run([session.get_outputs()[1].name], feed, module.RunOptions())[0]

    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(script(ort), script(onnxruntime), atol=1e-5)


def test_what_is_ignored_warns_by_name():
    options = ort.SessionOptions()
    options.enable_profiling, options.optimized_model_filepath = True, "optimized.onnx"
    options.add_session_config_entry("session.disable_prepacking", "1")
    with pytest.warns(UserWarning) as caught:
        providers = [("CUDAExecutionProvider", {"device_id": 1}), "CPUExecutionProvider"]
        session = ort.InferenceSession(DIGITS / "model.onnx", options, providers, disabled_optimizers=["x"])
    names = [
        "enable_profiling",
        "optimized_model_filepath",
        "disable_prepacking",
        "disabled_optimizers",
        "CUDA",
        "device_id",
    ]
    assert [name in str(warning.message) for name, warning in zip(names, caught, strict=True)] == [True] * len(names)
    assert {warning.filename for warning in caught} == {__file__}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_a_run_may_replace_a_stored_input_or_use_a_symbol_loosely():
    ours, theirs = both(
        parse("(float[N] a, float[N] b, float[1] w) => (float[M] y) { y = Concat<axis = 0>(a, b, w) }", w=random(1))
    )
    plain = {"a": random(2), "b": random(2, seed=1)}
    for feed in (plain, plain | {"b": random(3)}, plain | {"w": random(1, seed=2)}, plain):
        np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed))
    with pytest.raises(ValueError, match="no input 'c'"):
        ours.run(None, plain | {"c": random(2)})
