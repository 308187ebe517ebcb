"""`verify`, step by step: where an error is local, who is blamed, and what is no fault."""

import numpy as np
import pytest
from support.command import twinrun, twinrun_json
from support.faulty import faulty, with_inputs
from support.models import ints, random

CHAIN = "(float[8, 40] x) => (y) { a = MatMul(x, w) b = Softmax(a) c = MatMul(b, w) y = Tanh(c) }"


def test_later_steps_have_accumulated_error_but_no_local_one(saved):
    steps = faulty("b", "verify", saved(CHAIN, w=random(40, 40)), status=1)["steps"]
    assert [step["verdict"] for step in steps] == ["ok", "wrong", "ok"]
    assert steps[1]["local"]["relative_rms_error"] == pytest.approx(1e-3, rel=0.01)
    assert steps[2]["local"]["relative_rms_error"] < 1e-6 < 1e-4 < steps[2]["accumulated_error"]


def test_finds_a_fault_that_no_output_shows(saved):
    model = saved("(float[8, 40] x) => (y) { a = MatMul(x, w) y = ArgMax<axis = 1>(a) }", w=random(40, 40))
    report = faulty("a", "verify", model, status=1)
    assert (report["outputs"][0]["ok"], report["first_wrong"]["nodes"]) == (True, ["a"])


def test_checks_the_plan_that_really_runs(saved):
    model = saved(CHAIN, w=random(40, 40))
    plan, steps = twinrun_json("inspect", model, "--plan")["plan"], twinrun_json("verify", model, "--steps")["steps"]
    assert [(step["nodes"], step["kernel"]) for step in steps] == [(step["nodes"], step["kernel"]) for step in plan]


@pytest.mark.parametrize(("node", "rewrite", "cause"), [("c", "", "kernel"), ("y", "fuse-activation", "rewrite")])
def test_the_workaround_works(saved, node, rewrite, cause):
    model = saved(CHAIN, w=random(40, 40))
    wrong = faulty(node, "verify", model, rewrite=rewrite, status=1)["first_wrong"]
    assert wrong["cause"] == cause
    assert "reference" not in wrong["workaround"]
    faulty(node, "verify", model, "--steps", *wrong["workaround"].split(), rewrite=rewrite)


def test_names_a_rewrite_that_leaves_no_step_behind(saved):
    model = saved("(float[4] x) => (y) { k = Exp(w) y = Add(x, k) }", w=random(4))
    wrong = faulty("k", "verify", model, rewrite="fold-constants", status=1)["first_wrong"]
    assert (wrong["nodes"], wrong["rewrite"]) == (["y"], {"name": "fold-constants", "number": 1, "nodes": ["k"]})


def test_finds_a_fault_in_a_branch_inside_a_loop(saved, tmp_path):
    text = """(float[2, 8] x) => (y) { y = Loop(n, , x) <body = body (int64 i, bool go, float[2, 8] h) => (go, next) {
        late = Greater(i, one)
        next = If(late) <then_branch = t () => (float[2, 8] p) { p = MatMul(h, w) },
                         else_branch = e () => (float[2, 8] q) { q = Tanh(h) }> }> }"""
    model = saved(text, n=np.int64(4), one=np.int64(1), w=random(8, 8))
    report = faulty("p", "verify", model, status=1)
    assert (report["first_wrong"]["nodes"], report["first_wrong"]["depth"]) == (["p"], 2)
    assert [step["runs"] for step in report["steps"] if step["depth"] == 2] == [2, 2]
    assert faulty("p", "reduce", model, "--output-dir", tmp_path / "case")["nodes"] == 1


def test_a_mask_does_not_hide_a_fault_beside_it(saved):
    model = saved("(float[4, 6] x) => (y) { s = Add(x, mask) y = Softmax(s) }", mask=np.float32([0, 0, 0, 0, 0, -3e38]))
    assert faulty("s", "verify", model, "--steps", fault="element", status=1)["first_wrong"]["nodes"] == ["s"]


def test_a_nan_before_a_fused_activation_is_no_alarm(saved, tmp_path):
    model = saved("(float[1, 4, 5, 5] x) => (y) { c = Conv(x, w) y = Relu(c) }", w=random(4, 4, 2, 2))
    x = random(1, 4, 5, 5)
    x[0, 1, 2, 2] = np.nan
    report = twinrun_json("verify", model, "--steps", "--kernel", "Conv=conv.onednn", *with_inputs(tmp_path, x))
    assert {step["runs"] for step in report["steps"]} == {1}


def test_random_nodes_draw_the_same_in_every_check(saved):
    model = saved("(float[50] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }")
    assert {step["verdict"] for step in twinrun_json("verify", model, "--steps", "--seeds", 2)["steps"]} == {"ok"}


def cancelling_rows():
    """Each sums to 1 exactly, which a float32 sum misses."""
    half = random(6, 200) * np.float32(1e5)
    return np.concatenate([half, np.ones((6, 1), np.float32), -half[:, ::-1]], axis=1)


def test_an_ill_conditioned_sum_is_told_from_a_fault(saved, tmp_path):
    model = saved("(float[6, 401] x) => (y) { y = MatMul(x, w) }", w=np.ones((401, 20), np.float32))
    inputs = with_inputs(tmp_path, cancelling_rows())
    (output,) = twinrun_json("verify", model, *inputs)["outputs"]
    assert (output["verdict"], output["ok"], output["rtol"]) == ("ill-conditioned", True, 1e-4)
    assert output["failures"] > 0
    # The user's own tolerance is not argued with.
    assert twinrun_json("verify", model, *inputs, "--rtol", 1e-4, status=1)["first_wrong"]["nodes"] == ["y"]
    # One well-conditioned row is enough to show a fault among them.
    inputs = with_inputs(tmp_path, np.concatenate([cancelling_rows()[:5], np.ones((1, 401), np.float32)]))
    faulty("y", "verify", model, *inputs, status=1)


def test_outputs_that_share_an_ill_conditioned_sum_each_get_their_own_verdict(saved, tmp_path):
    body = "s = MatMul(x, w) same = Neg(x) mine = Abs(s) rows = ReduceMax(s, last) turned = Transpose(s)"
    text = f"(float[6, 401] x) => (rows, same, mine, turned) {{ {body} }}"
    model = saved(text, w=np.ones((401, 20), np.float32), last=ints(-1))
    inputs = with_inputs(tmp_path, cancelling_rows())
    rows, same, mine, turned = twinrun_json("verify", model, *inputs, "--rtol", "mine=1e-4", status=1)["outputs"]
    assert (same["verdict"], mine["verdict"]) == ("ok", "wrong")
    for output, elements in [(rows, 6), (turned, 120)]:
        assert output["verdict"] == "ill-conditioned"
        assert (output["elements"], output["evidence"]) == (
            elements,
            "every step on the way is right for its own inputs",
        )


@pytest.mark.parametrize(("tail", "verdict"), [("ArgMax<axis = 1>(s)", "tie"), ("Floor(s)", "rounding edge")])
def test_rounding_that_tips_a_choice_is_reported_as_such(saved, tmp_path, tail, verdict):
    # Every column sums to 1 within an ULP.
    terms = random(64, 40, low=0, dtype=np.float64)
    w = (terms / terms.sum(0)).astype(np.float32)
    model = saved(f"(float[1, 64] x) => (y) {{ s = MatMul(x, w) y = {tail} }}", w=w)
    inputs = with_inputs(tmp_path, np.ones((1, 64), np.float32))
    report = twinrun_json("verify", model, *inputs)
    assert (report["outputs"][0]["verdict"], report["first_wrong"]) == (verdict, None)
    assert f"{verdict}, not a fault" in twinrun("verify", model, *inputs).stdout
    assert faulty("s", "verify", model, *inputs, fault="element", status=1)["first_wrong"]["nodes"] == ["s"]


@pytest.mark.parametrize(
    ("values", "attributes", "status"),
    [([5, 1, 5], "", 1), ([5, 1, 4], "", 1), ([5, 1, 5], "<select_last_index = 1>", 0)],
)
def test_among_equal_values_the_standards_rule_names_the_index(saved, tmp_path, values, attributes, status):
    model = saved(f"(float[3] x) => (y) {{ y = ArgMax{attributes}(x) }}")
    report = faulty("y", "verify", model, *with_inputs(tmp_path, np.float32(values)), fault="index", status=status)
    assert report["outputs"][0]["got"] == 2


def test_dump_saves_values_that_the_plan_holds_or_hides(saved, tmp_path):
    w, x = random(6, 5), random(3, 6)
    text = '(float[3, 6] x) => (y) { "../a[0]" = MatMul(x, w) "../b" = Relu("../a[0]") y = ReduceSum("../b", axes) }'
    model, out = saved(text, w=w, axes=ints(1)), tmp_path / "out"
    dumps = twinrun_json("run", model, *with_inputs(tmp_path, x), "--dump", "../*", "--output-dir", out)["dumps"]
    assert [(each["name"], each["from"]) for each in dumps] == [("../a[0]", "interpreter"), ("../b", "plan")]
    assert sorted(file.name for file in out.iterdir()) == ["dump_0_.._a_0_.npy", "dump_1_.._b.npy", "output_0.npy"]
    for each, expected in zip(dumps, [x @ w, np.maximum(x @ w, 0)], strict=True):
        np.testing.assert_allclose(np.load(each["file"]), expected, atol=1e-6)
    assert "matches 'z*'" in twinrun("run", model, "--dump", "z*", status=2).stderr


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("q = Mul(x, x) m = ReduceMean(q, last) e = Add(m, half) d = Sqrt(e) y = Div(x, d)", 1e30),
        ("y = AveragePool<kernel_shape = [3]>(x)", -3.4e38),
    ],
)
def test_an_overflow_on_the_way_is_no_fault(saved, tmp_path, body, value):
    model = saved(f"(float[1, 1, 4] x) => (y) {{ {body} }}", last=ints(-1), half=np.float32(0.5))
    report = twinrun_json("verify", model, *with_inputs(tmp_path, np.full((1, 1, 4), value, np.float32)))
    assert report["outputs"][0]["verdict"] == "ill-conditioned"
