"""Winograd's method mixes the pixels of a tile. An output must not suffer from those that it does not read."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from support.checks import outputs_of, plan_of
from support.models import parse, random

KERNELS = ["conv.winograd4", "conv.winograd2"]
UNIT_ROUNDOFF = 2.0**-24


def convolved(x, w):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.einsum("nchwij,kcij->nkhw", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), w)


def run(kernel, x, w, b=None, tail="y = Identity(c)"):
    text = f"(float[{','.join(map(str, x.shape))}] x) => (y) {{ c = Conv<pads=[1,1,1,1]>(x, w, b) {tail} }}"
    model = parse(text, w=w, b=np.zeros(len(w), np.float32) if b is None else b)
    options = ("--kernel", f"Conv={kernel}", "--threads", 3)
    assert kernel in [step["kernel"] for step in plan_of(model, *options)]
    return outputs_of(model, {"x": x}, *options)[0]


def with_holes(x):
    """Squares of zeros at every place in a tile, and in the corners. Some hold one window, and some several."""
    for number, (top, left) in enumerate(np.ndindex(5, 5)):
        side = 3 + number % 2
        x[..., 5 * top : 5 * top + side, 5 * left : 5 * left + side] = 0
    x[..., -2:, -2:] = 0
    return x


@pytest.mark.parametrize("size", [1e-30, 1, 1e20])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_window_of_zeros_gives_exactly_the_bias(kernel, size):
    x, w = with_holes(random(2, 19, 27, 26)) * np.float32(size), random(70, 19, 3, 3)
    b = random(70) * np.float32(size) * (np.arange(70, dtype=np.float32) % 2)
    is_empty = convolved(abs(x), abs(w)) == 0
    assert is_empty[0, 0].sum() > 50
    assert (run(kernel, x, w, b) == b[:, None, None])[is_empty].all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_residual_and_an_activation_reach_the_outputs_that_are_summed_directly(kernel):
    x, w, b = random(1, 16, 23, 23), random(16, 16, 3, 3) / 8, random(16)
    x[..., ::7, ::7] *= 1e6
    unspoilt = convolved(abs(x), abs(w)) < 100
    s = convolved(x, w) + b[:, None, None] + x
    for activation, expected in [("Relu", np.maximum(s, 0)), ("LeakyRelu<alpha=0.5>", np.maximum(s, s / 2))]:
        y = run(kernel, x, w, b, f"s = Add(c, x) y = {activation}(s)")
        np.testing.assert_allclose(y[unspoilt], expected[unspoilt], rtol=0, atol=2e-5)


def test_a_mask_for_each_channel_sums_to_zero():
    """Every window is full in the other channels, which the filter does not read."""
    x = np.ones((1, 16, 27, 26), np.float32)
    with_holes(x[:, :1])
    w = np.eye(16, dtype=np.float32)[..., None, None] * np.ones((3, 3), np.float32)
    np.testing.assert_array_equal(run("conv.winograd4", x, w) > 0, convolved(x, w) > 0)


@pytest.mark.parametrize("large", [3, 30, 1e3, 65535, 1e12])
@pytest.mark.parametrize("channels", [slice(None), slice(17, 18)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_large_pixel_spoils_no_neighbour(kernel, channels, large):
    x, w = random(2, 19, 27, 26), random(33, 19, 3, 3)
    x[:, channels, ::5, ::5] = large
    error = abs(run(kernel, x, w) - convolved(x, w))
    # A plain sum of 171 terms may be off by 171 roundings. In a window that holds it, the pixel may meet any tap.
    reads_it = convolved(x == large, np.ones_like(w)) > 0
    largest_taps = np.broadcast_to(abs(w).max((2, 3), keepdims=True), w.shape)
    sizes = np.where(reads_it, convolved(abs(x), largest_taps), convolved(abs(x), abs(w)))
    assert (error <= 171 * UNIT_ROUNDOFF * sizes).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0), (4, 3), (7, 8), (26, 25)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(kernel, place, odd):
    x, w = random(2, 19, 27, 26), random(33, 19, 3, 3)
    x[1, 18, *place] = odd
    np.testing.assert_allclose(run(kernel, x, w), convolved(x, w), rtol=0, atol=5e-5)


@pytest.mark.parametrize("odd", [1e6, np.inf])
@pytest.mark.parametrize("stored", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kernel", KERNELS)
def test_direct_sums_have_every_factor_that_was_folded_into_the_filters(kernel, stored, odd):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(stored))
    text = f"""(float[1, 19, 27, 26] x) => (y) {{
        h = Cast<to = {kind}>(x)  c = Conv<pads = [1, 1, 1, 1]>(h, w)
        n = BatchNormalization<epsilon = 0.0>(c, scale, zeros, zeros, fours)  m = Mul(n, factors)
        y = Cast<to = 1>(m) }}"""
    w, scale, factors = random(70, 19, 3, 3, dtype=stored), random(70, dtype=stored), random(70, 1, 1, dtype=stored)
    model = parse(text, w=w, scale=scale, zeros=np.zeros(70, stored), fours=np.full(70, 4, stored), factors=factors)
    options = ("--kernel", f"Conv={kernel}")
    assert [step["kernel"] for step in plan_of(model, *options) if len(step["nodes"]) > 2].count(kernel) == 1
    x = random(1, 19, 27, 26) / 64
    x[:, 0, ::5, ::5] = odd / 64
    x = x.astype(stored).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = convolved(x, w.astype(float)) * scale.astype(float)[:, None, None] / 2 * factors.astype(float)
    unspoilt = convolved(x > 100, np.ones(w.shape)) == 0
    y = outputs_of(model, {"x": x}, *options)[0].astype(float)
    np.testing.assert_allclose(y[unspoilt], expected[unspoilt], rtol=float(ml_dtypes.finfo(stored).eps), atol=5e-6)
