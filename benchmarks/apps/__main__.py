"""Runs real applications under `twinrun exec --verify` and on ONNX Runtime, in turns. Compares answers and times."""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.apps.programs import APPLICATIONS, PROGRAMS
from models.tables import print_table

COMMAND = Path(__file__).parents[2] / "build/release/bin/twinrun"
LEAST_MEAN_SPEED = 1.3
MOST_REFERENCE_SHARE = 0.02
# These only start their subgraphs, and a profile charges them for timing each step in there.
CONTROL_FLOW = {"If", "Loop", "Scan"}


@dataclass(frozen=True)
class Turn:
    answer: Any
    seconds: float
    warnings: set[str]


class TurnError(Exception):
    pass


def take_turn(name: str, threads: int, materials: Path, launcher: Sequence[object] = (), mode: str = "") -> Turn:
    with tempfile.NamedTemporaryFile() as result:
        command = [*launcher, sys.executable, "-m", "benchmarks.apps.turn", name, threads, materials, result.name, mode]
        # NumPy's idle threads would take a core from either engine.
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False)
        if done.returncode != 0:
            raise TurnError(f"{'Twinrun' if launcher else 'ONNX Runtime'} fails: {done.stderr[-1500:]}")
        return Turn(*pickle.load(result))


def leaves(answer: Any) -> Iterator[Any]:
    if isinstance(answer, dict):
        yield from leaves(sorted(answer.items()))
    elif isinstance(answer, list | tuple):
        yield len(answer)
        for item in answer:
            yield from leaves(item)
    else:
        yield answer


def distance(got: Any, expected: Any) -> float:
    """The relative RMS distance of all floats together; infinite if anything else differs."""
    ours, theirs = ([np.asarray(leaf) for leaf in leaves(answer)] for answer in (got, expected))
    if [(leaf.dtype, leaf.shape) for leaf in ours] != [(leaf.dtype, leaf.shape) for leaf in theirs]:
        return np.inf
    pairs = list(zip(ours, theirs, strict=True))
    if any(b.dtype.kind != "f" and not np.array_equal(a, b) for a, b in pairs):
        return np.inf
    floats = [(a.astype(float), b.astype(float)) for a, b in pairs if b.dtype.kind == "f"]
    error, size = sum(np.sum((a - b) ** 2) for a, b in floats), sum(np.sum(b**2) for _, b in floats)
    return float(np.sqrt(error / size)) if error != 0 else 0.0


def reference_share(recording: Path, threads: int) -> float:
    """The part of the first run of each model that the interpreter's kernels take."""
    steps = []
    for inputs in recording.glob("*/test_data_set_0"):
        options = ["--input-dir", inputs, "--threads", threads, "--runs", 1, "--profile", "--json"]
        command = [COMMAND, "bench", inputs.parent / "model.onnx", *options]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        steps += json.loads(done.stdout)["results"][0]["profile"]
    slow = sum(step["ms"] for step in steps if step["kernel"] == "reference" and step["op"] not in CONTROL_FLOW)
    return float(slow / sum(step["ms"] for step in steps)) if steps else 0


def race(name: str, threads: int, rounds: int, materials: Path, problems: list[str]) -> tuple[float, list[str]]:
    """The speed over ONNX Runtime, and the cells of the table."""
    turns = []
    with tempfile.TemporaryDirectory() as folder:
        report, recording = Path(folder, "report.json"), Path(folder, "runs")
        for number in range(rounds):
            checks = ["--verify", "--report", report, "--record", recording] if number == 0 else []
            theirs = take_turn(name, threads, materials)
            turns.append((take_turn(name, threads, materials, [COMMAND, "exec", *checks, "--"]), theirs))
        models = json.loads(report.read_text())["models"]
        share = reference_share(recording, threads)
    ours, theirs = turns[0]
    expected = take_turn(name, threads, materials, mode="exact") if PROGRAMS[name].saturates else theirs
    apart, tolerance = distance(ours.answer, expected.answer), PROGRAMS[name].tolerance
    speed = statistics.median(theirs.seconds / ours.seconds for ours, theirs in turns)
    found = [f"it warns: {text}" for text in ours.warnings - theirs.warnings]
    found += ["no model was checked"] * (not any(model["ok"] for model in models))
    found += [f"the answers are {apart:.1e} apart"] * (tolerance is not None and not apart <= tolerance)
    found += [f"it runs at {speed:.2f} times ONNX Runtime's speed"] * (speed < 1)
    found += [f"{share:.1%} of it is in reference kernels"] * (share > MOST_REFERENCE_SHARE)
    problems += [f"{name} on {threads} thread(s): {problem}" for problem in found]
    times = [statistics.median(pair[side].seconds for pair in turns) for side in (0, 1)]
    return speed, [*(f"{1000 * time:.4g}" for time in times), f"{speed:.2f}", f"{apart:.0e}", f"{share:.1%}"]


def main() -> int:
    parser = argparse.ArgumentParser("./dev apps", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(PROGRAMS)}")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each engine; the first is verified")
    parser.add_argument("--materials", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in set(arguments.names) - PROGRAMS.keys():
        parser.error(f"there is no program '{name}'")

    rows: list[list[str]] = []
    problems: list[str] = []
    for threads in arguments.threads or [1, 2]:
        speeds = []
        for name in arguments.names or PROGRAMS:
            try:
                speed, cells = race(name, threads, arguments.rounds, arguments.materials, problems)
                speeds += [speed] * (name in APPLICATIONS)
            except TurnError as error:
                problems.append(f"{name} on {threads} thread(s): {error}")
                cells = ["failed", "", "", "", ""]
            print(name, threads, *cells, file=sys.stderr)
            rows.append([name, str(threads), *cells])
        if speeds:
            mean = statistics.geometric_mean(speeds)
            rows.append(["applications' geometric mean", str(threads), "", "", f"{mean:.2f}", "", ""])
            if mean < LEAST_MEAN_SPEED and not arguments.names:
                problems.append(f"the mean on {threads} thread(s) is {mean:.2f}, under {LEAST_MEAN_SPEED}")
    print_table(["program", "threads"], ["Twinrun, ms", "ONNX Runtime", "speed", "distance", "reference"], rows)
    print("\n".join(problems))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
