"""ONNX's element types, as NumPy has them."""

import numpy as np
from onnx import TensorProto, helper

ALL_TYPES = [number for number in TensorProto.DataType.values() if number != TensorProto.UNDEFINED]


def type_name(number):
    return TensorProto.DataType.Name(number).lower()


def sample(number, *shape):
    """Small values of any element type, in a seeded order."""
    counts = np.random.default_rng(number).permutation(int(np.prod(shape))).reshape(shape)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    if number == TensorProto.STRING:
        return np.char.add("é", counts.astype(str)).astype(object)
    if number == TensorProto.BOOL:
        return np.asarray(counts % 2 == 0)
    return np.asarray(counts * (1 + 2j) + 1 if dtype.kind == "c" else counts + 1).astype(dtype)
