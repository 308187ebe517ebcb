"""Where inputs come from: files, folders, or the generator."""

import numpy as np
import pytest
from onnx import numpy_helper
from support.command import refusal, twinrun, twinrun_json
from support.models import ints, random


@pytest.fixture
def inputs_for(saved, tmp_path):
    """The inputs that a model gets, seen through one that only returns them."""

    def run(declared, *options):
        names = ", ".join(entry.split()[-1] for entry in declared)
        model = saved(f"({', '.join(declared)}) => ({names}) {{}}")
        report = twinrun_json("run", model, "--output-dir", tmp_path / "out", *options)
        return [np.load(output["file"]) for output in report["outputs"]]

    return run


def test_a_named_file_comes_before_the_folder_and_the_rest_is_generated(inputs_for, tmp_path):
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_array(np.float32([1, 2])).SerializeToString())
    np.save(tmp_path / "input_1.npy", np.float32([3, 4]))
    np.save(tmp_path / "other.npy", np.float32([5, 6]))
    options = ("--input-dir", tmp_path, "--input", f"b={tmp_path}/other.npy")
    a, b, c = inputs_for(["float[N] a", "float[N] b", "float[N, 3] c"], *options)
    assert (a.tolist(), b.tolist(), c.shape) == ([1, 2], [5, 6], (2, 3))


def test_a_folder_with_a_file_too_many_is_refused(saved, tmp_path):
    np.save(tmp_path / "input_1.npy", np.float32([1]))
    assert "input_1.npy" in refusal("run", saved("(float[1] x) => (x) {}"), "--input-dir", tmp_path)


def test_the_output_says_what_was_generated(saved):
    model, description = saved("(float[N, 2] x) => (y) { y = Relu(x) }"), "float32[1, 2], uniform from -1 to 1, seed 5"
    for command in ("run", "verify"):
        assert twinrun(command, model, "--seed", 5).stdout.startswith(f"Generated the input 'x': {description}\n")
        report = twinrun_json(command, model, "--seed", 5)
        assert report["generated_inputs"] == [{"name": "x", "description": description}]


def test_sizes_follow_the_options_and_each_other(inputs_for):
    declared = ["float[B, T] a", "float[B, T, H, K, ?] b", "float[] c", "float[] d"]
    options = ("--shape", "a=2x3", "--dim", "H=9", "--dim", "H=4", "--shape", "c=5x0", "--shape", "d=")
    assert [value.shape for value in inputs_for(declared, *options)] == [(2, 3), (2, 3, 4, 32, 32), (5, 0), ()]


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[N, 3, H, W] x", (1, 3, 224, 224)),
        ("uint8[?, ?, ?, 3] x", (1, 224, 224, 3)),
        ("float[?, ?, ?, ?] x", (1, 3, 224, 224)),
        ("float[N, 3, 48, ?] x", (1, 3, 48, 224)),
        ("uint8[height, width, 3] x", (224, 224, 3)),
        ("float[batch, samples] x", (1, 16000)),
        ("float[N, 1, T] waveform", (1, 1, 16000)),
        ("float[n_samples, 4] x", (1, 4)),
        ("int64[sequence, batch] x", (32, 1)),
    ],
)
def test_free_sizes_are_the_usual_ones(inputs_for, declared, shape):
    assert inputs_for([declared])[0].shape == shape


@pytest.mark.parametrize(
    ("options", "sizes"),
    [((), (32, 32, 64)), (("--dim", "length=1"), (1, 32, 33)), (("--dim", "total=40"), (32, 8, 40))],
)
def test_a_mask_covers_the_past_and_the_new_tokens(inputs_for, options, sizes):
    declared = ["int64[B, length] input_ids", "float[B, 4, past_length, 16] key", "int64[B, total] mask"]
    ids, key, mask = inputs_for(declared, *options)
    assert (ids.shape[1], key.shape[2], mask.shape[1]) == sizes


@pytest.mark.parametrize(
    ("text", "constants", "shapes"),
    [
        ("(float[N, T] x) => (y) { y = MatMul(x, w) }", {"w": random(77, 2)}, ["[1, 77]"]),
        ("(float[N, 1, T] x) => (y) { y = Conv(x, w) }", {"w": random(1, 1, 200)}, ["[1, 1, 256]"]),
        ("(float[?, ?, ?, ?] x) => (y) { y = Conv(x, w) }", {"w": random(2, 5, 3, 3)}, ["[1, 5, 224, 224]"]),
        ("(float[N, 3, H, W] x) => (y) { y = SpaceToDepth<blocksize = 64>(x) }", {}, ["[1, 3, 256, 256]"]),
        (
            "(float[N, A] x, float[N, B] z) => (y) { a = Add(x, five)  b = Add(z, seven)  y = Concat<axis = 1>(a, b) }",
            {"five": random(5), "seven": random(7)},
            ["[1, 5]", "[1, 7]"],
        ),
        (
            "(float[N, T] x) => (y) { s = Shape(x) t = Gather(s, one) p = Range(zero, t, one) y = Gather(table, p) }",
            {"zero": ints(0)[0], "one": ints(1)[0], "table": random(20, 16)},
            ["[1, 8]"],
        ),
        (
            """(float[N, 1, T] x) => (y) { top = ReduceMax<keepdims = 0>(x)  c = IsNaN(top)
                y = If(c) <then_branch = a () => (t) { t = Conv(x, short) },
                           else_branch = b () => (e) { e = Conv(x, long) }> }""",
            {"short": random(1, 1, 100), "long": random(1, 1, 200)},
            ["[1, 1, 256]"],
        ),
    ],
)
def test_sizes_that_the_model_refuses_are_changed(saved, text, constants, shapes):
    generated = twinrun_json("run", saved(text, **constants))["generated_inputs"]
    assert [entry["description"].split(", uniform")[0] for entry in generated] == [f"float32{s}" for s in shapes]


@pytest.mark.parametrize("command", ["run", "verify", "bench"])
def test_a_failure_on_picked_sizes_names_them_and_the_option(saved, command):
    model = saved("(float[N, T] x) => (y) { y = Reshape(x, shape) }", shape=ints(-1, 1009, 1013))
    assert "x=1x32, which --shape" in refusal(command, model)
    assert "--shape" not in refusal(command, model, "--shape", "x=1x5")


def test_settings_get_values_that_make_sense(inputs_for):
    declared = ["int64[B, phonemes] ids", "int64[B] input_lengths", "int64 sr", "float[50] scales"]
    _, lengths, rate, scales = inputs_for(declared, "--dim", "phonemes=9")
    assert (lengths.tolist(), rate.tolist()) == ([9], 16000)
    assert 0.5 <= scales.min() < scales.max() <= 1


def test_a_seed_fixes_the_values(inputs_for):
    declared = ["float[50] a", "float[50] b"]
    first, again, other = (inputs_for(declared, "--seed", seed) for seed in (1, 1, 2**32 + 1))
    assert np.array_equal(first, again)
    assert len({value.tobytes() for value in first + other}) == 4


@pytest.mark.parametrize(
    ("dtype", "options", "low", "high"),
    [
        ("float", (), -1, 1),
        ("float16", (), -1, 1),
        ("complex64", (), -1, 1),
        ("uint8", (), 0, 255),
        ("int8", (), -128, 127),
        ("int64", (), 0, 1),
        ("bool", (), 0, 1),
        ("double", ("--range", "x=-5:-4.5"), -5, -4.5),
        ("int32", ("--range", "x=-2.5:3"), -2, 3),
    ],
)
def test_values_fill_their_range(inputs_for, dtype, options, low, high):
    (x,) = inputs_for([f"{dtype}[5000] x"], *options)
    values = x.real.astype(float)
    assert low <= values.min() < low + 0.01
    assert high - 0.01 < values.max() <= high


def test_token_ids_cover_their_table(saved, tmp_path):
    text = "(int32[500] ids) => (y) { a = Flatten(ids) b = Cast<to = 7>(a) y = Gather(table, b) }"
    twinrun("run", saved(text, table=np.arange(20)), "--output-dir", tmp_path)
    assert np.unique(np.load(tmp_path / "output_0.npy")).tolist() == list(range(20))


@pytest.mark.parametrize(
    ("declared", "options", "advice"),
    [
        ("float[]", (), "--shape"),
        ("seq(float[1])", (), "--input"),
        ("uint8[1]", ("--range", "x=0:256"), "cannot hold"),
        ("uint32[1]", ("--range", "x=-1:1"), "cannot hold"),
        ("int64[1]", ("--range", "x=0.2:0.8"), "cannot hold"),
    ],
)
def test_what_cannot_be_generated_is_refused(saved, declared, options, advice):
    line = refusal("run", saved(f"({declared} x) => (x) {{}}"), *options)
    assert "'x'" in line
    assert advice in line
