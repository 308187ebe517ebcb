"""Inputs as NumPy saves them: in archives, and in its default types."""

import numpy as np
import pytest
from support.command import refusal, twinrun

TEXT = "(float[N] x, int64[1] i) => (y) { y = Gather(x, i) }"
X, POSITION = np.array([0.1, 0.2, np.inf], np.float32), np.array([1])


@pytest.fixture
def run(saved, tmp_path):
    def run(*inputs):
        done = twinrun("run", saved(TEXT), "--output-dir", tmp_path, *(f"--input={text}" for text in inputs))
        return np.load(tmp_path / "output_0.npy").tolist(), done.stderr.splitlines()

    return run


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_inputs_by_name(save, run, tmp_path):
    save(tmp_path / "all.npz", i=POSITION, x=X)
    save(tmp_path / "one.npz", np.array([0]))
    both = (tmp_path / "all.npz").rename(tmp_path / "a=é b.NPZ")
    assert run(both) == ([X[1]], [])
    assert run(f"x={both}", f"i={tmp_path}/one.npz") == ([X[0]], [])


def test_a_bad_archive_is_refused(saved, tmp_path):
    file = tmp_path / "all.npz"
    np.savez(file, a=X, b=X)
    assert "no input 'a'" in refusal("run", saved(TEXT), "--input", file)
    assert "no array 'x'; it holds [a, b]" in refusal("run", saved(TEXT), "--input", f"x={file}")
    file.write_bytes(file.read_bytes()[:-30])
    assert "truncated" in refusal("run", saved(TEXT), "--input", file)


def test_other_floats_and_integers_are_converted_with_a_notice(run, tmp_path):
    np.savez(tmp_path / "all.npz", x=np.array([0.1, 0.2, np.inf]), i=POSITION.astype(np.int32))
    assert run(tmp_path / "all.npz") == (
        [X[1]],
        [
            "twinrun: the input 'x' is float64 in its file; converted to float32",
            "twinrun: the input 'i' is int32 in its file; converted to int64",
        ],
    )


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("x", np.array([1e39]), "its value 1e+39 does not fit in float32"),
        ("i", np.array([2**63], np.uint64), "does not fit in int64"),
        ("i", np.array([1.0]), "is float64[1]; expected int64[1]"),
    ],
)
def test_values_that_would_not_fit_are_refused(name, array, words, saved, tmp_path):
    np.save(tmp_path / "given.npy", array)
    line = refusal("run", saved(TEXT), "--input", f"{name}={tmp_path}/given.npy")
    assert f"the input '{name}'" in line and words in line
