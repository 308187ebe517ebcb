"""What ONNX Runtime's extension module has: the exceptions, the classes, and routines for its quantization tools."""

import functools
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

from .. import errors
from ..stand_in import OWN_NAME, real_package


@functools.cache
def real_extension() -> ModuleType | None:
    package = real_package()
    for file in package.glob("capi/onnxruntime_pybind11_state*.so") if package else ():
        if spec := importlib.util.spec_from_file_location("onnxruntime_pybind11_state", file):
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            return importlib.util.module_from_spec(spec)
    return None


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
