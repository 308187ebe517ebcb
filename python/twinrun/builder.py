"""Builds a model in code: `graph.op("Relu", x @ w + b)`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._values import numpy_type, onnx_type


def caller() -> tuple[str, int]:
    """Errors start with this place, and nodes are named after it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def binary(op: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return lambda self, other: self.graph.op(op, self, other), lambda self, other: self.graph.op(op, other, self)


class Expr:
    """A value in a graph that is being built."""

    # So that NumPy leaves `array + expr` to this class.
    __array_ufunc__ = None

    def __init__(self, graph: GraphBuilder, value: _core.Expr) -> None:
        self.graph, self._value = graph, value
        self.dtype = numpy_type(value.port.onnx_type) if value.port.onnx_type else None
        self.shape = value.port.shape

    __add__, __radd__ = binary("Add")
    __sub__, __rsub__ = binary("Sub")
    __mul__, __rmul__ = binary("Mul")
    __truediv__, __rtruediv__ = binary("Div")
    __pow__, __rpow__ = binary("Pow")
    __matmul__, __rmatmul__ = binary("MatMul")

    def __neg__(self) -> Expr:
        return self.graph.op("Neg", self)

    def __repr__(self) -> str:
        return f"Expr({self.dtype}, {self.shape})"


def as_attribute(value: Any) -> Any:
    if isinstance(value, type | np.dtype):
        return onnx_type(value, "the attribute")
    return value.item() if isinstance(value, np.generic) else value


class GraphBuilder:
    """Each operator is checked as it is added. The graph stays usable after an error."""

    def __init__(self) -> None:
        self._graph = _core.GraphBuilder()

    def input(self, name: str, shape: Sequence[int | str], dtype: DTypeLike = np.float32) -> Expr:
        """An axis with a name has a length that each run decides."""
        return Expr(self, self._graph.input(name, shape, onnx_type(dtype, name), caller()))

    def constant(self, value: Any) -> Expr:
        return Expr(self, self._graph.constant(value, caller()))

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Expr:
        """The first output of an operator of ONNX's newest opset, or of "domain::Name".

        An input is an Expr, an array, a list, None for one that is left out, or a number, which takes the type that the
        other inputs call for.
        """
        return self.op_outputs(name, 1, *inputs, **attributes)[0]

    def op_outputs(self, name: str, count: int, /, *inputs: Any, **attributes: Any) -> list[Expr]:
        operands = [given._value if isinstance(given, Expr) else given for given in inputs]
        settings = {key: as_attribute(value) for key, value in attributes.items()}
        return [Expr(self, value) for value in self._graph.op(name, count, operands, settings, caller())]

    def build(self, outputs: Mapping[str, Expr]) -> _core.Model:
        """A model with every input so far, and the nodes that these named outputs need."""
        return self._graph.build([(name, expr._value) for name, expr in outputs.items()], caller())
