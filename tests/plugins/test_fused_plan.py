"""What a run on a device costs: launches, copies, waits and allocations."""

import numpy as np
import onnx
import pytest
from support.checks import plan_of
from support.command import twinrun_json
from support.decoders import Decoder
from support.devices import WHOLLY, check_on_device
from support.models import ints, parse, random

ENCODER = """(T[B, S, 16] x, T[B, 1, 1, S] mask) => (y) {
    q0 = MatMul(x, wq)  q1 = Add(q0, bias)  q2 = Reshape(q1, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(x, wk)  k2 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v0 = MatMul(x, wv)  v2 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
    products = MatMul(q, k)  scores = Add(products, mask)  weights = Softmax(scores)  mixed = MatMul(weights, v)
    turned = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(turned, tokens)
    o = MatMul(merged, wo)  residual = Add(o, x)  n = LayerNormalization(residual, bias, bias)  y = Tanh(n) }"""
ENCODER_KERNELS = ["matmul", "attention", "matmul", "normalize"]
SIZES = ("--dim", "B=2", "--dim", "S=5")


def encoder_weights(dtype):
    matrices = {name: random(16, 16, dtype=dtype, seed=seed) for seed, name in enumerate(["wq", "wk", "wv", "wo"])}
    return matrices | {"bias": random(16, dtype=dtype), "heads": ints(0, 0, 2, 8), "tokens": ints(0, 0, 16)}


def encoder(dtype=np.float32):
    return parse(ENCODER.replace("T[", "float[" if dtype == np.float32 else "float16["), **encoder_weights(dtype))


def kernels_of(model):
    kernels = [step["kernel"] for step in plan_of(model, *WHOLLY)]
    return [kernel.removesuffix(".opencl") for kernel in kernels if kernel.endswith(".opencl")]


def profile_of(file, *options):
    return twinrun_json("bench", file, *WHOLLY, "--profile", "--runs", 2, *options)["results"][0]


def counts(result):
    return {key: result[key] for key in ["launches", "uploads", "downloads", "waits", "allocations"]}


def test_an_encoder_layer_is_four_launches(saved):
    shapes = [[(2, 5, 16), (2, 1, 1, 5)], [(1, 19, 16), (1, 1, 1, 19)]]
    model = check_on_device(ENCODER.replace("T[", "float["), shapes, **encoder_weights(np.float32))
    assert kernels_of(model) == ENCODER_KERNELS
    result = profile_of(saved(model), *SIZES)
    assert counts(result) == {"launches": 4, "uploads": 2, "downloads": 1, "waits": 1, "allocations": 0}
    assert (result["uploaded_bytes"], result["downloaded_bytes"]) == (4 * (160 + 10), 4 * 160)
    assert all(step["ms"] > 0 for step in result["profile"] if step["kernel"].endswith(".opencl"))


def test_a_convolution_takes_its_normalization_residual_and_activation():
    text = """(float[N, 8, 6, 6] x) => (y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  n = BatchNormalization(c, scale, shift, shift, scale)
        sum = Add(n, x)  y = Mish(sum) }"""
    weights = {"w": random(8, 8, 3, 3), "scale": random(8, low=0.5), "shift": random(8)}
    assert kernels_of(check_on_device(text, [[(2, 8, 6, 6)]], **weights)) == ["conv"]


def test_a_softmax_takes_its_neighbours_and_only_the_rows_that_it_gathers(saved):
    text = """(int64[3] i, float[4, 3] x) => (y) {
        rows = Gather(table, i)  t = Transpose(x)  sum = Add(rows, t)  s = Softmax(sum)  y = Sqrt(s) }"""
    file = saved(parse(text, table=random(1000, 4)))
    twinrun_json("verify", file, *WHOLLY)
    result = profile_of(file)
    assert (result["launches"], result["device_bytes"]) == (1, 8 * 3 + 3 * 4 * 12)


def test_what_follows_from_shapes_is_sent_once_for_each_shape(saved):
    text = """(float[N, 2] x) => (y) {
        shape = Shape(x)  n = Gather(shape, zero)  positions = Range(zero, n, one)  real = Cast<to = 1>(positions)
        column = Unsqueeze(real, last)  y = Add(x, column) }"""
    model = check_on_device(text, [[(3000, 2)], [(4, 2)]], zero=np.int64(0), one=np.int64(1), last=ints(1))
    result = profile_of(saved(model), "--dim", "N=3000")
    assert counts(result) == {"launches": 1, "uploads": 1, "downloads": 1, "waits": 1, "allocations": 0}


@pytest.mark.parametrize(("dtype", "options"), [(np.float16, ()), (np.float32, ("--precision", "f16"))])
def test_float16_storage_halves_the_traffic_between_steps(saved, dtype, options):
    wide = profile_of(saved(encoder()), *SIZES)
    file = saved(encoder(dtype))
    narrow = profile_of(file, *SIZES, *options)
    results = [step["result"].split("[")[0] for step in narrow["profile"] if step["kernel"].endswith(".opencl")]
    assert results == ["float16"] * 3 + [np.dtype(dtype).name]
    assert narrow["device_bytes"] < 0.62 * wide["device_bytes"]
    report = twinrun_json("verify", file, *WHOLLY, *SIZES, *options, "--steps")
    assert all(step["checked"] for step in report["steps"])


def test_a_value_that_stands_for_two_is_no_false_alarm_in_float16(saved):
    text = """(float16[4, 8] x) => (y, z) {
        a = MatMul(x, w)  b = MatMul(x, w)  y = Softmax(a)  z = ReduceSum(b) }"""
    twinrun_json("verify", saved(parse(text, w=random(8, 8, dtype=np.float16))), *WHOLLY)


def test_a_backend_without_float16_storage_says_so_and_keeps_float32(saved):
    report = twinrun_json("verify", saved(encoder()), *SIZES, "--precision", "f16")
    assert report["outputs"][0]["relative_rms_error"] < 1e-5


@pytest.mark.parametrize("style", ["group_query", "repeated", "standard"])
def test_a_kv_cache_stays_on_the_device(tmp_path, style):
    onnx.save(Decoder(style).model(), file := tmp_path / "decoder.onnx")
    twinrun_json("verify", file, *WHOLLY, "--prompt", 5, "--generate", 2)
    result = profile_of(file, "--prompt", 20, "--generate", 3)
    assert (result["downloads"], result["waits"]) == (1, 1)
    assert result["uploaded_bytes"] < 400
