import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import ints, random, single_node


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "corners"), [("bilinear", 0), ("nearest", 1), ("bicubic", 0), ("bicubic", 1)])
def test_grid_sample_far_outside_with_the_names_of_opset_16(mode, corners, padding):
    inputs = [random(2, 2, 4, 5), random(2, 6, 7, 2, low=-4, high=4)]
    check_node("GridSample", inputs, opset=16, mode=mode, padding_mode=padding, align_corners=corners, atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_grid_sample_at_coordinates_that_are_not_finite(mode):
    inputs = [floats([[[1, 2]]]), floats([[[np.nan], [np.inf], [-np.inf]]])]
    check_node("GridSample", inputs, floats([[[np.nan, 2, 1]]]), mode=mode, padding_mode="border")
    check_node("GridSample", inputs, floats([[[np.nan, 0, 0]]]), mode=mode)


BOXES = floats([[0.3, 1.1, 9.2, 7.9], [-6, -3, 4, 30], [5, 5, 5.2, 5.1]])


@pytest.mark.parametrize(("opset", "mode"), [(10, "avg"), (16, "avg"), (16, "max")])
def test_roi_align_with_adaptive_sampling(opset, mode):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.75, "mode": mode}
    check_node("RoiAlign", [random(2, 3, 8, 9), BOXES, ints(1, 0, 1)], opset=opset, **attributes)


def test_max_roi_pool():
    regions = np.column_stack([floats([1, 0, 1]), BOXES])
    check_node("MaxRoiPool", [random(2, 3, 8, 9), regions], pooled_shape=[2, 4], spatial_scale=0.75)


def test_no_regions():
    check_node("RoiAlign", [random(1, 3, 4, 4), BOXES[:0], ints()], random(0, 3, 1, 1))


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_over_batches_and_classes(centred):
    inputs = [random(2, 40, 4, low=0), random(2, 3, 40), ints(9), floats([0.3]), floats([-0.2])]
    check_node("NonMaxSuppression", inputs, center_point_box=centred)


def test_suppression_selects_nothing_by_default():
    check_node("NonMaxSuppression", [random(1, 4, 4), random(1, 1, 4)], np.zeros((0, 3), np.int64))


def test_deform_conv_with_both_kinds_of_groups():
    inputs = [random(2, 6, 5, 6), random(4, 3, 2, 3), random(2, 36, 3, 4) * 3, random(4), random(2, 18, 3, 4)]
    attributes = {"group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1]}
    check_node("DeformConv", inputs, opset=22, atol=1e-5, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "word"),
    [
        ("GridSample", [random(1, 1, 2, 2), random(1, 2, 2, 3)], {}, "expected"),
        ("RoiAlign", [random(1, 1, 4, 4), BOXES, ints(0, 1, 0)], {}, "batch index"),
        ("RoiAlign", [random(1, 1, 4, 4), BOXES * 1e9, ints(0, 0, 0)], {}, "samples"),
        ("MaxRoiPool", [random(1, 1, 4, 4), floats([[-1, 0, 0, 1, 1]])], {"pooled_shape": [1, 1]}, "batch index"),
        ("NonMaxSuppression", [random(1, 4, 4), random(1, 1, 5)], {}, "expected"),
        ("DeformConv", [random(1, 1, 3, 3), random(1, 1, 2, 2), random(1, 4, 2, 2)], {}, "expected [1, 8, 2, 2]"),
    ],
)
def test_refusals(op, inputs, attributes, word):
    check_refused(*single_node(op, inputs, **attributes), word)
