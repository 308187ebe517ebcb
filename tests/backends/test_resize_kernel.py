import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.checks import plan_of
from support.kernels import check_kernel, fed_channels_last
from support.models import ints, random, single_node

KERNEL = "resize.highway"


def resize(x, sizes, **attributes):
    return single_node("Resize", [x, None, None, ints(*sizes)], constants=[3], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("channels", "channels_last"), [(19, False), (19, True), (3, True)])
def test_images_in_either_layout(mode, channels, channels_last):
    model, feeds = resize(random(2, channels, 31, 23), (2, channels, 18, 70), mode=mode)
    if channels_last:
        assert [step["op"] for step in plan_of(fed_channels_last(model))][1:3] == ["AveragePool", "Resize"]
    check_kernel(KERNEL, model, feeds, atol=2e-5, options=["--threads", 2])


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "cubic", "exclude_outside": 1},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ],
)
def test_filters(attributes):
    check_kernel(KERNEL, *resize(random(1, 2, 40, 9), (1, 2, 11, 20), **attributes), atol=2e-5)


def test_every_axis_at_once():
    model, feeds = resize(random(2, 5, 4, 9), (3, 2, 7, 20), mode="linear")
    check_kernel(KERNEL, fed_channels_last(model), feeds, ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.int32, np.int64])
def test_nearest_moves_elements_of_any_width(dtype):
    x = random(3, 5, 9, dtype=dtype, low=0, high=200)
    model, feeds = single_node("Upsample", [x], opset=7, scales=[1.0, 2.0, 3.0])
    check_kernel(KERNEL, model, feeds, x.repeat(2, 1).repeat(3, 2), rtol=0, atol=0)


def test_sizes_that_change_from_run_to_run():
    model, _ = single_node("Resize", [random(1, 2, 4, 4), None, None, ints(1, 1, 1, 1)], mode="linear")
    feeds = [{"x0": random(1, 2, 4, 4), "x3": ints(1, 2, *size)} for size in [(8, 8), (4, 4), (3, 9)]]
    check_kernel(KERNEL, model, feeds)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_sample_without_weight_spreads_no_nan(mode):
    x = random(5, 33)
    x[1::2] = np.nan
    x[:, 1::2] = np.inf
    model, feeds = resize(x, (3, 17), mode=mode, coordinate_transformation_mode="align_corners")
    check_kernel(KERNEL, model, feeds, x[::2, ::2])
