"""Measures the time and memory of a default `verify` over those of the interpreter, against their targets."""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import twinrun_command
from benchmarks.check_zoo import has_float16_form
from benchmarks.job import Job, clear_blas_overrides
from benchmarks.twinrun_command import Cost
from models import manifest, quantized
from models.fetch import fetch_or_exit
from models.tables import print_table

MAX_TIME_RATIO, MAX_MEMORY_RATIO = 2.5, 2
LEAST_TIMED_SECONDS, MOST_TURNS = 4, 9


def jobs_of(model: manifest.Model, threads: int) -> Iterator[Job]:
    for case in model.cases:
        yield (job := Job(model, case, threads))
        if has_float16_form(job):
            yield replace(job, variant=quantized.float16(model))


def measure(job: Job) -> tuple[float, float, float]:
    """The seconds of `verify`, and the ratios of time and of memory."""
    turns: list[tuple[Cost, Cost]] = []
    while len(turns) < MOST_TURNS and sum(plain.seconds + own.seconds for plain, own in turns) < LEAST_TIMED_SECONDS:
        turns.append(
            (twinrun_command.cost("run", job, "--backend", "interpreter"), twinrun_command.cost("verify", job))
        )
    return (
        statistics.median(own.seconds for _, own in turns),
        statistics.median(own.seconds / plain.seconds for plain, own in turns),
        statistics.median(own.peak_mb / plain.peak_mb for plain, own in turns),
    )


def main() -> int:
    parser = argparse.ArgumentParser("./dev verify-cost", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="zoo models (default: all)")
    models = manifest.select(parser, parser.parse_args().names) or manifest.load()
    fetch_or_exit(models)
    clear_blas_overrides()

    rows = []
    for job in (job for model in models for job in jobs_of(model, min(2, len(os.sched_getaffinity(0))))):
        print(work := job.work + (" in float16" if job.variant else ""), file=sys.stderr)
        seconds, time, memory = measure(job)
        is_met = time <= MAX_TIME_RATIO and memory <= MAX_MEMORY_RATIO
        rows.append([work, f"{seconds:.1f}", f"{time:.2f}", f"{memory:.2f}", "met" if is_met else "MISSED"])
    print_table(["work"], ["seconds", "time", "memory", f"targets of {MAX_TIME_RATIO} and {MAX_MEMORY_RATIO}"], rows)
    return 0 if all(row[-1] == "met" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
