"""Makes `import onnxruntime` give this package."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from ..errors import UsageError
from ..installation import STAND_IN_FOLDER

NAME = "onnxruntime"
OWN_NAME = "twinrun.onnxruntime"
# Any other submodule, such as `quantization`, is plain Python that the real package may lend.
SERVED = {
    NAME: OWN_NAME,
    f"{NAME}.backend": "twinrun.backend",
    f"{NAME}.capi": f"{OWN_NAME}.capi",
    f"{NAME}.capi._pybind_state": f"{OWN_NAME}.capi.onnxruntime_pybind11_state",
    f"{NAME}.capi.onnxruntime_pybind11_state": f"{OWN_NAME}.capi.onnxruntime_pybind11_state",
    f"{NAME}.capi.onnxruntime_inference_collection": f"{OWN_NAME}.capi.onnxruntime_inference_collection",
}
SUBMODULES = {"backend", "datasets", "quantization", "tools", "transformers"}


def real_package() -> Path | None:
    folders = (Path(entry, NAME) for entry in sys.path)
    return next((folder for folder in folders if (folder / "capi/_pybind_state.py").exists()), None)


@functools.cache
def real_extension() -> ModuleType | None:
    package = real_package()
    for file in package.glob("capi/onnxruntime_pybind11_state*.so") if package else ():
        spec = importlib.util.spec_from_file_location("onnxruntime_pybind11_state", file)
        if spec is not None and spec.loader is not None:
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return None


def submodule(name: str) -> ModuleType:
    """For `from onnxruntime import NAME`, which Python would look for under this package's own name."""
    if (
        name in SUBMODULES
        and sys.modules.get(NAME) is sys.modules[OWN_NAME]
        and importlib.util.find_spec(f"{NAME}.{name}")
    ):
        return importlib.import_module(f"{NAME}.{name}")
    raise AttributeError(f"Twinrun has no {NAME}.{name}")


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in SERVED:
            spec = importlib.machinery.ModuleSpec(name, self)
            spec.submodule_search_locations = [str(STAND_IN_FOLDER / NAME)] if name == NAME else None
            return spec
        parent = name.rpartition(".")[0]
        if parent not in (NAME, f"{NAME}.capi"):
            return None
        package = real_package()
        folders = [str(package.parent.joinpath(*parent.split(".")))] if package else []
        return importlib.machinery.PathFinder.find_spec(name, folders)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(SERVED[module.__name__])


def install() -> None:
    """From now on `import onnxruntime` gives Twinrun, in this process. Call it before anything imports that."""
    imported = sys.modules.get(NAME)
    if imported is not None and imported.__name__ != OWN_NAME:
        raise UsageError(f"{NAME} has been imported already; call install() before that, or use `twinrun exec`")
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, Finder())
    # onnxruntime-genai looks for the C library through this. Imports go by `__path__`.
    if (spec := sys.modules[OWN_NAME].__spec__) is not None:
        spec.submodule_search_locations = [str(STAND_IN_FOLDER / NAME)]
    # For programs that ask importlib.metadata whether it is installed.
    sys.path.append(str(STAND_IN_FOLDER))
