"""Matmuls, convolution, pooling, and batch and layer normalization."""

import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node


@pytest.mark.parametrize(
    ("a", "b"),
    [((0, 3), (3,)), ((2, 0), (0, 4)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 1, 4, 3), (5, 3, 2)), ((0, 2, 3), (3, 4))],
)
@pytest.mark.parametrize("constants", [(), (1,)])
def test_matmul_shapes(a, b, constants):
    a, b = random(*a), random(*b, seed=1)
    check_node("MatMul", [a, b], a @ b, constants=constants)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_integer_products_are_exact(dtype):
    a, b, c = (random(3, 3, dtype=dtype, low=0, high=np.iinfo(dtype).max, seed=seed) for seed in range(3))
    check_node("MatMul", [a, b], a @ b)
    check_node("Gemm", [a, b, c], 2 * (a.T @ b) + c, transA=1, alpha=2.0)


def test_gemm_in_opset_6_and_with_nothing_to_sum():
    a, b, c = random(2, 3), random(4, 3), random(4)
    check_node("Gemm", [a, b, c], a @ b.T + c, opset=6, transB=1, broadcast=1)
    check_node("Gemm", [random(2, 0), random(0, 4), c], np.stack([c, c]) / 2, beta=0.5, constants=[1, 2])


def test_an_add_may_widen_a_product():
    x, w, b = random(1, 3), random(3, 4), random(2, 5, 4)
    check(parse("(float[1, 3] x) => (y) { a = MatMul(x, w) y = Add(a, b) }", w=w, b=b), {"x": x}, x @ w + b)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 4, 9), (6, 2, 3), {"group": 2, "pads": [2, 0], "strides": [2]}),
        ((1, 3, 6, 7), (6, 1, 3, 2), {"group": 3, "dilations": [2, 3], "opset": 7}),
        ((1, 2, 5, 6), (3, 2, 2, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
        ((1, 2, 4, 4), (3, 2, 1, 1), {"pads": [2, 0, 0, 3]}),
        ((1, 2, 4, 5, 3), (2, 2, 2, 3, 1), {"auto_pad": "VALID"}),
        ((0, 2, 4, 4), (3, 2, 3, 3), {}),
    ],
)
def test_conv(x, w, attributes):
    check_node("Conv", [random(*x), random(*w), random(w[0])], constants=[1, 2], atol=1e-5, **attributes)


@pytest.mark.parametrize(
    ("mode", "expected"), [("SAME_UPPER", [30, 41, 52, 3, 4]), ("SAME_LOWER", [20, 30, 41, 52, 3])]
)
def test_same_padding_covers_the_dilated_kernel(mode, expected):
    x, w = np.float32([[[1, 2, 3, 4, 5]]]), np.float32([[[1, 10]]])
    check_node("Conv", [x, w], np.float32([[expected]]), constants=[1], auto_pad=mode, dilations=[3])


def test_conv_and_relu_in_float64():
    x, w = random(1, 2, 5, dtype=np.float64), random(3, 2, 2, dtype=np.float64)
    expected = np.einsum("ncik,mck->nmi", np.lib.stride_tricks.sliding_window_view(x, 2, axis=2), w).clip(0)
    model = parse("(double[1, 2, 5] x) => (y) { a = Conv(x, w) y = Relu(a) }", w=w)
    check(model, {"x": x}, expected, rtol=1e-13, atol=1e-15)


def test_average_pool_counts_padding_but_not_the_overhang_of_ceil_mode():
    x, window = np.full((1, 1, 6), 6, np.float32), {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    check_node("AveragePool", [x], np.float32([[[4, 6, 6, 3]]]), count_include_pad=1, **window)
    check_node("AveragePool", [x], np.float32([[[6, 6, 6, 6]]]), **window)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pool_windows(op):
    x = random(2, 3, 7, 6, high=-0.1)
    check_node(op, [x], kernel_shape=[3, 2], pads=[1, 0, 2, 1], strides=[2, 3], dilations=[1, 2], ceil_mode=1)
    check_node(op, [x], kernel_shape=[2, 3], auto_pad="SAME_LOWER", strides=[2, 2], opset=8)
    check_node(op, [random(0, 3, 4)], random(0, 3, 3), kernel_shape=[2])
    check_node("Global" + op, [x])


def test_max_pool_indices_integers_and_nan():
    check_node("MaxPool", [random(2, 3, 4, 5)], outputs=2, kernel_shape=[2, 2], pads=[1, 0, 0, 1], storage_order=1)
    check_node("MaxPool", [np.int8([[[-128, -5]]])], np.int8([[[-128, -5, -5]]]), kernel_shape=[2], pads=[1, 1])
    x = np.float32([[[[1, np.nan, 2, -np.inf, -np.inf]]]])
    check_node("MaxPool", [x], np.maximum(x[..., 1:], x[..., :-1]), kernel_shape=[1, 2])


def test_lp_pool_in_opset_1_takes_a_fractional_power():
    check_node("GlobalLpPool", [np.float32([[[4, -9]]])], np.float32([[[25]]]), opset=1, p=0.5)


@pytest.mark.parametrize(
    ("shape", "each", "attributes"),
    [
        ((2, 3, 4), (3, 1), {"opset": 6, "is_test": 1}),
        ((2, 3, 4), (3, 4), {"opset": 7, "spatial": 0}),
        ((2, 3), (3,), {"opset": 9}),
        ((0, 3, 4), (3, 1), {}),
    ],
)
def test_batch_normalization(shape, each, attributes):
    x, parameters = random(*shape), [random(*each, low=0.5, seed=seed) for seed in range(4)]
    scale, bias, mean, variance = parameters
    expected = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
    check_node("BatchNormalization", [x, *map(np.squeeze, parameters)], expected, constants=range(1, 5), **attributes)


def normalized(x, axis=-1):
    exact = x.astype(float)
    return ((exact - exact.mean(axis, keepdims=True)) / np.sqrt(exact.var(axis, keepdims=True) + 1e-5)).astype(x.dtype)


def test_layer_normalization_survives_a_large_mean():
    x = np.float32(8192 + random(3, 64, dtype=np.int64, low=-4, high=5) / 4)
    check_node("LayerNormalization", [x, np.ones(64, np.float32)], normalized(x), constants=[1], atol=1e-5)


def test_layer_normalization_broadcasts_its_parameters():
    x, scale, bias = random(2, 3, 4), random(3, 1), random(2, 1, 4)
    check_node("LayerNormalization", [x, scale, bias], normalized(x, (1, 2)) * scale + bias, axis=1, constants=[1, 2])
    check_node("LayerNormalization", [random(0, 4), random(4)], random(0, 4))


@pytest.mark.parametrize(("shape", "keepdims"), [((4,), 1), ((4, 4), 0)])
def test_a_spelled_out_layer_norm_means_what_it_says(shape, keepdims):
    text = f"""(float{list(shape)} x) => (y) {{
        mean = ReduceMean<axes = [-1], keepdims = {keepdims}>(x)  centred = Sub(x, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes = [-1], keepdims = {keepdims}>(squares)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  unit = Div(centred, deviation)  scaled = Mul(unit, w)  y = Add(scaled, w) }}"""
    check(parse(text, 13, two=np.float32(2), epsilon=np.float32(1e-5), w=random(4, seed=1)), {"x": random(*shape)})


IMAGE = random(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("MatMul", [random(2, 3), random(4, 2)], {}, "3 columns meet 4 rows"),
        ("MatMul", [random(), random(1)], {}, "scalar"),
        ("Gemm", [random(1, 3), random(3, 2), random(2, 2)], {}, "does not broadcast"),
        ("Conv", [IMAGE, random(2, 3, 1, 1)], {}, "do not fit"),
        ("Conv", [IMAGE, random(2, 2, 1, 1)], {"group": 0}, "0 groups"),
        ("Conv", [IMAGE, random(2, 2, 1, 1), random(3)], {}, "expected [2]"),
        ("Conv", [IMAGE, random(2, 2, 5, 1)], {}, "spans 5"),
        ("Conv", [IMAGE, random(2, 2, 1, 1)], {"kernel_shape": [3, 3]}, "kernel_shape"),
        ("Conv", [IMAGE, random(2, 2, 1, 1)], {"strides": [0, 1]}, "strides"),
        ("Conv", [IMAGE, random(2, 2, 1, 1)], {"auto_pad": "SAME"}, "SAME_UPPER"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "does not fit"),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [1, 1]}, "expected 4 numbers"),
        ("BatchNormalization", [IMAGE, *[random(3)] * 4], {}, "expected [2]"),
        ("LayerNormalization", [IMAGE, random(3)], {}, "does not broadcast"),
        ("LayerNormalization", [IMAGE, ints(1)], {}, "one type"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_refusals(op, inputs, attributes, words, dynamic):
    model, feeds = single_node(op, inputs, constants=range(1, 5), dynamic=dynamic, **attributes)
    check_refused(model, feeds, f"node 'subject' ({op})", words)
