"""What every runtime is asked to do, and how it reports that it cannot."""

import os
from dataclasses import dataclass
from pathlib import Path

from models.manifest import Case, Model


class EngineError(Exception):
    """A runtime could not load or run a model."""


@dataclass(frozen=True)
class Job:
    model: Model
    case: Case
    threads: int
    # Folders of inputs to run once each, in place of the case's own.
    stream: tuple[Path, ...] = ()
    # Run in place of the model's own file, such as its quantized form.
    variant: Path | None = None
    # "f32", "bf16", "decode" (see worker.py), or for Twinrun "i16", "reproducible" or a settings file.
    setting: str = "f32"
    # The build folder of another Twinrun, to run in place of this one.
    build: Path | None = None

    @property
    def requests(self) -> tuple[Path, ...]:
        return self.stream or (self.model.input_folder(self.case),)

    @property
    def work(self) -> str:
        return f"{self.model.name} {'stream' if self.stream else self.case.name}"


def clear_blas_overrides() -> None:
    """Child processes inherit these, and they can halve OpenBLAS's speed."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
