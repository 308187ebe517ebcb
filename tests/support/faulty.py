"""Runs the command with the backend of tests/support/faulty_main.cpp."""

import numpy as np
from support.command import twinrun_json


def with_inputs(folder, *arrays):
    for index, array in enumerate(arrays):
        np.save(folder / f"input_{index}.npy", array)
    return "--input-dir", folder


def faulty(node, *args, fault="scale", rewrite="", factor=None, runs="", env=None, run=twinrun_json, **options):
    environment = {
        "TWINRUN_FAULTY_NODE": node or "",
        "TWINRUN_FAULT": fault,
        "TWINRUN_FAULTY_REWRITE": rewrite,
        "TWINRUN_FAULTY_RUNS": runs,
        **({} if factor is None else {"TWINRUN_FAULT_FACTOR": str(factor)}),
        **(env or {}),
    }
    return run(*args, "--backend", "faulty", program="twinrun-faulty", env=environment, **options)
