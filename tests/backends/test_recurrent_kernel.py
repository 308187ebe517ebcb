import numpy as np
import pytest
from support.checks import check, check_node, onnxruntime_outputs, plan_of
from support.kernels import check_kernel
from support.models import random, single_node
from support.recurrent import output_count, recurrent_inputs

KERNEL = "recurrent.highway"
WEIGHTS = (1, 2, 3)
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def cell(op, inputs, **node):
    return single_node(op, inputs, outputs=output_count(op), hidden_size=inputs[2].shape[2], **node)


@pytest.mark.parametrize(("op", "attributes"), CELLS)
@pytest.mark.parametrize("constants", [(), WEIGHTS])
def test_both_directions_with_lengths_split_over_threads(op, attributes, constants):
    inputs = recurrent_inputs(op, steps=15, batch=7, hidden=70, directions=2, lengths=[3, 15, 0, 1, 14, 15, 8])
    model, feeds = cell(op, inputs, constants=constants, direction="bidirectional", **attributes)
    check_kernel(KERNEL, model, feeds, atol=1e-5, options=["--threads", 3])


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_threads_share_the_steps_of_one_wide_sequence(op, attributes):
    model, feeds = cell(op, recurrent_inputs(op, batch=1, hidden=370)[:3], constants=WEIGHTS, **attributes)
    check_kernel(KERNEL, model, feeds, atol=1e-5, options=["--threads", 2])


def test_one_plan_serves_any_length_and_batch():
    model, _ = cell("LSTM", recurrent_inputs("LSTM")[:4], constants=WEIGHTS, dynamic=True, direction="reverse")
    check_kernel(KERNEL, model, [{"x0": random(steps, batch, 6)} for steps, batch in [(1, 1), (9, 5), (2, 3)]])


def test_only_the_final_state():
    model, feeds = cell("LSTM", recurrent_inputs("LSTM"), constants=WEIGHTS)
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    check_kernel(KERNEL, model, feeds)


def test_an_rnn_with_relu():
    inputs = recurrent_inputs("RNN", directions=2)
    check_kernel(KERNEL, *cell("RNN", inputs, direction="bidirectional", activations=["Relu", "Tanh"]))


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_nan_reaches_the_later_steps_of_its_own_sequence(op, attributes):
    inputs = recurrent_inputs(op)
    y, *states = expected = onnxruntime_outputs(*cell(op, inputs, **attributes))
    inputs[0][2, 1, 0] = y[2:, :, 1] = np.nan
    for state in states:
        state[:, 1] = np.nan
    check_kernel(KERNEL, *cell(op, inputs, **attributes), expected)


@pytest.mark.parametrize(
    "attributes", [{"clip": 0.5}, {"input_forget": 1}, {"activations": ["Sigmoid", "Relu", "Tanh"]}]
)
def test_rare_attributes_fall_to_the_interpreter(attributes):
    model, feeds = cell("LSTM", recurrent_inputs("LSTM"), constants=WEIGHTS, **attributes)
    assert KERNEL not in [step["kernel"] for step in plan_of(model)]
    check(model, feeds)


def test_a_nearly_shut_update_gate_does_not_cancel():
    x, w, r = np.ones((1, 1, 1), np.float32), np.float32([[[33], [0], [1]]]), np.zeros((1, 3, 1), np.float32)
    expected = np.full((1, 1, 1, 1), np.tanh(1) / (1 + np.exp(33)), np.float32)
    check_node("GRU", [x, w, r], expected, hidden_size=1, atol=0)
