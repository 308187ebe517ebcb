"""--precision bf16, and models that are stored in 16-bit floats."""

import ml_dtypes
import numpy as np
import pytest
from support.checks import case_folder, check, onnxruntime_outputs, outputs_of, plan_of
from support.command import DIGITS, cpu_details, twinrun, twinrun_json
from support.faulty import faulty
from support.models import parse, random, single_node

BF16 = ("--precision", "bf16")
WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "TWINRUN_EMULATE_BF16": "0"}


@pytest.fixture(autouse=True)
def _on_any_processor(monkeypatch):
    monkeypatch.setenv("TWINRUN_EMULATE_BF16", "1")


def rounded(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def kernels_of(model, *options):
    return [step["kernel"] for step in plan_of(model, *options)]


@pytest.mark.parametrize(
    ("kernel", "nodes", "data", "weights"),
    [
        ("matmul.bf16", "y = MatMul(x, w)", (2, 7, 131), (131, 67)),
        ("matmul.bf16", "y = MatMul(x, w)", (1, 2500), (2500, 3)),
        ("matmul.bf16", "g = Gemm<transB = 1>(x, w, b)  y = Relu(g)", (9, 40), (24, 40)),
        ("conv.bf16", "c = Conv(x, w, b)  y = Sigmoid(c)", (2, 33, 6, 5), (24, 33, 1, 1)),
        ("conv.bf16", "y = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, w, b)", (1, 3, 20, 17), (24, 3, 7, 7)),
    ],
)
@pytest.mark.parametrize("on_onednn", [False, True])
def test_a_layer_sums_rounded_operands_in_float32(kernel, nodes, data, weights, on_onednn):
    options = [*BF16]
    if on_onednn:
        if cpu_details()["bf16"] == "no":
            pytest.skip("oneDNN does not emulate bfloat16")
        kernel = kernel.replace("bf16", "onednn")
        options += ["--kernel", f"{nodes[4:].partition('(')[0].partition('<')[0]}={kernel}"]
    text = f"(float{list(data)} x) => (y) {{ {nodes} }}"
    x, w, b = random(*data), random(*weights), random(24)
    model = parse(text, w=w, b=b)
    assert kernel in kernels_of(model, *options)
    expected = onnxruntime_outputs(parse(text, w=rounded(w), b=b), {"x": rounded(x)})
    np.testing.assert_allclose(outputs_of(model, {"x": x}, *options)[0], expected[0], rtol=1e-5, atol=5e-5)


@pytest.mark.parametrize(("channels", "activation"), [(3, "Relu"), (16, "Relu"), (9, "HardSwish")])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_pair_of_convolutions_reads_and_writes_bfloat16(channels, activation, threads):
    text = f"""(float[2, {channels}, 41, 37] x) => (y) {{
        c = Conv(x, w, b)  a = {activation}(c)  d = Conv<group = 72, pads = [1, 1, 1, 1]>(a, f, b)  r = Relu(d)
        y = Conv(r, same) }}"""
    x, w = rounded(random(2, channels, 41, 37)), rounded(random(72, channels, 1, 1))
    model = parse(text, w=w, b=random(72), f=random(72, 1, 3, 3), same=np.eye(72, dtype="f")[..., None, None])
    kernels = [kernel for kernel in kernels_of(model, *BF16) if not kernel.startswith("reorder")]
    assert kernels == ["elementwise.halves"] * (channels > 3) + ["convpair.banded", "conv.bf16"]
    (y,) = outputs_of(model, {"x": x}, *BF16, "--threads", threads)
    np.testing.assert_array_equal(y, rounded(y))
    np.testing.assert_allclose(y, onnxruntime_outputs(model, {"x": x})[0], rtol=2**-8, atol=1e-5)


def test_a_cast_to_bfloat16_keeps_denormal_numbers():
    model = parse("(float[N] x) => (y) { h = Cast<to = 16>(x)  y = Cast<to = 1>(h) }")
    x = np.concatenate([random(40), [0, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38], -np.geomspace(1e-45, 1e-37, 50)]).astype("f")
    check(model, {"x": x}, rounded(x), rtol=0, atol=0)


@pytest.mark.parametrize("limit", ["", "SSE2"])
def test_casts_to_and_from_float16_keep_infinities_and_nan(limit, monkeypatch):
    if limit:
        monkeypatch.setenv("TWINRUN_MAX_CPU_ISA", limit)
    model = parse("(float[N] x) => (h, y) { h = Cast<to = 10>(x)  y = Cast<to = 1>(h) }")
    x = np.float32([np.inf, -np.inf, np.nan, 65519, 65520, -1e9, 1 + 2**-11, 1 + 3 * 2**-11, 3e-8, 1e-7, *random(20)])
    with np.errstate(over="ignore"):
        halves = x.astype(np.float16)
    check(model, {"x": x}, [halves, halves.astype(np.float32)], rtol=0, atol=0)


def test_masks_softmax_and_normalization_stay_in_float32():
    text = """(float[4, 32] x, float[4, 32] mask) => (y, n) {
        a = MatMul(x, w)  masked = Add(a, mask)  y = Softmax(masked)
        far = Add(a, offset)  n = LayerNormalization(far, ones) }"""
    model = parse(text, w=rounded(random(32, 32)), offset=np.float32(1000), ones=np.ones(32, np.float32))
    # The mask's number is beyond bfloat16, and so are the differences beside the offset.
    feeds = {"x": rounded(random(4, 32)), "mask": np.where(random(4, 32) > 0, np.finfo("f").min, 0).astype("f")}
    assert "matmul.bf16" in kernels_of(model, *BF16)
    shares, normalized = outputs_of(model, feeds, *BF16)
    np.testing.assert_allclose(shares, onnxruntime_outputs(model, feeds)[0], atol=1e-6)
    sums = feeds["x"].astype(np.float64) @ rounded(random(32, 32))
    np.testing.assert_allclose(normalized, (sums - sums.mean(1)[:, None]) / sums.std(1)[:, None], atol=5e-4)


def test_a_processor_without_bf16_says_so_and_stays_in_float32():
    arguments = ("verify", DIGITS / "model.onnx", *BF16)
    assert "no bf16 on this processor" in twinrun(*arguments, env=WITHOUT_BF16).stderr
    assert "no bf16" not in twinrun(*arguments).stderr
    plan = twinrun_json("inspect", DIGITS / "model.onnx", "--plan", *BF16, env=WITHOUT_BF16)["plan"]
    assert not [step for step in plan if "bf16" in step["kernel"]]


def test_verify_allows_the_rounding_and_no_more(tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        parse(
            "(float[16, 64] x) => (y) { a = MatMul(x, w)  e = Exp(a)  y = MatMul(e, w) }", w=random(64, 64) / 8
        ).SerializeToString()
    )
    arguments = ("verify", tmp_path / "m.onnx", *BF16)
    assert 1e-4 < twinrun_json(*arguments)["outputs"][0]["relative_rms_error"] < 2e-2
    assert faulty("e", *arguments, "--steps", status=1)["first_wrong"]["nodes"] == ["e"]


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_a_model_in_halves_runs_on_the_float32_kernels(name, dtype):
    text = f"""({name}[6, 48] x) => ({name}[6, 48] y) {{
        a = MatMul(x, w)  b = Add(a, x)  r = Relu(b)  s = Softmax(r)  y = MatMul(s, w) }}"""
    x, w = random(6, 48, dtype=dtype), random(48, 48, dtype=dtype)
    model = parse(text, w=w)
    plan = plan_of(model)
    assert [step["op"] for step in plan] == ["Cast", "FusedMatMul", "Softmax", "MatMul", "Cast"]
    assert {step["backend"] for step in plan} == {"cpu"}
    wide_x, wide_w = x.astype(np.float64), w.astype(np.float64)
    powers = np.exp(np.maximum(wide_x @ wide_w + wide_x, 0))
    expected = (powers / powers.sum(1, keepdims=True) @ wide_w).astype(dtype)
    check(model, {"x": x}, expected, rtol=2 * float(ml_dtypes.finfo(dtype).eps), atol=1e-4, backends=["cpu"])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("side", "filters"), [(1, (16, 8200, 1, 1)), (7, (150, 101, 3, 3)), (19, (250, 530, 1, 1))])
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_large_filters_that_stay_in_halves_give_the_bits_of_float32_ones(name, dtype, side, filters, threads):
    x, w = random(2, filters[1], side, side, dtype=dtype), random(*filters, dtype=dtype)
    text = f'{list(x.shape)} x) => (y) {{ c = Conv<auto_pad = "SAME_UPPER">(x, w)  y = Cast<to = 1>(c) }}'
    model, wide = parse(f"({name}{text}", w=w), parse(f"(float{text}", w=w.astype("f"))
    assert "conv.direct" in kernels_of(model)
    (expected,) = outputs_of(wide, {"x": x.astype("f")}, "--kernel", "Conv=conv.direct")
    np.testing.assert_allclose(expected, onnxruntime_outputs(wide, {"x": x.astype("f")})[0], atol=2e-3)
    (y,) = outputs_of(model, {"x": x}, "--threads", threads)
    np.testing.assert_array_equal(y, expected.astype(dtype).astype("f"))


def test_verify_accepts_a_result_that_only_float16_overflows_on_the_way_to(tmp_path):
    model = parse("(float16[4] x) => (y) { square = Mul(x, x)  y = Sqrt(square) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (output,) = twinrun_json("verify", tmp_path / "m.onnx", "--range", "x=300:400")["outputs"]
    assert (output["verdict"], output["expected"]) == ("ill-conditioned", "inf")


def test_a_models_own_rounding_is_kept():
    model = parse("(float[40] x) => (y) { h = Cast<to = 10>(x)  w = Cast<to = 1>(h)  y = Sub(x, w) }")
    x = random(40)
    check(model, {"x": x}, x - x.astype(np.float16), rtol=0, atol=0)


def test_masks_go_to_and_from_float16_without_the_interpreter():
    text = """(int64[N] i, bool[N] b, float16[N] h) => (from_int, from_bool, to_bool, to_int) {
        from_int = Cast<to = 10>(i) from_bool = Cast<to = 10>(b) to_bool = Cast<to = 9>(h) to_int = Cast<to = 6>(h) }"""
    i, h = np.int64([0, -1, 2049, 2051, 65519, 65520, 2**40]), np.float16([0, -0.0, 6e-8, -2.5, 1, 65504, 0.99])
    with np.errstate(over="ignore"):
        expected = [np.float16(i), np.float16(i > 0), h != 0, np.int32(h)]
    check(parse(text), {"i": i, "b": i > 0, "h": h}, expected, rtol=0, atol=0, options=["--no-fallback"])


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_4_bit_weights_are_not_rounded_to_their_scales_type(backend):
    x, scales = random(3, 64, dtype=np.float16), random(20, 2, dtype=np.float16)
    fields = random(20, 2, 16, dtype=np.uint8, low=0, high=256)
    sizes = {"K": 64, "N": 20, "bits": 4, "block_size": 32}
    model, feeds = single_node("MatMulNBits", [x, fields, scales], constants=(1, 2), domain="com.microsoft", **sizes)
    weights = (np.stack([fields & 15, fields >> 4], -1).reshape(20, 2, 32) - 8.0) * scales[..., None]
    expected = (x @ weights.reshape(20, 64).T).astype(np.float16)
    check(model, feeds, expected, rtol=2**-10, atol=2e-5, options=["--no-fallback"], backends=[backend])


def test_attention_reads_keys_and_values_unrounded_where_no_cache_holds_them():
    text = """(float16[1, 2, 5, 8] x) => (y) {
        k = MatMul(x, a)  v = MatMul(x, b)  heads = Attention(x, k, v)  y = Transpose<perm = [0, 2, 1, 3]>(heads) }"""
    x, (a, b) = random(1, 2, 5, 8, dtype=np.float16), random(2, 8, 8, dtype=np.float16)
    model, wide = parse(text, 23, a=a, b=b), x.astype(np.float64)
    shares = np.exp(wide @ (wide @ a).swapaxes(2, 3) / np.sqrt(8))
    expected = (shares / shares.sum(-1, keepdims=True) @ (wide @ b)).swapaxes(1, 2).astype(np.float16)
    check(model, {"x": x}, expected, rtol=2**-10, atol=1e-6, backends=["cpu"])
    with case_folder(model) as folder:
        for backend in ["cpu", "opencl"]:  # The latter stores them in 16 bits, and has bounds to match.
            twinrun("verify", folder / "model.onnx", "--backend", backend)
