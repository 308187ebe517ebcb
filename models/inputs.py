"""Makes the seeded inputs of a case, and moves them to and from `input_N.npy` files."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.manifest import Case, Input

Array = NDArray[Any]


def _generate(spec: Input) -> Array:
    if spec.values is not None:
        return np.array(spec.values).reshape(spec.shape)
    # Seeded by name, so that a new input or case changes no other.
    random = np.random.default_rng(zlib.crc32(spec.name.encode()))
    low, high = spec.range
    values: Array
    if np.issubdtype(spec.dtype, np.integer):
        values = random.integers(int(low), int(high), spec.shape, endpoint=True)
    else:
        values = random.uniform(low, high, spec.shape)
    if spec.lengths is not None:
        for row, length in zip(values, spec.lengths, strict=True):
            row[..., length:] = 0
    return values


def generate(case: Case) -> dict[str, Array]:
    """The case's inputs by name, in the graph's order."""
    return {spec.name: _generate(spec).astype(spec.dtype) for spec in case.inputs}


def write(arrays: Iterable[Array], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for index, values in enumerate(arrays):
        np.save(folder / f"input_{index}.npy", values)
    return folder


def save(case: Case, folder: Path) -> None:
    write(generate(case).values(), folder)


def load(folder: Path) -> list[Array]:
    return [np.load(folder / f"input_{index}.npy") for index in range(len(list(folder.glob("input_*.npy"))))]
