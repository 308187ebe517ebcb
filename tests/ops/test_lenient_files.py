"""Files that break a rule of ONNX harmlessly, or use what it has dropped, and that ONNX Runtime runs."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support.checks import case_folder, check, check_node, check_refused
from support.command import ROOT, refusal, twinrun, twinrun_json
from support.models import ints, parse, quantized, random, single_node

IMAGE = random(2, 3, 5, 6)


@pytest.mark.parametrize(
    ("imported", "call"),
    [("", "com.microsoft.Gelu(x)"), ("", "ai.onnx.ml.Binarizer(x)"), ("com.microsoft", "Softmax<axis = 1>(x)")],
)
def test_a_domain_that_is_not_imported_has_its_newest_version(imported, call):
    model = parse(f"(float[2,3,5,6] x) => (y) {{ y = {call} }}")
    (kept,) = [entry for entry in model.opset_import if entry.domain == imported]
    model.ClearField("opset_import")
    model.opset_import.append(kept)
    check(model, {"x": IMAGE})


def test_attributes_that_start_with_two_underscores_are_notes():
    check_node("Relu", [IMAGE], **{"__origin": "layer 3"})


@pytest.mark.parametrize("onesided", [0, 1])
def test_a_real_signal_of_rank_2(onesided):
    frames = np.lib.stride_tricks.sliding_window_view(random(2, 20), 8, axis=1)[:, ::4] * random(8)
    spectrum = (np.fft.rfft if onesided else np.fft.fft)(np.float64(frames))
    expected = np.float32(np.stack([spectrum.real, spectrum.imag], -1))
    check_node("STFT", [random(2, 20), ints(4), random(8)], expected, onesided=onesided, dynamic=True)


@pytest.mark.parametrize(
    ("shapes", "axis"),
    [
        ([(0, 5), (2, 3)], 0),
        ([(2, 3), (0, 0), (1, 3)], 0),
        ([(1, 2, 0, 4), (3, 2, 5, 4)], 2),
        ([(0, 2), (0, 3)], 0),
        ([(0, 4, 2), (0, 1, 3)], 1),
    ],
)
def test_concat_skips_an_empty_operand_of_another_shape(shapes, axis):
    operands = [random(*shape) for shape in shapes]
    check_node("Concat", operands, axis=axis, dynamic=True)
    if filled := [x for x in operands if x.size]:
        for constants in ((), [0]):
            check_node("Concat", operands, np.concatenate(filled, axis), axis=axis, constants=constants)


def test_what_follows_a_concat_does_not_take_the_empty_operands_sizes():
    text = """(float[B,P] past, float[C,L] x) => (y) {
        joined = Concat<axis = 1>(past, x)  rows = Shape<end = 1>(joined)  own = Shape<end = 1>(past)
        y = Sub(rows, own) }"""
    check(parse(text), {"past": random(1, 0), "x": random(3, 2)}, ints(2))


@pytest.mark.parametrize("shapes", [[(2, 0), (2, 3)], [(1, 2), (0, 3), (1, 3)]])
def test_an_operand_that_takes_room_in_the_result_must_fit(shapes):
    check_refused(*single_node("Concat", [random(*s) for s in shapes], axis=0, dynamic=True), "may differ only")


# With one length, the rewrites would fold `ratio` to 1.
TWO_LENGTHS = """(float[B,S,4] q, float[B,S,4] k) => (y, ratio) {
    turned = Transpose<perm = [0,2,1]>(k)  y = MatMul(q, turned)
    queries = Shape<start = 1, end = 2>(q)  keys = Shape<start = 1, end = 2>(k)  ratio = Div(keys, queries) }"""


def lengths(queries, keys):
    return {"q": random(2, queries, 4), "k": random(2, keys, 4, seed=1)}


def test_one_name_for_two_sizes():
    check(parse(TWO_LENGTHS), [lengths(3, 3), lengths(1, 5), lengths(2, 2), lengths(2, 6)])


@pytest.mark.parametrize(
    "command", ["run --dump turned --output-dir OUT", "verify", "bench --runs 1 --verify", "inspect --plan"]
)
def test_every_command_takes_one_name_for_two_sizes(saved, tmp_path, command):
    name, *options = command.replace("OUT", str(tmp_path)).split()
    twinrun(name, saved(TWO_LENGTHS), "--shape", "q=2x1x4", "--shape", "k=2x5x4", *options)


def test_verify_takes_sets_with_and_without_two_sizes():
    with case_folder(parse(TWO_LENGTHS), [(lengths(3, 3), []), (lengths(1, 5), [])]) as folder:
        assert [entry["ok"] for entry in twinrun_json("verify", folder)["input_sets"]] == [True, True]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 0.5, "beta": -2.0}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 1.7, "beta": 0.6}),
        ("ParametricSoftplus", {"alpha": 1.7, "beta": -3.0}),
        ("ThresholdedRelu", {"alpha": 0.2}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 4]}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_experimental_operators(op, attributes, dynamic):
    check_node(op, [IMAGE], opset=7, dynamic=dynamic, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes", "words"),
    [
        ("ImageScaler", {"bias": [1.0]}, "each channel"),
        ("Crop", {"border": [4, 0, 3, 0]}, "within the image"),
        ("Crop", {"border": [0, 1, 0, 0], "scale": [5, 1]}, "within the image"),
    ],
)
def test_experimental_operators_check_their_sizes(op, attributes, words):
    check_refused(*single_node(op, [IMAGE], opset=7, dynamic=True, **attributes), op, words)


@pytest.mark.parametrize(
    ("x", "call"),
    [
        (IMAGE, "y = com.microsoft.TransposeMatMul<transA = 1>(any, any)"),
        (IMAGE, "y = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(any, any)"),
        (IMAGE, "z, y = SimplifiedLayerNormalization<axis = 3>(any, scale)"),
        (quantized(2, 5, 6, 3), "y = com.microsoft.NhwcMaxPool<kernel_shape = [2,3], strides = [2,1]>(any)"),
    ],
)
def test_a_rank_that_only_a_run_can_tell(x, call):
    dtype = "float" if x.dtype == np.float32 else "uint8"
    text = f"({dtype}[N] x, int64[R] shape) => (y) {{ any = Reshape(x, shape)  {call} }}"
    check(parse(text, scale=random(6)), {"x": x.ravel(), "shape": ints(*x.shape)}, atol=1e-5)


def test_every_attribute_of_onnx_runtimes_schemas_is_known(saved):
    """Its optimizer writes all defaults out. A node's attributes are checked before its inputs' types."""
    page = (ROOT / "docs/operators.md").read_text().split("\n## com.microsoft\n")[1]
    ours = set(re.findall(r"^\| (\w+) \| 1\+", page, re.M))
    schemas = [
        schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft" and schema.name in ours
    ]
    assert len(schemas) > 50
    for schema in schemas:
        inputs = [random(1)] * max(schema.min_input, {"QLinearConcat": 5, "QMoE": 7}.get(schema.name, 1))
        model, _ = single_node(schema.name, inputs, domain="com.microsoft", unheard_of=1)
        known = refusal("inspect", saved(model)).split(" takes ")[1].split(", ")
        assert set(schema.attributes) <= set(known), schema.name


def save_optimized(source, target, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(target)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(source, options)
    return target


def test_files_for_onnx_runtime_alone_are_named(saved, tmp_path):
    source = saved("(float[1,16,8,8] x) => (y) { y = Conv(x, w) }", w=random(16, 16, 3, 3))
    levels = onnxruntime.GraphOptimizationLevel
    assert ".ort format" in refusal("run", save_optimized(source, tmp_path / "model.ort", levels.ORT_ENABLE_BASIC))
    blocked = save_optimized(source, tmp_path / "blocked.onnx", levels.ORT_ENABLE_ALL)
    assert "com.microsoft.nchwc" in {node.domain for node in onnx.load(blocked).graph.node}
    assert "ORT_ENABLE_EXTENDED" in refusal("run", blocked)
