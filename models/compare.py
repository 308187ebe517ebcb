"""Measures how far apart two sets of outputs are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

TOLERANCE = 1e-4


def _flatten(value: Any) -> tuple[Any, list[Any]]:
    """Splits a tensor, sequence or map into its structure and its tensors."""
    if isinstance(value, Mapping):
        keys = sorted(value)
        structure, tensors = _flatten([value[key] for key in keys])
        return (keys, structure), tensors
    if isinstance(value, list):
        parts = [_flatten(item) for item in value]
        return [structure for structure, _ in parts], [tensor for _, tensors in parts for tensor in tensors]
    tensor = np.asarray(value)
    return (tensor.shape, tensor.dtype.kind), [tensor.ravel()]


def relative_rms_error(got: Any, expected: Any) -> float:
    """The RMS of the difference over that of `expected`.

    Infinite if the structures or shapes differ, or if integers, strings, infinities or NaNs do not match exactly.
    """
    got_structure, got_tensors = _flatten(got)
    expected_structure, expected_tensors = _flatten(expected)
    if got_structure != expected_structure:
        return math.inf
    if not expected_tensors:
        return 0.0
    ours, theirs = np.concatenate(got_tensors), np.concatenate(expected_tensors)
    if theirs.dtype.kind != "f":
        return 0.0 if np.array_equal(ours, theirs) else math.inf
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return math.inf
    reference = theirs[finite].astype(np.float64)
    difference, scale = float(np.linalg.norm(ours[finite] - reference)), float(np.linalg.norm(reference))
    if scale == 0:
        return math.inf if difference else 0.0
    return difference / scale


def worst_error(got: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest relative RMS error among a model's outputs."""
    if len(got) != len(expected):
        return math.inf
    return max(map(relative_rms_error, got, expected))
