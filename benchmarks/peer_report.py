"""The peer benchmark's tables, JSON and chart."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import Result, Row
from benchmarks.worker import TWINRUN
from models.tables import print_table


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _speed_cells(row: Row, peers: Sequence[str]) -> list[str]:
    times = [row.ms(engine) for engine in (TWINRUN, *peers)]
    errors = [result.error for result in row.results.values() if result.error is not None]
    return [
        row.job.work,
        str(row.job.threads),
        *(_cell(ms, ".3f" if (ms or 0) < 1 else ".2f") for ms in times),
        _cell(row.ratio("onnxruntime"), ".2f"),
        _cell(row.ratio(row.fastest_peer), ".2f"),
        _cell(row.share_of_peak, ".0%"),
        _cell(max(errors, default=None), ".1e"),
    ]


def _cost_cells(row: Row) -> list[str]:
    results = [row.results.get(engine, Result()) for engine in (TWINRUN, "onnxruntime")]
    figures = [result.start_ms for result in results] + [result.memory_mb for result in results]
    return [row.job.work, str(row.job.threads), *(_cell(figure, ".0f") for figure in figures)]


def print_report(machine: dict[str, Any], rows: Sequence[Row], peers: Sequence[str]) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    print(f"{machine['processor']}, {machine['cores']} cores; {versions}\n")
    headings = ["threads", *(f"{engine} ms" for engine in (TWINRUN, *peers)), "vs onnxruntime", "vs fastest"]
    print_table(["work"], [*headings, "of peak", "error"], (_speed_cells(row, peers) for row in rows))
    print("\nA ratio above 1 means that Twinrun is faster.")
    for peer in peers:
        if known := [ratio for row in rows if (ratio := row.ratio(peer))]:
            print(f"Geometric mean vs {peer}: {statistics.geometric_mean(known):.2f} over {len(known)} row(s)")
    for row in rows:
        if row.job.stream:
            tails = (f"{name} {result.p99_ms:.1f}" for name, result in row.results.items() if not result.failure)
            print(f"{row.label}: p99 in ms: {', '.join(tails)}")
        for result in row.results.values():
            if result.failure:
                print(f"{row.label}: {result.failure}")
        for peer in row.disagreeing_peers():
            print(f"{row.label}: the outputs differ from {peer}'s, relative RMS error {row.results[peer].error:.1e}")
    print("\nLoading with the first run, and peak memory:")
    print_table(
        ["work"], ["threads", "twinrun ms", "onnxruntime ms", "twinrun MB", "onnxruntime MB"], map(_cost_cells, rows)
    )


def to_json(row: Row) -> dict[str, Any]:
    engines = {
        engine: {
            "ms": row.ms(engine),
            "p99_ms": None if result.failure else result.p99_ms,
            "ratio": row.ratio(engine),
            "start_ms": result.start_ms,
            "memory_mb": result.memory_mb,
            # JSON has no infinity.
            "relative_rms_error": "inf" if result.error == math.inf else result.error,
            "failure": result.failure,
        }
        for engine, result in row.results.items()
    }
    return {
        "work": row.job.work,
        "threads": row.job.threads,
        "ok": row.ok,
        "share_of_peak": row.share_of_peak,
        "engines": engines,
    }


def draw_chart(rows: Sequence[Row], file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    works = list(dict.fromkeys(row.job.work for row in rows))
    counts = sorted({row.job.threads for row in rows})
    figure = Figure(figsize=(8, 1.2 + 0.17 * len(works) * len(counts)), layout="constrained")
    axes = figure.subplots()
    height = 0.84 / len(counts)
    for number, threads in enumerate(counts):
        ratios = {row.job.work: row.ratio(row.fastest_peer) or 0 for row in rows if row.job.threads == threads}
        places = [works.index(work) + (number + 0.5) * height - 0.42 for work in ratios]
        bars = axes.barh(places, list(ratios.values()), height, label=f"{threads} thread(s)")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(works)), works)
    axes.set_ylim(len(works) - 0.5, -0.5)
    axes.set_xlabel("Twinrun's speed over that of the fastest peer, in float32")
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file)
