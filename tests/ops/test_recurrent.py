import numpy as np
import pytest
from support.checks import check_node, check_refused, onnxruntime_outputs
from support.models import random, single_node
from support.recurrent import GATES, output_count, recurrent_inputs


def check_cell(op, inputs, **attributes):
    check_node(op, inputs, outputs=output_count(op), hidden_size=5, atol=1e-5, **attributes)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(("direction", "directions"), [("reverse", 1), ("bidirectional", 2)])
def test_each_sequence_is_reversed_from_its_own_end(op, direction, directions):
    check_cell(op, recurrent_inputs(op, directions=directions, lengths=[2, 4, 0]), direction=direction)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout_applies_to_states_too(op):
    inputs = recurrent_inputs(op, directions=2, lengths=[1, 4, 3])
    node = {"outputs": output_count(op), "hidden_size": 5, "direction": "bidirectional"}
    y, *states = onnxruntime_outputs(*single_node(op, inputs, **node))
    swapped = [inputs[0].swapaxes(0, 1), *inputs[1:5], *(state.swapaxes(0, 1) for state in inputs[5:])]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    check_node(op, swapped, expected, layout=1, atol=1e-5, **node)


@pytest.mark.parametrize("attributes", [{}, {"clip": 0.4}, {"input_forget": 1}])
def test_lstm_with_peepholes(attributes):
    check_cell("LSTM", [*recurrent_inputs("LSTM"), random(1, 15)], **attributes)


@pytest.mark.parametrize("resets_last", [0, 1])
def test_gru_with_clip(resets_last):
    check_cell("GRU", recurrent_inputs("GRU"), clip=0.5, linear_before_reset=resets_last)


@pytest.mark.parametrize(
    ("functions", "alphas", "betas"),
    [
        (["HardSigmoid", "Softsign", "LeakyRelu", "Sigmoid", "ScaledTanh", "Elu"], [0.3, 0.1, 0.9, 0.7], [0.4, 1.2]),
        (["Softplus", "Affine", "Tanh", "Relu", "ThresholdedRelu", "Tanh"], [0.2, 0.3], [0.1]),
    ],
)
def test_only_functions_with_parameters_consume_them(functions, alphas, betas):
    attributes = {"activations": functions, "activation_alpha": alphas, "activation_beta": betas}
    check_cell("LSTM", recurrent_inputs("LSTM", directions=2), direction="bidirectional", **attributes)


def test_first_opset_in_float64():
    x, w, r = (random(*shape, dtype=np.float64) for shape in [(2, 1, 3), (1, 4, 3), (1, 4, 4)])
    first = np.tanh(x[0] @ w[0].T)
    expected = np.stack([first, np.tanh(x[1] @ w[0].T + first @ r[0].T)])[:, None]
    check_node("RNN", [x, w, r], expected, opset=1, hidden_size=4, output_sequence=1, rtol=1e-12, atol=0)


def test_no_steps():
    check_node("GRU", recurrent_inputs("GRU", steps=0), [random(0, 1, 3, 5), np.zeros((1, 3, 5), np.float32)])


@pytest.mark.parametrize(
    ("lengths", "attributes", "word"),
    [
        ([1, 5, 1], {}, "sequence_lens"),
        ([1, -1, 1], {}, "sequence_lens"),
        (None, {"hidden_size": 4}, "expected"),
        (None, {"direction": "bidirectional"}, "expected"),
        (None, {"activations": ["Tanh"]}, "activations"),
        (None, {"activations": ["Tanh", "Gelu"]}, "Gelu"),
        (None, {"clip": -1.0}, "clip"),
    ],
)
def test_refusals(lengths, attributes, word):
    check_refused(*single_node("GRU", recurrent_inputs("GRU", lengths=lengths), **attributes), word)
