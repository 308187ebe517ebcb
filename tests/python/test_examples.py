import os
import subprocess
import sys

from support.command import BIN, DIGITS, ROOT


def test_classify_reads_the_samples():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/classify.py"],
        cwd=DIGITS,
        env=os.environ | {"PYTHONPATH": str(BIN.parent / "python")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[0].split()[1:] == (DIGITS / "samples/labels.txt").read_text().split()
