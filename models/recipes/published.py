"""Models that their makers publish in ONNX."""

import shutil
from pathlib import Path

from models.download import download
from models.manifest import Model


def copy(model: Model, file: Path) -> None:
    assert model.source is not None
    (name,) = model.source.sha256
    shutil.copyfile(download(model.source) / name, file)
