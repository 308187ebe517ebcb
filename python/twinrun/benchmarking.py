"""Times a model with the command, whose own process gives true figures for loading and for memory."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import errors
from ._tables import Tabular
from ._values import Feed, as_array, as_dict
from .installation import COMMAND, loaded_plugins
from .loading import ModelProto, Source, load
from .options import Options, as_flags
from .session import warn

if TYPE_CHECKING:
    from typing_extensions import Unpack

ERRORS = {"file": errors.FileError, "model": errors.ModelError, "stopped": errors.StoppedError}


class Benchmark(Tabular):
    """Times are in milliseconds. `details` is an entry of `results` in `twinrun bench --json`."""

    def __init__(self, details: dict[str, Any]) -> None:
        self.details = details
        self.backend: str = details["backend"]
        self.threads: int = details["threads"]
        self.runs: int = details["runs"]
        self.load_ms: float = details["load_ms"]
        self.first_run_ms: float = details["first_run_ms"]
        self.latency_ms: dict[str, float] = details["latency_ms"]
        self.gflops: float = details["gflops"]
        self.peak_rss_mb: float = details["peak_rss_mb"]

    def _rows(self) -> list[list[str]]:
        times = {"load": self.load_ms, "first run": self.first_run_ms, **self.latency_ms}
        times |= {f"{entry['op']} on {entry['kernel']}": entry["ms"] for entry in self.details.get("operators", [])}
        return [["", "ms"], *([name, f"{ms:.4g}"] for name, ms in times.items())]

    def _summary(self) -> str:
        setting = f"{self.runs} runs on {self.backend}, threads={self.threads}"
        return f"{setting}: {self.gflops:.3g} GFLOP/s, {self.peak_rss_mb:.0f} MB at the peak."


def as_file(model: Source, folder: Path) -> Path:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    file = folder / "model.onnx"
    if isinstance(model, bytes | ModelProto):
        file.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    else:
        load(model).save(file)
    return file


def input_flags(inputs: Feed, folder: Path) -> Iterator[str]:
    for number, (name, value) in enumerate(as_dict(inputs).items()):
        array, file = as_array(value, name, 0), folder / f"{number}.npy"
        np.save(file, array.astype(str) if array.dtype.kind in "OT" else array)
        yield f"--input={name}={file}"


def bench(
    model: Source,
    inputs: Feed | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    runs: int | None = None,
    profile: bool = False,
    **options: Unpack[Options],
) -> Benchmark:
    """Inputs that are not given are generated. By default there are as many runs as fit in a second."""
    flags = [*as_flags(options), *(f"--plugin={file}" for file in loaded_plugins)]
    flags += [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in (shapes or {}).items()]
    flags += [f"--dim={symbol}={size}" for symbol, size in (dims or {}).items()]
    flags += [f"--runs={runs}"] * (runs is not None) + ["--profile"] * profile
    with tempfile.TemporaryDirectory() as folder:
        flags += input_flags(inputs or {}, Path(folder))
        command = [str(COMMAND), "bench", "--json", *flags, "--", str(as_file(model, Path(folder)))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode < 0:
        raise errors.Error(f"the benchmark's process crashed: {signal.strsignal(-done.returncode)}")
    document = json.loads(done.stdout)
    if "error" in document:
        raise ERRORS.get(document["kind"], errors.UsageError)(document["error"])
    warn([line.removeprefix("twinrun: ") for line in done.stderr.splitlines()])
    return Benchmark(document["results"][0])
