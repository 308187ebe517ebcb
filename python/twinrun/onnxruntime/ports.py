"""Types, as ONNX Runtime spells them."""

from dataclasses import dataclass, field

from .. import _core
from .._values import NAMES

TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def element_name(onnx_type: int) -> str:
    return TYPE_NAMES.get(NAMES[onnx_type], NAMES[onnx_type].replace("_", ""))


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


def node_arg(port: _core.Port) -> NodeArg:
    text = f"tensor({element_name(port.onnx_type)})"
    if port.kind == "map" or port.onnx_key_type:
        text = f"map({element_name(port.onnx_key_type)},{text})"
    if port.kind == "sequence":
        text = f"seq({text})"
    return NodeArg(port.name, f"optional({text})" if port.optional else text, port.shape or [])
