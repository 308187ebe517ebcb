"""How a model is compiled. Every function that compiles one takes these as keywords."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypedDict

from . import _core
from .errors import UsageError


class Options(TypedDict, total=False):
    backend: str
    """"cpu" by default. With "opencl,cpu", a node goes to the first that takes it."""
    threads: int
    """For each run. The default, 0, is every core that this process may use."""
    precision: Literal["f32", "i16", "bf16", "f16"]
    config: str | os.PathLike[str] | None
    """A settings file from `tune`."""
    fallback: bool
    """Whether a node that no named backend takes may run on the interpreter."""
    disabled_rewrites: Sequence[str]
    kernels: Mapping[str, str]
    """Forces algorithms, such as {"MatMul": "matmul.openblas"}."""
    seed: int
    backend_options: Mapping[str, str]
    """For plug-ins, such as {"opencl.device": "1"}."""
    max_memory: int
    """Bytes of tensors and packed weights."""
    timeout: float
    """Seconds for compiling, and for each run."""
    reproducible: bool
    """The same bits on any number of threads, in any batch, and on AVX2 and AVX-512."""


DEFAULTS: Options = {
    "backend": "cpu",
    "threads": 0,
    "precision": "f32",
    "config": None,
    "fallback": True,
    "disabled_rewrites": (),
    "kernels": {},
    "seed": 0,
    "backend_options": {},
    "max_memory": 0,
    "timeout": 0,
    "reproducible": False,
}


def completed(options: Options) -> Options:
    for name in options.keys() - DEFAULTS.keys():
        raise UsageError(f"there is no option '{name}'; there are {', '.join(DEFAULTS)}")
    whole = DEFAULTS | options
    if whole["precision"] not in ("f32", "i16", "bf16", "f16"):
        advice = "use f32, i16, bf16 or f16, or tune for int8"
        raise UsageError(f"precision '{whole['precision']}' is not supported; {advice}")
    if isinstance(whole["disabled_rewrites"], str):
        whole["disabled_rewrites"] = [whole["disabled_rewrites"]]
    whole["backend_options"] = {key: str(value) for key, value in whole["backend_options"].items()}
    return whole


def for_core(options: Options) -> _core.SessionOptions:
    return _core.session_options(**completed(options))


def as_flags(options: Options) -> Iterator[str]:
    whole = completed(options)
    for name in ("backend", "threads", "precision", "config", "seed", "max_memory", "timeout"):
        if value := whole.get(name):
            yield f"--{name.replace('_', '-')}={value}"
    yield from () if whole["fallback"] else ["--no-fallback"]
    yield from ["--reproducible"] if whole["reproducible"] else ()
    yield from (f"--disable-rewrite={name}" for name in whole["disabled_rewrites"])
    yield from (f"--kernel={op}={algorithm}" for op, algorithm in whole["kernels"].items())
    yield from (f"--option={key}={value}" for key, value in whole["backend_options"].items())
