"""Checks that time and memory keep in step with a model's size, and that a session lasts. Exits with 1 on a miss."""

import csv
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import twinrun
from benchmarks.twinrun_command import METER
from models import manifest
from models.fetch import fetch_or_exit
from twinrun.installation import COMMAND

# What was measured, its figure, and the most that is allowed.
Figure = tuple[str, float, float]

SHARED = Path(os.environ.get("TWINRUN_SHARED", Path(__file__).parents[2] / "shared"))


def seconds_and_bytes(*arguments: str | Path, status: int = 0) -> tuple[float, float]:
    ended, seconds, peak = map(
        float, subprocess.check_output([sys.executable, "-Sc", METER, COMMAND, *arguments]).split()
    )
    if ended != status:
        sys.exit(f"twinrun {arguments} ended with {ended:g}")
    return seconds, peak


def save_chain(nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], x: Any, folder: Path) -> list[str | Path]:
    """The nodes lead from v0 onwards. Returns the arguments that run them on `x`."""
    ports = [[helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, x.shape)] for i in (0, len(nodes))]
    graph = helper.make_graph(nodes, "chain", ports[0], ports[1], weights)
    folder.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "model.onnx")
    np.save(folder / "input_0.npy", x)
    return ["run", folder / "model.onnx", "--input-dir", folder, "--output-dir", folder]


def refusals(_: Path) -> Iterator[Figure]:
    if not (SHARED / "bad").is_dir():
        print(f"{SHARED}/bad is absent, so refusals are not timed")
        return
    rows = csv.DictReader((SHARED / "bad/bad.tsv").read_text().splitlines(), delimiter="\t")
    files = [SHARED / "bad" / row["file"] for row in rows if row["good runtime"] == "refuses"]
    seconds, peak = np.max([seconds_and_bytes("run", file, status=2) for file in files], axis=0)
    yield "the slowest refusal, seconds", seconds, 1
    yield "the largest refusal, MB", peak / 1e6, 200


def long_chains(folder: Path) -> Iterator[Figure]:
    x, w = np.random.default_rng(0).random((2, 4, 4), np.float32)
    steps: dict[str, Any] = {
        "Add": lambda v: v + w,
        "Tanh": np.tanh,
        "MatMul": lambda v: v @ w,
        "Transpose": np.transpose,
        "Neg": np.negative,
        "Identity": lambda v: v,
    }
    for kinds in (["Neg"], ["Identity"], ["Add", "Tanh"], ["MatMul", "Add", "Tanh", "Transpose"]):
        commands = []
        for count in (20_000, 200_000):
            nodes, expected = [], x
            for i, op in zip(range(count), itertools.cycle(kinds)):
                nodes.append(helper.make_node(op, [f"v{i}"] + ["w"] * (op in ("Add", "MatMul")), [f"v{i + 1}"]))
                expected = steps[op](expected)
            commands.append(save_chain(nodes, [onnx.numpy_helper.from_array(w, "w")], x, folder / str(count)))
        costs = np.median([[seconds_and_bytes(*command) for command in commands] for _ in range(3)], axis=0)
        np.testing.assert_allclose(np.load(folder / "200000/output_0.npy"), expected, atol=1e-4)
        name = f"200,000 nodes of {', '.join(kinds)}"
        yield f"{name} ({costs[1, 0]:.1f} s), time over 20,000", costs[1, 0] / costs[0, 0], 12
        yield f"{name} ({costs[1, 1] / 1e6:.0f} MB), memory over 20,000", costs[1, 1] / costs[0, 1], 12


def large_weights(folder: Path) -> Iterator[Figure]:
    size, count, random = 4096, 45, np.random.default_rng(0)
    expected = x = random.random((1, size), np.float32)
    nodes, weights = [], []
    with (folder / "weights.bin").open("wb") as file:
        for i in range(count):
            w = (random.random((size, size), np.float32) - 0.5) * (12 / size) ** 0.5
            proto = onnx.TensorProto(
                name=f"w{i}", dims=w.shape, data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL"
            )
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": w.nbytes}.items():
                proto.external_data.add(key=key, value=str(value))
            w.tofile(file)
            weights.append(proto)
            nodes.append(helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]))
            expected = expected @ w
    _, peak = seconds_and_bytes(*save_chain(nodes, weights, x, folder))
    np.testing.assert_allclose(np.load(folder / "output_0.npy"), expected, atol=1e-3)
    yield "MatMuls with 3 GB of weights, memory over those", peak / (folder / "weights.bin").stat().st_size, 1.3


def long_service(_: Path) -> Iterator[Figure]:
    (minilm,) = (model for model in manifest.load() if model.name == "minilm")
    fetch_or_exit([minilm])
    random, peer = np.random.default_rng(0), onnxruntime.InferenceSession(minilm.file)
    cases = []
    # More shapes than a session keeps schedules for.
    for shape in itertools.product(range(1, 4), range(1, 41)):
        ids = random.integers(30000, size=shape)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        cases.append((feed, peer.run(None, feed)[0]))
    del peer
    before, session = resident_bytes(), twinrun.Session(minilm.file, threads=1)

    def error_of(case: int) -> float:
        feed, expected = cases[case]
        return float(np.linalg.norm(session.run(None, feed)[0] - expected) / np.linalg.norm(expected))

    errors, sizes = [], []
    with ThreadPoolExecutor(8) as pool:
        for _thousand in range(20):
            errors.append(np.max(list(pool.map(error_of, random.integers(len(cases), size=1000)))))
            sizes.append(resident_bytes() - before)
    yield "20,000 runs of MiniLM on eight threads, error against ONNX Runtime", np.max(errors), 1e-4
    yield f"their growth over the {sizes[0] / 1e6:.0f} MB after 1,000, percent", 100 * (max(sizes) / sizes[0] - 1), 5


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def main() -> int:
    checks = {check.__name__: check for check in (long_service, refusals, long_chains, large_weights)}
    misses = 0
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as folder:
            for what, figure, most in checks[name](Path(folder)):
                misses += not figure <= most
                print(f"{'ok  ' if figure <= most else 'MISS'}  {what}: {figure:.3g}, at most {most:g}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
