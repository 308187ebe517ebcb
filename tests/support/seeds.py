"""With TWINRUN_SEEDS set, keeps the small files that tests have made for the command, as seeds for tests/fuzzers."""

import hashlib
import os
import tempfile
from pathlib import Path

MOST_BYTES = 8192


def targets_for(file, data):
    if file.suffix in (".npy", ".npz"):
        return ["npy"]
    if b"twinrun-settings" in data:
        return ["settings"]
    if file.suffix in (".onnx", ".json", ".onnxtxt", ".textproto"):
        return ["ngraph" if data.lstrip().startswith(b"[") else "onnx", "run"]
    return []


def keep_seeds(arguments):
    if "TWINRUN_SEEDS" not in os.environ:
        return
    paths = [path for path in arguments if isinstance(path, Path) and path.is_relative_to(tempfile.gettempdir())]
    for file in (file for path in paths for file in (path.iterdir() if path.is_dir() else [path])):
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            data = file.read_bytes()
            for target in targets_for(file, data):
                (folder := Path(os.environ["TWINRUN_SEEDS"], target)).mkdir(parents=True, exist_ok=True)
                (folder / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)
