"""Each element has a bound of its own: what `verify` must fail on, and what it must pass, whatever lies beside it."""

import json

import numpy as np
import pytest
from support.checks import case_folder
from support.command import twinrun, twinrun_json
from support.faulty import faulty, with_inputs
from support.models import ints, parse, quantized, random

BF16 = {"TWINRUN_EMULATE_BF16": "1"}


def product(saved, w, rows=8):
    return saved(f"(float[{rows}, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


def wrong_nodes(report):
    return report["first_wrong"]["nodes"]


def test_a_masked_logit_hides_no_wrong_sign(saved):
    mask = np.float32([0] * 9 + [-1e9])
    model = saved(
        "(float[4, 16] x) => (y) { s = MatMul(x, w) t = Softplus(s) y = Add(t, mask) }", w=random(16, 10), mask=mask
    )
    report = faulty("s", "verify", model, factor=-1, status=1)
    assert (wrong_nodes(report)[0], report["outputs"][0]["verdict"]) == ("s", "wrong")


def test_a_large_column_hides_no_small_one(saved):
    model = product(saved, random(16, 2) * np.float32([0.5, 3e5]))
    report = faulty("y", "verify", model, fault="channel", status=1)
    assert (wrong_nodes(report), report["first_wrong"]["local"]["failures"]) == (["y"], 8)
    assert report["outputs"][0]["ok"] is False


def test_without_blame_the_step_is_still_named(saved):
    model = product(saved, random(16, 4))
    blamed, named = (
        faulty("y", "verify", model, *options, status=1)["first_wrong"] for options in ([], ["--no-blame"])
    )
    assert (named["nodes"], bool(named["workaround"]), bool(blamed["workaround"])) == (["y"], False, True)


def test_a_size_that_is_computed_from_constants_excuses_nothing(saved):
    text = """(float[4, 16] x) => (y) {
        r = Sqrt(count)  n = Cast<to = 7>(r)  shape = Concat<axis = 0>(n, n)  square = Reshape(w, shape)
        y = MatMul(x, square) }"""
    model = saved(text, count=np.float32([256]), w=random(256))
    assert faulty(None, "verify", model)["steps"][0]["sensitivity"] < 1e-5
    assert wrong_nodes(faulty("y", "verify", model, factor=1.0001, status=1)) == ["y"]


@pytest.mark.parametrize(
    "masking",
    [
        "m = Add(causal, pad)  t = Add(s, m)",
        "m = Add(s, causal)  t = Add(m, pad)",
        "m = Add(causal, pad)  a = Add(s, m)  t = Max(a, lowest)",
    ],
)
def test_masks_that_overflow_leave_attention_its_bounds(saved, masking):
    lowest = np.finfo(np.float32).min
    text = f"""(float[2, 16, 8] q, float[2, 8, 16] k, float[2, 16, 8] v) => (y) {{
        s = MatMul(q, k)  {masking}  p = Softmax(t)  y = MatMul(p, v) }}"""
    masks = {"causal": np.triu(np.full((16, 16), lowest), 1), "pad": np.float32([0] * 14 + [lowest] * 2)}
    model = saved(text, lowest=lowest, **masks)
    assert [step["local"]["unbounded"] for step in faulty(None, "verify", model)["steps"]][-1] == 0
    assert "y" in wrong_nodes(faulty("y", "verify", model, fault="row", status=1))


@pytest.mark.parametrize("op", ["Sigmoid", "Softplus"])
def test_tiny_results_of_a_saturating_function_count(saved, op):
    arguments = ("verify", saved(f"(float[8, 100] x) => (y) {{ y = {op}(x) }}"), "--range", "x=-22:-18")
    assert faulty(None, *arguments)["ok"]
    assert wrong_nodes(faulty("y", *arguments, factor=1.001, status=1)) == ["y"]


@pytest.mark.parametrize("terms", [3072, 16384])
def test_signs_that_follow_the_lanes_of_a_vector_are_no_alarm(saved, tmp_path, terms):
    w = np.tile(np.float32([1, -1]), (64, terms // 2)) * (1 + random(64, terms) / 50)
    text = f"""(float[1, {terms}] x, float[64, {terms}] w) => (y, z) {{
        y = Gemm<transB = 1>(x, w)  z = ReduceSum(w, axes) }}"""
    inputs = with_inputs(tmp_path, 300 + random(1, terms), w)
    assert twinrun_json("verify", saved(text, axes=ints(1)), *inputs)["ok"]


@pytest.mark.parametrize("taps", [(1, -1), (1, 1, 0, -1, -1), ((1, 2, 1), (0, 0, 0), (-1, -2, -1))])
def test_differences_of_smooth_data_are_no_alarm(saved, tmp_path, taps):
    # Each channel's terms cancel, and the data has no mean, but each tap's terms add up.
    channels, spatial = 256, (24,) * np.ndim(taps)
    levels = np.resize(np.float32([1, 1, -1]), channels) * np.resize(np.float32([1] * 7 + [-1] * 7), channels)
    levels = levels.reshape(channels, *(1 for _ in spatial))
    w = np.float32(taps) * levels * (1 + random(32, channels, *np.shape(taps)) / 50)
    x = levels * (1 + random(1, channels, *spatial, seed=1) / 50)
    model = saved(f"(float{list(x.shape)} x) => (y) {{ y = Conv(x, w) }}", w=w)
    twinrun("verify", model, *with_inputs(tmp_path, x), "--kernel", "Conv=conv.direct")


def test_a_result_at_the_limit_of_a_clip_is_no_alarm(saved, tmp_path):
    # The sums nearly cancel, so their rounding spans the whole range of the Clip.
    w = random(256, 500, dtype=np.float64)
    text = "(float[8, 256] x) => (y) { s = MatMul(x, w)  y = Clip(s, low, high) }"
    model = saved(text, w=np.float32(w - w.mean(0)), low=np.float32(-1e-4), high=np.float32(1e-4))
    twinrun("verify", model, *with_inputs(tmp_path, np.tile(300 + random(8, 1), 256)))


def test_a_draw_after_a_folded_constant_is_no_alarm(saved):
    text = """(float[1] x) => (y) { g = Gelu<approximate = "tanh">(c)  r = RandomUniformLike(g)  y = Add(x, r) }"""
    assert twinrun_json("verify", saved(text, c=np.float32([-23.456497])))["ok"]


def test_a_wide_value_that_is_also_an_output_under_another_name_is_no_alarm(saved):
    text = """(float16[40] a, float16[40] b) => (part, y) {
        sum = Add(a, b)  both = Concat<axis = 0>(a, sum)
        part = Slice(both, half, end)  y = Concat<axis = 0>(b, part) }"""
    twinrun("verify", saved(text, half=np.int64([40]), end=np.int64([80])))


def test_a_cosine_of_an_argument_whose_error_spans_many_periods_is_no_alarm(saved):
    model = saved("(float[100000] x) => (y) { p = Pow(x, three)  y = Cos(p) }", three=np.float32(3))
    assert twinrun_json("verify", model, "--range", "x=4000:4400")["ok"]


def test_a_tip_excuses_nothing_after_it(saved, tmp_path):
    # Every column sums to 1 within an ULP.
    terms = random(64, 40, low=0, dtype=np.float64)
    text = "(float[1, 64] x) => (y) { s = MatMul(x, w) f = Floor(s) y = MatMul(f, v) }"
    model = saved(text, w=(terms / terms.sum(0)).astype(np.float32), v=random(40, 3))
    inputs = with_inputs(tmp_path, np.ones((1, 64), np.float32))
    assert faulty(None, "verify", model, *inputs)["outputs"][0]["verdict"] == "rounding edge"
    assert wrong_nodes(faulty("y", "verify", model, *inputs, factor="nan", runs="first", status=1)) == ["y"]


@pytest.mark.parametrize("runs", ["first", "later", "second"])
def test_a_fault_in_some_runs_only_is_found_and_named(saved, runs):
    report = faulty("y", "verify", product(saved, random(16, 4)), factor=2, runs=runs, status=1)
    assert (report["outputs"][0]["verdict"], report["outputs"][0]["ok"]) == ("unrepeatable", False)
    assert wrong_nodes(report) == ["y"]


def test_other_bits_in_another_run_fail_even_within_the_bound(saved):
    report = faulty("y", "verify", product(saved, random(512, 4, low=0.5)), factor=1 + 2e-7, runs="second", status=1)
    assert (report["first_wrong"]["verdict"], wrong_nodes(report)) == ("unrepeatable", ["y"])


def test_a_fault_that_makes_a_later_step_fail_is_named(saved, tmp_path):
    model = saved("(float[3] x) => (y) { p = Abs(x) at = Cast<to = 7>(p) y = Gather(w, at) }", w=random(4))
    report = faulty("p", "verify", model, *with_inputs(tmp_path, np.float32([1, 2, 3])), factor=9, status=1)
    assert (wrong_nodes(report), report["outputs"][0]["ok"]) == (["p"], False)


def test_float16_on_a_side_path_loosens_nothing_else(saved):
    text = """(float[8, 16] x, float16[8, 4] side) => (y) {
        p = MatMul(x, w) wide = Cast<to = 1>(side) y = Add(p, wide) }"""
    assert wrong_nodes(faulty("p", "verify", saved(text, w=random(16, 4)), factor=1.0001, status=1))[0] == "p"


def test_a_widened_step_is_held_to_float32(saved):
    text = "(float16[8, 64] x) => (y) { a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = Softmax(c) }"
    model = saved(text, w=random(64, 64, dtype=np.float16))
    assert wrong_nodes(faulty("c", "verify", model, factor=1.0001, status=1)) == ["a", "b", "c"]


@pytest.mark.parametrize("terms", [3, 64, 768, 3072])
def test_sensitivity_is_a_fault_that_fails(saved, terms):
    model = product(saved, random(terms, 24))
    (step,) = faulty(None, "verify", model)["steps"]
    assert step["checked"]
    assert step["sensitivity"] < 2e-5
    for sign in (1, -1):
        faulty("y", "verify", model, factor=1 + sign * 1.05 * step["sensitivity"], status=1)


def test_a_step_on_the_reference_kernel_counts_as_not_checked(saved):
    model = saved("(float[4, 3] x) => (y) { p = MatMul(x, w) y = Det(p) }", w=random(3, 4))
    assert [(step["checked"], step["sensitivity"] is None) for step in twinrun_json("verify", model)["steps"]] == [
        (True, False),
        (False, True),
    ]
    assert "Checked 1 of 2 steps against independent code" in twinrun("verify", model).stdout


def test_bf16_beyond_its_promise_fails_though_every_step_is_right(saved, tmp_path):
    w = random(256, 16)
    model, inputs = product(saved, w - w.mean(0)), with_inputs(tmp_path, 300 + random(8, 256))
    report = twinrun_json("verify", model, *inputs, "--precision", "bf16", env=BF16, status=1)
    assert report["first_wrong"] is None
    assert report["outputs"][0]["relative_rms_error"] > 0.02
    assert "promises 0.02" in report["outputs"][0]["evidence"]


@pytest.mark.parametrize(("rewrite", "factor"), [("", 1.0001), ("lower-precision", 1.01)])
def test_a_bf16_kernel_or_rewrite_hides_nothing_in_its_rounding(saved, rewrite, factor):
    arguments = ("verify", product(saved, random(256, 64), rows=64), "--precision", "bf16")
    faulty(None, *arguments, env=BF16)
    wrong = faulty("y", *arguments, rewrite=rewrite, factor=factor, env=BF16, status=1)["first_wrong"]
    assert (wrong["nodes"], wrong["cause"]) == (["y"], "rewrite" if rewrite else "kernel")


def test_a_lowered_layer_that_follows_from_shapes_alone_is_no_alarm(saved):
    text = "(float[N, 8] x) => (y) { s = Shape(x) c = ConstantOfShape<value = float[1] {0.7}>(s) y = MatMul(c, w) }"
    twinrun("verify", saved(text, w=random(8, 8, low=0)), "--precision", "bf16", env=BF16)


def test_a_tuned_layer_is_held_to_the_rounding_that_its_settings_imply(saved, tmp_path):
    model, settings = product(saved, random(256, 64), rows=16), tmp_path / "settings.json"
    twinrun("tune", model, "--max-error", 0.1, "--output", settings)
    layers = [{"result": "y", "precision": "int8", "zero_point": 128, "scales": [1 / 127] * 256}]
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"layers": layers}))
    arguments = ("verify", model, "--config", settings, *with_inputs(tmp_path, random(16, 256, seed=1)))
    assert "LowPrecisionMatMul" in [step["op"] for step in faulty(None, *arguments)["steps"]]
    wrong = faulty("y", *arguments, rewrite="lower-precision", factor=1.001, status=1)["first_wrong"]
    assert wrong["rewrite"]["name"] == "lower-precision"
    # Beyond its range, the run starts again in float32, and it is that run which is checked.
    steps = faulty(None, *arguments[:4], *with_inputs(tmp_path, 3 * random(16, 256)))["steps"]
    assert [(step["op"], step["checked"]) for step in steps] == [("MatMul", True)]


def test_a_quantized_layer_with_a_scale_off_by_a_percent_fails(saved):
    text = """(float[16, 64] x) => (y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        v = DequantizeLinear(w, s) p = MatMul(d, v) y = QuantizeLinear(p, out, z) }"""
    model = saved(text, s=np.float32(0.01), z=np.uint8(128), out=np.float32(0.1), w=quantized(64, 32, dtype=np.int8))
    faulty(None, "verify", model)
    assert "p" in wrong_nodes(faulty("p", "verify", model, factor=1.01, status=1))


def test_the_last_time_step_is_checked_as_closely_as_the_first(saved):
    # Weights so large make the network chaotic, so a bound that was carried along would say nothing by the end.
    text = "(float[200, 1, 8] x) => (y) { y = LSTM<hidden_size = 32>(x, w, r) }"
    model = saved(text, w=random(1, 128, 8), r=random(1, 128, 32) * np.float32(4))
    faulty(None, "verify", model)
    assert wrong_nodes(faulty("y", "verify", model, fault="element", status=1)) == ["y"]


def test_a_zero_that_an_underflow_leaves_may_have_either_sign(saved, tmp_path):
    text = "(float[4] x) => (y) { s = Sigmoid(x) n = Neg(s) a = Add(n, zero) m = Mul(a, zero) y = Reciprocal(m) }"
    twinrun("verify", saved(text, zero=np.zeros(4, np.float32)), *with_inputs(tmp_path, np.float32([-96, -100, 0, 1])))


def test_a_subnormal_that_meets_an_infinity_may_be_read_as_zero(saved, tmp_path):
    text = "(float[1, 1, 1, 1] q, float[1, 1, 1, 2] k) => (y) { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"
    inputs = with_inputs(tmp_path, np.float32([[[[1e-40]]]]), np.float32([[[[1, -np.inf]]]]))
    twinrun("verify", saved(text, v=random(1, 1, 2, 1)), *inputs)


HARD_DATA = {
    "constant": lambda *shape: np.full(shape, 0.1, np.float32),
    "offset": lambda *shape: 1000 + random(*shape),
    "sorted": lambda *shape: np.sort(random(*shape).ravel()).reshape(shape),
    "alternating": lambda *shape: (1 + random(*shape) / 100) * np.resize(np.float32([1, -1]), shape),
    "heavy tails": lambda *shape: random(*shape) ** 15,
    "one large": lambda *shape: (
        np.where(np.arange(shape[-1]) == 0, 1, 2e-8).astype(np.float32) * np.ones(shape, np.float32)
    ),
    "subnormal": lambda *shape: random(*shape) * np.float32(1e-39),
}
SUMS = {
    "y = MatMul(x, w)": ((5, 4096), (4096, 20)),
    "y = Conv<pads = [1, 1, 1, 1]>(x, w)": ((1, 64, 12, 12), (32, 64, 3, 3)),
    "y = ReduceSum(x, last)": ((3, 20000), (1,)),
    "y = Softmax(x)": ((3, 20000), (1,)),
    "y = LayerNormalization(x, w)": ((3, 4096), (4096,)),
}


@pytest.mark.parametrize("body", SUMS)
@pytest.mark.parametrize("data", HARD_DATA)
def test_sums_whose_roundings_do_not_cancel_are_no_alarm(saved, tmp_path, body, data):
    x, w = SUMS[body]
    for weights in ("constant", "sorted", "alternating"):
        model = saved(f"(float{list(x)} x) => (y) {{ {body} }}", w=HARD_DATA[weights](*w), last=ints(-1))
        (*_, step) = twinrun_json("verify", model, *with_inputs(tmp_path, HARD_DATA[data](*x)))["steps"]
        assert step["checked"]


@pytest.mark.parametrize("taps", [[-0.9, 0.9, 0.9], [0.9, 0.9, -0.9]])
def test_a_transposed_convolution_may_overflow_in_a_partial_sum(taps, saved, tmp_path):
    model = saved("(float[1, 1, 3] x) => (y) { y = ConvTranspose(x, w) }", w=np.float32([[taps]]))
    np.save(tmp_path / "x.npy", np.full((1, 1, 3), -3.4e38, np.float32))
    assert twinrun_json("verify", model, "--input-dir", tmp_path)["first_wrong"] is None


def test_float16_attention_may_lose_what_float32_does_under_a_large_mask():
    model = parse(
        "(float16[1, 1, 1, 1] q) => (y) { y = Attention(q, k, v, mask) }",
        opset=23,
        k=np.float16([-0.00753, -0.00095]).reshape(1, 1, 2, 1),
        v=np.float16([0.3022, -0.293]).reshape(1, 1, 2, 1),
        mask=np.full((1, 1, 1, 2), -10000, np.float16),
    )
    with case_folder(model, [({"q": np.full((1, 1, 1, 1), 0.4944, np.float16)}, [])]) as folder:
        assert twinrun_json("verify", folder / "model.onnx", "--input-dir", folder / "test_data_set_0")["ok"]
