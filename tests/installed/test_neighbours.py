"""The installed wheel in one process with packages that bring their own protobuf, OpenMP and BLAS."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import twinrun

PACKAGE = Path(twinrun.__file__).parent
USES = {
    "twinrun": "import twinrun; assert twinrun.verify(MODEL, threads=2).ok",
    "onnx": "import google.protobuf, onnx; onnx.checker.check_model(MODEL, full_check=True)",
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(MODEL).run(None, {'image': IMAGE})",
    "torch": "import torch; x = torch.ones(512, 512); assert (x @ x).min() == 512",
}


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("order", list(itertools.permutations(USES)), ids="-".join)
def test_any_order_of_import(order):
    start = f"import numpy; MODEL, IMAGE = {str(twinrun.EXAMPLE_MODEL)!r}, numpy.ones((9, 1, 8, 8), 'float32')"
    python("-c", "\n".join([start, *(USES[name] for name in order * 2)]))


def test_libraries_that_are_loaded_for_all_to_bind_to():
    start = f"import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); MODEL = {str(twinrun.EXAMPLE_MODEL)!r}"
    python("-c", "\n".join([start, USES["torch"], USES["twinrun"], USES["onnx"], USES["twinrun"]]))


def test_a_torch_tensor_goes_in_and_comes_out():
    image, session = torch.rand(3, 1, 8, 8, generator=torch.manual_seed(0)), twinrun.Session(twinrun.EXAMPLE_MODEL)
    expected = onnxruntime.InferenceSession(twinrun.EXAMPLE_MODEL).run(None, {"image": image.numpy()})[1]
    for given in (image, image.mT.contiguous().mT):
        np.testing.assert_allclose(torch.from_dlpack(session.run(None, {"image": given})[1]), expected, atol=1e-5)


def test_the_plug_in_opens_the_neighbouring_onnxruntime():
    options = {"onnxruntime.library": onnxruntime.__path__[0]}
    assert twinrun.verify(twinrun.EXAMPLE_MODEL, backend="onnxruntime", fallback=False, backend_options=options).ok


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(method, tmp_path):
    (tmp_path / "pool.py").write_text(f"""
import multiprocessing, numpy, twinrun
session, feed = twinrun.Session(twinrun.EXAMPLE_MODEL, threads=2), {{"image": numpy.ones((500, 1, 8, 8), "float32")}}
def work(_):
    return session.run(None, feed)[1].tolist()
if __name__ == "__main__":
    expected = work(0)
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        assert pool.map(work, range(4)) == [expected] * 4
""")
    python(tmp_path / "pool.py")


def test_every_bundled_package_has_a_licence():
    folder = PACKAGE / "share/twinrun/licenses"
    names = [line.split("\t")[0] for line in (folder / "index.tsv").read_text().splitlines()[1:]]
    assert {"onednn", "libopenblas", "libprotobuf", "libonnx", "llvm-openmp"} <= set(names)
    assert [name for name in names if not any((folder / name).iterdir())] == []


def test_a_script_for_onnxruntime_needs_only_its_import_changed(tmp_path):
    ours = Path(__file__).parents[1] / "examples/embed_sentences.py"
    theirs = tmp_path / "theirs.py"
    theirs.write_text(ours.read_text().replace("import twinrun.onnxruntime as ort", "import onnxruntime as ort"))
    assert "twinrun" not in theirs.read_text()
    sentences = ["The cat sleeps.", "A kitten is having a nap in the sun.", "Prices rose by 3% in Zürich.", ""]
    python("-W", "error::UserWarning:__main__", ours, tmp_path / "ours.npy", *sentences)
    python(theirs, tmp_path / "theirs.npy", *sentences)
    got, expected = np.load(tmp_path / "ours.npy"), np.load(tmp_path / "theirs.npy")
    print("largest difference:", np.abs(got - expected).max())
    np.testing.assert_allclose(got, expected, atol=1e-6, rtol=0)
