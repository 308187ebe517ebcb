"""Quantized models on the integer kernels. `./dev test` runs these again without VNNI, where products can saturate."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.checks import check, onnxruntime_outputs, outputs_of, plan_of
from support.command import cpu_details
from support.kernels import check_kernel
from support.models import parse, quantized, random, single_node

BYTES = [np.uint8, np.int8]
# The shapes of the data and of the filters, and the attributes.
CONVOLUTIONS = [
    ((1, 64, 7, 7), (80, 64, 1, 1), {}),
    ((2, 3, 11, 9), (17, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((1, 10, 9, 9), (6, 5, 3, 2), {"group": 2, "dilations": [2, 1], "pads": [1, 1, 1, 1]}),
    ((1, 19, 8, 8), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1]}),
    ((2, 6, 13), (4, 6, 5), {"pads": [2, 2]}),
]


def by_numpy(model, feeds):
    """ONNX's own NumPy code. ONNX Runtime saturates on processors without VNNI."""
    return ReferenceEvaluator(model).run(None, feeds)


def kernels_of(model):
    return [step["kernel"] for step in plan_of(model) if not step["kernel"].startswith("reorder")]


@pytest.mark.parametrize("data", BYTES)
@pytest.mark.parametrize("weights", BYTES)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1, 1), (7, 131, 67), (50, 2100, 130), (5, 16384, 9), (3, 16385, 9)]
)
def test_integer_products_are_exact(data, weights, rows, depth, columns):
    a, b = quantized(2, rows, depth, dtype=data), quantized(depth, columns, dtype=weights)
    a_zero, b_zero = quantized(dtype=data), quantized(columns, dtype=weights)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    for constants in [(1, 3), ()]:
        model, feeds = single_node("MatMulInteger", [a, b, a_zero, b_zero], constants=constants)
        check_kernel("matmul.int8", model, feeds, expected, rtol=0, atol=0)


@pytest.mark.parametrize("weight", [127, -128])
def test_the_largest_products_do_not_saturate(weight):
    a, b = np.full((9, 512), 255, np.uint8), np.full((512, 40), weight, np.int8)
    model, feeds = single_node("MatMulInteger", [a, b], constants=(1,))
    check_kernel("matmul.int8", model, feeds, np.full((9, 40), 512 * 255 * weight, np.int32), rtol=0, atol=0)


@pytest.mark.parametrize(("data", "weights"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize(("image", "filters", "attributes"), CONVOLUTIONS)
def test_integer_convolutions_are_exact(data, weights, image, filters, attributes):
    x, w = quantized(*image, dtype=data), quantized(*filters, dtype=weights)
    x_zero, w_zero = quantized(dtype=data), quantized(dtype=weights, seed=1)
    centred = [x.astype(np.float64) - x_zero, w.astype(np.float64) - w_zero]
    (expected,) = by_numpy(*single_node("Conv", centred, **attributes))
    model, feeds = single_node("ConvInteger", [x, w, x_zero, w_zero], constants=(1, 2, 3), **attributes)
    check_kernel("conv.int8", model, feeds, expected.astype(np.int32), rtol=0, atol=0)


def with_large_pairs(shape, share):
    """Small weights, and among them the largest of either sign. Without VNNI, neighbours of one sign could saturate."""
    dice = np.random.default_rng(0)
    large = dice.choice([-128, 127], shape)
    return np.where(dice.random(shape) < share, large, dice.integers(-20, 20, shape)).astype(np.int8)


@pytest.mark.parametrize("share", [0, 0.001, 0.02])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 70, 9), (7, 131, 67), (101, 12000, 30)])
def test_a_few_large_weights_do_not_saturate(share, rows, depth, columns):
    a, b = quantized(rows, depth, dtype=np.uint8) | 0xF0, with_large_pairs((depth, columns), share)
    zeros = np.uint8(3), quantized(columns, dtype=np.int8)
    model, feeds = single_node("MatMulInteger", [a, b, *zeros], constants=(1, 3))
    expected = (a.astype(np.int32) - zeros[0]) @ (b.astype(np.int32) - zeros[1])
    check_kernel("matmul.int8", model, feeds, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("image", "filters", "attributes"), CONVOLUTIONS)
def test_a_few_large_weights_do_not_saturate_a_convolution(image, filters, attributes):
    x, w = quantized(*image, dtype=np.uint8) | 0xF0, with_large_pairs(filters, 0.02)
    (expected,) = by_numpy(*single_node("Conv", [x.astype(np.float64), w.astype(np.float64)], **attributes))
    model, feeds = single_node("ConvInteger", [x, w], constants=(1,), **attributes)
    check_kernel("conv.int8", model, feeds, expected.astype(np.int32), rtol=0, atol=0)


@pytest.mark.parametrize(("rows", "depth"), [(8, 16), (50, 131), (100, 2062)])
def test_the_largest_sums_that_fit_in_16_bits_are_exact(rows, depth):
    """Without VNNI, eight products are added in 16 bits if their weights' magnitudes add up to 255 at most."""
    dice = np.random.default_rng(0)
    b = np.resize(np.int8([32] * 14 + [31] * 2), (43, depth)).T * dice.choice(np.int8([-1, 1]), 43)
    b[dice.integers(depth, size=depth // 50), dice.integers(43, size=depth // 50)] = -128
    a = np.uint8(np.vstack([np.zeros(depth), np.full(depth, 255), dice.choice([0, 255], (rows - 2, depth))]))
    model, feeds = single_node("MatMulInteger", [a, b], constants=(1,))
    check_kernel("matmul.int8", model, feeds, a.astype(np.int32) @ b, rtol=0, atol=0)


def requantized(sums, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(sums * scale) + zero, limits.min, limits.max).astype(zero.dtype)


@pytest.mark.parametrize("dtype", BYTES)
def test_qlinear_operators_are_exact(dtype):
    """Scales that are powers of two leave no doubt about any rounding."""
    zero, one = quantized(dtype=dtype), np.float32(1)
    scales = np.exp2(random(24, dtype=np.int32, low=-12, high=-8)).astype(np.float32)
    none = np.zeros(24, np.int8)

    a, b = quantized(5, 70, dtype=dtype), quantized(70, 24, dtype=np.int8)
    model, feeds = single_node("QLinearMatMul", [a, one, zero, b, scales, none, one, zero], constants=range(1, 8))
    check_kernel("matmul.int8", model, feeds, requantized((a - np.float64(zero)) @ b, scales, zero), rtol=0, atol=0)

    x, w = quantized(1, 5, 6, 6, dtype=dtype), quantized(24, 5, 3, 3, dtype=np.int8)
    bias = random(24, dtype=np.int32, low=-9000, high=9000)
    wide = [x.astype(np.float64) - zero, w.astype(np.float64), bias.astype(np.float64)]
    (sums,) = by_numpy(*single_node("Conv", wide, pads=[1] * 4))
    inputs = [x, one, zero, w, scales, none, one, zero, bias]
    model, feeds = single_node("QLinearConv", inputs, constants=range(1, 9), pads=[1] * 4)
    check_kernel("conv.int8", model, feeds, requantized(sums, scales[:, None, None], zero), rtol=0, atol=0)


def residual_block(dtype, pool_scale="s"):
    """As static quantization writes it. The scales are powers of two, so that float32 makes no error."""
    text = f"""(float[2, 12, 9, 9] x) => (float[2, 12, 4, 4] y) {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis = 0>(filters, scales)
        c = Conv<pads = [1, 1, 1, 1]>(d, w, bias)
        cq = QuantizeLinear(c, t, z)  cd = DequantizeLinear(cq, t, z)
        sum = Add(cd, d)  r = Relu(sum)
        rq = QuantizeLinear(r, s, z)  rd = DequantizeLinear(rq, s, z)
        p = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(rd)
        pq = QuantizeLinear(p, {pool_scale}, z)  y = DequantizeLinear(pq, {pool_scale}, z) }}"""
    return parse(
        text,
        s=np.float32(2**-7),
        t=np.float32(2**-6),
        z=np.array(np.iinfo(dtype).min + 100, dtype),
        filters=quantized(12, 12, 3, 3, dtype=np.int8),
        scales=np.exp2(random(12, dtype=np.int32, low=-11, high=-8)).astype(np.float32),
        bias=np.round(random(12) * 64) / np.float32(64),
    )


@pytest.mark.parametrize("dtype", BYTES)
def test_a_static_block_stays_in_bytes(dtype):
    model = residual_block(dtype)
    assert kernels_of(model) == ["quantize.highway", "conv.int8", "pool.bytes", "quantize.highway"]
    check(model, {"x": random(2, 12, 9, 9)}, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", BYTES)
def test_bytes_on_onednn(dtype):
    if cpu_details()["vnni"] == "no":
        pytest.skip("oneDNN saturates without VNNI")
    forced = ["--kernel", "Conv=conv.onednn", "--kernel", "MatMulInteger=matmul.onednn"]
    block = residual_block(dtype)
    text = """(float[N, 9, 40] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, z)  biased = Add(sums, bias)
        wide = Cast<to = 1>(biased)  scaled = Mul(wide, s)  y = Relu(scaled) }"""
    dynamic = parse(text, w=quantized(40, 97, dtype=np.int8), bias=random(97, dtype=np.int32, low=-9000, high=9000))
    for model, feeds in [(block, {"x": random(2, 12, 9, 9)}), (dynamic, {"x": random(2, 9, 40)})]:
        assert sum(step["kernel"].endswith(".onednn") for step in plan_of(model, *forced)) == 1
        expected = onnxruntime_outputs(model, feeds)
        check(model, feeds, expected, rtol=0, atol=0, options=[*forced, "--no-fallback"], backends=["cpu"])


@pytest.mark.parametrize("dtype", BYTES)
def test_a_pool_of_bytes_takes_any_number_of_channels(dtype):
    x = quantized(2, 64 + 16 + 3, 5, 6, dtype=dtype)
    model, feeds = single_node("MaxPool", [x], kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2])
    assert "pool.bytes" in kernels_of(model)
    check(model, feeds, onnxruntime_outputs(model, feeds), rtol=0, atol=0)


def test_a_pool_between_different_scales_works_on_numbers():
    model = residual_block(np.uint8, pool_scale="t")
    assert "pool.bytes" not in kernels_of(model)
    check(model, {"x": random(2, 12, 9, 9)}, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("product", "shape", "axis", "in_bytes"),
    [
        ("MatMul(d, w)", (20, 20), 1, True),
        ("Gemm<transB = 1>(d, w, bias)", (20, 20), 0, True),
        ("MatMul(d, w)", (20, 20), 0, False),
        ("Gemm<alpha = 0.5>(d, w, bias)", (20, 20), 1, False),
    ],
)
def test_dequantized_operands_are_multiplied_as_bytes_where_their_scales_allow(product, shape, axis, in_bytes):
    text = f"""(uint8[7, 20] x) => (y) {{
        d = DequantizeLinear(x, s, z)  w = DequantizeLinear<axis = {axis}>(stored, scales, zeros)  y = {product} }}"""
    model = parse(
        text,
        s=np.float32(0.013),
        z=np.uint8(77),
        stored=quantized(*shape, dtype=np.int8),
        scales=random(20, low=0.001, high=0.01),
        zeros=quantized(20, dtype=np.int8),
        bias=random(20),
    )
    assert ("matmul.int8" in kernels_of(model)) == in_bytes
    check(model, {"x": quantized(7, 20)}, atol=1e-5)


def test_dynamic_quantization_becomes_one_product():
    text = """(float[N, 9, 40] x) => (y) {
        q, s, z = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, z, zeros)  wide = Cast<to = 1>(sums)
        both = Mul(s, scales)  scaled = Mul(wide, both)  biased = Add(scaled, bias)  y = Relu(biased) }"""
    stored = {"w": quantized(40, 97, dtype=np.int8), "zeros": np.zeros(97, np.int8)}
    model = parse(text, scales=random(97, low=0.001, high=0.01), bias=random(97), **stored)
    assert [step["op"] for step in plan_of(model)] == ["DynamicQuantizeLinear", "Mul", "LowPrecisionMatMul"]
    feeds = [{"x": random(2, 9, 40)}, {"x": random(1, 9, 40, low=0.5, high=3)}, {"x": np.zeros((1, 9, 40), np.float32)}]
    # To the bit, since another quantizer would follow.
    check(model, feeds, lambda x: by_numpy(model, {"x": x}), rtol=0, atol=0)


@pytest.mark.parametrize(("bias_shape", "is_fused"), [((1, 21, 1, 1), True), ((21, 1, 1), True), ((21,), False)])
def test_a_bias_in_int32_is_added_to_the_sums(bias_shape, is_fused):
    """The image that is quantized is channels-last."""
    text = """(float[2, 5, 6, 21] x) => (y) {
        image = MaxPool<kernel_shape = [1, 1]>(x)  q, s, z = DynamicQuantizeLinear(image)
        sums = ConvInteger<pads = [1, 1, 1, 1]>(q, w, z, zero)  biased = Add(sums, bias)
        wide = Cast<to = 1>(biased)  y = Mul(wide, s) }"""
    bias = np.arange(-10, 11, dtype=np.int32).reshape(bias_shape) * 2_000_003
    model = parse(text, w=quantized(21, 5, 3, 3, dtype=np.uint8), zero=np.uint8(131), bias=bias)
    assert ("LowPrecisionConv" in [step["op"] for step in plan_of(model)]) == is_fused
    feeds = {"x": random(2, 5, 6, 21)}
    check(model, feeds, by_numpy(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", BYTES)
def test_quantizing_rounds_halves_to_even_and_saturates(dtype):
    x = np.concatenate([np.arange(-300, 300, 0.25), [np.inf, -np.inf, 3e38, -0.0]]).astype(np.float32)
    model, feeds = single_node("QuantizeLinear", [x, np.float32(0.5), dtype(3)], constants=(1, 2))
    check_kernel("quantize.highway", model, feeds, requantized(x.astype(np.float64), 2, dtype(3)), rtol=0, atol=0)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize(("bits", "block", "depth"), [(4, 32, 96), (4, 16, 50), (4, 128, 300), (8, 32, 70)])
def test_blocks_of_weights_stay_packed(rows, bits, block, depth):
    columns, blocks = 37, -(-depth // block)
    fields, scales = quantized(columns, blocks, block * bits // 8), random(columns, blocks, low=0.001, high=0.01)
    numbers = np.stack([fields & 15, fields >> 4], -1).reshape(columns, blocks, block) if bits == 4 else fields
    weights = ((numbers - 2.0 ** (bits - 1)) * scales[..., None]).reshape(columns, -1)[:, :depth]
    x = random(rows, depth)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    model, feeds = single_node("MatMulNBits", [x, fields, scales], constants=(1, 2), **attributes)
    assert kernels_of(model) == ["matmul.blocks"]
    check(model, feeds, (x @ weights.T).astype(np.float32), atol=1e-5)


@pytest.mark.parametrize(("bits", "block", "columns"), [(4, 16, 16), (4, 32, 128), (4, 256, 20), (8, 256, 64)])
def test_a_row_by_packed_weights_is_as_exact_as_float32(bits, block, columns):
    fields = quantized(columns, 2, block * bits // 8)
    # The least weights, the greatest, and zeros.
    fields[:3] = np.array([0, 255, 0x88 if bits == 4 else 0x80])[:, None, None]
    numbers = np.stack([fields & 15, fields >> 4], -1) if bits == 4 else fields
    weights = numbers.reshape(columns, -1) - 2.0 ** (bits - 1)
    attributes = {"K": 2 * block, "N": columns, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    scales = np.ones((columns, 2), np.float32)
    rows = [random(2 * block) * np.float32(size) for size in (1, 1e-25, 1e30, 0)]
    # Around where a power of two no longer holds a block in three bytes.
    rows += [np.full(2 * block, size, np.float32) for size in (1.984, 1.985, 1.993, 2 - 2**-23, -2 + 2**-23)]
    for x in np.reshape(rows, (-1, 3, 2 * block)):
        model, feeds = single_node("MatMulNBits", [x, fields, scales], constants=(1, 2), **attributes)
        error = np.abs(outputs_of(model, feeds)[0] - x @ weights.T)
        assert (error <= 2e-6 * np.abs(x) @ np.abs(weights.T)).all()


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_weights_at_their_zero_point_add_exactly_nothing(rows):
    inputs = [
        random(rows, 64),
        np.full((20, 2, 16), 0x33, np.uint8),
        np.ones(40, np.float32),
        np.full(20, 0x33, np.uint8),
    ]
    attributes = {"K": 64, "N": 20, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    model, feeds = single_node("MatMulNBits", inputs, constants=(1, 2, 3), **attributes)
    check(model, feeds, np.zeros((rows, 20), np.float32), rtol=0, atol=0)


def test_packed_zero_points_are_read_as_onnxruntime_reads_them():
    inputs = [random(2, 96), quantized(20, 3, 16), random(60, low=0.01, high=0.1), quantized(40, seed=1)]
    attributes = {"K": 96, "N": 20, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    model, feeds = single_node("MatMulNBits", inputs, constants=(1, 2, 3), **attributes)
    assert kernels_of(model) == ["matmul.blocks"]
    np.testing.assert_allclose(outputs_of(model, feeds)[0], onnxruntime_outputs(model, feeds)[0], atol=1e-5)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize(
    ("attributes", "scales", "is_packed"),
    [
        ("axis = 0, block_size = 16", (3, 21), True),
        ("axis = 1", (21,), True),
        ("axis = 1, block_size = 8", (40, 3), False),
    ],
)
def test_dequantized_weights_stay_packed_where_scales_follow_columns(dtype, attributes, scales, is_packed):
    kind = getattr(ml_dtypes if dtype.endswith("4") else np, dtype)
    limits = ml_dtypes.iinfo(kind)
    stored, zeros = (
        random(*shape, dtype=np.int32, low=limits.min, high=limits.max + 1).astype(kind) for shape in [(40, 21), scales]
    )
    text = f"(float[5, 40] x) => (y) {{ w = DequantizeLinear<{attributes}>(stored, scales, zeros)  y = MatMul(x, w) }}"
    model = parse(text, stored=stored, scales=random(*scales, low=0.001, high=0.01), zeros=zeros)
    assert (kernels_of(model) == ["matmul.blocks"]) == is_packed
    check(model, {"x": random(5, 40)}, atol=1e-5)
