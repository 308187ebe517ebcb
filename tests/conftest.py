import subprocess

import onnx
import pytest

pytest.register_assert_rewrite("support")

from support.command import ROOT, call  # noqa: E402
from support.models import parse  # noqa: E402

RELEASE = "f983987"


@pytest.fixture
def saved(tmp_path):
    """Saves a model, or the text of one with `parse`'s keywords, and returns its path."""

    def save(model, **keywords):
        onnx.save(parse(model, **keywords) if isinstance(model, str) else model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.fixture
def released(tmp_path):
    """A folder with the release's examples and public headers."""
    command = ["git", "archive", "--output", tmp_path / "release.tar", RELEASE, "examples", "include"]
    if subprocess.run(command, cwd=ROOT, capture_output=True, check=False).returncode != 0:
        pytest.skip(f"this copy of the project lacks commit {RELEASE}")
    call("tar", "-xf", "release.tar", cwd=tmp_path)
    return tmp_path
