"""ONNX Runtime's Python interface: `import twinrun.onnxruntime as ort`. What cannot be honoured warns by name."""

import copy
import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from . import _core
from ._core import Metadata as ModelMetadata
from ._core import __version__ as __version__
from ._values import NAMES, Feed
from .errors import UsageError
from .loading import Source, anchored, load_with
from .options import Options, for_core

CPU = "CPUExecutionProvider"
Provider = str | tuple[str, Mapping[str, Any]]
TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def warn(what: str, instead: str = "") -> None:
    warnings.warn(f"Twinrun ignores {what}{instead}", stacklevel=4)


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _requests: list[str] = field(default_factory=list, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._requests.append(f"add_free_dimension_override_by_name({name!r}, {size})")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._requests.append(f"add_free_dimension_override_by_denotation({denotation!r}, {size})")

    def register_custom_ops_library(self, file: str) -> None:
        self._requests.append(f"register_custom_ops_library({file!r})")

    def _ignored(self) -> list[str]:
        # Twinrun is deterministic and silent, and runs one operator at a time, whatever these say.
        kept = {"intra_op_num_threads", "use_deterministic_compute", "logid", "_entries", "_requests"}
        if self.inter_op_num_threads == 1:
            kept.add("inter_op_num_threads")
        if self.log_severity_level >= 2:
            kept.add("log_severity_level")
        if self.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL:
            kept.add("graph_optimization_level")
        changed = [f.name for f in fields(self) if f.name not in kept and getattr(self, f.name) != f.default]
        return [*changed, *(f"add_session_config_entry({key!r})" for key in self._entries), *self._requests]


class RunOptions(_core.RunOptions):
    """Set `terminate` from another thread to end the runs that have these options."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        warnings.warn(f"Twinrun ignores add_run_config_entry({key!r})", stacklevel=2)


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def node_arg(port: _core.Port) -> NodeArg:
    element = NAMES[port.onnx_type]
    text = f"tensor({TYPE_NAMES.get(element, element.replace('_', ''))})"
    text = {"tensor": text, "sequence": f"seq({text})", "map": f"map({text})"}[port.kind]
    return NodeArg(port.name, f"optional({text})" if port.optional else text, port.shape or [])


def uses_symbols_loosely(ports: Sequence[_core.Port], feed: Feed) -> bool:
    sizes: dict[str, int] = {}
    return any(
        isinstance(symbol, str) and sizes.setdefault(symbol, size) != size
        for port in ports
        for symbol, size in zip(port.shape or [], getattr(feed.get(port.name), "shape", ()), strict=False)
    )


def allows_variants(model: _core.Model) -> bool:
    symbols = [size for port in model.inputs for size in port.shape or [] if isinstance(size, str)]
    return bool(model.stored_inputs) or len(set(symbols)) < len(symbols)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._source = anchored(path_or_bytes)
        self._settings = copy.deepcopy(sess_options) or SessionOptions()
        self._warn_of(kwargs)
        self._check_providers(providers, provider_options)
        self._options: Options = {"threads": self._settings.intra_op_num_threads}
        if self._settings.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL:
            self._options["disabled_rewrites"] = ["all"]
        model = load_with(path_or_bytes, _core.load_options(reloadable=True))
        self._metadata = model.metadata
        # A run may need another plan, and by then the files may have changed. Else the weights go as they are packed.
        self._model = model if allows_variants(model) else None
        takes_model = self._model is None and model is not path_or_bytes
        self._session = _core.compile(model, for_core(self._options), takes_model)
        self._run = self._session.run
        self._variant: tuple[tuple[list[str], bool], _core.Session] | None = None

    def _warn_of(self, keywords: Mapping[str, Any]) -> None:
        for name in self._settings._ignored():
            warn(f"SessionOptions.{name}")
        for name in keywords:
            warn(f"the keyword {name}")

    def _check_providers(
        self, providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
    ) -> None:
        keys = [key for settings in options or () for key in settings]
        for provider in providers or ():
            name, settings = (provider, {}) if isinstance(provider, str) else provider
            keys += settings
            if name != CPU:
                warn(f"the provider {name}", ", and runs on the processor")
        for key in keys:
            warn(f"the provider option {key}")

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        try:
            return self._run(output_names, input_feed, run_options)
        except UsageError:
            if not isinstance(input_feed, Mapping) or (lenient := self._lenient_session(input_feed)) is None:
                raise
        return lenient.run(output_names, input_feed, run_options)

    def _lenient_session(self, feed: Feed) -> _core.Session | None:
        """A run that replaces a stored input, or gives axes of one name two lengths, needs a plan of its own."""
        names = sorted(feed.keys() - {port.name for port in self._session.inputs}, key=str)
        needs = names, uses_symbols_loosely(self._session.inputs, feed)
        if self._model is None or not any(needs) or not all(isinstance(name, str) for name in names):
            return None
        variant = self._variant
        if variant is None or variant[0] != needs:
            session = _core.compile(
                _core.reload(self._model, _core.load_options(*needs)), for_core(self._options), True
            )
            self._variant = variant = needs, session
        return variant[1]

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(port) for port in self._session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(port) for port in self._session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._settings)

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no second provider to fall back to."""

    def __reduce__(self) -> tuple[type["InferenceSession"], tuple[Source, SessionOptions]]:
        return InferenceSession, (self._source, self._settings)


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    if severity < 2:
        warnings.warn("Twinrun ignores set_default_logger_severity; set TWINRUN_LOG=info or debug", stacklevel=2)
