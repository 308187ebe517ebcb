"""MoE and QMoE, against ONNX Runtime where it has the case, and else against its documentation in NumPy."""

import numpy as np
import pytest
from support.checks import case_folder, check, check_refused, plan_of
from support.command import twinrun_json
from support.models import random, single_node

EXPERTS, SIZE, INNER = 4, 32, 48
X, LOGITS = random(2, 3, SIZE), random(6, EXPERTS, low=-2, high=2)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def model_of(op, inputs, **attributes):
    return single_node(op, inputs, domain="com.microsoft", **{"constants": range(2, 14), "k": 2} | attributes)


def check_op(op, inputs, expected=None, **attributes):
    check(*model_of(op, inputs, **attributes), expected, rtol=1e-4, atol=1e-4)


def layers(fused):
    up = 2 * INNER if fused else INNER
    return [random(EXPERTS, up, SIZE) / 3, random(EXPERTS, up), random(EXPERTS, SIZE, INNER) / 3, random(EXPERTS, SIZE)]


def silu(x):
    return x / (1 + np.exp(-x))


def mixture(expert):
    """The sum over each token's two best experts, by the softmax of their logits. `expert` maps all tokens."""
    results = np.stack([expert(X.reshape(-1, SIZE).astype(float), number) for number in range(EXPERTS)], 1)
    weights = np.where(np.sort(LOGITS)[:, -2:-1] <= LOGITS, np.exp(LOGITS), 0)
    return np.float32(np.einsum("te,tes->ts", weights / weights.sum(1, keepdims=True), results)).reshape(X.shape)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity"])
@pytest.mark.parametrize("normalizes", [0, 1])
def test_plain_activations(activation, normalizes):
    check_op("MoE", [X, LOGITS, *layers(False)], activation_type=activation, normalize_routing_weights=normalizes)


@pytest.mark.parametrize("options", [{}, {"constants": ()}, {"dynamic": True}, {"k": EXPERTS}])
def test_swiglu_with_its_parameters(options):
    parameters = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
    check_op("MoE", [X, LOGITS, *layers(True)], **SWIGLU, **parameters, **options)


def test_of_equal_logits_the_later_expert_wins():
    check_op("MoE", [X, np.round(LOGITS / 2), *layers(False)], k=1)


def test_any_number_of_tokens_in_one_session():
    model, _ = model_of("MoE", [X[0], LOGITS[:3], *layers(True)], **SWIGLU)
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "tokens"
    check(model, [{"x0": random(n, SIZE), "x1": random(n, EXPERTS)} for n in (1, 9, 2)], rtol=1e-4, atol=1e-4)
    check(model, {"x0": random(0, SIZE), "x1": random(0, EXPERTS)}, random(0, SIZE))


@pytest.mark.parametrize(("activation", "fusion"), [("swiglu", 2), ("swiglu", 0), ("silu", 0)])
def test_a_gate_beside_or_apart_from_its_linear_part(activation, fusion):
    """ONNX Runtime has these only for GPUs."""
    both, _, down, _ = layers(True)
    gate, linear = np.split(both, 2, axis=1)
    expected = mixture(lambda x, e: (silu(x @ gate[e].T) * (x @ linear[e].T)) @ down[e].T)
    weights = [both, None, down] if fusion else [gate, None, down, None, linear]
    attributes = {"activation_type": activation, "swiglu_fusion": fusion, "normalize_routing_weights": 1}
    check_op("MoE", [X, LOGITS, *weights], expected, **attributes)


def packed(fields, bits):
    stream = (fields[..., None] >> np.arange(bits)) & 1
    return np.packbits(stream.reshape(*fields.shape[:-1], -1).astype(np.uint8), axis=-1, bitorder="little")


def quantized_layer(rows, columns, bits, block, has_zero_points):
    """Its weights, scales and zero points as inputs, and the matrices that they stand for."""
    fields = random(EXPERTS, rows, columns, dtype=np.int32, low=0, high=2**bits)
    scales = random(EXPERTS, rows, *([columns // block] if block else [])) / 2**bits
    zeros = random(*scales.shape, dtype=np.int32, low=0, high=2**bits) if has_zero_points else 2 ** (bits - 1)

    def spread(x):
        return np.broadcast_to(x, scales.shape).reshape(EXPERTS, rows, -1).repeat(block or columns, axis=2)

    matrices = (fields - spread(zeros)) * spread(scales)
    return packed(fields, bits), scales, packed(zeros, bits) if has_zero_points else None, matrices


def quantized_mixture(bits=4, block=0, has_zero_points=False):
    """The inputs, the attributes and the result."""
    up, up_scales, up_zeros, first = quantized_layer(2 * INNER, SIZE, bits, block, has_zero_points)
    down, down_scales, down_zeros, second = quantized_layer(SIZE, INNER, bits, block, has_zero_points)
    inputs = [X, LOGITS, up, up_scales, None, down, down_scales, None, None, None, None, up_zeros, down_zeros]
    expected = mixture(lambda x, e: (silu(x @ first[e, ::2].T) * (x @ first[e, 1::2].T)) @ second[e].T)
    return inputs, SWIGLU | {"expert_weight_bits": bits} | ({"block_size": block} if block else {}), expected


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("block", [0, 16])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_quantized_experts(bits, block, has_zero_points):
    inputs, attributes, expected = quantized_mixture(bits, block, has_zero_points)
    check_op("QMoE", inputs, expected, **attributes)


@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize("weights", [None, random(6, EXPERTS, low=0.1)])
def test_quantized_routing(normalizes, weights):
    inputs, attributes, _ = quantized_mixture()
    check_op("QMoE", [*inputs, None, weights], **attributes, normalize_routing_weights=normalizes)


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
def test_experts_run_on_packed_weights_and_verify(op):
    inputs, attributes, _ = quantized_mixture(block=16) if op == "QMoE" else ([X, LOGITS, *layers(True)], SWIGLU, None)
    model, feeds = model_of(op, inputs, **attributes)
    plan = plan_of(model)
    assert sum(step["backend"] == "cpu" and step["kernel"].startswith("matmul") for step in plan) == 2 * EXPERTS
    with case_folder(model, [(feeds, [])]) as folder:
        last = twinrun_json("verify", folder, "--steps")["steps"][-1]
    assert last["checked"]
    assert last["sensitivity"] < 1e-3


@pytest.mark.parametrize(
    ("inputs", "attributes", "words"),
    [
        ([X, LOGITS, *layers(False)], {"k": 5}, "4 experts"),
        ([X, LOGITS[:5], *layers(False)], {}, "expected [6, 4]"),
        ([X, LOGITS, *layers(False)], SWIGLU, "for each of 4 experts"),
        ([X, LOGITS, *layers(True)], {"activation_type": "swiglu"}, "swiglu_fusion"),
        ([X, LOGITS, *layers(False)], {"use_sparse_mixer": 1}, "use_sparse_mixer"),
    ],
)
def test_refusals(inputs, attributes, words):
    check_refused(*model_of("MoE", inputs, **attributes), "MoE", words)
