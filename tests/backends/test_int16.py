"""--precision i16."""

import numpy as np
import pytest
from support.checks import onnxruntime_outputs, outputs_of, plan_of
from support.command import twinrun, twinrun_json
from support.faulty import faulty, with_inputs
from support.models import parse, random

I16 = ("--precision", "i16")


def kernels_of(model):
    return [step["kernel"] for step in plan_of(model, *I16) if not step["kernel"].startswith("reorder")]


def row_errors(got, expected):
    return np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def matmul_text(rows, w):
    return f"(float[{rows}, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("nodes", "data", "weights"),
    [
        ("y = MatMul(x, w)", (2, 7, 131), (131, 67)),
        ("y = MatMul(x, w)", (2500,), (2500, 40)),
        ("m = MatMul(x, w)  a = Add(m, b)  y = Add(a, x)", (3500, 40), (40, 40)),
        ("g = Gemm<transB = 1>(x, w, b)  y = Relu(g)", (9, 1100), (40, 1100)),
        ("c = Conv(x, w, b)  y = LeakyRelu(c)", (2, 33, 6, 5), (40, 33, 1, 1)),
        ("y = Conv<pads = [1, 0, 1, 2], strides = [2, 2]>(x, w, b)", (2, 17, 12, 9), (40, 17, 3, 3)),
        ("y = Conv<dilations = [3]>(x, w)", (1, 16, 30), (40, 16, 5)),
    ],
)
def test_the_error_is_that_of_uniform_rounding(nodes, data, weights, threads):
    x, w = random(*data), random(*weights)
    model = parse(f"(float{list(data)} x) => (y) {{ {nodes} }}", w=w, b=random(40))
    assert kernels_of(model) == ["conv.i16" if "Conv" in nodes else "matmul.i16"]
    (y,), (expected,) = outputs_of(model, {"x": x}, *I16, "--threads", threads), onnxruntime_outputs(model, {"x": x})
    terms = w.size / (67 if 67 in weights else 40)
    # Each operand has 2^15.5 steps in its norm, and an error of 1/√12 steps in each element.
    assert row_errors(y.ravel(), expected.ravel()) == pytest.approx(np.sqrt(terms * 2 / 12) / 2**15.5, rel=0.25)


@pytest.mark.parametrize("terms", [16, 33, 4097, 100_000])
def test_parallel_operands_do_not_overflow(terms):
    lines = np.float32([np.ones(terms), -np.ones(terms), np.arange(terms) < 2, np.arange(terms) < 1, random(terms)])
    w = np.resize(lines, (35, terms)).T.copy()
    model = parse(matmul_text(5, w), w=w)
    assert kernels_of(model) == ["matmul.i16"]
    norms = np.linalg.norm(np.float64(lines), axis=1)
    (y,) = outputs_of(model, {"x": lines}, *I16)
    assert np.abs((y - np.float64(lines) @ w) / np.outer(norms, np.resize(norms, 35))).max() < 1e-2


def test_rows_and_columns_of_any_size_keep_their_own_accuracy():
    row_sizes, column_sizes = np.geomspace(1e-12, 1e12, 9)[:, None], np.geomspace(1e-12, 1e12, 48)
    x, w = np.float32(random(9, 64) * row_sizes), np.float32(random(64, 48) * column_sizes)
    model = parse(matmul_text(9, w), w=w)
    assert kernels_of(model) == ["matmul.i16"]
    (y,) = outputs_of(model, {"x": x}, *I16)
    assert row_errors(y / column_sizes, np.float64(x) @ w / column_sizes).max() < 2e-4


@pytest.mark.parametrize("convolves", [False, True])
def test_rows_that_int16_cannot_hold_are_multiplied_in_float32(convolves):
    x, w, addend = random(12, 64), random(64, 48), random(12, 48)
    w[5] = 0
    x[1, 5], x[2, 7], x[3, 7], x[11, 5] = 3e5, np.nan, np.inf, -1e9
    x[[5, 6, 8]] *= np.float32([[1e25], [1e-25], [0]])
    addend[6] = 0
    if convolves:
        text = "(float[1, 64, 12] x, float[1, 48, 12] a) => (y) { r = Neg(a)  c = Conv(x, w)  y = Add(c, r) }"
        model, feeds = parse(text, w=w.T[..., None].copy()), {"x": x.T[None].copy(), "a": -addend.T[None].copy()}
    else:
        text = "(float[12, 64] x, float[12, 48] a) => (y) { r = Neg(a)  c = MatMul(x, w)  y = Add(c, r) }"
        model, feeds = parse(text, w=w), {"x": x, "a": -addend}
    assert kernels_of(model)[-1].endswith(".i16")
    (y,) = outputs_of(model, feeds, *I16)
    y, expected = y[0].T if convolves else y, np.float64(x) @ w + addend
    np.testing.assert_array_equal(y[[2, 3, 8]], expected[[2, 3, 8]])
    assert row_errors(y[[1, 5, 6, 11]], expected[[1, 5, 6, 11]]).max() < 1e-6
    assert row_errors(y[[0, 4, 7, 9, 10]], expected[[0, 4, 7, 9, 10]]).min() > 1e-5


@pytest.mark.parametrize(("count", "size"), [(256, 1e6), (1, 1500)])
def test_large_elements_that_the_weights_ignore_drown_nothing(count, size):
    x, w = random(4, 768), random(768, 32)
    x[0, :count], w[:count] = size, 0
    (y,) = outputs_of(parse(matmul_text(4, w), w=w), {"x": x}, *I16)
    assert row_errors(y, np.float64(x) @ w).max() < 5e-4


def test_an_outlier_drowns_no_column_that_ignores_it():
    x, w = random(4, 64), random(64, 32)
    x[0, 0], w[0, :16] = 3e5, 0
    (y,) = outputs_of(parse(matmul_text(4, w), w=w), {"x": x}, *I16)
    assert row_errors(y[:, :16], np.float64(x) @ w[:, :16]).max() < 2e-4


@pytest.mark.parametrize("outlier", [1e6, np.inf])
def test_weights_that_int16_cannot_hold_stay_in_float32(outlier):
    w = random(64, 48)
    w[3, 40] = outlier
    assert kernels_of(parse(matmul_text(4, w), w=w)) == ["matmul.packed"]


def test_a_row_has_the_same_bits_alone_and_on_any_instruction_set(monkeypatch):
    x, w = random(30, 1100), random(1100, 70)
    model = parse("(float[N, 1100] x) => (y) { m = MatMul(x, w)  y = Add(m, b) }", w=w, b=random(70))
    (whole,) = outputs_of(model, {"x": x}, *I16, "--reproducible", "--threads", 3)
    monkeypatch.setenv("TWINRUN_MAX_CPU_ISA", "AVX2")
    np.testing.assert_array_equal(outputs_of(model, {"x": x[7:8]}, *I16, "--reproducible")[0], whole[7:8])


@pytest.mark.parametrize("rewrite", ["", "lower-precision"])
def test_verify_finds_a_scale_that_is_off(saved, rewrite):
    w = random(768, 64)
    arguments = ("verify", saved(matmul_text(16, w), w=w), *I16)
    faulty(None, *arguments)
    assert faulty("y", *arguments, rewrite=rewrite, factor=1.002, status=1)["first_wrong"]["nodes"] == ["y"]


@pytest.mark.parametrize(
    ("x", "w"),
    [
        pytest.param(np.where(random(16, 3072) > 0, random(16, 1), 1), np.ones((3072, 1)) * random(64), id="alike"),
        pytest.param(np.full((4, 400), 0.7), np.ones((400, 1)) * random(32), id="on a tie"),
        pytest.param(np.where(random(999, 512) > 0, random(999, 1, low=0), 1), random(512, 32, low=0), id="some ties"),
    ],
)
def test_roundings_that_do_not_cancel_are_no_alarm(saved, tmp_path, x, w):
    twinrun("verify", saved(matmul_text(len(x), w), w=np.float32(w)), *with_inputs(tmp_path, np.float32(x)), *I16)


def test_a_sum_that_may_overflow_before_it_meets_an_infinity_is_not_blamed(saved, tmp_path):
    w, inputs = random(64, 32) + 3, with_inputs(tmp_path, np.float32([[-3e38, np.inf, *random(62)]]))
    assert twinrun_json("verify", saved(matmul_text(1, w), w=w), *inputs, *I16, status=None)["first_wrong"] is None


def test_an_output_beyond_the_promise_fails_though_every_step_is_right(saved, tmp_path):
    w = random(256, 32)
    model, inputs = saved(matmul_text(8, w), w=w - w.mean(0)), with_inputs(tmp_path, 300 + random(8, 256))
    report = twinrun_json("verify", model, *inputs, *I16, status=1)
    assert report["first_wrong"] is None
    assert "promises 0.004" in report["outputs"][0]["evidence"]
