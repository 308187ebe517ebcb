"""MatMulNBits with an accuracy_level of 4, which rounds its data to int8."""

import numpy as np
import pytest
from support.checks import check, check_refused, outputs_of, plan_of
from support.models import quantized, random, single_node


def in_steps(x):
    """Each block of 32 in 127 steps of its largest magnitude."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        rounded = np.where(peaks > 0, np.rint(blocks * (np.float32(127) / peaks)) * np.float64(peaks) / 127, 0)
    return rounded.reshape(len(x), -1)[:, : x.shape[1]]


def layer(x, columns, *, bits=4, block=32, scale_type=np.float32, zero_points=None, level=4):
    """The model, its feeds, and its weights as [K, N]."""
    depth = x.shape[1]
    blocks = -(-depth // block)
    fields = quantized(columns, blocks, block * bits // 8)
    scales = np.float32(random(columns, blocks, dtype=scale_type) / 8)
    zeros = None if zero_points is None else np.float32(random(columns, blocks, dtype=np.int32, low=0, high=2**bits))
    zeros = zeros + np.float32(0.25) if zero_points == "fractions" else zeros
    whole = fields if bits == 8 else np.stack([fields & 15, fields >> 4], -1).reshape(columns, blocks, block)
    weights = (whole - (2.0 ** (bits - 1) if zeros is None else np.float64(zeros[..., None]))) * scales[..., None]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    node = single_node("MatMulNBits", [x, fields, scales, zeros], constants=[1, 2, 3], domain="com.microsoft", **sizes)
    return *node, weights.reshape(columns, -1)[:, :depth].T


def kernel_of(model, *options):
    (step,) = plan_of(model, *options)
    return step["kernel"]


@pytest.mark.parametrize("seed", range(16))
def test_random_layers(seed):
    pick = np.random.default_rng(seed).choice
    rows, depth, columns = (int(pick(each)) for each in ([1, 2, 5, 13, 70], [32, 100, 576], [1, 24, 64, 200]))
    x = random(rows, depth) * np.float32(10.0) ** np.float32(random(rows, depth, seed=1) * 2)
    x[0, :32] = 0
    form = {"bits": int(pick([4, 4, 8])), "block": int(pick([32, 32, 128])), "zero_points": pick([None, "whole"])}
    model, feeds, weights = layer(x, columns, scale_type=pick([np.float32, np.float16]), **form)
    # Weights of 8 bits stay on float32 without VNNI.
    is_rounded = kernel_of(model) == "matmul.blocks_int8"
    assert is_rounded or form["bits"] == 8
    expected = np.float32((in_steps(x) if is_rounded else x) @ weights)
    check(model, feeds, expected, atol=2e-6 * np.abs(expected).max(), backends=["cpu"], options=("--threads", 2))


def test_the_largest_sums_do_not_saturate():
    x = np.float32([[1] * 64, [-1] * 64])
    inputs = [x, np.full((3, 2, 16), 255, np.uint8), np.ones((3, 2), np.float32)]
    sizes = {"K": 64, "N": 3, "bits": 4, "block_size": 32, "accuracy_level": 4}
    check(
        *single_node("MatMulNBits", inputs, constants=[1, 2], domain="com.microsoft", **sizes),
        x @ np.full((64, 3), 7, np.float32),
    )


def test_a_row_that_is_not_finite_leaves_the_others_as_they_are():
    x = random(5, 64)
    model, feeds, weights = layer(x, 20)
    (before,) = outputs_of(model, feeds)
    x[1, 3], x[3, 40] = np.inf, np.nan
    (after,) = outputs_of(model, {"x0": x})
    np.testing.assert_array_equal(after[::2], before[::2])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(after[1::2], np.float32(x[1::2] @ weights))


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ({"level": 0}, ()),
        ({"level": 3}, ()),
        ({"block": 16}, ()),
        ({"zero_points": "fractions"}, ()),
        ({}, ("--kernel", "MatMulNBits=matmul.blocks")),
    ],
)
def test_otherwise_the_data_is_not_rounded(form, options):
    x = random(2, 64)
    model, feeds, weights = layer(x, 20, **form)
    check(model, feeds, np.float32(x @ weights), atol=1e-5, options=options)


def test_a_table_with_too_few_scales_is_refused_before_it_is_packed():
    inputs = [quantized(100, 64), np.int64([1]), random(1, 1)]
    model, feeds = single_node("GatherBlockQuantized", inputs, constants=[0, 2], domain="com.microsoft", block_size=32)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    check_refused(model, feeds, "'x2' has shape")
