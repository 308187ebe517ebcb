"""Times the runtimes on one job, in alternating turns, and compares their outputs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks import worker
from benchmarks.job import EngineError, Job
from benchmarks.worker import OPTIMIZED, TWINRUN, Worker
from models import compare

CHECKED_REQUESTS = 10


@dataclass
class Result:
    """One runtime on one job."""

    times_ms: list[float] = field(default_factory=list)
    start_ms: float | None = None  # Loading and the first run.
    memory_mb: float | None = None
    error: float | None = None  # Of Twinrun's outputs, relative to this peer's.
    failure: str | None = None

    @property
    def p99_ms(self) -> float:
        return sorted(self.times_ms)[math.ceil(0.99 * len(self.times_ms)) - 1]


@dataclass
class Row:
    job: Job
    results: dict[str, Result]
    flops: float = 0
    peak_gflops: float = 0

    def ms(self, engine: str) -> float | None:
        """The median; for a stream, the mean, which stands for the total."""
        result = self.results.get(engine)
        if result is None or result.failure:
            return None
        return (statistics.mean if self.job.stream else statistics.median)(result.times_ms)

    def ratio(self, peer: str | None) -> float | None:
        ours, theirs = self.ms(TWINRUN), self.ms(peer) if peer else None
        return theirs / ours if ours and theirs else None

    @property
    def fastest_peer(self) -> str | None:
        times = {engine: ms for engine in self.results if engine != TWINRUN and (ms := self.ms(engine))}
        return min(times, key=times.__getitem__, default=None)

    @property
    def share_of_peak(self) -> float | None:
        ms = self.ms(TWINRUN)
        return self.flops / ms / 1e6 / self.peak_gflops if ms and self.flops else None

    def disagreeing_peers(self) -> list[str]:
        return [name for name, result in self.results.items() if (result.error or 0) > compare.TOLERANCE]

    @property
    def ok(self) -> bool:
        return not self.results[TWINRUN].failure and not self.disagreeing_peers()

    @property
    def label(self) -> str:
        return f"{self.job.work}, {self.job.threads} thread(s)"


def take_turn(process: Worker, job: Job, index: int, rounds: int, seconds: float) -> list[float]:
    if job.stream:
        first, end = (len(job.stream) * i // rounds for i in (index, index + 1))
        return process.ask("time", first, end - first)
    # The run that sizes the turn also takes the caches back from the runtime before.
    (rough_ms,) = process.ask("time")
    return process.ask("time", count=math.ceil(seconds * 1000 / rough_ms))


def measure(job: Job, peers: Sequence[str], rounds: int, seconds: float) -> Row:
    engines = [TWINRUN, *(peer for peer in peers if peer != OPTIMIZED or job.model.transformer_type)]
    row = Row(job, {engine: Result() for engine in engines})
    running: dict[str, Worker] = {}

    @contextmanager
    def noting_failure(engine: str) -> Iterator[Result]:
        try:
            yield row.results[engine]
        except EngineError as error:
            row.results[engine].failure = str(error)
            running.pop(engine, None)

    with ExitStack() as processes:
        for engine in engines:
            with noting_failure(engine) as result:
                if engine in (TWINRUN, "onnxruntime"):
                    # Their starts are compared, so neither pays for a cold disk or a virtual machine's fresh memory.
                    with worker.started(engine, job):
                        pass
                running[engine] = processes.enter_context(worker.started(engine, job))
                result.start_ms = running[engine].start_ms
        for index in range(rounds):
            # Each round starts with another runtime, so that a drift in the machine's speed favours none.
            start = index % len(engines)
            for engine in filter(running.__contains__, engines[start:] + engines[:start]):
                with noting_failure(engine) as result:
                    result.times_ms += take_turn(running[engine], job, index, rounds, seconds)
        for engine, process in running.items():
            (row.results[engine].memory_mb,) = process.ask("memory")
        if ours := running.pop(TWINRUN, None):
            requests = range(len(job.requests))
            row.flops = statistics.mean(ours.ask("flops", request)[0] for request in requests)
            row.peak_gflops = max(ours.ask("peak")[0] for _ in range(3))
            for request in requests[:: math.ceil(len(requests) / CHECKED_REQUESTS)]:
                outputs = ours.outputs(request)
                for peer, process in running.items():
                    error = compare.worst_error(outputs, process.outputs(request))
                    row.results[peer].error = max(error, row.results[peer].error or 0)
    return row
