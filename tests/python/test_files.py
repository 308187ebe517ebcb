"""A session owns what it loaded, and nothing that is written spoils a model."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.command import refusal, twinrun_json
from support.external import X, answer, save_external, weights
from support.models import random

import twinrun
import twinrun.onnxruntime as ort


def overwrite(file):
    file.write_bytes(bytes(file.stat().st_size))


def is_mapped(file):
    return str(file) in Path("/proc/self/maps").read_text()


DAMAGE = pytest.mark.parametrize("damage", [overwrite, lambda file: os.truncate(file, 0), Path.unlink])


@DAMAGE
@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_models_and_sessions_outlive_their_files(damage, backend, tmp_path):
    file = save_external(tmp_path / "model.onnx")
    model, session = twinrun.load(file), twinrun.Session(file, backend=backend)
    assert not is_mapped(tmp_path)
    for each in tmp_path.iterdir():
        damage(each)
    for live in session, twinrun.Session(model, backend=backend):
        np.testing.assert_allclose(live.run(None, {"x": X})[0], answer(0), atol=1e-4)


@DAMAGE
def test_an_inference_session_makes_its_other_plans_without_the_files(damage, tmp_path):
    text = """(float[N, 200] x, float[N, 100] more, float[200, 100] w) => (y) {
        p = MatMul(x, w)  q = Concat<axis = 0>(p, more)  t = ReduceMax<keepdims = 0>(table)  y = Add(q, t) }"""
    session = ort.InferenceSession(save_external(tmp_path / "model.onnx", text=text))
    for each in tmp_path.iterdir():
        damage(each)
    for extra in (
        {"more": random(2, 100)},
        {"more": random(5, 100)},
        {"more": random(2, 100), "w": random(200, 100) * 2},
    ):
        values = weights(0) | extra
        expected = np.concatenate([X @ values["w"], values["more"]]) + values["table"].max()
        np.testing.assert_allclose(session.run(None, {"x": X} | extra)[0], expected, atol=1e-4)


def test_weights_are_mapped_on_request_and_may_be_replaced(tmp_path):
    file = save_external(tmp_path / "model.onnx")
    session = twinrun.Session(file, map_weights=True)
    assert is_mapped(tmp_path / "weights.bin")
    (tmp_path / "weights.bin").unlink()
    save_external(file, seed=1)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], answer(0), atol=1e-4)


def test_only_weights_that_were_read_count_as_memory(tmp_path):
    file = save_external(tmp_path / "model.onnx", text="() => (y) { y = Shape(table) }")
    assert "memory limit" in refusal("run", file, "--max-memory", "100KB")
    assert twinrun_json("run", file, "--max-memory", "100KB", "--map-weights")["outputs"][0]["shape"] == [3]


def test_saving_and_tuning_spare_the_models_files(tmp_path):
    file = save_external(tmp_path / "model.onnx", location="weights.pb")
    with pytest.raises(twinrun.UsageError, match="external data"):
        twinrun.load(file).save(tmp_path / "weights.pb")
    for source, output in (file, file), (twinrun.load(file), tmp_path / "weights.pb"):
        with pytest.raises(twinrun.UsageError, match="would overwrite"):
            twinrun.tune(source, [{"x": X}] * 3, max_error=0.1, output=output)
    (link := tmp_path / "link.onnx").symlink_to(file)
    file.chmod(0o640)
    twinrun.load(file).save(link)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    (tmp_path / "weights.pb").unlink()
    np.testing.assert_allclose(twinrun.Session(file).run(None, {"x": X})[0], answer(0), atol=1e-4)
