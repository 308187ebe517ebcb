"""`verify` against a backend with a planted error of 0.1%: see tests/support/faulty_main.cpp."""

import numpy as np
import pytest
from support.command import DIGITS, refusal, twinrun, twinrun_json
from support.faulty import faulty
from support.models import random

PRODUCT = "(float[4, 16] x) => (y) { y = MatMul(x, w) }"
MLP = """(float[batch, 32] x) => (y) {
    a = MatMul(x, w1)  b = Add(a, b1)  hidden = Relu(b)  y = Gemm<transB = 1>(hidden, w2) }"""


def check_faults_are_found(model, families):
    faulty(None, "verify", model, "--dim", "batch=8")
    plan = twinrun_json("inspect", model, "--plan")["plan"]
    steps = [step for step in plan if step["kernel"].split(".")[0] in ("conv", "matmul")]
    assert [step["kernel"].split(".")[0] for step in steps] == families
    for step in steps:
        assert faulty(step["nodes"][0], "verify", model, "--dim", "batch=8", status=1)["ok"] is False


def test_finds_a_fault_in_any_layer_of_the_digits_model():
    check_faults_are_found(DIGITS / "model.onnx", ["conv", "conv", "matmul", "matmul"])


def test_finds_a_fault_in_any_layer_of_an_mlp(saved):
    check_faults_are_found(saved(MLP, w1=random(32, 64), b1=random(64), w2=random(10, 64)), ["matmul", "matmul"])


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_figures_are_numpys_at_any_scale(saved, tmp_path, scale):
    model = saved(PRODUCT, w=random(16, 24) * np.float32(scale))
    twinrun("run", model, "--backend", "interpreter", "--output-dir", tmp_path / "expected")
    faulty("y", "run", model, "--output-dir", tmp_path / "got")
    expected, got = (np.load(tmp_path / side / "output_0.npy").astype(float) for side in ("expected", "got"))
    error, rms = np.abs(got - expected), np.sqrt(np.mean(expected**2))
    at = np.unravel_index(error.argmax(), error.shape)

    (report,) = faulty("y", "verify", model, status=1)["outputs"]
    assert (report["ok"], report["at"], report["elements"]) == (False, list(at), error.size)
    assert (report["max_abs_error"], report["expected"], report["got"]) == (error[at], expected[at], got[at])
    assert report["relative_rms_error"] == pytest.approx(np.sqrt(np.mean(error**2)) / rms)
    unmasked = np.sqrt(np.mean(expected[expected > -9000] ** 2))
    assert (report["rtol"], report["atol"] / unmasked) == pytest.approx((1e-4, 1e-4))
    assert report["failures"] == np.sum(error > 1e-4 * (unmasked + np.abs(expected)))


def test_the_table_names_the_wrong_output(saved):
    model = saved("(float[4, 16] x) => (fine, y) { y = MatMul(x, w) fine = Neg(x) }", w=random(16, 24))
    _, _, fine, wrong, detail, _, verdict, step, *_ = faulty(
        "y", "verify", model, run=twinrun, status=1
    ).stdout.splitlines()
    assert (fine.split()[:2], wrong.split()[:2]) == (["fine", "ok"], ["y", "WRONG"])
    assert detail.startswith("'y': ")
    assert verdict == "faulty DIFFERS from interpreter."
    assert step == "First wrong step: MatMul for y"


@pytest.mark.parametrize(
    ("options", "status"),
    [("--rtol 2e-3", 0), ("--rtol 5e-4 --atol 0", 1), ("--rtol 0 --atol 0.1", 0), ("--atol 1e-6", 1)],
)
def test_a_given_tolerance_replaces_the_default(saved, options, status):
    faulty("y", "verify", saved(PRODUCT, w=random(16, 24)), *options.split(), status=status)


def test_the_default_tolerance_is_that_of_the_coarsest_type_on_the_way(saved):
    text = """(double[3] x) => (f64, f32, f16, bf16, widened, by_constant, index) {
        f64 = Neg(x)  f32 = Cast<to = 1>(x)  f16 = Cast<to = 10>(x)  bf16 = Cast<to = 16>(x)
        widened = Cast<to = 1>(f16)  scale = Cast<to = 1>(w)  by_constant = Mul(f32, scale)  index = ArgMax(f16) }"""
    outputs = twinrun_json("verify", saved(text, w=np.float16([2])))["outputs"]
    assert [output["rtol"] for output in outputs] == [1e-10, 1e-4, 1e-2, 5e-2, 1e-2, 1e-4, 0]


def test_nan_and_infinity_agree_only_with_themselves(saved, tmp_path):
    model = saved("(float[4, 1] x) => (y) { y = MatMul(x, w) }", w=np.ones((1, 2), np.float32))
    np.save(tmp_path / "input_0.npy", np.float32([[np.nan], [-np.inf], [np.finfo(np.float32).max], [1]]))
    (agreeing,) = faulty(None, "verify", model, "--input-dir", tmp_path)["outputs"]
    assert (agreeing["max_abs_error"], agreeing["relative_rms_error"]) == (0, 0)
    (overflowed,) = faulty("y", "verify", model, "--input-dir", tmp_path, "--rtol", 1, status=1)["outputs"]
    assert (overflowed["max_abs_error"], overflowed["at"], overflowed["got"]) == ("inf", [2, 0], "inf")
    assert (overflowed["failures"], overflowed["non_finite_failures"]) == (2, 2)


def test_an_output_can_have_a_tolerance_of_its_own(saved):
    model = saved("(float[4, 16] x) => (y, z) { y = MatMul(x, w) z = Neg(y) }", w=random(16, 24))
    report = faulty("y", "verify", model, "--rtol", "y=1e-2", status=1)
    assert [(output["ok"], output["rtol"]) for output in report["outputs"]] == [(True, 1e-2), (False, 1e-4)]
    assert "no output 'q'" in refusal("verify", model, "--atol", "q=1")


def test_a_folder_of_input_sets_is_summed_up_at_its_worst(saved, tmp_path):
    model = saved("(float[N] x) => (y) { y = Relu(x) }")
    for name, values in {"a": [1, 2], "b": [1, 2, np.nan], "c": [3]}.items():
        (tmp_path / "sets" / name).mkdir(parents=True)
        np.save(tmp_path / "sets" / name / "input_0.npy", np.float32(values))
    report = faulty("y", "verify", model, "--input-dir", tmp_path / "sets", fault="nan", status=1)
    assert [(each["name"], each["ok"]) for each in report["input_sets"]] == [("a", True), ("b", False), ("c", True)]
    assert (report["outputs"][0]["at"], report["first_wrong"]["cause"]) == ([2], "kernel")


def test_seeds_and_listed_shapes_combine(saved):
    report = twinrun_json(
        "verify", saved("(float[N] x) => (y) { y = Relu(x) }"), "--dim", "N=2,5", "--seeds", 2, "--seed", 7
    )
    assert [each["name"] for each in report["input_sets"]] == [
        "N=2, seed 7",
        "N=2, seed 8",
        "N=5, seed 7",
        "N=5, seed 8",
    ]
