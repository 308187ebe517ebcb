"""What ONNX Runtime's extension module has: the exceptions, the classes, and routines for its quantization tools."""

import sys
from typing import Any

from .. import errors
from ..stand_in import OWN_NAME, real_extension


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [
            *(name for name, value in vars(errors).items() if isinstance(value, type)),
            *sys.modules[OWN_NAME].__all__,
        ]
    for module in () if name.startswith("__") else (errors, sys.modules[OWN_NAME]):
        if hasattr(module, name):
            return getattr(module, name)
    if name.startswith("quantize_") and hasattr(real_extension(), name):
        return getattr(real_extension(), name)
    raise AttributeError(f"Twinrun has no onnxruntime.capi.{name}")
