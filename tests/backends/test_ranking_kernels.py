import numpy as np
import pytest
from support.kernels import check_kernel, fed_channels_last
from support.models import ints, random, single_node


def with_ties(*shape):
    """Both zeros are among the values."""
    return np.round(random(*shape) * 40)


def with_nans(*shape):
    x = with_ties(*shape)
    x[random(*shape, seed=1) > 0.997] = np.nan
    x[random(*shape, seed=2) > 0.998] = np.inf
    x[random(*shape, seed=3) > 0.998] = -np.inf
    return x


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("shape", "axis", "k"), [((9, 5000), -1, 7), ((2, 600, 3), 1, 600), ((4, 3), 0, 1)])
def test_top_k_keeps_the_first_of_equal_elements(shape, axis, k, largest):
    model, feeds = single_node("TopK", [with_ties(*shape), ints(k)], outputs=2, axis=axis, largest=largest)
    check_kernel("topk.highway", model, feeds, rtol=0, atol=0, options=["--threads", 2])


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_ranks_nan_above_infinity(largest):
    x = with_nans(3, 2000)
    keys = np.nan_to_num(x, nan=2000, posinf=1000, neginf=-1000)
    indices = np.argsort(-keys if largest else keys, kind="stable")[:, :9]
    model, feeds = single_node("TopK", [x, ints(9)], constants=[1], outputs=2, largest=largest)
    check_kernel("topk.highway", model, feeds, [np.take_along_axis(x, indices, 1), indices], rtol=0, atol=0)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize(("axis", "channels_last"), [(1, False), (1, True), (2, False), (2, True)])
def test_arg_extremes_with_ties(op, last, axis, channels_last):
    model, feeds = single_node(op, [with_ties(2, 30, 700)], axis=axis, select_last_index=last, keepdims=last)
    check_kernel("argmax.highway", fed_channels_last(model) if channels_last else model, feeds, rtol=0, atol=0)


@pytest.mark.parametrize(("op", "search"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_nan_is_the_extreme(op, search, axis):
    x = with_nans(40, 600)
    check_kernel("argmax.highway", *single_node(op, [x], axis=axis, keepdims=0), search(x, axis), rtol=0, atol=0)
