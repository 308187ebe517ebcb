"""Where inputs come from: files, folders, or the generator."""

import numpy as np
import pytest
from onnx import numpy_helper
from support.command import refusal, twinrun, twinrun_json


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
    assert [value.shape for value in inputs_for(declared, *options)] == [(2, 3), (2, 3, 4, 1, 1), (5, 0), ()]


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
