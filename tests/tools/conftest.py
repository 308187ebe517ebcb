import onnx
import pytest
from support.models import parse


@pytest.fixture
def saved(tmp_path):
    """Saves a model, or the text of one with `parse`'s keywords, and returns its path."""

    def save(model, **keywords):
        onnx.save(parse(model, **keywords) if isinstance(model, str) else model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save
