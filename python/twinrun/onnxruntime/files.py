"""The files that sessions write."""

import contextlib
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path

from .. import _core
from ..errors import FileError
from ..installation import COMMAND
from ..loading import ModelProto, Source
from .environment import CPU
from .errors import in_place_of
from .options import GraphOptimizationLevel, SessionOptions
from .stand_in import real_extension


def write_by_rename(file: Path, data: bytes) -> None:
    """A link stays a link, a file keeps its permissions, and a pipe or a device is written into."""
    if file.exists() and not file.is_file():
        file.write_bytes(data)
        return
    file = file.resolve()
    staged = file.with_name(f".{uuid.uuid4().hex}")
    try:
        staged.touch()
        if file.exists():
            shutil.copymode(file, staged)
        staged.write_bytes(data)
        staged.replace(file)
    finally:
        staged.unlink(missing_ok=True)


@contextlib.contextmanager
def staged_model(file: Path) -> Iterator[Path]:
    """A name for a writer that picks a format by the extension. It is beside `file`, where external data belongs."""
    staged = file.with_name(f"{file.name}.{uuid.uuid4().hex}.onnx")
    try:
        yield staged
        write_by_rename(file, staged.read_bytes())
    finally:
        staged.unlink(missing_ok=True)


def as_bytes(source: bytes | ModelProto) -> bytes:
    return source if isinstance(source, bytes) else source.SerializeToString()


def save_optimized(source: Source, settings: SessionOptions, disabled: set[str]) -> None:
    """Quantizers ask for the lower levels, and need ONNX Runtime's own graph. Other files are only caches."""
    file, level = Path(settings.optimized_model_filepath), settings.graph_optimization_level
    is_for_tools = level in (GraphOptimizationLevel.ORT_ENABLE_BASIC, GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    real = real_extension() if is_for_tools and file.suffix != ".ort" else None
    if real is None or isinstance(source, _core.Model):
        save_model(source, file)
        return
    options = real.SessionOptions()
    options.graph_optimization_level = real.GraphOptimizationLevel(int(level))
    for key, value in settings._entries.items():
        options.add_session_config_entry(key, value)
    model = as_bytes(source) if isinstance(source, bytes | ModelProto) else os.fspath(source)
    with staged_model(file) as staged:
        options.optimized_model_filepath = os.fspath(staged)
        try:
            session = real.InferenceSession(options, model, isinstance(model, str), False)
            session.initialize_session([CPU], [{}], disabled)
        except Exception as error:
            raise in_place_of(error) from None


def save_model(source: Source, file: Path) -> None:
    """With the source's own nodes, unless it has been loaded already."""
    if isinstance(source, bytes | ModelProto):
        write_by_rename(file, as_bytes(source))
    elif file.suffix != ".onnx":
        with staged_model(file) as staged:
            save_model(source, staged)
    elif isinstance(source, _core.Model):
        source.save(file)
    else:
        command = [os.fspath(part) for part in (COMMAND, "convert", "--", source, file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise FileError(done.stderr.strip().removeprefix("twinrun: "))
