"""Times calls from Python against ONNX Runtime's: a tiny model's, and two threads that share one session."""

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser

from models import manifest
from models.fetch import fetch_or_exit

MODULES = ["twinrun.onnxruntime", "onnxruntime"]
ROUNDS = 9
ADD = '<ir_version: 10, opset_import: ["": 21]> add (float[4] x) => (float[4] y) { y = Add(x, x) }'
DIGITS = Path(__file__).parents[1] / "models/digits/model.onnx"


def calls_per_second(call: Callable[[], object], callers: int, seconds: float) -> float:
    def keep_calling(_: int) -> float:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            count += 1
        return count / elapsed

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(keep_calling, range(callers)))


def measure_here(module: str, model: str, inputs: str) -> None:
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = runtime.InferenceSession(model, options), dict(np.load(inputs))
    # The first turn only warms up.
    rates = [calls_per_second(lambda: session.run(None, feed), callers, 0.5) for callers in (2, 1, 2)]
    print(json.dumps({"one": rates[1], "two": rates[2], "output": session.run(None, feed)[-1].tolist()}))


def compare(name: str, model: Path, feed: dict[str, Any], folder: Path) -> None:
    np.savez(folder / "inputs.npz", **feed)
    turns: dict[str, list[dict[str, Any]]] = {module: [] for module in MODULES}
    for module in MODULES * ROUNDS:
        command = [sys.executable, "-m", __spec__.name, module, str(model), str(folder / "inputs.npz")]
        turns[module].append(json.loads(subprocess.check_output(command)))
    got, expected = (np.array(turns[module][0]["output"]) for module in MODULES)
    np.testing.assert_allclose(got, expected, atol=1e-4)
    ours, theirs = (1e6 / statistics.median(turn["one"] for turn in turns[module]) for module in MODULES)
    gains = [statistics.median(turn["two"] / turn["one"] for turn in turns[module]) for module in MODULES]
    print(f"{name:20}{ours:12.2f}{theirs:14.2f}{theirs / ours:8.2f}{gains[0]:14.2f}{gains[1]:14.2f}", flush=True)


def main() -> None:
    (minilm,) = (model for model in manifest.load() if model.name == "minilm")
    fetch_or_exit([minilm])
    random = np.random.default_rng(0)
    ids = random.integers(30000, size=(1, 128))
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    print(f"{'':20}{'Twinrun, µs':>12}{'ONNX Runtime':>14}{'speed':>8}{'two callers':>14}{'ONNX Runtime':>14}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(onnx.parser.parse_model(ADD), folder / "add.onnx")
        compare("Add of 4 floats", folder / "add.onnx", {"x": random.random(4, np.float32)}, folder)
        compare("One digit", DIGITS, {"image": random.random((1, 1, 8, 8), np.float32)}, folder)
        compare("MiniLM, 128 tokens", minilm.file, tokens, folder)


if __name__ == "__main__":
    measure_here(*sys.argv[1:]) if sys.argv[1:] else main()
