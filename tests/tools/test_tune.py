"""`twinrun tune` and its settings file. What it picks hangs on timing, so no test here expects a certain choice."""

import json

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs
from support.command import refusal, twinrun, twinrun_json
from support.models import parse, random

TEXT = "(float[N, 256] x) => (y) { a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v) }"


def network(seed=0):
    return parse(TEXT, u=random(256, 512, seed=seed) / 16, v=random(512, 128) / 16)


def write_samples(folder, samples):
    for number, x in enumerate(samples):
        (folder / f"test_data_set_{number}").mkdir(parents=True)
        np.save(folder / f"test_data_set_{number}" / "input_0.npy", x)
    return folder


def error_with(model, settings, x, folder):
    np.save(folder / "x.npy", x)
    report = twinrun_json("run", model, "--input", f"x={folder}/x.npy", "--config", settings, "--output-dir", folder)
    (expected,) = onnxruntime_outputs(onnx.load(model), {"x": x})
    return np.linalg.norm(np.load(report["outputs"][0]["file"]) - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The model's file, that of its settings, and the report."""
    folder = tmp_path_factory.mktemp("tuned")
    onnx.save(network(), folder / "first.onnx")
    samples = write_samples(folder / "samples", [random(64, 256, seed=seed) for seed in range(6)])
    arguments = ("--input-dir", samples, "--max-error", 0.03, "--output", folder / "settings.json")
    return folder / "first.onnx", folder / "settings.json", twinrun_json("tune", folder / "first.onnx", *arguments)


@pytest.fixture
def edited(tuned, tmp_path):
    """Writes the settings with some keys replaced."""

    def write(**keys):
        (tmp_path / "edited.json").write_text(json.dumps(json.loads(tuned[1].read_text()) | keys))
        return tmp_path / "edited.json"

    return write


def in_bytes(**keys):
    return [{"result": "a", "precision": "int8", "zero_point": 128, "scales": [1 / 127] * 256} | keys]


def test_the_budget_holds_on_unseen_samples(tuned, tmp_path):
    model, settings, report = tuned
    assert (report["fitted_samples"], report["held_back_samples"], report["generated_inputs"]) == (4, 2, False)
    assert report["relative_rms_error"] <= 0.03
    assert error_with(model, settings, random(64, 256, seed=99), tmp_path) <= 0.03
    for layer in report["layers"]:
        assert layer["costs"]["f32"]["error"] < 1e-5 < layer["costs"]["i16"]["error"] < 1e-3
        assert 1e-3 < layer["costs"]["int8"]["error"] < 0.03
    twinrun("verify", model, "--config", settings)


def test_a_tight_budget_names_the_layers_that_stay_exact(saved, tmp_path):
    done = twinrun("tune", saved(network()), "--max-error", 1e-4, "--output", tmp_path / "s.json", "--json")
    assert "says little about real data" in done.stderr
    assert [layer["precision"] for layer in json.loads(done.stdout)["layers"]] == ["f32", "f32"]
    assert all(layer["reason"] for layer in json.loads(done.stdout)["layers"])


def test_held_back_samples_can_turn_a_choice_down(saved, tmp_path):
    """They are far outside the calibrated range, so any layer in bytes would clip them."""
    samples = [random(64, 256, seed=seed) * (1 if seed < 4 else 50) for seed in range(6)]
    arguments = ("--input-dir", write_samples(tmp_path / "in", samples), "--output", tmp_path / "s.json")
    model = saved(network())
    assert twinrun_json("tune", model, "--max-error", 0.03, *arguments)["relative_rms_error"] <= 0.03
    assert error_with(model, tmp_path / "s.json", samples[-1], tmp_path) <= 0.03


def test_a_budget_that_float32_misses_writes_nothing(saved, tmp_path):
    twinrun("tune", saved(network()), "--max-error", 1e-12, "--output", tmp_path / "s.json", status=1)
    assert not (tmp_path / "s.json").exists()


def test_tune_refuses_to_replace_the_model(saved):
    model = saved(network())
    assert "is the model itself" in refusal("tune", model, "--max-error", 0.1, "--output", model)


def test_settings_of_format_1_run_a_layer_in_bytes(tuned, edited, tmp_path):
    model, settings = tuned[0], edited(format_version=1, layers=in_bytes())
    kernels = [step["kernel"] for step in twinrun_json("inspect", model, "--plan", "--config", settings)["plan"]]
    assert kernels.count("matmul.int8") == 1
    # Rounding to steps of 1/127 leaves an error of 1/254 in each of two uniform operands.
    assert error_with(model, settings, random(64, 256), tmp_path) == pytest.approx(2**0.5 / 254, rel=0.2)


def test_settings_run_a_layer_in_int16(tuned, edited):
    settings = edited(layers=[*in_bytes(result="y", scales=[0.05] * 512), {"result": "a", "precision": "i16"}])
    steps = twinrun_json("verify", tuned[0], "--config", settings, "--rtol", 1, "--atol", 1)["steps"]
    assert [step["kernel"] for step in steps if step["op"].endswith("MatMul")] == ["matmul.i16", "matmul.int8"]


def test_settings_for_another_model_are_refused_by_name(tuned, saved):
    assert "another model, 'first" in refusal("run", saved(network(seed=1)), "--config", tuned[1])


def test_settings_follow_a_model_into_another_format(tuned, tmp_path):
    twinrun("convert", tuned[0], tmp_path / "renamed.json")
    twinrun("run", tmp_path / "renamed.json", "--config", tuned[1])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"format": "other"}, "not written by twinrun tune"),
        ({"format_version": 2}, "format version 2"),
        ({"format_version": "1"}, "cannot read 'format_version': type must be number"),
        ({"max_error": 0}, "max_error must be positive"),
        ({"layers": {}}, "cannot read 'layers': type must be array"),
        ({"layers": in_bytes(scales=None)}, "cannot read 'scales'"),
        ({"layers": in_bytes() * 2}, "listed twice"),
        ({"layers": in_bytes(precision="int2")}, "has the precision 'int2'"),
        ({"layers": in_bytes(scales=[0] * 256)}, "positive, finite scales"),
        ({"layers": in_bytes(zero_point=256)}, "has the zero point"),
        ({"layers": in_bytes(result="absent")}, "'absent'"),
    ],
)
def test_damaged_settings_are_refused(tuned, edited, keys, words):
    assert words in refusal("run", tuned[0], "--config", edited(**keys))


def test_settings_as_an_editor_saves_them(tuned, tmp_path):
    (tmp_path / "s.json").write_text(tuned[1].read_text(), encoding="utf-8-sig", newline="\r\n")
    twinrun("run", tuned[0], "--config", tmp_path / "s.json")
