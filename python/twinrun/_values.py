"""The values that the extension does not convert by itself: strings, narrow types, containers, and untidy arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from .errors import UsageError

Array = NDArray[Any]
Feed = Mapping[str, Any]

# NumPy's and ml_dtypes' names, in the order of ONNX's numbers.
NAMES = """undefined float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn
    float8_e8m0fnu uint2 int2""".split()  # noqa: SIM905
STRING = NAMES.index("object")
# ONNX packs these, and NumPy gives each element a byte.
PACKED_BITS = {"uint4": 4, "int4": 4, "float4_e2m1fn": 4, "uint2": 2, "int2": 2}


def numpy_type(number: int) -> np.dtype[Any]:
    if number >= NAMES.index("bfloat16"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, NAMES[number]))
    return np.dtype(NAMES[number])


def onnx_type(dtype: DTypeLike, name: str) -> int:
    dtype = np.dtype(dtype)
    if dtype.kind in "OSTU":
        return STRING
    if dtype.name not in NAMES:
        raise UsageError(f"'{name}' is {dtype.name}, which is not one of ONNX's types")
    return NAMES.index(dtype.name)


def as_dict(feed: Feed) -> dict[str, Any]:
    if not isinstance(feed, Mapping):
        raise UsageError(f"the inputs are a {type(feed).__name__}; expected a dict from their names to arrays")
    return dict(feed)


def as_array(given: Any, name: str, wanted: int) -> Array:
    """An array keeps its type. Python's own numbers and lists have none, and take the one that is `wanted`."""
    try:
        if hasattr(given, "__array__") or isinstance(given, memoryview):
            return np.asarray(given)
        if hasattr(given, "__dlpack__"):
            return np.from_dlpack(given)
        array = np.array(given, numpy_type(wanted) if wanted else None)
        if array.dtype.kind in "iub" and not np.array_equal(array, given):
            raise ValueError(f"it does not fit in {array.dtype}")
    except (TypeError, ValueError, OverflowError, RuntimeError, BufferError) as error:
        raise UsageError(f"the input '{name}' cannot be read as an array: {error}") from error
    return array


def to_tensor(array: Array, name: str) -> _core.Value:
    number = onnx_type(array.dtype, name)
    if number == STRING:
        return _core.Value.of_strings(array.shape, array.ravel().tolist())
    dense = np.require(
        array, array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else array.dtype, ["C", "A"]
    )
    data = dense.reshape(-1).view(np.uint8)
    if bits := PACKED_BITS.get(array.dtype.name):
        data = np.packbits(np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")
    return _core.Value.of_bytes(number, array.shape, data)


def to_value(given: Any, name: str, kind: str, wanted: int) -> _core.Value:
    if type(given) is np.ndarray:
        return to_tensor(given, name)
    if isinstance(given, Mapping):
        keys = to_tensor(as_array(list(given), name, 0 if given else NAMES.index("int64")), name)
        return _core.Value.of_map(keys, to_tensor(as_array(list(given.values()), name, wanted), name))
    if kind == "sequence" and isinstance(given, list | tuple):
        return _core.Value.of_items([to_value(item, name, "tensor", wanted) for item in given], wanted)
    return to_tensor(as_array(given, name, wanted), name)


def from_bytes(number: int, shape: list[int], data: Array) -> Array:
    if bits := PACKED_BITS.get(NAMES[number]):
        each = np.unpackbits(data, count=bits * math.prod(shape), bitorder="little").reshape(-1, bits)
        data = np.packbits(each, axis=1, bitorder="little")
    return data.view(numpy_type(number)).reshape(shape)


def from_strings(shape: list[int], strings: list[str]) -> Array:
    return np.array(strings, object).reshape(shape)
