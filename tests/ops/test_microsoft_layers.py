"""ONNX Runtime's fused activations, products and normalizations, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import parse, random, single_node

check_op = partial(check_node, domain="com.microsoft")
X, SKIP = random(2, 3, 8, low=-3, high=3), random(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (random(8, seed=seed) for seed in range(3))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
    ],
)
def test_activations(op, inputs, attributes):
    check_op(op, inputs, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu"},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "HardSigmoid", "activation_params": [0.4, 0.3]},
    ],
)
def test_fused_conv(attributes):
    inputs = [random(1, 4, 5, 5), random(6, 2, 3, 3), random(6), random(1, 6, 5, 3)]
    check_op("FusedConv", inputs, constants=[1, 2], group=2, pads=[1, 0, 1, 0], **attributes)


@pytest.mark.parametrize("attributes", [{"activation": "Tanh"}, {"activation": "LeakyRelu", "activation_alpha": 0.3}])
def test_fused_gemm(attributes):
    check_op("FusedGemm", [random(3, 4), random(5, 4), random(5)], transB=1, alpha=0.5, beta=2.0, **attributes)


@pytest.mark.parametrize(
    ("a", "b", "flags"),
    [
        ((2, 4, 3), (5, 4), "transA transB"),
        ((4,), (2, 5, 4), "transA transB"),
        ((3, 2, 6, 4), (5, 2, 6, 4), "transBatchA transBatchB transB"),
        ((4, 2, 3), (2, 4, 5), "transBatchA transA"),
    ],
)
def test_fused_matmul(a, b, flags):
    check_op("FusedMatMul", [random(*a), random(*b)], alpha=0.25, dynamic=True, **dict.fromkeys(flags.split(), 1))


@pytest.mark.parametrize("skip", [SKIP, SKIP[0]])
@pytest.mark.parametrize(
    "call", ["SkipLayerNormalization(x, skip, g, b, bias)", "SkipSimplifiedLayerNormalization(x, skip, g, bias)"]
)
def test_skip_normalization_with_its_sum(call, skip):
    text = f'(float[B,S,8] x) => (y, sum) {{ y, "", "", sum = com.microsoft.{call} }}'
    check(parse(text, skip=skip, g=GAMMA, b=BETA, bias=BIAS), {"x": X})


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalization_statistics(op):
    """ONNX Runtime leaves them unwritten on the CPU."""
    total = X + SKIP
    mean = total.mean(-1, keepdims=True) * np.float32("Simplified" not in op)
    factor = 1 / np.sqrt(((total - mean) ** 2).mean(-1, keepdims=True) + np.float32(0.1))
    check_op(op, [X, SKIP, GAMMA], [(total - mean) * factor * GAMMA, mean, factor], epsilon=0.1)


@pytest.mark.parametrize(("axis", "outputs"), [(-1, 1), (1, 2)])
def test_simplified_normalization(axis, outputs):
    check_node("SimplifiedLayerNormalization", [X, random(*X.shape[axis:])], axis=axis, outputs=outputs, opset=14)


def indices(*shape, below):
    return random(*shape, dtype=np.int32, low=0, high=below)


def test_embedding():
    ids, words, positions = indices(2, 3, below=11), random(11, 8), random(5, 8)
    embed = partial(check_op, "EmbedLayerNormalization", constants=range(2, 7), dynamic=True)
    embed([ids, None, words, positions, None, GAMMA, BETA], outputs=2)
    mask = np.int32([[1, 1, 1], [1, 0, 0]])
    for position_ids in (None, indices(1, 3, below=5), indices(2, 3, below=5)):
        embed([ids, indices(2, 3, below=2), words, positions, random(2, 8), GAMMA, BETA, mask, position_ids], outputs=3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("FusedConv", [random(1, 1, 3), random(1, 1, 1)], {"activation": "Clip"}, "activation_params"),
        ("FusedGemm", [random(2, 2)] * 2, {"activation": "Softmax"}, "Softmax"),
        ("EmbedLayerNormalization", [np.int32([[7]]), None, X[0], X[0], None, GAMMA, BETA], {}, "out of range"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, domain="com.microsoft", **attributes), op, words)
