"""`twinrun exec` puts the folder above first on PYTHONPATH. The module replaces itself with twinrun.onnxruntime."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path

SETTINGS = json.loads(os.environ.get("TWINRUN_EXEC", "{}"))


def import_twinrun() -> None:
    """The command's own package, without those beside it, if it is for this Python; or else this Python's own."""
    package = Path(SETTINGS.get("package", os.devnull))
    fits = any((package / f"_core{suffix}").exists() for suffix in importlib.machinery.EXTENSION_SUFFIXES)
    if "twinrun" in sys.modules:
        return
    spec = importlib.util.spec_from_file_location("twinrun", package / "__init__.py") if fits else None
    if spec is not None and spec.loader is not None:
        sys.modules["twinrun"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["twinrun"])
    elif importlib.util.find_spec("twinrun") is None:
        # An ImportError would let the program go on without ONNX Runtime, and so without a check.
        raise RuntimeError(
            f"twinrun exec needs the package twinrun for this Python; install it with {sys.executable} -m pip"
        )


with contextlib.suppress(KeyError, OSError):
    Path(SETTINGS["reached"]).mkdir()
import_twinrun()
sys.modules[__name__] = importlib.import_module("twinrun.onnxruntime")
sys.modules[__name__].install()
