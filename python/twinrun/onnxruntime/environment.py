"""What ONNX Runtime sets for a whole process. Twinrun has no arenas to share and sends nothing, so most is moot."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import _core
from .errors import UnsupportedSetting

CPU = "CPUExecutionProvider"


@dataclass
class Defaults:
    seed: int = 0
    shared_threads: int = 0
    """For sessions without threads of their own."""


defaults = Defaults()


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this is."""
    return "1.32.0"


def get_build_info() -> str:
    return f"Twinrun {_core.__version__}, in the place of ONNX Runtime {get_version_string()}"


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedSetting(f"there is no device '{device_type}'; values are in the memory of the 'cpu'")


def set_seed(seed: int) -> None:
    defaults.seed = seed % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    defaults.shared_threads = intra_op_num_threads


def without_effect(*arguments: Any, **keywords: Any) -> None:
    """Accepted, and of no effect on results."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = without_effect
set_default_logger_severity = set_default_logger_verbosity = without_effect
create_and_register_allocator = create_and_register_allocator_v2 = without_effect


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        self.settings = settings


class OrtDevice:
    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_host(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return 0
