"""Which file of --input-dir becomes which input."""

import numpy as np
import pytest
from onnx import numpy_helper
from support.command import refusal, twinrun, twinrun_json
from support.models import ints

BERT, KERAS, SWAPPED = ("input_ids", "mask"), ("input_1", "input_2"), ("input_1", "input_0")


def fill(folder, files):
    """`files` maps a name to a number, or for an archive to numbers by name."""
    folder.mkdir(parents=True)
    for name, content in files.items():
        if name.endswith(".npz"):
            save = np.savez_compressed if "small" in name else np.savez
            save(folder / name, **{key: ints(number) for key, number in content.items()})
        elif name.endswith(".pb"):
            (folder / name).write_bytes(numpy_helper.from_array(ints(content)).SerializeToString())
        else:
            np.save(folder / name, ints(content))
    return folder


@pytest.fixture
def model(saved):
    return lambda a, b: saved(f"(int64[1] {a}, int64[1] {b}) => (y) {{ y = Concat<axis = 0>({a}, {b}) }}")


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (BERT, {"input_ids.npy": 7, "mask.pb": 8, "labels.npy": 9}),
        (BERT, {"all.npz": {"mask": 8, "labels": 9, "input_ids": 7}}),
        (BERT, {"small.npz": {"input_ids": 7}, "input_1.npy": 8}),
        (BERT, {"input_0.npz": {"arr_0": 7}, "mask.npz": {"arr_0": 8}}),
        (BERT, {"input_ids.npz": {"input_ids": 7, "mask": 8}}),
        (KERAS, {"input_1.npy": 7, "input_2.npy": 8}),
        (("input_1", "mask"), {"input_1.npy": 7, "mask.npy": 8}),
        (KERAS, {"input_0.npy": 7, "input_1.npy": 8}),
        (("input_0", "input_1"), {"input_0.npy": 7, "input_1.npy": 8}),
        (SWAPPED, {"input_0.pb": 7, "input_1.pb": 8}),
    ],
    ids=str,
)
def test_files_are_found_by_name_or_position(names, files, model, tmp_path):
    done = twinrun("run", model(*names), "--input-dir", fill(tmp_path / "in", files), "--output-dir", tmp_path)
    assert (np.load(tmp_path / "output_0.npy").tolist(), done.stderr) == ([7, 8], "")


@pytest.mark.parametrize(
    ("names", "files", "words"),
    [
        (BERT, {"input_ids.npy": 7, "input_0.npy": 7}, ["input_0.npy' and", "input_ids.npy' hold the input"]),
        (BERT, {"mask.npy": 7, "mask.pb": 7}, ["mask.npy' and", "mask.pb' hold the input 'mask'"]),
        (BERT, {"a.npz": {"mask": 7}, "b.npz": {"mask": 8}}, ["a.npz' and", "b.npz' hold the input 'mask'"]),
        (SWAPPED, {"input_0.npy": 7, "input_1.npy": 8}, ["by its name", "by its position"]),
        (KERAS, {"input_1.npy": 7}, ["'input_1' by its name, or 'input_2' by its position"]),
        (BERT, {"input_1.npy": 7, "input_2.npy": 8}, ["input_2.npy' is one too many"]),
    ],
    ids=str,
)
def test_ambiguity_is_refused_with_its_cause(names, files, words, model, tmp_path):
    line = refusal("run", model(*names), "--input-dir", fill(tmp_path / "in", files))
    assert all(part in line for part in words), line


@pytest.mark.parametrize(
    "command", ["run", "verify", "bench", "inspect", "reduce --output-dir case", "tune --max-error 1 --output s.json"]
)
@pytest.mark.parametrize(
    ("files", "words"), [({}, "input_ids, mask"), ({"ids.npy": 1, "a.npz": {"arr_0": 1}}, "'arr_0' in a.npz, ids.npy")]
)
def test_a_folder_from_which_nothing_is_read_is_an_error(command, files, words, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = refusal(*command.split(), model(*BERT), "--input-dir", fill(tmp_path / "in", files))
    assert "holds no input of the model" in line and words in line


def test_a_named_file_settles_an_ambiguity(model, tmp_path):
    folder = fill(tmp_path / "in", {"input_ids.npy": 7, "mask.npy": 1, "mask.pb": 8})
    twinrun("run", model(*BERT), "--input-dir", folder, f"--input=mask={folder}/mask.pb", "--output-dir", tmp_path)
    assert np.load(tmp_path / "output_0.npy").tolist() == [7, 8]


def test_a_file_that_seems_meant_for_an_input_is_named(model, saved, tmp_path):
    folder = fill(tmp_path / "in", {"input_ids.npy": 7, "masks.npy": 8, "output_0.npy": 9})
    assert twinrun("run", model(*BERT), "--input-dir", folder).stderr.endswith("fit no input: masks.npy\n")
    stored = saved("(int64[1] input_ids, int64[1] masks) => (y) { y = Add(input_ids, masks) }", masks=ints(1))
    assert "masks.npy is not read" in twinrun("run", stored, "--input-dir", folder).stderr


def test_verify_takes_folders_of_named_files_and_skips_none(model, tmp_path):
    sets = fill(tmp_path / "sets", {"labels.npy": 1})
    fill(sets / "a", {"input_ids.npy": 7, "mask.npy": 8})
    fill(sets / "b", {"all.npz": {"input_ids": 7, "mask": 8}})
    fill(sets / "out", {"output_0.npy": 1})
    report = twinrun_json("verify", model(*BERT), "--input-dir", sets)
    assert ([entry["name"] for entry in report["input_sets"]], report["generated_inputs"]) == (["a", "b"], [])
    fill(sets / "c", {"ids.npy": 7})
    assert "c' holds no input" in refusal("verify", model(*BERT), "--input-dir", sets)
