"""Inference and verification over a Ray dataset. A model is given as bytes, or a path that every worker has."""

from __future__ import annotations

import heapq
import math
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import ray

from ._core import Port
from ._tables import Tabular
from ._values import Array, Feed
from .errors import UsageError
from .installation import backends
from .loading import Source, anchored, load
from .options import Options
from .session import Session
from .verifying import Report, Verifier

if TYPE_CHECKING:
    from typing_extensions import Unpack

Batch = Mapping[str, Array]


def connect(address: str | None = None) -> None:
    """Uses the Ray that is running, or joins the cluster at `address`, or starts a local one, as `ray.init` does.

    A cluster that this starts asks no cloud metadata service and sends no usage reports. It has no dashboard or TPUs.
    """
    if ray.is_initialized():
        return
    # Ray's dashboard process asks which cloud it is in, even with the dashboard and the reports turned off. No setting
    # prevents that, so the process is not started. If Ray renames the function, this raises and starts nothing.
    no_dashboard = mock.patch("ray._private.services.start_api_server", return_value=("", None))
    # A node that sees a TPU asks for its type and name.
    no_tpus = mock.patch(
        "ray._private.accelerators.tpu.TPUAcceleratorManager.get_current_node_num_accelerators", return_value=0
    )
    with no_dashboard, no_tpus:
        ray.init(address=address, include_dashboard=False)


def with_assigned_threads(options: Options) -> Options:
    """Outside a worker, the default stays."""
    if "threads" in options or not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return options
    return options | {"threads": max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))}


def feed_of(batch: Batch, ports: Sequence[Port]) -> Feed:
    if missing := [port.name for port in ports if port.name not in batch and not port.optional]:
        raise UsageError(f"the dataset has no column '{missing[0]}'; it has {list(batch)}")
    feed = {port.name: batch[port.name] for port in ports if port.name in batch}
    for name, column in feed.items():
        # Ray gives a column of lists as an array of arrays.
        if column.dtype == object and len(column) and isinstance(column[0], np.ndarray):
            if len({row.shape for row in column}) > 1:
                raise UsageError(f"the rows of '{name}' differ in shape; pad them, or use a batch size of 1")
            feed[name] = np.stack(list(column))
    return feed


class Predictor:
    """For `dataset.map_batches(Predictor, fn_constructor_args=[model])`. Each worker compiles the model once.

    The columns that are named as the model's inputs give way to its outputs, or those of `outputs`; the others stay.
    """

    def __init__(
        self,
        model: Source,
        outputs: Sequence[str] | None = None,
        *,
        map_weights: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self.options = with_assigned_threads(options)
        self.session = Session(model, map_weights=map_weights, **self.options)
        self.outputs = list(outputs or (port.name for port in self.session.outputs))

    def __call__(self, batch: Batch) -> dict[str, Any]:
        feed = feed_of(batch, self.session.inputs)
        rows = len(next(iter(batch.values())))
        results = dict(zip(self.outputs, self.session.run(self.outputs, feed), strict=True))
        for name, result in results.items():
            if getattr(result, "ndim", 1) == 0 or len(result) != rows:
                raise UsageError(f"the output '{name}' lacks a row for each of {rows} inputs; name others in `outputs`")
        return {name: column for name, column in batch.items() if name not in feed} | results


@dataclass(frozen=True)
class Case:
    report: Report
    inputs: dict[str, Any]
    """The whole batch, with the columns that the model does not read."""

    @property
    def relative_rms_error(self) -> float:
        errors = (output.relative_rms_error for output in self.report.outputs)
        return max((math.inf if math.isnan(error) else error for error in errors), default=0)

    @property
    def severity(self) -> tuple[bool, float]:
        return not self.report.ok, self.relative_rms_error


@dataclass
class ProcessorResults:
    rows: int = 0
    cases: int = 0
    failures: int = 0
    worst: list[Case] = field(default_factory=list)
    """The worst first."""


@dataclass(frozen=True, repr=False)
class FleetReport(Tabular):
    processors: dict[str, ProcessorResults]
    """By the processor's name and the instruction set that was used."""

    @property
    def ok(self) -> bool:
        return not any(results.failures for results in self.processors.values())

    def __bool__(self) -> bool:
        return self.ok

    def _rows(self) -> list[list[str]]:
        rows = [["processor", "rows", "cases", "failures", "worst relative RMS error", "first wrong nodes"]]
        for name, results in self.processors.items():
            worst = results.worst[0]
            nodes = worst.report.first_wrong.nodes if worst.report.first_wrong else []
            counts = map(str, (results.rows, results.cases, results.failures))
            rows.append([name, *counts, f"{worst.relative_rms_error:.1e}", ", ".join(nodes)])
        return rows

    def _summary(self) -> str:
        return "Every case agrees." if self.ok else "Some cases DIFFER."


def processor_type() -> str:
    details = next(backend.details for backend in backends() if backend.name == "cpu")
    return f"{details['processor']} ({details['highway'].rpartition(' ')[2]})"


def worst_of(cases: Iterable[Case], count: int) -> list[Case]:
    return heapq.nlargest(count, cases, key=lambda case: case.severity)


class Checker:
    """Gives a row for each batch. Only a case that is among this worker's worst so far travels with it."""

    def __init__(self, model: Source, kept: int, settings: dict[str, Any], options: Options) -> None:
        self.verifier = Verifier(model, **settings, **with_assigned_threads(options))
        self.processor, self.kept = processor_type(), kept
        self.worst: list[Case] = []

    def __call__(self, batch: Batch) -> dict[str, list[Any]]:
        case = Case(self.verifier.run(feed_of(batch, self.verifier.inputs)), dict(batch))
        self.worst = worst_of([*self.worst, case], self.kept)
        details = pickle.dumps(case) if any(kept is case for kept in self.worst) else b""
        row = {"processor": self.processor, "rows": len(next(iter(batch.values()))), "ok": case.report.ok}
        return {name: [value] for name, value in (row | {"case": details}).items()}


def verify(
    model: Source,
    dataset: ray.data.Dataset | Batch,
    *,
    batch_size: int = 1,
    worst: int = 5,
    address: str | None = None,
    workers: int | None = None,
    cpus_per_worker: float = 1,
    reference: str = "interpreter",
    steps: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[Options],
) -> FleetReport:
    """Verifies every batch of a dataset, or of a dict of arrays, and keeps the `worst` of each type of processor.

    It finds or starts a cluster as `connect` does. By default there is a worker for every `cpus_per_worker`, apart
    from one processor that is left for reading the data.
    """
    if worst < 1:
        raise UsageError("`worst` must be 1 or more")
    load(model)  # A bad file is refused here, not on every worker.
    connect(address)
    if isinstance(dataset, Mapping):
        rows = zip(*dataset.values(), strict=True)
        dataset = ray.data.from_items([dict(zip(dataset, row, strict=True)) for row in rows])
    workers = workers or max(1, int((ray.cluster_resources().get("CPU", 1) - 1) // cpus_per_worker))
    settings = {"reference": reference, "steps": steps, "rtol": rtol, "atol": atol}
    checked = dataset.map_batches(
        Checker,
        fn_constructor_args=[anchored(model), worst, settings, options],
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cpus_per_worker,
    )
    processors: dict[str, ProcessorResults] = {}
    for row in checked.iter_rows():
        results = processors.setdefault(row["processor"], ProcessorResults())
        results.rows += row["rows"]
        results.cases += 1
        results.failures += not row["ok"]
        if row["case"]:
            results.worst = worst_of([*results.worst, pickle.loads(row["case"])], worst)
    if not processors:
        raise UsageError("the dataset is empty")
    return FleetReport(processors)
