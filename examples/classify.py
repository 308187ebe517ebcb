"""Reads handwritten digits with the embedded model, and checks the answer against the interpreter."""

import sys

import numpy as np

import twinrun

images = np.load(twinrun.EXAMPLE_MODEL.parent / "samples/input_0.npy")

session = twinrun.Session(twinrun.EXAMPLE_MODEL)
digits, probabilities = session.run(None, {"image": images})
print("digits:", *digits)

report = twinrun.verify(twinrun.EXAMPLE_MODEL, {"image": images})
print(report)
sys.exit(0 if report.ok else 1)
