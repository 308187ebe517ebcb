"""OrtValue: an array, a list of them, a dict or nothing, in the processor's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._values import Array, numpy_type, onnx_type
from .environment import require_host
from .errors import InvalidInput
from .ports import element_name

Buffers = dict[str, Array] | None
"""The arrays that some outputs are written into."""


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """Takes NumPy's types, and ONNX's numbers for them."""
    return numpy_type(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def type_text(value: Any) -> str:
    if isinstance(value, list):
        return f"seq({type_text(value[0]) if value else 'tensor(undefined)'})"
    if isinstance(value, dict):
        keys = "string" if any(isinstance(key, str) for key in value) else "int64"
        return f"map({keys},tensor(float))"
    return f"tensor({element_name(onnx_type(value.dtype, 'the value'))})"


class OrtValue:
    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """It shares the memory of a dense array."""
        require_host(device_type)
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same bits, as another type."""
        return cls(np.require(data, requirements="C").view(numpy_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> OrtValue:
        require_host(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(item, np.ndarray) for item in self._content)

    def is_sparse_tensor(self) -> bool:
        return False

    def device_name(self) -> str:
        return "cpu"

    def data_type(self) -> str:
        return type_text(self._content)

    def _array(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise InvalidInput("the OrtValue holds no tensor")
        return self._content

    def numpy(self) -> Array:
        # A KV cache stays a strided view for as long as only runs look at it.
        if not self._array().flags.c_contiguous:
            self._content = np.ascontiguousarray(self._content)
        return self._array()

    def shape(self) -> list[int]:
        return list(self._array().shape)

    def element_type(self) -> int:
        return onnx_type(self._array().dtype, "the value")

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array().nbytes

    def update_inplace(self, data: Array | OrtValue) -> None:
        own, given = self.numpy(), np.asarray(data)
        if (own.dtype, own.size) != (given.dtype, given.size):
            raise InvalidInput(
                f"the OrtValue is {own.dtype}{list(own.shape)}, but is given {given.dtype}{list(given.shape)}"
            )
        own[...] = given.reshape(own.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._content if isinstance(value, OrtValue) else value
