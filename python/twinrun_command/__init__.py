"""Starts the `twinrun` command. It is apart from the package, whose libraries could run out of memory as they load."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent.parent / "twinrun/bin/twinrun", ["twinrun", *sys.argv[1:]])
