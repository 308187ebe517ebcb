"""This process's part in `twinrun exec`. tools/cli/commands/exec.cpp has the other, and describes the folder."""

import contextlib
import functools
import hashlib
import json
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _core
from .._values import Feed
from ..errors import Error
from ..installation import load_plugin
from ..loading import ModelProto, Source
from ..options import Options, for_core
from .files import as_bytes, save_model, write_by_rename
from .stand_in import real_package
from .values import Buffers

MOST_RECORDED_RUNS = 32


@dataclass(frozen=True)
class Execution:
    options: Options = field(default_factory=Options)
    """They come before a session's own."""
    folder: str = ""
    verify: bool = False
    record: str = ""


@functools.cache
def execution() -> Execution:
    settings = json.loads(os.environ.get("TWINRUN_EXEC", "{}"))
    for file in settings.get("plugins", ()):
        load_plugin(file)
    options = settings.get("options", {})
    if "onnxruntime" in options.get("backend", "").split(",") and (package := real_package()):
        options["backend_options"] = {"onnxruntime.library": str(package)} | options.get("backend_options", {})
    return Execution(options, settings.get("folder", ""), settings.get("verify", False), settings.get("record", ""))


def identify(source: Source, edits: bytes) -> tuple[str, str]:
    """A name for people, and a key that is the same in every process."""
    if isinstance(source, str | os.PathLike):
        status = Path(source).stat()
        content = os.fsencode(f"{Path(source).resolve()} {status.st_size} {status.st_mtime_ns}")
        return os.fspath(source), hashlib.sha256(content + edits).hexdigest()
    content = as_bytes(source) if isinstance(source, bytes | ModelProto) else os.urandom(16)
    key = hashlib.sha256(content + edits).hexdigest()
    return f"memory-{key[:8]}", key


def claim(path: Path) -> bool:
    """True for one caller, of all threads and processes."""
    try:
        path.mkdir()
    except (FileExistsError, FileNotFoundError):  # A process may outlive the command, and so its folder.
        return False
    return True


@functools.cache
def tally_of(folder: Path, process: int) -> memoryview:
    """One number in a mapped file, which costs a run nothing and is there however the process ends."""
    if not folder.exists():
        return memoryview(bytearray(8)).cast("Q")
    with tempfile.NamedTemporaryFile(prefix="runs-", dir=folder, delete=False) as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")


class Watcher:
    """Counts, verifies and records the runs of one session."""

    def __init__(self, source: Source, edits: bytes, to_save: Source, options: Options) -> None:
        self._name, key = identify(source, edits)
        self._options = options
        self._folder = Path(execution().folder, key)
        claim(self._folder)
        self._may_verify = execution().verify
        self._next_set = 0 if execution().record else MOST_RECORDED_RUNS
        if claim(self._folder / "loaded"):
            write_by_rename(self._folder / "loaded/name", os.fsencode(self._name))
        if execution().record:
            self._case = Path(execution().record, f"{re.sub(r'[^-_0-9A-Za-z]', '_', Path(self._name).stem)}-{key[:8]}")
            self._case.mkdir(exist_ok=True)
            if claim(self._folder / "saved"):
                save_model(to_save, self._case / "model.onnx")

    @property
    def needs_model(self) -> bool:
        return self._may_verify

    @property
    def reads_inputs(self) -> bool:
        """Whether it may read a run's inputs after that run."""
        return self._may_verify or self._next_set < MOST_RECORDED_RUNS

    def run(
        self,
        run: Callable[[Sequence[str] | None, Feed, _core.RunOptions | None, Buffers], list[Any]],
        session: _core.Session,
        model: _core.Model | None,
        names: Sequence[str] | None,
        feed: Feed,
        run_options: _core.RunOptions | None,
        buffers: Buffers,
    ) -> list[Any]:
        if self._may_verify and model is not None and claim(self._folder / "checked"):
            outputs = self._run_verified(session, model, names, feed, run_options, buffers)
        else:
            outputs = run(names, feed, run_options, buffers)
        self._may_verify = False
        tally_of(self._folder, os.getpid())[0] += 1
        return outputs

    def _run_verified(
        self,
        session: _core.Session,
        model: _core.Model,
        names: Sequence[str] | None,
        feed: Feed,
        run_options: _core.RunOptions | None,
        buffers: Buffers,
    ) -> list[Any]:
        try:
            run = _core.KeptRun(session, names, feed, run_options, buffers)
        except BaseException:
            (self._folder / "checked").rmdir()
            raise
        try:
            options = _core.verify_options(for_core(self._options), "interpreter", None, None, False)
            document, text, _ = run.verify(model, options)
            verdict = json.loads(document) | {"text": text}
        except Error as error:
            # The program has its answer, and goes on.
            verdict = {"ok": False, "error": str(error)}
        write_by_rename(self._folder / "checked/verdict.json", json.dumps(verdict).encode())
        return run.outputs()

    def record(self, session: _core.Session, feed: Feed) -> None:
        """A recording adds to the sets that an earlier one has left."""
        while self._next_set < MOST_RECORDED_RUNS:
            self._next_set += 1
            if claim(self._folder / f"recorded-{self._next_set}"):
                session.save_inputs(feed, self._new_set())
                return

    def _new_set(self) -> Path:
        number = 0
        while True:
            folder = self._case / f"test_data_set_{number}"
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                return folder
            number += 1
