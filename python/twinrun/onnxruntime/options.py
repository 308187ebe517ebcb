"""The options of sessions and runs. Those that only steer ONNX Runtime's speed, memory or logs are kept and unused."""

import copy
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .errors import UnsupportedSetting
from .values import OrtValue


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


def entry_of(entries: Mapping[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the {owner} have no entry '{key}'")
    return entries[key]


@dataclass(eq=False)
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
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _denotations: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key, "session's options")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def register_custom_ops_library(self, file: str) -> None:
        """The library is not loaded. A model that uses one of its operators is refused by that operator's name."""

    def has_providers(self) -> bool:
        return False

    def _copy(self) -> "SessionOptions":
        tables = {name: dict(table) for name, table in vars(self).items() if name[0] == "_" and isinstance(table, dict)}
        twin = copy.copy(self)
        vars(twin).update(tables)
        return twin

    def _edits_model(self) -> bool:
        return any([self._dims, self._denotations, self._initializers, self._files, self._weights_folder()])

    def _weights_folder(self) -> str:
        return self._entries.get("session.model_external_initializers_file_folder_path", "")


class RunOptions(_core.RunOptions):
    """Set `terminate` from another thread to end the runs that have these options."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False

    def __init__(self, timeout: float = 0) -> None:
        super().__init__(timeout)
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key, "run's options")

    def add_active_adapter(self, adapter: object) -> None:
        raise UnsupportedSetting("Twinrun takes no LoRA adapters; give their weights as inputs of the run")
