"""Models from files, bytes and ONNX's own objects."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from . import _core
from .errors import UsageError


@runtime_checkable
class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Source = str | os.PathLike[str] | bytes | ModelProto | _core.Model


def load(
    source: Source,
    *,
    overridden_initializers: Sequence[str] = (),
    independent_dims: bool = False,
    map_weights: bool = False,
) -> _core.Model:
    """Loads a file, its bytes or an onnx.ModelProto. Only a file can have external data.

    Inputs that have a stored value are constants, unless `overridden_initializers` names them. Input axes of one name
    must be equally long, unless `independent_dims`. With `map_weights`, external data is mapped instead of read, so
    that processes share it; its files must then not be written to while the model or a session of it lives.
    """
    options = list(overridden_initializers), independent_dims, map_weights
    if isinstance(source, _core.Model) and any(options):
        raise UsageError("the model is loaded already; give these options where it is loaded")
    return load_with(source, _core.load_options(*options))


def load_with(source: Source, options: _core.LoadOptions) -> _core.Model:
    if isinstance(source, _core.Model):
        return source
    if isinstance(source, str | os.PathLike):
        return _core.load_file(source, options)
    if isinstance(source, bytes):
        return _core.load_bytes(source, options, "")
    if isinstance(source, ModelProto):
        return _core.load_bytes(source.SerializeToString(), options, "")
    raise UsageError(f"a model is a path, bytes, an onnx.ModelProto or a twinrun.Model, not {type(source).__name__}")


def anchored(source: Source) -> Source:
    """The same source, even after the process has changed its folder."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def pickled(model: _core.Model) -> tuple[Callable[[bytes], _core.Model], tuple[bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        model.save(file)
        return load, (file.read_bytes(),)
