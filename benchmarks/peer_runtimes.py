"""Runs and times the other runtimes, each time in a fresh process, so that no idle thread pool spins beside another."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import twinrun_command
from benchmarks.job import EngineError, Job, runs_in
from models import inputs
from models.inputs import Array


@dataclass(frozen=True)
class Loaded:
    run: Callable[[], object]  # The call that is timed.
    outputs: Callable[[], list[Any]]


def _load_onnxruntime(job: Job, feed: dict[str, Array]) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(job.model.onnx_file, options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, feed)
    return Loaded(run, run)


def _load_openvino(job: Job, feed: dict[str, Array]) -> Loaded:
    # Importing the model converter, which we do not need, sends a usage report. OpenVINO does without it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(job.model.onnx_file)
    model.reshape({name: list(values.shape) for name, values in feed.items()})  # It is at its best on static shapes.
    settings = {
        # Left alone, it computes in bf16 where the processor can, and narrows key-value caches.
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return Loaded(
        run=partial(request.infer, feed, share_inputs=True, share_outputs=True),
        outputs=lambda: list(request.infer(feed).to_tuple()),
    )


# Keyed by the names of their Python packages.
LOADERS = {"onnxruntime": _load_onnxruntime, "openvino": _load_openvino}


@dataclass(frozen=True)
class Measurement:
    outputs: list[Any]
    latency_ms: float


def _time_ms(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1000


def _measure_here(peer: str, job: Job, names: list[str], seconds: float) -> Measurement:
    feed = inputs.load(names, job.model.input_folder(job.case))
    try:
        loaded = LOADERS[peer](job, feed)
        outputs = loaded.outputs()
        # ONNX Runtime lays out its memory anew on the second run, so the run that sizes the count warms up as well.
        rough_ms = _time_ms(loaded.run)
        runs = runs_in(seconds, rough_ms) if seconds else 0
        times = [_time_ms(loaded.run) for _ in range(runs)]
    except Exception as error:  # The peers' errors have no narrower common base.
        raise EngineError(f"{peer}: {' '.join(str(error).split())[-400:]}") from None
    return Measurement(outputs, statistics.median(times) if times else rough_ms)


def measure(peer: str, job: Job, seconds: float) -> Measurement:
    """Gives the peer's outputs, and its median latency over about `seconds`; with 0, that of a single run."""
    names = twinrun_command.prepare_for_peers(job)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_measure_here, peer, job, names, seconds).result()
        except BrokenProcessPool:
            raise EngineError(f"{peer}: its process crashed") from None
