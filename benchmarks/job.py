"""What every runtime is asked to do, and how it reports that it cannot."""

import math
import os
from dataclasses import dataclass

from models.manifest import Case, Model

MIN_RUNS = 5


class EngineError(Exception):
    """A runtime could not load or run a model."""


@dataclass(frozen=True)
class Job:
    model: Model
    case: Case
    threads: int


def runs_in(seconds: float, latency_ms: float) -> int:
    """How many runs to time, given a rough figure for one."""
    return max(MIN_RUNS, math.ceil(seconds * 1000 / latency_ms))


def clear_blas_overrides() -> None:
    """Child processes inherit these, and they can halve OpenBLAS's speed."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
