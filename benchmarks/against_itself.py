"""Times the zoo on Twinrun against another build of it, or with reproducible bits against without."""

import argparse
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import worker
from benchmarks.job import Job, clear_blas_overrides
from benchmarks.measure import take_turn
from models import compare, manifest
from models.fetch import fetch_or_exit
from models.tables import print_table

# A process keeps its luck with memory pages for life, so each side gets several.
PROCESSES = 3
# Turns are short, so that both sides of a pair meet the same neighbours on a shared machine.
TURN_SECONDS, LEAST_PAIRS = 0.004, 4


def time_ratio(job: Job, baseline: Job, seconds: float) -> tuple[float, float]:
    """The median ratio of the times of neighbouring turns, and how far the outputs differ."""
    ratios: list[float] = []
    for _ in range(PROCESSES):
        with worker.started(worker.TWINRUN, job) as ours, worker.started(worker.TWINRUN, baseline) as theirs:
            least, end = len(ratios) + LEAST_PAIRS, time.monotonic() + seconds / PROCESSES
            while len(ratios) < least or time.monotonic() < end:
                order = (ours, theirs) if len(ratios) % 2 else (theirs, ours)
                ms = {side: statistics.median(take_turn(side, job, 0, 1, TURN_SECONDS)) for side in order}
                ratios.append(ms[ours] / ms[theirs])
            error = compare.worst_error(ours.outputs(), theirs.outputs())
    return statistics.median(ratios), error


def main() -> int:
    parser = argparse.ArgumentParser("./dev against-itself", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: all)")
    sides = parser.add_mutually_exclusive_group(required=True)
    sides.add_argument("--build", type=Path, metavar="DIR", help="the other build's folder, with bin/twinrun-worker")
    sides.add_argument("--reproducible", action="store_true", help="time this option against the default")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="default: 1 2")
    parser.add_argument("--seconds", type=float, default=6, metavar="S", help="for each figure (default: 6)")
    arguments = parser.parse_args()
    models = manifest.select(parser, arguments.names) or manifest.load()
    fetch_or_exit(models)
    clear_blas_overrides()

    ratios: dict[str, list[float]] = {}
    differing = []
    for model in models:
        for threads in arguments.threads:
            job = Job(model, model.cases[0], threads)
            if arguments.build:
                ratio, error = time_ratio(job, replace(job, build=arguments.build.resolve()), arguments.seconds)
            else:
                ratio, error = time_ratio(replace(job, setting="reproducible"), job, arguments.seconds)
            ratios.setdefault(job.work, []).append(ratio)
            print(f"{job.work}, {threads} thread(s): {ratio:.3f}", file=sys.stderr)
            if error > compare.TOLERANCE:
                differing.append(f"{job.work}: the outputs differ, relative RMS error {error:.1e}")
    ratios["geometric mean"] = list(map(statistics.geometric_mean, zip(*ratios.values(), strict=True)))
    print_table(
        ["time over the baseline's"],
        [f"{threads} thread(s)" for threads in arguments.threads],
        ([work, *(f"{ratio:.3f}" for ratio in row)] for work, row in ratios.items()),
    )
    for line in differing:
        print(line)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
