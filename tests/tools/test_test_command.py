"""`twinrun test`, and through it the comparison that `verify` uses too."""

import shutil

import numpy as np
import pytest
from support.checks import case_folder
from support.command import refusal, twinrun, twinrun_json
from support.models import ints, single_node

NAN, INF = np.nan, np.inf


def identity_case(*pairs):
    """A case whose data sets each give the first of a pair, and store the second."""
    model, _ = single_node("Identity", [pairs[0][0]], dynamic=True)
    return case_folder(model, [({"x0": got}, [stored]) for got, stored in pairs])


def complaint(folder, *options):
    done = twinrun_json("test", folder, *options, status=None)
    return done["cases"][0]["message"]


@pytest.fixture
def suite(tmp_path):
    one, two = np.float32([1]), np.float32([2])
    for name, pairs in {"right": [(one, one)], "deep/down/wrong": [(one, one), (one, two)]}.items():
        with identity_case(*pairs) as folder:
            shutil.copytree(folder, tmp_path / name)
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/model.onnx").touch()
    return tmp_path


def test_searches_folders_and_goes_on_after_a_failure(suite):
    report = twinrun_json("test", suite, status=1)
    assert (report["passed"], report["failed"]) == (1, 2)
    broken, wrong, right = report["cases"]
    assert right == {"name": "right", "ok": True, "message": ""}
    assert (broken["name"], broken["ok"], wrong["name"], wrong["ok"]) == ("broken", False, "deep/down/wrong", False)
    assert "empty" in broken["message"]
    assert wrong["message"].startswith("test_data_set_1, output 'y0': 1 of 1 elements differ; at [0], expected 2 but")


def test_prints_a_line_for_each_case(suite):
    lines = twinrun("test", suite / "right", suite / "deep", status=1).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["ok    right", "FAIL  down/wrong", "1 passed, 1 failed"]


def test_never_passes_for_want_of_data(suite):
    data = suite / "right/test_data_set_0"
    shutil.copy(data / "output_0.pb", data / "output_1.pb")
    assert "output_1.pb' is one too many" in complaint(suite / "right")
    (data / "output_0.pb").unlink()
    assert "no output_0.pb" in complaint(suite / "right")
    assert "model.onnx" in refusal("test", data)
    shutil.rmtree(data)
    assert "no test_data_set" in complaint(suite / "right")


def test_a_bad_option_is_no_failed_case(suite):
    assert "no backend" in refusal("test", suite / "right", "--backend", ",")


@pytest.mark.parametrize(
    ("got", "stored", "passes"),
    [(1000.9, 1000, True), (1001.1, 1000, False), (0.9e-7, 0, True), (1.1e-7, 0, False)],
)
def test_the_tolerance_is_the_onnx_suites(got, stored, passes):
    with identity_case((np.float32([got]), np.float32([stored]))) as folder:
        twinrun("test", folder, status=0 if passes else 1)


def test_options_come_before_a_cases_own_tolerance():
    with identity_case((np.float32([105]), np.float32([100]))) as folder:
        (folder / "data.json").write_bytes(b'\xef\xbb\xbf{\r\n "rtol": 0.1, "model_name": "ignored"\r\n}')
        assert not complaint(folder)
        assert complaint(folder, "--rtol", 0.01)
        assert not complaint(folder, "--rtol", 0.01, "--atol", 4.5)
        for text in ['{"rtol": "0.1"}', '{"atol": -1}', '{"rtol": 0.1', ""]:
            (folder / "data.json").write_text(text)
            assert "data.json" in complaint(folder)


def test_nan_and_infinity_match_themselves():
    with identity_case((np.float32([NAN, INF, -INF, 0.0]), np.float32([-NAN, INF, -INF, -0.0]))) as folder:
        twinrun("test", folder, "--rtol", 0, "--atol", 0)


@pytest.mark.parametrize(("got", "stored"), [(NAN, 1), (1, NAN), (INF, -INF), (1, INF), (INF, 1), (NAN, INF)])
def test_no_tolerance_excuses_a_nan_or_an_infinity(got, stored):
    with identity_case((np.float32([got]), np.float32([stored]))) as folder:
        assert "1 of them in a NaN or an infinity" in complaint(folder, "--rtol", 1e300, "--atol", 1e300)


@pytest.mark.parametrize(
    ("got", "stored", "words"),
    [
        (ints(2**62), ints(2**62 + 1), "off by 1 "),
        (np.uint64([2**64 - 1]), np.uint64([0]), "off by 1.844674e+19"),
        (np.array([True]), np.array([False]), "expected 0 but got 1"),
        (np.array(["a", "b"]), np.array(["a", "B"]), "at [1]: expected 'B', got 'b'"),
        (np.complex64([1 + 2j]), np.complex64([1 + 3j]), "at [0, 1], expected 3 but got 2"),
        (np.float32([1]), np.float64([1]), "expected float64[1], got float32[1]"),
        (np.float32([1]), np.float32([[1]]), "expected float32[1, 1], got float32[1]"),
    ],
)
def test_other_differences(got, stored, words):
    with identity_case((got, stored)) as folder:
        assert words in complaint(folder)
