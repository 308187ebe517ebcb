"""QuantizeLinear, DequantizeLinear and the products of quantized operands."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support.checks import check, check_node, check_refused
from support.models import parse, quantized, random, single_node

f32, i8, u8 = np.float32, np.int8, np.uint8


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_ties_round_to_even_before_an_odd_zero_point_is_added(opset):
    x = f32([0.25, 0.75, 1.25, -0.25, -0.75, 1e30, -np.inf, np.nan])
    check_node("QuantizeLinear", [x, f32(0.5), i8(3)], i8([3, 5, 5, 3, 1, 127, -128, 3]), opset=opset)


def test_the_quotient_is_rounded_to_the_precision_before_ties_are_decided():
    x, scale = (np.arange(200, dtype=f32) + f32(0.5)) * f32(0.1), f32(0.1)
    in_float32, in_float64 = np.rint(x / scale).astype(u8), np.rint(x / np.float64(scale)).astype(u8)
    assert (in_float32 != in_float64).any()
    check_node("QuantizeLinear", [x, scale], in_float32)
    check_node("QuantizeLinear", [x, scale], in_float64, precision=TensorProto.DOUBLE, opset=23)
    half = np.rint(x.astype(np.float16) / np.float16(scale)).astype(u8)
    check_node("QuantizeLinear", [x, np.float16(scale)], half, opset=23)


def test_each_pair_rounds_on_its_own_grid():
    model = parse(
        """(float[64] x) => (y) {
            a = QuantizeLinear(x, coarse, zero)  b = DequantizeLinear(a, coarse, zero)
            c = QuantizeLinear(b, fine, zero)  y = DequantizeLinear(c, fine, zero) }""",
        coarse=f32(0.25),
        fine=f32(0.01),
        zero=i8(0),
    )
    check(model, {"x": random(64)})


@pytest.mark.parametrize("saturate", [0, 1])
def test_float8_saturates_on_request(saturate):
    expected = f32([1, 448, -448] if saturate else [1, np.nan, np.nan]).astype(ml_dtypes.float8_e4m3fn)
    inputs = [f32([2, 1e4, -1e4]), f32(2)]
    check_node("QuantizeLinear", inputs, expected, saturate=saturate, output_dtype=TensorProto.FLOAT8E4M3FN)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((4,), {"axis": -1}), ((2, 3, 4), {"axis": 1, "block_size": 2}), ((2, 5, 2), {"axis": 2, "block_size": 3})],
)
def test_granularity(shape, attributes):
    parameters = [random(*shape, low=0.01, high=0.1), quantized(*shape, dtype=i8)]
    check_node("QuantizeLinear", [random(2, 5, 4), *parameters], dynamic=True, **attributes)
    check_node("DequantizeLinear", [quantized(2, 5, 4, dtype=i8), *parameters], **attributes)


def test_dequantizing_int32_and_by_powers_of_two():
    check_node("DequantizeLinear", [np.int32([2**24 + 2, -7]), f32(0.5)], opset=10)
    scales = f32([0.25, 8]).astype(ml_dtypes.float8_e8m0fnu)
    attributes = {"axis": 0, "output_dtype": TensorProto.FLOAT16, "opset": 24}
    check_node("DequantizeLinear", [i8([3, -5]), scales], np.float16([0.75, -40]), **attributes)


def test_empty_data():
    check_node("QuantizeLinear", [random(0, 3), f32([1, 2, 3])], np.zeros((0, 3), u8))
    check_node("DynamicQuantizeLinear", [random(0)], [u8([]), f32(1), u8(0)])
    check_node("MatMulInteger", [quantized(2, 0), quantized(0, 3), u8(4)], np.zeros((2, 3), np.int32))


@pytest.mark.parametrize("x", [random(7, 9, low=-3), random(20, low=1, high=2), np.zeros(3, f32)])
def test_dynamic_quantization(x):
    check_node("DynamicQuantizeLinear", [x], outputs=3, rtol=0, atol=0)


def test_sums_of_extreme_bytes_do_not_saturate():
    a, b = np.full((3, 4099), 255, u8), np.tile(i8([127, -128]), (4099, 1))
    check_node("MatMulInteger", [a, b], a.astype(np.int32) @ b, constants=[1])


@pytest.mark.parametrize(("a_shape", "b_shape"), [((3, 4), (4, 5)), ((2, 3, 4), (2, 4, 5))])
def test_parameters_for_each_row_and_column(a_shape, b_shape):
    a, b = quantized(*a_shape), quantized(*b_shape, dtype=i8)
    a_zero, b_zero = quantized(*a_shape[:-1], 1), quantized(*b_shape[:-2], 1, 5, dtype=i8)
    a_scale, b_scale = (random(*zero.shape, low=0.01, high=0.02) for zero in (a_zero, b_zero))
    sums = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    y = np.clip(np.rint(sums * a_scale * b_scale / f32(0.1)) + 1, -128, 127).astype(i8)
    if a.ndim == 2:
        a_zero, b_zero, a_scale, b_scale = (p.ravel() for p in (a_zero, b_zero, a_scale, b_scale))
    check_node("MatMulInteger", [a, b, a_zero, b_zero], sums)
    check_node("QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, f32(0.1), i8(1)], y)


def test_convolutions_pad_with_the_zero_point():
    x, w = quantized(2, 4, 6, 5), quantized(6, 2, 3, 2)
    window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    check_node("ConvInteger", [x, w, u8(100), u8(7)], **window)
    scales, bias = random(6, low=0.01, high=0.02), random(6, dtype=np.int32, low=-5000, high=5000)
    check_node("QLinearConv", [x, f32(0.02), u8(100), w, scales, u8([128] * 6), f32(0.1), u8(120), bias], **window)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("QuantizeLinear", [random(2, 3), random(2)], {}, "expected [3]"),
        ("QuantizeLinear", [random(2, 3), random(3), u8(0)], {}, "expected [3]"),
        ("QuantizeLinear", [random(2, 5), random(2, 2)], {"block_size": 2}, "expected [2, 3]"),
        ("QuantizeLinear", [random(2), f32(1), u8(0)], {"output_dtype": TensorProto.INT8}, "expected int8"),
        ("DequantizeLinear", [quantized(2), f32(1), i8(0)], {}, "one type"),
        ("MatMulInteger", [quantized(2, 3), quantized(3, 4), quantized(3)], {}, "each row"),
        ("MatMulInteger", [quantized(2, 3), quantized(3, 4), None, quantized(3, 1)], {}, "each column"),
        ("ConvInteger", [quantized(1, 2, 3), quantized(4, 2, 1), quantized(2)], {}, "one element"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, dynamic=True, **attributes), op, words)
