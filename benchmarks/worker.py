"""Keeps a runtime in a process of its own, stopped between its turns, so that no idle thread spins beside another.

A worker loads its model, runs the first request, and prints how many milliseconds that took. It then answers each line
`COMMAND FIRST COUNT` with a line of numbers:

    time    the milliseconds of COUNT requests from number FIRST on, going round
    save    none; it writes the outputs of request FIRST into its working folder
    memory  the most megabytes that it has held
    flops   the arithmetic of request FIRST (Twinrun only)
    peak    the GFLOP/s that its cores could do (Twinrun only)

With the setting "decode", a request is a prompt for a language model with a KV cache. `time` then reads the
prompt, and gives the milliseconds of each of COUNT greedy tokens; `save` writes the tokens of the last `time`.
"""

import argparse
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from benchmarks import twinrun_command
from benchmarks.job import EngineError, Job

TWINRUN = "twinrun"
OPTIMIZED = "onnxruntime-optimized"
PEERS = ["onnxruntime", OPTIMIZED, "openvino"]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).parents[1], twinrun_command.BUILD / "python")))}


def add_avx2_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--avx2", action="store_true", help="hold every runtime to AVX2, without VNNI")


def hold_to_avx2() -> None:
    """For the workers that start from now on. OpenBLAS looks at the processor before a preloaded library can act."""
    ENVIRONMENT.update(
        LD_PRELOAD=str(twinrun_command.BUILD / "lib" / "libtwinrun_avx2_only.so"),
        ONEDNN_MAX_CPU_ISA="AVX2",
        TWINRUN_MAX_CPU_ISA="AVX2",
        OPENBLAS_CORETYPE="Haswell",
        OPENBLAS_L2_SIZE="512",
    )


def _optimized_file(job: Job) -> Path:
    """What ONNX Runtime's offline transformer optimizer makes of the model."""
    file = job.model.onnx_file.with_suffix(".optimized.onnx")
    if not file.exists():
        partial = file.with_suffix(".part")
        command = [sys.executable, "-m", "onnxruntime.transformers.optimizer", "--input", str(job.model.onnx_file)]
        command += ["--output", str(partial), "--model_type", str(job.model.transformer_type), "--opt_level", "0"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise EngineError(f"{OPTIMIZED}: {done.stderr.strip().splitlines()[-1]}")
        partial.rename(file)
    return file


def _command(engine: str, job: Job) -> list[object]:
    if engine == TWINRUN:
        program = job.build / "bin/twinrun-worker" if job.build else twinrun_command.WORKER
        return [program, job.variant or job.model.file, job.threads, job.setting, *job.requests]
    twinrun_command.convert_for_peers(job)
    file = _optimized_file(job) if engine == OPTIMIZED else job.variant or job.model.onnx_file
    runtime = engine.partition("-")[0]
    return [sys.executable, "-m", "benchmarks.peer_runtimes", runtime, file, job.threads, job.setting, *job.requests]


class Worker:
    def __init__(self, engine: str, job: Job | None, process: subprocess.Popen[str], folder: Path) -> None:
        self._engine, self._job, self._process, self._folder = engine, job, process, folder
        (self.start_ms,) = self._answer()

    def _answer(self) -> list[float]:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            complaints = (self._folder / "log").read_text(errors="replace").strip().splitlines()
            raise EngineError(f"{self._engine}: {complaints[-1][-400:] if complaints else 'its process crashed'}")
        self._process.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]

    def ask(self, command: str, first: int = 0, count: int = 1) -> list[float]:
        print(command, first, count, file=self._process.stdin, flush=True)
        self._process.send_signal(signal.SIGCONT)
        return self._answer()

    def outputs(self, request: int = 0) -> list[Any]:
        self.ask("save", request)
        if self._engine == TWINRUN and self._job:
            return twinrun_command.read_outputs(self._folder, self._job.model.file)
        return pickle.loads((self._folder / "outputs.pickle").read_bytes())


def started(engine: str, job: Job) -> AbstractContextManager[Worker]:
    return launched(engine, _command(engine, job), job)


@contextmanager
def launched(engine: str, command: list[object], job: Job | None = None) -> Iterator[Worker]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,
        subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd=folder,
            env=os.environ | ENVIRONMENT,
        ) as process,
    ):
        try:
            yield Worker(engine, job, process, Path(folder))
        finally:
            process.kill()
