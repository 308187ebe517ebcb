"""The onnxruntime plug-in, on the library in the Python package. That package says which models it gets wrong."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support.checks import check, plan_of
from support.command import DIGITS, refusal, shared_folder, twinrun, twinrun_json
from support.models import ints, parse, random

LIBRARY = ("--option", f"onnxruntime.library={Path(onnxruntime.__file__).parent}")
ON_ORT = ("--backend", "onnxruntime", *LIBRARY)


def test_it_opens_the_library_that_is_named():
    (entry,) = (entry for entry in twinrun_json("backends", *LIBRARY)["backends"] if entry["name"] == "onnxruntime")
    assert entry["details"]["onnxruntime"] == onnxruntime.__version__


def test_a_whole_model_is_one_partition():
    (step,) = twinrun_json("verify", DIGITS / "model.onnx", "--steps", "--no-fallback", *ON_ORT)["steps"]
    assert len(step["nodes"]) == len(onnx.load(DIGITS / "model.onnx").graph.node)
    twinrun("bench", DIGITS / "model.onnx", "--runs", 3, "--verify", "--profile", "--backend", "cpu", *ON_ORT)


def test_a_deep_partition_whose_bound_says_little_is_checked_node_by_node(saved):
    layers = " ".join(f"p{i} = MatMul(h{i}, w)  h{i + 1} = Sin(p{i})" for i in range(8))
    model = saved(f"(float[4, 64] h0) => (h8) {{ {layers} }}", w=random(64, 64) * np.float32(2))
    (step,) = twinrun_json("verify", model, *ON_ORT)["steps"]
    assert (step["verdict"], step["evidence"].split(",")[0]) == ("ill-conditioned", "its nodes are right one by one")


@pytest.mark.parametrize(
    ("shape", "body", "loosest"),
    [
        ("2, 400, 1", "y = DFT(x)", 1e-3),
        ("2, 256, 2", "y = DFT<inverse = 1>(x)", 1e-3),
        ("2, 1600, 1", "e = Exp(x)  y = STFT(e, hop, window)", 1e-3),
        ("3, 50", "y, p = SoftmaxCrossEntropyLoss(x, targets)", 1e-5),
        ("3, 50", 'y = NegativeLogLikelihoodLoss<reduction = "none">(x, targets)', 1e-6),
    ],
)
def test_transforms_and_losses_have_close_bounds_beside_a_large_row(saved, tmp_path, shape, body, loosest):
    x = random(*map(int, shape.split(",")))
    x[0] *= 20
    np.save(tmp_path / "x.npy", x)
    window = np.hanning(400).astype(np.float32)
    model = saved(f"(float[{shape}] x) => (y) {{ {body} }}", hop=np.int64(160), window=window, targets=ints(1, 49, 7))
    (step,) = twinrun_json("verify", model, "--input", f"x={tmp_path / 'x.npy'}", "--no-fallback", *ON_ORT)["steps"]
    assert step["checked"]
    assert step["sensitivity"] < loosest


@pytest.mark.parametrize("addend", ["z = Identity(big)", "half = Cast<to = 10>(zeros)  z = Cast<to = 1>(half)"])
def test_a_deep_partition_hides_no_wrong_node_beside_a_large_column_or_a_float16_path(saved, addend):
    """ONNX Runtime takes a variance from the mean of the squares, which loses digits where the mean is large."""
    layers = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(7))
    text = f"""(float[8, 768] x, float[8, 64] zeros) => (y) {{
        n = LayerNormalization(x, g)  h0 = MatMul(n, u)  {layers}  {addend}  y = Add(h7, z) }}"""
    weights = {
        "g": random(768),
        "u": random(768, 64) / 16,
        "w": random(64, 64) / 5,
        "big": np.float32([3e5] + [0] * 63),
    }
    arguments = ("--range", "x=99:101", "--range", "zeros=0:0", *ON_ORT)
    assert twinrun_json("verify", saved(text, **weights), *arguments, status=1)["first_wrong"]["nodes"] == ["n"]


def test_a_zero_point_that_is_taken_off_the_sum_is_no_alarm(saved):
    model = saved(
        "(float[64, 1] x) => (y) { w = DequantizeLinear(q, scale, zero)  y = MatMul(x, w) }",
        q=np.int8([[-2]]),
        scale=np.float32([0.0098291]),
        zero=np.int8([3]),
    )
    assert twinrun_json("verify", model, *ON_ORT)["ok"]


def test_subgraphs_and_shapes_that_depend_on_data():
    text = """(float[N] x, bool c) => (where, y) {
        positive = Greater(x, zero)  where = NonZero(positive)
        y = If<then_branch = a () => (float[N] t) { t = Neg(x) },
               else_branch = b () => (float[N] e) { e = Exp(x) }>(c) }"""
    feeds = [{"x": random(size), "c": np.array(size > 5)} for size in (9, 4, 0)]
    check(parse(text, zero=np.float32(0)), feeds, options=(*LIBRARY, "--no-fallback"), backends=["onnxruntime"])


IDLE_LOOP = """last, rows = Loop<body = inner (int64 i, bool c, float[2, 3] v)
    => (bool again, float[2, 3] next, float[3, 2] row) { again = Identity(c)  next = Neg(v)  row = Transpose(v) }>
    (trips, "", START)"""
HOLDERS = {
    "graph": "y = Identity(rows)",
    "If": """y = If<then_branch = a () => (float[N, 3, 2] rows) { LOOP },
        else_branch = b () => (float[N, 3, 2] e) { e = Unsqueeze(other, zero) }>(go)""",
    "Loop": """final, y = Loop<body = outer (int64 j, bool d, float[2, 3] w)
        => (bool more, float[2, 3] last, float[N, 3, 2] rows) { more = Identity(d)  LOOP }>(two, go, x)""",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_loop_that_never_runs_keeps_the_shape_of_its_scan_output(holder):
    loop = IDLE_LOOP.replace("START", "w" if holder == "Loop" else "x")
    nodes = f"{loop} {HOLDERS[holder]}" if holder == "graph" else HOLDERS[holder].replace("LOOP", loop)
    constants = {"zero": ints(0), "two": np.int64(2), "other": random(3, 2)}
    model = parse(f"(float[2, 3] x, int64 trips, bool go) => (y) {{ {nodes} }}", **constants)
    feeds = [{"x": random(2, 3), "trips": np.array(trips), "go": np.array(True)} for trips in (0, 2)]
    check(model, feeds, options=(*LIBRARY, "--no-fallback"), backends=["onnxruntime", "interpreter"])


def test_sizes_that_only_the_file_tells_reach_every_backend():
    text = """(float[4] x, int64 trips) => (rows) { rows = Loop<body = b (int64 i, bool c) => (bool d, float[1, 4] row)
        { d = Identity(c)  places = NonZero(x)  row = Cast<to = 1>(places) }>(trips, "") }"""
    feeds = [{"x": random(4), "trips": np.array(trips)} for trips in (0, 2)]
    check(parse(text), feeds)
    check(parse(text), feeds, options=(*LIBRARY, "--no-fallback"), backends=["onnxruntime"])


def test_it_is_not_blamed_for_a_loop_that_never_runs():
    twinrun("verify", shared_folder("cases") / "loop_zero_iterations", *ON_ORT)


def test_a_node_that_it_lacks_goes_to_the_next_backend(saved):
    model = parse("(double[1, 1, 5] x) => (y) { a = Neg(x)  c = Conv(a, a)  y = Neg(c) }")
    plan = plan_of(model, *ON_ORT)
    assert [step["backend"] for step in plan] == ["onnxruntime", "interpreter", "onnxruntime"]
    assert "Could not find an implementation" in plan[1]["note"]
    assert "leaves c to the interpreter" in twinrun("verify", saved(model), *ON_ORT).stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("library=/absent/libonnxruntime.so", "No such file"),
        ("optimization=max", "none, basic, extended or all"),
        ("provider=Abacus", "provider"),
        ("threads=2", "no 'threads'"),
    ],
)
def test_bad_options_are_refused(option, words):
    assert words in refusal("run", DIGITS / "model.onnx", *ON_ORT, "--option", f"onnxruntime.{option}")


def buried_fault():
    """ONNX Runtime folds a Pad of zeros into MaxPool's own padding, which does not count, amid 198 other nodes."""

    def filler(name, source):
        nodes = [f"{name}{i} = {['Sin', 'Neg', 'Tanh'][i % 3]}({name}{i - 1})" for i in range(1, 98)]
        return " ".join([f"{name}0 = Abs({source})", *nodes])

    text = f"""(float[1, 2, 6, 6] x) => (y) {{ {filler("a", "x")}
        lowered = Sub(a97, two)  padded = Pad(lowered, pads)  pooled = MaxPool<kernel_shape = [3, 3]>(padded)
        {filler("b", "pooled")}  y = Neg(b97) }}"""
    return parse(text, opset=17, two=np.float32(2), pads=ints(0, 0, 1, 1, 0, 0, 1, 1))


def test_a_fault_among_200_nodes_is_named_and_cut_out(saved, tmp_path):
    assert len(buried_fault().graph.node) == 200
    model = saved(buried_fault())
    fault = twinrun_json("verify", model, *ON_ORT, status=1)["first_wrong"]
    assert fault["nodes"] == ["padded", "pooled"]
    twinrun("verify", model, *ON_ORT, *fault["workaround"].split())
    assert twinrun_json("reduce", model, *ON_ORT, "--output-dir", tmp_path / "case")["nodes"] == 2
    assert is_wrong_in_python(tmp_path / "case")


def is_wrong_in_python(case):
    """Whether ONNX Runtime, called directly, runs the case and misses its stored outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for data in sorted(case.glob("test_data_set_*")):
        inputs, outputs = (
            [numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(data.glob(f"{kind}_*.pb"))]
            for kind in ("input", "output")
        )
        try:
            session = onnxruntime.InferenceSession(case / "model.onnx", options)
            got = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
        except Exception:
            return False
        for y, expected in zip(got, outputs, strict=True):
            if y.shape != expected.shape or not np.allclose(y, expected, rtol=1e-3, atol=1e-5, equal_nan=True):
                return True
    return False


def test_every_case_that_it_answers_wrongly_is_caught():
    cases = [case for case in shared_folder("cases").iterdir() if case.is_dir() and is_wrong_in_python(case)]
    assert len(cases) >= 3
    for case in cases:
        names = {node.name or node.output[0] for node in onnx.load(case / "model.onnx").graph.node}
        nodes = twinrun_json("verify", case, *ON_ORT, status=1)["first_wrong"]["nodes"]
        assert nodes and set(nodes) <= names, case


def test_a_valid_model_that_its_optimizer_breaks_is_a_fault_too():
    fault = twinrun_json("verify", shared_folder("cases") / "relu_clip_float64", *ON_ORT, status=1)["first_wrong"]
    assert (fault["op"], fault["workaround"]) == ("Relu+Clip", "--option onnxruntime.optimization=none")
