"""The same inputs give the same bits, whatever the session has run before."""

import numpy as np
import pytest
from support.models import parse, random

import twinrun

IMAGE, ROWS = "float[1,24,H,W] x", "float[H,W,24] x"
CORES = {
    "conv.onednn": (IMAGE, "Conv<pads=[1,1,1,1]>", (24, 24, 3, 3)),
    "conv.direct": (IMAGE, "Conv<pads=[1,1,1,1]>", (24, 24, 3, 3)),
    "conv.winograd4": (IMAGE, "Conv<pads=[1,1,1,1]>", (24, 24, 3, 3)),
    "conv.winograd2": (IMAGE, "Conv<pads=[1,1,1,1]>", (24, 24, 3, 3)),
    "conv.depthwise": (IMAGE, "Conv<group=24, pads=[1,1,1,1]>", (24, 1, 3, 3)),
    "matmul.onednn": (ROWS, "MatMul", (24, 40)),
    "matmul.packed": (ROWS, "MatMul", (24, 40)),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("tail", ["y = Gelu(c)", "y = HardSwish(c)", "s = Sigmoid(c) y = Mul(c, s)", "y = Relu(c)"])
@pytest.mark.parametrize("kernel", CORES)
def test_earlier_runs_change_no_bit(kernel, tail, threads):
    declared, core, weights = CORES[kernel]
    model = parse(f"({declared}) => (y) {{ c = {core}(x, w) {tail} }}", w=random(*weights))
    session = twinrun.Session(model, threads=threads, kernels={core.split("<")[0]: kernel})

    def data(height, width):
        return random(1, 24, height, width) if declared == IMAGE else random(height, width, 24)

    (first,) = session.run(None, {"x": data(21, 19)})
    for size in [(21, 19), (40, 33), (1, 2)]:
        for odd in [np.nan, np.inf, 1e37, 1e-42]:
            x = data(*size)
            x.flat[::7] = odd
            session.run(None, {"x": x})
            assert session.run(None, {"x": data(21, 19)})[0].tobytes() == first.tobytes(), (size, odd)
