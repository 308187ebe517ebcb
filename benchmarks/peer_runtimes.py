"""The other runtimes' side of the peer benchmark; benchmarks/worker.py describes the dialogue."""

import importlib
import pickle
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Request = list[Any]


@dataclass(frozen=True)
class Loaded:
    input_names: list[str]
    run: Callable[[dict[str, Any]], object]  # The call that is timed.
    outputs: Callable[[dict[str, Any]], list[Any]]


def _session(onnxruntime: Any, file: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def _load_onnxruntime(onnxruntime: Any, file: str, threads: int, _setting: str, _requests: list[Request]) -> Loaded:
    session = _session(onnxruntime, file, threads)
    run = partial(session.run, None)
    return Loaded([port.name for port in session.get_inputs()], run, run)


def _load_openvino(openvino: Any, file: str, threads: int, setting: str, requests: list[Request]) -> Loaded:
    core = openvino.Core()
    model = core.read_model(file)
    names = [port.node.friendly_name for port in model.inputs]
    if len(requests) == 1:  # It is at its best on static shapes.
        model.reshape({index: list(values.shape) for index, values in enumerate(requests[0])})
    settings = {
        # Left alone, it computes in bf16 where the processor can, and narrows KV caches.
        "INFERENCE_PRECISION_HINT": setting,
        "KV_CACHE_PRECISION": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    run = partial(request.infer, share_inputs=True, share_outputs=True)
    return Loaded(names, run, lambda feed: list(run(feed).to_tuple()))


# Keyed by the names of their Python packages.
LOADERS = {"onnxruntime": _load_onnxruntime, "openvino": _load_openvino}


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _time_ms(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1000


def _read_request(folder: Path) -> Request:
    return [np.load(folder / f"input_{index}.npy") for index in range(len(list(folder.glob("input_*.npy"))))]


def _decode(onnxruntime: Any, session: Any, prompt: Any, count: int) -> tuple[list[float], list[int]]:
    """The cache stays in ONNX Runtime's own values, so Python copies none of it."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    past = session.get_inputs()[2:]
    cache = [wrap(np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)) for port in past]
    ids, times, tokens = prompt, [], []
    for step in range(count + 1):
        start = time.perf_counter()
        feed = {"input_ids": wrap(ids), "attention_mask": wrap(np.ones((1, prompt.size + step), np.int64))}
        logits, *cache = session.run_with_ort_values(None, feed | {p.name: v for p, v in zip(past, cache, strict=True)})
        tokens.append(int(logits.numpy()[0, -1].argmax()))
        ids = np.array([tokens[-1:]])
        times.append((time.perf_counter() - start) * 1000)
    return times[1:], tokens


def _serve_decoding(onnxruntime: Any, session: Any, requests: list[Request]) -> None:
    print(0, flush=True)
    tokens: list[int] = []
    for command, first, count in map(str.split, sys.stdin):
        times: list[float] = []
        if command == "time":
            times, tokens = _decode(onnxruntime, session, requests[int(first)][0], int(count))
        elif command == "save":
            Path("outputs.pickle").write_bytes(pickle.dumps([np.array(tokens)]))
        print(*times, flush=True)


def main(runtime: str, file: str, threads: str, setting: str, *folders: str) -> None:
    pythons_own_mb = _megabytes("VmRSS")
    # Importing OpenVINO's model converter, which we do not need, sends a usage report. OpenVINO does without it.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    package = importlib.import_module(runtime)
    requests = [_read_request(Path(folder)) for folder in folders]
    if setting == "decode":
        _serve_decoding(package, _session(package, file, int(threads)), requests)
        return
    start = time.perf_counter()
    loaded = LOADERS[runtime](package, file, int(threads), setting, requests)
    feeds = [dict(zip(loaded.input_names, request, strict=True)) for request in requests]
    loaded.run(feeds[0])
    print((time.perf_counter() - start) * 1000, flush=True)

    for command, first, count in map(str.split, sys.stdin):
        numbers = []
        if command == "time":
            numbers = [_time_ms(partial(loaded.run, feeds[(int(first) + i) % len(feeds)])) for i in range(int(count))]
        elif command == "memory":
            numbers = [_megabytes("VmHWM") - pythons_own_mb]
        elif command == "save":
            Path("outputs.pickle").write_bytes(pickle.dumps(loaded.outputs(feeds[int(first)])))
        print(*numbers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
