"""Runs ONNX models fast, and shows that the answer is right."""

from . import _openmp as _openmp
from ._core import DeviceTensor, Metadata, Model, Port, RunOptions, __version__
from .benchmarking import Benchmark, bench
from .builder import Expr, GraphBuilder
from .errors import Error, FileError, ModelError, StoppedError, UsageError
from .installation import EXAMPLE_MODEL, BackendInfo, backends, load_plugin
from .loading import load
from .session import Session, StatefulSession
from .tuning import Tuning, tune
from .verifying import Report, Verifier, generate_inputs, verify

__all__ = [
    "EXAMPLE_MODEL",
    "BackendInfo",
    "Benchmark",
    "DeviceTensor",
    "Error",
    "Expr",
    "FileError",
    "GraphBuilder",
    "Metadata",
    "Model",
    "ModelError",
    "Port",
    "Report",
    "RunOptions",
    "Session",
    "StatefulSession",
    "StoppedError",
    "Tuning",
    "UsageError",
    "Verifier",
    "__version__",
    "backends",
    "bench",
    "generate_inputs",
    "load",
    "load_plugin",
    "tune",
    "verify",
]
