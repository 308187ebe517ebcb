"""Drives the `twinrun` command."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.job import EngineError, Job

BUILD = Path(os.environ.get("TWINRUN_BUILD") or Path(__file__).parents[1] / "build" / "release")
PROGRAM = BUILD / "bin" / "twinrun"
NOT_BUILT = f"{PROGRAM} does not exist; run ./dev build"


def _call(*arguments: object) -> str:
    result = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        reason = " ".join((result.stderr.strip() or result.stdout).split())
        raise EngineError(f"twinrun {arguments[0]} exited with {result.returncode}: {reason[-600:]}")
    return result.stdout


def report(command: str, job: Job, *options: object) -> Any:
    """Runs `twinrun COMMAND` on the job, and returns its JSON."""
    folder = job.model.input_folder(job.case)
    return json.loads(
        _call(command, job.model.file, "--input-dir", folder, "--threads", job.threads, *options, "--json")
    )


def prepare_for_peers(job: Job) -> list[str]:
    """Converts the model to ONNX if it is not, and returns the names of its inputs."""
    if job.case.inputs:
        return [spec.name for spec in job.case.inputs]
    if not job.model.onnx_file.exists():
        _call("convert", job.model.file, job.model.onnx_file)
    return [port["name"] for port in report("inspect", job)["inputs"]]


def version() -> str:
    return _call("--version").strip().removeprefix("twinrun ")


def latency_ms(job: Job, runs: int) -> float:
    return report("bench", job, "--runs", runs)["results"][0]["latency_ms"]["median"]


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


def outputs(job: Job) -> list[Any]:
    """The outputs in the graph's order: arrays, and lists and dictionaries for sequences and maps."""
    with tempfile.TemporaryDirectory() as folder:
        values = []
        for index in range(len(report("run", job, "--output-dir", folder)["outputs"])):
            array, message = Path(folder, f"output_{index}.npy"), Path(folder, f"output_{index}.pb")
            values.append(np.load(array) if array.exists() else _read_message(message, job.model.file, index))
        return values
