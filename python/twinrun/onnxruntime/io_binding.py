"""Inputs and outputs that stay bound from run to run."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._values import Array
from ..errors import Error, UsageError
from .environment import require_host
from .errors import InvalidInput, translated
from .options import RunOptions
from .values import OrtValue, dtype_of, unwrapped

if TYPE_CHECKING:
    from .session import InferenceSession


class BindingFailed(InvalidInput, RuntimeError):
    """ONNX Runtime raises RuntimeError for all that goes wrong with a binding."""


def array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int], name: str) -> Array:
    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or dtype.kind in "SU":
        raise BindingFailed(f"'{name}' holds strings, which cannot be bound by their address")
    if size == 0:
        return np.empty(shape, dtype)
    if not address or min(shape, default=0) < 0:
        raise BindingFailed(f"'{name}' is bound to no memory")
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # None where the run makes the memory.
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = unwrapped(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self._inputs[name] = array_at(buffer_ptr, element_type, shape, name)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_host(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise BindingFailed(f"the buffer for '{name}' needs an element_type and a shape")
        else:
            self._buffers[name] = OrtValue(array_at(buffer_ptr, element_type, shape, name))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return [buffer or self._results.get(name, OrtValue(None)) for name, buffer in self._buffers.items()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            each.numpy().copy() if each.is_tensor() else copy.deepcopy(unwrapped(each)) for each in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run has nothing pending when it returns."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._buffers:
            raise BindingFailed("no output is bound")
        buffers = {name: buffer.numpy() for name, buffer in self._buffers.items() if buffer is not None}
        if read_only := [name for name, array in buffers.items() if not array.flags.writeable]:
            raise BindingFailed(f"the buffer for '{read_only[0]}' is read-only")
        try:
            results = self._session._run_on_plan(list(self._buffers), self._inputs, run_options, buffers)
        except UsageError as error:
            raise BindingFailed(*error.args) from None
        except Error as error:
            raise translated(error) from None
        for name, result in zip(self._buffers, results, strict=True):
            if name not in buffers:
                self._results[name] = OrtValue(result)
            elif not np.may_share_memory(buffers[name], result):  # It holds strings, or is not dense.
                buffers[name][...] = result
