"""nGraph's own test models, against what nGraph's interpreter returned for them."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs
from support.command import BACKENDS, SHARED, shared_folder, twinrun, twinrun_json

DTYPES = {"float": np.float32, "double": np.float64, "int32_t": np.int32, "int64_t": np.int64}
# Hundreds of megabytes go in or come out of these.
HEAVY = {f"mxnet/{name}_{way}" for name in ("LSTM", "Sockeye_Seq2Seq") for way in ("forward", "backward")}
NAMES = sorted(f"{file.parent.name}/{file.stem}" for file in SHARED.glob("zoo/ngraph/expected/*/*.json"))


def model_file(name):
    return shared_folder("zoo/ngraph") / f"models/{name}.json"


def input_values(position, count, code, is_integer):
    """The inputs for which the results were recorded: MurmurHash3's finalizer of each element's number."""
    bits = np.arange(count, dtype=np.uint32)
    bits += np.uint32((position + 1) * 0x9E3779B9 & 0xFFFFFFFF)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits ^= bits >> shift
        bits *= np.uint32(factor)
    if is_integer:
        return bits & 15
    unit = np.ldexp((bits >> 9).astype(np.float32), -22) - 1
    return unit / 2 + 1.5 if code < 0 else np.ldexp(unit, -code)


class Case:
    def __init__(self, name):
        self.file = model_file(name)
        (self.function,) = json.loads(self.file.read_text())
        self.expected = json.loads((shared_folder("zoo/ngraph") / f"expected/{name}.json").read_text())

    def parameters(self):
        """(name, array, whether anything reads it) for each. Those that nothing reads are zeros."""
        nodes = {node["name"]: node for node in self.function["ops"]}
        used = {name for node in nodes.values() for name in node.get("inputs", [])} | set(self.function["result"])
        for position, (name, code) in enumerate(zip(self.function["parameters"], self.expected["fill"], strict=True)):
            declared = nodes[name] if "element_type" in nodes[name] else nodes[name]["value_type"]
            spelling, shape = declared["element_type"], declared["shape"]
            dtype = DTYPES[spelling if isinstance(spelling, str) else spelling["c_type_string"]]
            if name in used:
                values = input_values(position, math.prod(shape), code, np.issubdtype(dtype, np.integer))
                yield name, values.astype(dtype, copy=False).reshape(shape), True
            else:
                yield name, np.zeros(shape, dtype), False

    def check(self, results, runtime):
        for number, (result, expected) in enumerate(zip(results, self.expected["results"], strict=True)):
            where = f"result {number} on {runtime}"
            tolerance = expected.get("tolerance", self.expected["tolerance"])
            assert (result.dtype, list(result.shape)) == (DTYPES[expected["element_type"]], expected["shape"]), where
            flat = result.ravel().astype(np.float64)
            positions, values = zip(*expected["samples"], strict=True)
            assert np.abs(flat[list(positions)] - values).max() <= tolerance * expected["max_abs"], where
            # A NaN or an infinity anywhere fails these too.
            assert math.isclose(np.abs(flat).max(), expected["max_abs"], rel_tol=tolerance), where
            assert math.isclose(math.sqrt(np.square(flat).sum()), expected["l2"], rel_tol=tolerance), where


def test_input_formula():
    assert input_values(0, 1, 0, False)[0] == np.float32(0.14679503)
    assert input_values(1, 6, 3, False)[5] == np.float32(0.060453206)
    assert input_values(4000, 10, -1, False)[9] == np.float32(1.972693)
    assert input_values(0, 2, 0, True)[1] == 11


@pytest.mark.parametrize("name", NAMES)
def test_matches_ngraph(name):
    case = Case(name)
    with tempfile.TemporaryDirectory() as inputs:
        for position, (_, array, is_used) in enumerate(case.parameters()):
            file = Path(inputs, f"input_{position}.npy")
            if is_used:
                np.save(file, array)
            else:
                np.lib.format.open_memmap(file, "w+", array.dtype, array.shape)  # A hole, which takes no disk.
        for backend in BACKENDS:
            with tempfile.TemporaryDirectory() as out:
                ran = twinrun_json("run", case.file, "--input-dir", inputs, "--output-dir", out, "--backend", backend)
                case.check((np.load(output["file"]) for output in ran["outputs"]), backend)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in HEAVY)) for name in NAMES])
def test_conversion_matches_in_onnxruntime(name, tmp_path):
    case = Case(name)
    twinrun("convert", case.file, tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == case.function["parameters"]
    case.check(onnxruntime_outputs(model, {name: array for name, array, _ in case.parameters()}), "ONNX Runtime")


def test_only_the_heaviest_model_has_no_results():
    files = shared_folder("zoo/ngraph").glob("models/*/*.json")
    assert {f"{file.parent.name}/{file.stem}" for file in files} - set(NAMES) == {"misc/conv_bias"}
    report = twinrun_json("inspect", model_file("misc/conv_bias"), "--plan")
    assert (len(report["inputs"]), len(report["outputs"])) == (23, 1)
