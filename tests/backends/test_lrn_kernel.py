import numpy as np
import pytest
from support.checks import onnxruntime_outputs
from support.kernels import check_kernel, fed_channels_last
from support.models import random, single_node

KERNEL = "lrn.highway"


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("shape", "size"), [((2, 70, 13, 11), 5), ((5, 3, 2, 2), 9)])
def test_either_layout(shape, size, channels_last):
    model, feeds = single_node("LRN", [random(*shape) * 20], size=size, alpha=0.02, beta=0.6, bias=2.0)
    check_kernel(KERNEL, fed_channels_last(model) if channels_last else model, feeds, options=["--threads", 2])


def test_huge_values_keep_their_precision():
    x = random(1, 3, 40, 40) * np.float32(1e12)
    squares = np.pad(x.astype(np.float64) ** 2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    expected = x / (1 + (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]) / 8) ** 0.75
    check_kernel(KERNEL, *single_node("LRN", [x], size=3, alpha=0.375), expected.astype(np.float32), rtol=5e-7, atol=0)


def test_nan_stays_within_its_window():
    x = random(1, 9, 2, 2)
    (expected,) = onnxruntime_outputs(*single_node("LRN", [x], size=3))
    x[0, 4, 1, 1] = expected[0, 3:6, 1, 1] = np.nan
    check_kernel(KERNEL, *single_node("LRN", [x], size=3), expected)
