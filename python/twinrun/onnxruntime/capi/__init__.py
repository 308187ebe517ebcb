"""The modules from which programs import ONNX Runtime's exceptions and classes."""

from . import onnxruntime_inference_collection, onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
