"""The conformance suite that the onnx package ships, and the cases that stand for faults of other runtimes."""

import csv
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto
from support.command import BACKENDS, ROOT, shared_folder, twinrun, twinrun_json

SUITE = Path(onnx.__file__).parent / "backend/test/data"
SUITE_SIZE = 1905
MOST_EXCEPTIONS = 15
FLOAT_RTOL = {TensorProto.DOUBLE: 1e-12, TensorProto.FLOAT: 1e-3, TensorProto.FLOAT16: 2e-3}


def table(file):
    return list(csv.DictReader(file.read_text().splitlines(), delimiter="\t"))


EXCEPTIONS = {row["case"]: row["reason"] for row in table(Path(__file__).with_name("exceptions.tsv"))}


def results(*arguments):
    """What is wrong with each case, by name; nothing for one that passes."""
    return {case["name"]: case["message"] for case in twinrun_json("test", *arguments, status=None)["cases"]}


@pytest.mark.parametrize("backend", [*BACKENDS, "opencl"])
def test_suite(backend):
    wrong = results(SUITE, "--backend", backend)
    assert len(wrong) == SUITE_SIZE
    assert len(EXCEPTIONS) <= MOST_EXCEPTIONS
    failures = [f"{name}: {message}" for name, message in wrong.items() if message and name not in EXCEPTIONS]
    assert not failures, "\n".join(failures)
    for name in EXCEPTIONS:
        assert wrong[name], f"{name} passes; remove it from exceptions.tsv"
        assert "elements differ" in wrong[name], "an exception must run, and may differ only in its values"


@pytest.mark.parametrize("backend", BACKENDS)
def test_inverse_transforms_pass_above_the_noise_of_float32(backend):
    folders = [SUITE / name for name in EXCEPTIONS if "dft_inverse" in name]
    assert len(folders) == 2
    twinrun("test", *folders, "--backend", backend, "--atol", 1e-6)


def test_the_manual_counts_the_cases_that_need_no_fallback_on_opencl():
    count = sum(not message for message in results(SUITE, "--backend", "opencl", "--no-fallback").values())
    assert f"{count:,} pass with `--no-fallback`" in (ROOT / "docs/gpu.md").read_text()


def tolerance_of(folder):
    """The case's own, or that of its most precise floating-point output. Integers are always compared exactly."""
    if (folder / "data.json").exists():
        return ()
    types = {onnx.load_tensor(file).data_type for file in folder.glob("test_data_set_*/output_*.pb")}
    return "--rtol", min((FLOAT_RTOL[dtype] for dtype in types & FLOAT_RTOL.keys()), default=0), "--atol", 0


@pytest.mark.parametrize("backend", [*BACKENDS, "opencl"])
def test_faults_of_other_runtimes(backend):
    folders = [folder for folder in shared_folder("cases").iterdir() if folder.is_dir()]
    wrong = {}
    for tolerance in set(map(tolerance_of, folders)):
        alike = [folder for folder in folders if tolerance_of(folder) == tolerance]
        wrong |= results(*alike, "--backend", backend, *tolerance)
    assert len(wrong) == len(folders) > 0
    failures = [f"{name}: {message}" for name, message in wrong.items() if message]
    assert not failures, "\n".join(failures)
