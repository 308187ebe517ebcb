"""Drives the `twinrun` command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.job import EngineError, Job

BUILD = Path(os.environ.get("TWINRUN_BUILD") or Path(__file__).parents[1] / "build" / "release")
PROGRAM = BUILD / "bin" / "twinrun"
WORKER = BUILD / "bin" / "twinrun-worker"
FAULTY = BUILD / "bin" / "twinrun-faulty"
NOT_BUILT = f"{WORKER} does not exist; run ./dev build"
# A child's peak starts at the size of its parent, so a small process stands between this one and the command.
METER = """import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss * 1024)"""


def call(*arguments: object, variables: dict[str, str] | None = None) -> str:
    command = list(map(str, (PROGRAM, *arguments)))
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (variables or {}), check=False)
    if result.returncode != 0:
        reason = " ".join((result.stderr.strip() or result.stdout).split())
        raise EngineError(f"twinrun {arguments[0]} exited with {result.returncode}: {reason[-600:]}")
    return result.stdout


def _arguments(command: str, job: Job, options: tuple[object, ...]) -> list[object]:
    inputs = job.model.input_folder(job.case)
    return [command, job.variant or job.model.file, "--input-dir", inputs, "--threads", job.threads, *options]


def report(command: str, job: Job, *options: object) -> Any:
    """Runs `twinrun COMMAND` on the job, and returns its JSON."""
    return json.loads(call(*_arguments(command, job, options), "--json"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


def cost(command: str, job: Job, *options: object) -> Cost:
    """Of the whole process. One that fails is run again, for its message."""
    arguments = _arguments(command, job, options)
    status, seconds, peak = map(
        float, subprocess.check_output([sys.executable, "-Sc", METER, PROGRAM, *map(str, arguments)]).split()
    )
    if status != 0:
        call(*arguments)
        raise EngineError(f"twinrun {command} exited with {status:g}, and then with 0")
    return Cost(seconds, peak / 1e6)


def convert_for_peers(job: Job) -> None:
    if not job.model.onnx_file.exists():
        call("convert", job.model.file, job.model.onnx_file)


def version() -> str:
    return call("--version").strip().removeprefix("twinrun ")


def _read_message(file: Path, model_file: Path, index: int) -> Any:
    import onnx  # Slow to import, and few models need it.

    # The bytes do not say which message they are, but the graph does.
    kind = onnx.load(model_file, load_external_data=False).graph.output[index].type.WhichOneof("value")
    readers: dict[str, tuple[Any, Any]] = {
        "tensor_type": (onnx.TensorProto, onnx.numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.to_list),
        "map_type": (onnx.MapProto, onnx.numpy_helper.to_dict),
        "optional_type": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
    }
    message, convert = readers[kind]
    return convert(message.FromString(file.read_bytes()))


def read_outputs(folder: Path, model_file: Path) -> list[Any]:
    """In the graph's order: arrays, and lists and dictionaries for sequences and maps."""
    files = sorted(folder.glob("output_*"), key=lambda file: int(file.stem.removeprefix("output_")))
    return [
        np.load(file) if file.suffix == ".npy" else _read_message(file, model_file, index)
        for index, file in enumerate(files)
    ]
