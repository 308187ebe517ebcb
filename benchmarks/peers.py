"""Times Twinrun against ONNX Runtime and OpenVINO on the zoo, and checks that their outputs agree."""

import argparse
import importlib.metadata
import json
import math
import os
import platform
import re
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import peer_runtimes, twinrun_command
from benchmarks.job import EngineError, Job, clear_blas_overrides, runs_in
from models import compare, manifest
from models.fetch import fetch_or_exit
from models.tables import print_table

TWINRUN = "twinrun"


@dataclass
class Result:
    """One runtime on one job."""

    rounds_ms: list[float] = field(default_factory=list)
    failure: str | None = None
    error: float | None = None  # Of Twinrun's outputs, relative to this peer's.

    @property
    def median_ms(self) -> float | None:
        return None if self.failure else statistics.median(self.rounds_ms)


@dataclass
class Row:
    job: Job
    results: dict[str, Result]

    def ratio(self, peer: str) -> float | None:
        ours, theirs = self.results[TWINRUN].median_ms, self.results[peer].median_ms
        return theirs / ours if ours and theirs else None

    def disagreeing_peers(self) -> list[str]:
        return [name for name, result in self.results.items() if (result.error or 0) > compare.TOLERANCE]

    @property
    def ok(self) -> bool:
        return not self.results[TWINRUN].failure and not self.disagreeing_peers()

    @property
    def label(self) -> str:
        return f"{self.job.model.name} {self.job.case.name}, {self.job.threads} thread(s)"


def measure(job: Job, peers: Sequence[str], rounds: int, seconds: float) -> Row:
    engines = [TWINRUN, *peers]
    row = Row(job, {engine: Result() for engine in engines})
    print(row.label, file=sys.stderr)
    outputs: dict[str, list[Any]] = {}
    for index in range(rounds):
        # Each round starts with another runtime, so that a drift in the machine's speed favours none.
        start = index % len(engines)
        for engine in engines[start:] + engines[:start]:
            result = row.results[engine]
            if result.failure:
                continue
            try:
                if engine == TWINRUN:
                    if not result.rounds_ms:
                        outputs[engine] = twinrun_command.outputs(job)
                    rough_ms = result.rounds_ms[-1] if result.rounds_ms else twinrun_command.latency_ms(job, runs=2)
                    result.rounds_ms.append(twinrun_command.latency_ms(job, runs_in(seconds, rough_ms)))
                else:
                    measurement = peer_runtimes.measure(engine, job, seconds)
                    outputs[engine] = measurement.outputs
                    result.rounds_ms.append(measurement.latency_ms)
            except EngineError as error:
                result.failure = str(error)
    for peer in peers:
        if TWINRUN in outputs and peer in outputs:
            row.results[peer].error = compare.worst_error(outputs[TWINRUN], outputs[peer])
    return row


def describe_machine(peers: Sequence[str]) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"^model name\s*: (.*)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return {
        "processor": name[1] if name else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "versions": {TWINRUN: twinrun_command.version()} | {peer: importlib.metadata.version(peer) for peer in peers},
    }


def _cell(value: float | None, style: str, absent: str = "-") -> str:
    return absent if value is None else format(value, style)


def _cells(row: Row, peers: Sequence[str]) -> list[str]:
    timed = [result.rounds_ms for result in row.results.values() if not result.failure]
    spread = max((max(times) / min(times) - 1 for times in timed if len(times) > 1), default=None)
    errors = [result.error for result in row.results.values() if result.error is not None]
    return [
        row.job.model.name,
        row.job.case.name,
        str(row.job.threads),
        *(
            _cell(result.median_ms, ".3f" if (result.median_ms or 0) < 1 else ".2f", "cannot run")
            for result in row.results.values()
        ),
        *(_cell(row.ratio(peer), ".2f") for peer in peers),
        _cell(spread, ".0%"),
        _cell(max(errors, default=None), ".1e"),
    ]


def print_report(machine: dict[str, Any], rows: Sequence[Row], peers: Sequence[str]) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    print(f"{machine['processor']}, {machine['cores']} cores; {versions}\n")
    times, ratios = [f"{engine} ms" for engine in (TWINRUN, *peers)], [f"vs {peer}" for peer in peers]
    print_table(
        ["model", "case"], ["threads", *times, *ratios, "spread", "error"], (_cells(row, peers) for row in rows)
    )
    print("\nA ratio above 1 means that Twinrun is faster. Spread: the most that a runtime's rounds differed.")
    for peer in peers:
        if known := [ratio for row in rows if (ratio := row.ratio(peer))]:
            print(f"Geometric mean vs {peer}: {statistics.geometric_mean(known):.2f} over {len(known)} row(s)")
    for row in rows:
        for result in row.results.values():
            if result.failure:
                print(f"{row.label}: {result.failure}")
        for peer in row.disagreeing_peers():
            print(f"{row.label}: the outputs differ from {peer}'s, relative RMS error {row.results[peer].error:.1e}")


def _to_json(row: Row) -> dict[str, Any]:
    engines = {
        engine: {
            "median_ms": result.median_ms,
            "rounds_ms": result.rounds_ms,
            "ratio": row.ratio(engine),
            # JSON has no infinity.
            "relative_rms_error": "inf" if result.error == math.inf else result.error,
            "failure": result.failure,
        }
        for engine, result in row.results.items()
    }
    job = row.job
    return {"model": job.model.name, "case": job.case.name, "threads": job.threads, "ok": row.ok, "engines": engines}


def main() -> int:
    parser = argparse.ArgumentParser(
        "./dev peers", description=__doc__, epilog="example: ./dev peers minilm --threads 1"
    )
    known_peers = list(peer_runtimes.LOADERS)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: the five core ones)")
    parser.add_argument("--all", action="store_true", help="time every model")
    parser.add_argument("--all-cases", action="store_true", help="time every case, not only each model's first")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    parser.add_argument("--peers", nargs="+", choices=known_peers, default=known_peers, help="default: both")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="processes for each runtime (default: 3)")
    parser.add_argument("--seconds", type=float, default=0.8, metavar="S", help="timed in each round (default: 0.8)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    arguments = parser.parse_args()
    if min(*arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: no folder {arguments.json.parent}")
    if arguments.names and arguments.all:
        parser.error("give either names or --all")
    models = manifest.select(parser, arguments.names) or [m for m in manifest.load() if m.core or arguments.all]
    if not twinrun_command.PROGRAM.exists():
        parser.error(twinrun_command.NOT_BUILT)
    fetch_or_exit(models)
    clear_blas_overrides()

    peers = list(dict.fromkeys(arguments.peers))
    machine = describe_machine(peers)
    rows = [
        measure(Job(model, case, threads), peers, arguments.rounds, arguments.seconds)
        for model in models
        for case in (model.cases if arguments.all_cases else model.cases[:1])
        for threads in arguments.threads
    ]
    print_report(machine, rows, peers)
    if arguments.json:
        document = {"format_version": 1, **machine, "results": [_to_json(row) for row in rows]}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    return 0 if all(row.ok for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
