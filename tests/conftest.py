import onnx
import pytest

pytest.register_assert_rewrite("support")

from support.models import parse  # noqa: E402


@pytest.fixture
def saved(tmp_path):
    """Saves a model, or the text of one with `parse`'s keywords, and returns its path."""

    def save(model, **keywords):
        onnx.save(parse(model, **keywords) if isinstance(model, str) else model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save
