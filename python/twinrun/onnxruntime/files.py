"""The files that sessions write."""

import os
import subprocess
import uuid
from pathlib import Path

from .. import _core
from ..errors import FileError
from ..installation import COMMAND
from ..loading import ModelProto, Source


def write_by_rename(file: Path, data: bytes) -> None:
    staged = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        staged.write_bytes(data)
        staged.replace(file)
    finally:
        staged.unlink(missing_ok=True)


def save_model(source: Source, file: Path) -> None:
    """With the source's own nodes, unless it has been loaded already."""
    if isinstance(source, _core.Model):
        source.save(file)
    elif isinstance(source, bytes | ModelProto):
        write_by_rename(file, source if isinstance(source, bytes) else source.SerializeToString())
    else:
        command = [os.fspath(part) for part in (COMMAND, "convert", "--", source, file)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise FileError(done.stderr.strip().removeprefix("twinrun: "))
