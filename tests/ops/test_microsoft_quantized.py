"""ONNX Runtime's quantized operators, against ONNX Runtime."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support.checks import check, check_node, check_refused, onnxruntime_outputs
from support.models import ints, parse, quantized, random, single_node

check_op = partial(check_node, domain="com.microsoft")
op_model = partial(single_node, domain="com.microsoft")
f32, i8, u8 = np.float32, np.int8, np.uint8


def scales(*shape):
    return random(*shape, low=0.01, high=0.02)


def operand(*shape, dtype=u8, seed=0):
    """Data, scale and zero point."""
    return [quantized(*shape, dtype=dtype, seed=seed), f32(0.0213 + 0.0071 * seed), dtype(100 - 9 * seed)]


def test_quantize_and_dequantize():
    check_op("QuantizeLinear", [random(2, 3), scales(2), np.int16([5, -7])], axis=0)
    check_op("DequantizeLinear", operand(2, 3))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Add", [*operand(2, 3, 4), *operand(3, 1, seed=1), f32(0.047), u8(90)], {}),
        ("Mul", [*operand(9, dtype=i8), *operand(9, dtype=i8, seed=1), f32(0.07)], {}),
        ("Sigmoid", [*operand(40, dtype=i8), f32(1 / 128), i8(0)], {}),
        ("LeakyRelu", [*operand(40, dtype=i8), f32(0.011), i8(3)], {"alpha": 0.2}),
        ("GlobalAveragePool", [*operand(2, 3, 4, 5), f32(0.011), u8(3)], {}),
        ("GlobalAveragePool", [*operand(2, 3, 4, 5), f32(0.011), u8(3)], {"channels_last": 1}),
        ("AveragePool", [*operand(1, 2, 5, 5), f32(0.017), u8(80)], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("AveragePool", [*operand(1, 7, 2), f32(0.017), u8(80)], {"kernel_shape": [3], "channels_last": 1}),
        ("Concat", [f32(0.031), u8(95), *operand(2, 3), *operand(2, 4, seed=1)], {"axis": -1}),
        ("Where", [random(3, 1) > 0, *operand(3, 4), *operand(4, seed=1), f32(0.031), u8(95)], {}),
        ("Conv", [*operand(1, 5, 4, 3), *operand(2, 3, 2, 2, seed=1), f32(0.3), u8(95)], {"channels_last": 1}),
    ],
)
def test_qlinear_family(op, inputs, attributes):
    check_op("QLinear" + op, inputs, constants=range(1, len(inputs)), **attributes)


@pytest.mark.parametrize("attributes", ["axis=1, opset=11", "axis=1, opset=13", "opset=11"])
def test_qlinear_softmax_follows_the_opset_in_its_attribute(attributes):
    node = f"com.microsoft.QLinearSoftmax<{attributes}>(x, scale, zero, y_scale, y_zero)"
    x, scale, zero = operand(2, 3, 4)
    parameters = {"scale": scale, "zero": zero, "y_scale": f32(1 / 256), "y_zero": u8(0)}
    check(parse(f"(uint8[2,3,4] x) => (y) {{ y = {node} }}", **parameters), {"x": x})


@pytest.mark.parametrize("columns", [(), (5,)])
def test_products_with_real_results(columns):
    a, b, zero_points = quantized(2, 3, 8), quantized(8, 5), quantized(*columns)
    check_op("MatMulIntegerToFloat", [a, b, f32(0.02), scales(*columns), u8(99), zero_points, random(5)])
    check_op("DynamicQuantizeMatMul", [random(2, 3, 8), b, scales(*columns), zero_points, random(5)])


def test_quantized_embedding():
    ids = [np.int32([[3, 0, 6], [1, 1, 5]]), np.int32([[0, 0, 1], [0, 1, 1]])]
    tables = [quantized(7, 8), quantized(4, 8), quantized(2, 8), quantized(8), quantized(8, seed=1)]
    mask = np.int32([[1, 1, 1], [1, 1, 0]])
    check_op("QEmbedLayerNormalization", [*ids, *tables, mask, *scales(5), *quantized(5)], outputs=2)


def test_qgemm():
    bias = random(5, dtype=np.int32, low=-5000, high=5000)
    inputs = [*operand(4, 3), quantized(5, 4), scales(5), quantized(5), bias]
    check_op("QGemm", inputs, transA=1, transB=1, alpha=0.5)
    check_op("QGemm", [*inputs, f32(0.05), u8(120)], transA=1, transB=1)


@pytest.mark.parametrize("gates", [(), (12,)])
def test_lstm_with_quantized_weights(gates):
    x, bias, lengths = random(4, 2, 5), random(2, 24), np.int32([4, 2])
    w, r = quantized(2, 5, 12), quantized(2, 3, 12)
    scale, zero_point = scales(2, *gates) / 4, np.full((2, *gates), 128, u8)
    inputs = [x, w, r, bias, lengths, None, None, None, scale, zero_point, scale, zero_point]
    attributes = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    real = [(f32(weights.swapaxes(1, 2)) - 128) * scale.reshape(2, -1, 1) for weights in (w, r)]
    expected = onnxruntime_outputs(*single_node("LSTM", [x, *real, bias, lengths], **attributes))
    check_op("DynamicQuantizeLSTM", inputs, expected, **attributes)
    # ONNX Runtime also rounds the activations, in steps of up to 2 / 255.
    check_op("DynamicQuantizeLSTM", inputs, atol=2 / 255, **attributes)


def nbits_inputs(bits):
    """A product with K = 40 and N = 6, in three blocks of 16, of which the last is not full."""
    return [random(2, 3, 40), quantized(6, 3, 2 * bits), scales(6, 3) / bits]


NBITS = {"K": 40, "N": 6, "block_size": 16}


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits(bits):
    inputs = nbits_inputs(bits)
    check_op("MatMulNBits", inputs, bits=bits, **NBITS)
    zero_points = quantized(6 * -(-3 * bits // 8))
    check_op("MatMulNBits", [*inputs, zero_points, None, random(6)], constants=range(1, 6), bits=bits, **NBITS)


def test_matmul_nbits_with_real_zero_points_and_shuffled_groups():
    groups = random(48, dtype=np.int32, low=0, high=3)
    check_op("MatMulNBits", [*nbits_inputs(4), random(6, 3, low=4, high=11)], **NBITS)
    check_op("MatMulNBits", [*nbits_inputs(4), None, groups], **NBITS)


@pytest.mark.parametrize("options", [{"constants": [1, 2]}, {"dynamic": True}])
def test_empty_weights_leave_the_projection_out(options):
    """As in ONNX Runtime 1.32, whose optimizer also writes weight_prepacked."""
    inputs, attributes = [random(2, 3, 40), quantized(0, 3, 8), scales(0)], NBITS | options | {"weight_prepacked": 0}
    check_op("MatMulNBits", inputs, np.zeros((2, 3, 6), f32), **attributes)
    check_op("MatMulNBits", [*inputs, None, None, random(6)], np.tile(random(6), (2, 3, 1)), **attributes)


@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_packed_bytes(bits):
    inputs = [quantized(5, 8 * bits), ints(4, -2, 0, 4).reshape(2, 2), scales(5, 4)]
    check_op("GatherBlockQuantized", inputs, bits=bits, block_size=16)
    check_op("GatherBlockQuantized", [*inputs, quantized(5, bits // 2)], bits=bits, block_size=16)


def test_an_index_out_of_range_gathers_zeros():
    """As in ONNX Runtime 1.32."""
    inputs = [np.full((2, 8), 0x99, u8), ints(2, -1, -3), f32([[1], [3]])]
    check_op("GatherBlockQuantized", inputs, f32([[0], [3], [0]]).repeat(16, 1), block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block", "shape"), [(16, (5, 2)), (0, (5, 1)), (0, (1, 1))])
def test_gather_from_small_floats(dtype, block, shape):
    data = (4 * random(5, 32)).astype(dtype)
    expected = (f32(data) * scales(*shape).repeat(32 // shape[1], 1))[[4, 0]]
    check_op("GatherBlockQuantized", [data, ints(4, 0), scales(*shape)], expected, block_size=block, constants=[0, 2])


def test_each_row_of_packed_zero_points_starts_a_new_byte():
    """As for MatMulNBits, with which such a table shares its weights. ONNX Runtime 1.26 reads on across rows."""
    inputs = [np.zeros((2, 24), u8), ints(1), np.ones((2, 3), f32), u8([[0x21, 0x03], [0x54, 0x06]])]
    check_op("GatherBlockQuantized", inputs, -f32([[4, 5, 6]]).repeat(16, 1), block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_gather_from_nibbles(dtype):
    inputs = [(quantized(20, 3, 5) % 16).astype(dtype), np.int32([2, 0]), scales(2, 3, 5)]
    attributes = {"gather_axis": 1, "quantize_axis": 0, "block_size": 16, "constants": [0, 2, 3]}
    check_op("GatherBlockQuantized", inputs, **attributes)
    check_op("GatherBlockQuantized", [*inputs, (quantized(2, 3, 5) % 16).astype(dtype)], **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("MatMulNBits", nbits_inputs(2), NBITS, "6 rows of 24"),
        ("MatMulNBits", [*nbits_inputs(4), quantized(9)], NBITS, "6 rows of 2"),
        ("MatMulNBits", [*nbits_inputs(4), None, np.full(40, 3, np.int32)], NBITS, "out of range"),
        ("MatMulNBits", nbits_inputs(4), NBITS | {"weight_prepacked": 1}, "GPU"),
        ("GatherBlockQuantized", [quantized(5, 16), ints(0), scales(5, 1)], {"block_size": 16}, "expected [5, 2]"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*op_model(op, inputs, **attributes), op, words)
