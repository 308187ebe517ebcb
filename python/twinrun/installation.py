"""What is installed with the package, and the backends that this process has."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import _core

_PACKAGE = Path(__file__).parent
COMMAND = _PACKAGE / "bin/twinrun"
STAND_IN_FOLDER = _PACKAGE / "share/twinrun/stand_in"
EXAMPLE_MODEL = _PACKAGE / "share/twinrun/digits/model.onnx"
"""Reads handwritten digits of 8 by 8 pixels. The folder `samples` beside it holds an input."""

loaded_plugins: list[Path] = []


@dataclass(frozen=True)
class BackendInfo:
    name: str
    available: bool
    description: str
    details: dict[str, str]


def backends(backend_options: Mapping[str, str] | None = None) -> list[BackendInfo]:
    """One that cannot run here says why in `details["reason"]`."""
    return [BackendInfo(*backend) for backend in _core.backends(dict(backend_options or {}))]


def load_plugin(file: str | os.PathLike[str]) -> str:
    """Adds the backend and the operators of a shared library to this process, and returns the backend's name."""
    name = _core.load_plugin(file)
    loaded_plugins.append(Path(file).absolute())
    return name
