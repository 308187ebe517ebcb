"""Times Twinrun against ONNX Runtime and OpenVINO on the zoo, and checks that their outputs agree."""

import argparse
import importlib.metadata
import json
import os
import platform
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import peer_report, twinrun_command, worker
from benchmarks.job import Job, clear_blas_overrides
from benchmarks.measure import measure
from benchmarks.worker import PEERS, TWINRUN
from models import inputs, manifest, survey
from models.fetch import fetch_or_exit
from models.manifest import Model


def write_stream(model: Model, folder: Path) -> tuple[Path, ...]:
    """The model's first case at seeded lengths, if the manifest asks for that."""
    if model.stream is None:
        return ()
    lengths, case = random.Random(0), model.cases[0]
    folders = tuple(folder / model.name / str(number) for number in range(model.stream.requests))
    for request in folders:
        length = lengths.randint(*model.stream.lengths)
        resized = [spec.model_copy(update={"shape": [*spec.shape[:-1], length]}) for spec in case.inputs]
        inputs.save(case.model_copy(update={"inputs": resized}), request)
    return folders


def jobs_of(model: Model, arguments: argparse.Namespace, folder: Path) -> Iterator[Job]:
    for case in model.cases:
        if arguments.all_cases or case is model.cases[0] or (arguments.all and case.timed):
            yield from (Job(model, case, threads) for threads in arguments.threads)
    if (arguments.all or arguments.all_cases) and (stream := write_stream(model, folder)):
        yield from (Job(model, model.cases[0], threads, stream) for threads in arguments.threads)


def describe_machine() -> dict[str, Any]:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    peers = {package: importlib.metadata.version(package) for package in ("onnxruntime", "openvino")}
    return {
        "processor": name[1] if name else platform.machine(),
        "held_to_avx2": "TWINRUN_MAX_CPU_ISA" in worker.ENVIRONMENT,
        "cores": len(os.sched_getaffinity(0)),
        "versions": {TWINRUN: twinrun_command.version()} | peers,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        "./dev peers", description=__doc__, epilog="example: ./dev peers minilm --threads 1"
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="models of the zoo or the survey (default: the five core ones)"
    )
    parser.add_argument(
        "--all", action="store_true", help="the whole table: every model, its timed cases and its stream"
    )
    parser.add_argument("--survey", action="store_true", help="architectures outside the zoo, with seeded weights")
    parser.add_argument(
        "--all-cases", action="store_true", help="time every case and stream, not only each model's first case"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--rounds", type=int, default=8, metavar="N", help="turns for each runtime (default: 8)")
    parser.add_argument("--seconds", type=float, default=0.15, metavar="S", help="timed in each turn (default: 0.15)")
    worker.add_avx2_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as .svg or .png")
    arguments = parser.parse_args()
    if min(*arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")
    for file in filter(None, (arguments.json, arguments.chart)):
        if not file.parent.is_dir():
            parser.error(f"no folder {file.parent}")
    if arguments.chart and arguments.chart.suffix.lower() not in (".svg", ".png"):
        parser.error("--chart must end in .svg or .png")
    if bool(arguments.names) + arguments.all + arguments.survey > 1:
        parser.error("give only one of names, --all and --survey")
    listed = survey.load() if arguments.survey else [m for m in manifest.load() if m.core or arguments.all]
    models = manifest.select(parser, arguments.names, survey.load()) or listed
    if not twinrun_command.WORKER.exists():
        parser.error(twinrun_command.NOT_BUILT)
    fetch_or_exit(models)
    clear_blas_overrides()
    if arguments.avx2:
        worker.hold_to_avx2()

    peers, machine, rows = list(dict.fromkeys(arguments.peers)), describe_machine(), []
    with tempfile.TemporaryDirectory() as folder:
        for job in (job for model in models for job in jobs_of(model, arguments, Path(folder))):
            rows.append(row := measure(job, peers, arguments.rounds, arguments.seconds))
            print(f"{row.label}: {row.ratio(row.fastest_peer) or 0:.2f}", file=sys.stderr)
    peer_report.print_report(machine, rows, peers)
    if arguments.json:
        document = {"format_version": 1, **machine, "results": list(map(peer_report.to_json, rows))}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    if arguments.chart:
        peer_report.draw_chart(rows, arguments.chart)
    return 0 if all(row.ok for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
