import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import refusal, twinrun, twinrun_json
from support.faulty import faulty
from support.models import random


def tensors(case, stem):
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(case.glob(f"*/{stem}_*.pb"))]


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_a_reduced_case_keeps_its_meaning(saved, tmp_path, opset):
    text = "(float[2, 8, 9, 9] x) => (y) { a = Relu(x) b = Conv<pads = [1, 1, 1, 1]>(a, w) c = Softmax(b) y = Neg(c) }"
    model, case = saved(text, opset=opset, w=random(6, 8, 3, 3)), tmp_path / "case"
    assert faulty("b", "reduce", model, "--output-dir", case)["nodes"] == 1
    onnx.checker.check_model(case / "model.onnx", full_check=True)
    (x,), (expected,) = tensors(case, "input"), tensors(case, "output")
    assert x.shape == (1, 1, 1, 1)
    np.testing.assert_allclose(onnxruntime.InferenceSession(case / "model.onnx").run(None, {"a": x})[0], expected, 1e-5)
    assert faulty("b", "verify", case, status=1)["first_wrong"]["nodes"] == ["b"]
    twinrun("verify", case)


def test_shapes_shrink_only_as_far_as_the_fault_allows(saved, tmp_path):
    faulty(
        "y", "reduce", saved("(float[7, 9] x) => (y) { y = Exp(x) }"), "--output-dir", tmp_path / "case", fault="edge"
    )
    assert tensors(tmp_path / "case", "input")[0].shape == (1, 2)


def test_reduce_replaces_no_case_and_needs_a_mismatch(saved, tmp_path):
    model = saved("(float[4] x) => (y) { y = Exp(x) }")
    assert "exists already" in refusal("reduce", model, "--output-dir", tmp_path)
    assert "nothing to reduce" in refusal("reduce", model, "--output-dir", tmp_path / "case")
    assert not (tmp_path / "case").exists()


@pytest.mark.parametrize(
    ("fault", "text"), [("scale", "differ"), ("unwritten", "differ"), ("overrun", "wrote past the end of output 0")]
)
def test_fuzz_finds_and_reduces_a_planted_fault(tmp_path, fault, text):
    report = faulty("Transpose", "fuzz", "--count", 40, "--threads", 1, "--output-dir", tmp_path, fault=fault, status=1)
    assert report["mismatches"] == len(report["findings"])
    first = next(finding for finding in report["findings"] if text in finding["message"])
    assert len(onnx.load(f"{first['folder']}/model.onnx").graph.node) <= 3
    again = ("fuzz", "--first", first["graph"], "--count", 1, "--threads", 1, "--output-dir", tmp_path / "again")
    repeated = faulty("Transpose", *again, fault=fault, status=1)["findings"][0]["message"]
    # An element that is left unwritten holds whatever was in memory.
    assert repeated == first["message"] or (
        fault == "unwritten" and repeated.split(" but got ")[0] == first["message"].split(" but got ")[0]
    )


def test_fuzz_refuses_a_misspelt_option():
    assert "no rewrite 'fuse'" in refusal("fuzz", "--disable-rewrite", "fuse")


def test_a_seeded_minute_of_fuzzing_finds_nothing(tmp_path):
    assert twinrun_json("fuzz", "--seed", 1, "--count", 5000, "--seconds", 60, "--output-dir", tmp_path)["graphs"] > 0


def test_fuzzing_finds_nothing_on_the_oldest_instruction_set(tmp_path):
    limit = {"TWINRUN_MAX_CPU_ISA": "SSE2"}
    assert twinrun_json("fuzz", "--seed", 12, "--count", 1000, "--output-dir", tmp_path, env=limit)["graphs"] == 1000


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_long_fuzzing_reaches_everything_and_finds_nothing(tmp_path, threads):
    arguments = ("--seed", 1 + threads, "--count", 25000, "--threads", threads, "--output-dir", tmp_path)
    report = twinrun_json("fuzz", *arguments, env={"TWINRUN_EMULATE_BF16": "1"})
    assert [name for name, count in (report["rewrites"] | report["kernels"]).items() if count == 0] == []
