"""Runs the built twinrun command, and finds the data that tests read."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.seeds import keep_seeds

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TWINRUN_BUILD", ROOT / "build/release")) / "bin"
SHARED = Path(os.environ.get("TWINRUN_SHARED", ROOT.parent / "shared"))
DIGITS = ROOT / "models/digits"
EMULATOR = [os.environ["TWINRUN_EMULATOR"]] if "TWINRUN_EMULATOR" in os.environ else []
BACKENDS = ["interpreter", "cpu"]


def twinrun(*args, status=0, program="twinrun", env=None, cwd=None):
    """Runs the command and checks its exit status; None accepts 0 and 1."""
    # Tests run side by side, so idle workers must not spin on a core that another test needs.
    environment = {**os.environ, "OMP_WAIT_POLICY": "passive", **(env or {})}
    command = [*EMULATOR, BIN / program, *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, cwd=cwd, timeout=1200
    )
    keep_seeds(args)
    assert done.returncode in ((0, 1) if status is None else (status,)), done.stdout + done.stderr
    return done


def call(*command, **options):
    """The output of another program, which must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cmake_build(source, prefix, *options):
    """Builds a project against an installation, and returns its build folder."""
    build = source.with_name(f"{source.name}-build")
    call("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", build, *options)
    return build


def twinrun_json(*args, **options):
    return json.loads(twinrun(*args, "--json", **options).stdout)


def refusal(*args):
    """The one line with which the command refuses."""
    (line,) = twinrun(*args, status=2).stderr.splitlines()
    return line


def shared_folder(name):
    """A folder of the data that is kept outside the project. Skips the test without it, except in CI."""
    folder = SHARED / name
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{folder} is absent; set TWINRUN_SHARED")
    return folder


def cpu_details():
    """What `twinrun backends` says of the processor."""
    return next(each["details"] for each in twinrun_json("backends")["backends"] if each["name"] == "cpu")
