"""Drives the `twinrun` command."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.job import EngineError, Job

BUILD = Path(os.environ.get("TWINRUN_BUILD") or Path(__file__).parents[1] / "build" / "release")
PROGRAM = BUILD / "bin" / "twinrun"
WORKER = BUILD / "bin" / "twinrun-worker"
NOT_BUILT = f"{WORKER} does not exist; run ./dev build"


def call(*arguments: object) -> str:
    result = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        reason = " ".join((result.stderr.strip() or result.stdout).split())
        raise EngineError(f"twinrun {arguments[0]} exited with {result.returncode}: {reason[-600:]}")
    return result.stdout


def report(command: str, job: Job, *options: object) -> Any:
    """Runs `twinrun COMMAND` on the job, and returns its JSON."""
    folder = job.model.input_folder(job.case)
    return json.loads(
        call(command, job.model.file, "--input-dir", folder, "--threads", job.threads, *options, "--json")
    )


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
