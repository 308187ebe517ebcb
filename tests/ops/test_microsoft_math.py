"""Inverse, CDist, MurmurHash3 and MatMulBnb4, and the layers of diffusion models."""

from functools import partial
from math import erf
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support.checks import case_folder, check, check_node, check_refused, onnxruntime_outputs, plan_of
from support.command import twinrun_json
from support.models import quantized, random, single_node

check_op = partial(check_node, domain="com.microsoft")
op_model = partial(single_node, domain="com.microsoft")
POINTS = random(5, 7, low=99, high=101)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-12), (np.float16, 2e-3)])
def test_inverse(dtype, tolerance):
    x = random(2, 3, 5, 5, dtype=dtype)
    x[..., 0, 0] = 0
    check_op("Inverse", [x], np.linalg.inv(np.float64(x)).astype(dtype), rtol=tolerance, atol=tolerance, dynamic=True)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_distances_of_close_rows_do_not_cancel(metric):
    squares = ((np.float64(POINTS)[:, None] - POINTS[:3]) ** 2).sum(-1)
    expected = np.float32(np.sqrt(squares) if metric == "euclidean" else squares)
    check_op("CDist", [POINTS, POINTS[:3]], expected, metric=metric, constants=[1], dynamic=True, atol=1e-5)
    check_op("CDist", [random(4, 3, dtype=np.float64), random(6, 3, dtype=np.float64)], metric=metric, rtol=1e-12)


@pytest.mark.parametrize(
    "x",
    [
        np.array([["", "a", "ab"], ["abc", "abcd", "größer als zwei Wörter"]], object),
        *(random(2, 3, dtype=dtype, low=0, high=2**31) for dtype in (np.int32, np.uint32, np.int64, np.uint64)),
        *(random(4, dtype=dtype) for dtype in (np.float32, np.float64)),
    ],
)
def test_murmur_hash(x):
    check_op("MurmurHash3", [x])
    check_op("MurmurHash3", [x], positive=0, seed=2**32 - 5)


def bnb4_inputs(k, n, block):
    return [random(2, 3, k), quantized(-(-k * n // 2)), random(-(-k * n // block), low=0.1)]


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("k", "n", "block"), [(64, 6, 32), (21, 5, 16)])
@pytest.mark.parametrize("constants", [(), (1, 2)])
def test_bnb4(quant_type, k, n, block, constants):
    attributes = {"K": k, "N": n, "block_size": block, "quant_type": quant_type, "constants": constants}
    check_op("MatMulBnb4", bnb4_inputs(k, n, block), **attributes, atol=1e-5)


def test_bnb4_without_the_transpose():
    """ONNX Runtime reads past its input here, so it gives only the weights."""
    _, *weights = bnb4_inputs(16, 6, 16)
    attributes = {"K": 16, "N": 6, "block_size": 16, "quant_type": 1}
    (matrix,) = onnxruntime_outputs(*op_model("MatMulBnb4", [np.eye(16, dtype=np.float32), *weights], **attributes))
    check_op("MatMulBnb4", [random(3, 6), *weights], random(3, 6) @ matrix.T, transB=0, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_constant_bnb4_weights_are_packed_once_and_verify(dtype):
    x, codes, scales = bnb4_inputs(64, 32, 64)
    model, feeds = op_model(
        "MatMulBnb4", [dtype(x), codes, dtype(scales)], K=64, N=32, block_size=64, quant_type=1, constants=[1, 2]
    )
    assert [step["kernel"] for step in plan_of(model) if step["op"] != "Cast"] == ["matmul.packed"]
    with case_folder(model, [(feeds, [])]) as folder:
        twinrun_json("verify", folder)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Inverse", [random(3, 6, 6) + 2 * np.eye(6, dtype=np.float32)], {}),
        ("CDist", [random(9, 40), random(7, 40)], {"metric": "sqeuclidean"}),
        ("CDist", [random(9, 40), random(9, 40)], {"metric": "euclidean"}),
        ("MatMulBnb4", bnb4_inputs(64, 8, 32), {"K": 64, "N": 8, "block_size": 32, "quant_type": 0}),
    ],
)
def test_the_bounds_admit_onnx_runtime_and_little_more(op, inputs, attributes):
    model, feeds = op_model(op, inputs, **attributes)
    peer = "--backend", "onnxruntime", "--option", f"onnxruntime.library={Path(onnxruntime.__file__).parent}"
    with case_folder(model, [(feeds, [])]) as folder:
        twinrun_json("verify", folder)
        (step,) = twinrun_json("verify", folder, "--steps", *peer)["steps"]
    assert step["checked"]
    assert step["sensitivity"] < 1e-3


def group_norm(x, gamma, beta, groups):
    """For channels that come last."""
    grouped = np.float64(x).reshape(len(x), -1, groups, x.shape[-1] // groups)
    normalized = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    return np.float32(normalized.reshape(x.shape) * gamma + beta)


IMAGE, GAMMA, BETA, BIAS = random(2, 3, 4, 6), *(random(6, seed=seed) for seed in range(3))


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("skip", [None, random(2, 3, 4, 6, seed=1), random(2, 1, 1, 6), random(2, 6)])
def test_group_norm(channels_last, skip):
    def arranged(x):
        return x if channels_last or x.ndim < 4 else x.transpose(0, 3, 1, 2)

    attributes = {"groups": 2, "channels_last": channels_last, "dynamic": True, "atol": 1e-5}
    if skip is None:
        y = group_norm(IMAGE, GAMMA, BETA, 2)
        check_op(
            "GroupNorm", [arranged(IMAGE), GAMMA, BETA], arranged(y / (1 + np.exp(-y))), activation=1, **attributes
        )
        return
    total = IMAGE + (skip[:, None, None] if skip.ndim == 2 else skip) + BIAS
    inputs = [arranged(IMAGE), GAMMA, BETA, arranged(skip), BIAS]
    check_op(
        "SkipGroupNorm",
        inputs,
        [arranged(group_norm(total, GAMMA, BETA, 2)), arranged(total)],
        activation=0,
        **attributes,
    )


def test_halves_take_parameters_of_float32():
    x = np.float16(IMAGE)
    check_op(
        "GroupNorm", [x, GAMMA, BETA], np.float16(group_norm(x, GAMMA, BETA, 3)), groups=3, activation=0, rtol=2e-3
    )
    model, feeds = op_model("GroupNorm", [x, GAMMA, BETA], groups=3, activation=1)
    with case_folder(model, [(feeds, [])]) as folder:
        twinrun_json("verify", folder)


def test_biases():
    x = IMAGE[0]
    check_op("BiasAdd", [x, BIAS, IMAGE[1]], x + BIAS + IMAGE[1])
    left, gate = np.split(x + BIAS, 2, axis=-1)
    check_op("BiasSplitGelu", [x, BIAS], np.float32(left * gate * (1 + np.vectorize(erf)(gate / 2**0.5)) / 2))


def test_convolution_with_channels_last():
    filters, attributes = random(4, 2, 3, 3), {"group": 2, "pads": [1, 0, 1, 1], "strides": [1, 2]}
    inputs = [IMAGE.transpose(0, 3, 1, 2).copy(), filters.transpose(0, 3, 1, 2).copy(), random(4)]
    (expected,) = onnxruntime_outputs(*single_node("Conv", inputs, **attributes))
    model, feeds = op_model("NhwcConv", [IMAGE, filters, random(4)], constants=[1, 2], dynamic=True, **attributes)
    check(model, feeds, expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Inverse", [random(2, 3)], {}, "square"),
        ("CDist", [random(2, 3), random(2, 4)], {}, "expected [2, 3]"),
        ("CDist", [POINTS, POINTS], {"metric": "cosine"}, "cosine"),
        ("MatMulBnb4", bnb4_inputs(32, 3, 16), {"K": 32, "N": 4, "block_size": 16, "quant_type": 1}, "64 elements"),
        ("GroupNorm", [IMAGE, GAMMA, BETA], {"groups": 4, "activation": 0}, "4 groups"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*op_model(op, inputs, **attributes), op, words)
