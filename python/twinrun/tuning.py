"""Picks a precision for each layer of a float32 model, under a budget of error."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._tables import Tabular
from ._values import Feed
from .loading import Source, load
from .options import Options, for_core
from .session import warn

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Layer(NamedTuple):
    name: str
    op: str
    precision: str
    reason: str
    """For a layer that stays in f32: why."""


@dataclass(frozen=True, repr=False)
class Tuning(Tabular):
    ok: bool
    """False if even float32 is beyond the budget. No file is written then."""
    speedup: float
    relative_rms_error: float
    """The worst of the samples that were held back."""
    layers: list[Layer]

    def _rows(self) -> list[list[str]]:
        return [["layer", "operator", "precision", "reason"], *map(list, self.layers)]

    def _summary(self) -> str:
        outcome = f"{self.speedup:.2f} times the speed of f32" if self.ok else "Even f32 is beyond the budget"
        return f"{outcome}, with a relative RMS error of {self.relative_rms_error:.1e}."


def tune(
    model: Source,
    samples: Iterable[Feed],
    *,
    max_error: float,
    output: str | os.PathLike[str],
    **options: Unpack[Options],
) -> Tuning:
    """Writes `output`, for the option `config`. The last third of the samples is held back to confirm the choice."""
    name = Path(model).name if isinstance(model, str | os.PathLike) else ""
    result = _core.tune(load(model), list(samples), output, max_error, for_core(options), name)
    warn(result["notices"])
    layers = [Layer(*layer) for layer in result["layers"]]
    return Tuning(result["ok"], result["speedup"], result["relative_rms_error"], layers)
