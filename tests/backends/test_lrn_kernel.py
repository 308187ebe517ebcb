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


def test_nan_stays_within_its_window():
    x = random(1, 9, 2, 2)
    (expected,) = onnxruntime_outputs(*single_node("LRN", [x], size=3))
    x[0, 4, 1, 1] = expected[0, 3:6, 1, 1] = np.nan
    check_kernel(KERNEL, *single_node("LRN", [x], size=3), expected)
