import os
import sys

from support.command import BIN, DIGITS, ROOT, call


def check_classify(project):
    environment = os.environ | {"PYTHONPATH": str(BIN.parent / "python")}
    printed = call(sys.executable, project / "examples/classify.py", cwd=DIGITS, env=environment)
    assert printed.splitlines()[0].split()[1:] == (DIGITS / "samples/labels.txt").read_text().split()


def test_classify_reads_the_samples():
    check_classify(ROOT)


def test_so_does_the_released_one(released):
    check_classify(released)
