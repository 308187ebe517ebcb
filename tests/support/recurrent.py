"""Inputs for RNN, GRU and LSTM."""

import numpy as np
from support.models import random

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def output_count(op):
    return 3 if op == "LSTM" else 2


def recurrent_inputs(op, *, steps=4, batch=3, hidden=5, directions=1, lengths=None):
    """Every input but the peepholes, with the steps on the first axis."""
    rows = GATES[op] * hidden
    weights = [random(directions, rows, depth) / depth**0.5 for depth in (6, hidden)]
    states = [random(directions, batch, hidden, seed=seed) for seed in range(1, output_count(op))]
    lengths = None if lengths is None else np.array(lengths, np.int32)
    return [random(steps, batch, 6), *weights, random(directions, 2 * rows), lengths, *states]
