"""ONNX's binary, JSON and text forms. ONNX's Python package reads what Twinrun writes, and the other way round."""

import json
import random as sampling
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.checks import onnxruntime_outputs
from support.command import refusal, twinrun, twinrun_json
from support.models import parse, random

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")

TEXT_FORMS = [".json", ".onnxtxt", ".textproto"]
CONFORMANCE = sorted((Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx"))
X, W = random(2, 16), random(16, 32)


def layer():
    return parse(
        "(float[N, 16] x) => (float[N, 32] y) { p = MatMul(x, w)  y = LeakyRelu<alpha = 0.123456789>(p) }", w=W
    )


def holding(*arrays):
    """A model that only stores `arrays`, and has an operator that no runtime knows."""
    return parse("() => (float y) { y = acme.Unknown() }", {"acme": 1}, **{f"w/{i}": a for i, a in enumerate(arrays)})


def saved(model, file, **options):
    onnx.save(model, file, **options)
    return file


def converted(file, name, *options):
    twinrun("convert", file, file.parent / name, *options)
    return file.parent / name


def check_layer(file):
    np.save(file.parent / "x.npy", X)
    report = twinrun_json("run", file, "--input", f"x={file.parent / 'x.npy'}", "--output-dir", file.parent)
    (expected,) = onnxruntime_outputs(layer(), {"x": X})
    np.testing.assert_allclose(np.load(report["outputs"][0]["file"]), expected, rtol=1e-5, atol=1e-6)


def check_json_round_trips(files, folder):
    for file in files:
        twinrun("convert", file, folder / "model.json")
        back = converted(folder / "model.json", "back.onnx")
        assert onnx.load(back).SerializeToString() == onnx.load(file).SerializeToString(), file


def test_json_keeps_a_sample_of_the_conformance_cases(tmp_path):
    check_json_round_trips(sampling.Random(0).sample(CONFORMANCE, 40), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("share", range(8))
def test_json_keeps_every_conformance_case(share, tmp_path):
    assert len(CONFORMANCE) > 1500
    check_json_round_trips(CONFORMANCE[share::8], tmp_path)


@pytest.mark.parametrize("extension", TEXT_FORMS)
def test_written_forms_run_everywhere(extension, tmp_path):
    file = converted(saved(layer(), tmp_path / "model.onnx"), "model" + extension)
    check_layer(file)
    for model in onnx.load(file), onnx.load(converted(file, "back.onnx")):
        onnx.checker.check_model(model, full_check=True)
        np.testing.assert_array_equal(onnxruntime_outputs(model, {"x": X}), onnxruntime_outputs(layer(), {"x": X}))


@pytest.mark.parametrize("extension", TEXT_FORMS)
def test_reads_what_python_wrote_and_windows_saved(extension, tmp_path):
    text = saved(layer(), tmp_path / f"model{extension}").read_text()
    file = tmp_path / f"WINDOWS{extension.upper()}"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    check_layer(file)
    check_layer(file.rename(tmp_path / "no_extension"))


def test_json_may_have_camel_case_and_unknown_keys(tmp_path):
    document = json.loads(saved(layer(), tmp_path / "model.json").read_text())
    document |= {"opsetImport": document.pop("opset_import"), "comment": ["mine"]}
    (tmp_path / "model.json").write_text(json.dumps(document, sort_keys=True))
    check_layer(tmp_path / "model.json")


def test_text_may_write_a_float_attribute_as_an_integer(tmp_path):
    file = tmp_path / "model.onnxtxt"
    file.write_text("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[2] x) => (float[2] y) { y = LeakyRelu<alpha: float = 2>(x) }""")
    assert twinrun_json("verify", file)["ok"]
    onnx.checker.check_model(onnx.load(converted(file, "model.onnx")))


@pytest.mark.parametrize("extension", TEXT_FORMS)
def test_numbers_survive_bit_for_bit(extension, tmp_path):
    special = [-0.0, np.inf, -np.inf, np.nan, 1 / 3]
    arrays = [np.array([*special, np.finfo(t).max, np.finfo(t).tiny], t) for t in (np.float32, np.float64)]
    arrays += [random(500), random(500, dtype=np.float64), np.array([True, False]), random(0, 2)]
    arrays += [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in (np.int8, np.uint16, np.int64, np.uint64)]
    model = holding(*arrays)
    model.graph.node[0].attribute.append(helper.make_attribute("floats", arrays[0].tolist()))
    back = onnx.load(converted(converted(saved(model, tmp_path / "model.onnx"), "model" + extension), "back.onnx"))
    assert [numpy_helper.to_array(t).tobytes() for t in back.graph.initializer] == [a.tobytes() for a in arrays]
    assert np.float32(back.graph.node[0].attribute[0].floats).tobytes() == arrays[0].tobytes()


def documented():
    model = layer()
    model.graph.node[0].doc_string = "a remark"
    return model


def with_negative_nan():
    model = holding()
    model.graph.node[0].attribute.append(helper.make_attribute("marker", -np.nan))
    return model


@pytest.mark.parametrize(
    ("model", "extension", "words"),
    [
        (documented(), ".onnxtxt", "graph.node[0].doc_string"),
        (holding(np.float32([1e-42])), ".onnxtxt", "subnormal"),
        (with_negative_nan(), ".json", "NaN"),
        (layer(), ".tflite", "end its name in .onnx"),
    ],
    ids=["remark", "subnormal", "nan", "extension"],
)
def test_refuses_rather_than_loses(model, extension, words, tmp_path):
    file, out = saved(model, tmp_path / "model.onnx"), tmp_path / f"out{extension}"
    out.write_text("before")
    assert words in refusal("convert", file, out, "--external-above", 0)
    assert out.read_text() == "before"
    assert set(tmp_path.iterdir()) == {file, out}


@pytest.mark.parametrize("extension", [".onnx", *TEXT_FORMS])
def test_external_data_comes_along(extension, tmp_path):
    (tmp_path / "in").mkdir()
    file = saved(layer(), tmp_path / "in/model.onnx", save_as_external_data=True, location="weights.bin")
    whole = converted(file, f"../whole{extension}")
    split = converted(file, f"../split{extension}", "--external-above", "1KiB")
    (tmp_path / "in/weights.bin").unlink()
    assert [data.name for data in tmp_path.glob("*.data")] == [f"split{extension}.data"]
    for result in whole, split, converted(split, split.name, "--external-above", 0):
        check_layer(result)
        model = onnx.load(result)
        onnx.checker.check_model(model)
        np.testing.assert_array_equal(numpy_helper.to_array(model.graph.initializer[0]), W)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.json", b'{"graph": {"node": [', "not valid ONNX JSON"),
        ("model.json", '{"graph": {}}'.encode("utf-16"), "UTF-8"),
        ("model.json", b"<!DOCTYPE html><html>", "HTML page"),
        ("model.json", b"", "empty"),
        ("model.onnxtxt", b"<ir_version: 10>\ng (float x) => (float y) { y = Abs(x", "line: 2"),
        ("model.textproto", b"ir_version: 10\ngraf {}", "line 2"),
    ],
)
def test_refuses_a_broken_file(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    for line in refusal("inspect", tmp_path / name), refusal("convert", tmp_path / name, tmp_path / "out.onnx"):
        assert name in line
        assert words in line
