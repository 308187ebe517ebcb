from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import ints, random, single_node


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(2, 1.5), (0.7, 0.6)])
def test_opset_10_has_no_half_pixel_shift(mode, scales):
    check_node("Resize", [random(1, 2, 10, 7), floats(1, 1, *scales)], opset=10, mode=mode)


def test_upsample_takes_its_scales_as_each_opset_gives_them():
    x = random(1, 2, 3, 4)
    doubled = x.repeat(2, 2).repeat(3, 3)
    check_node("Upsample", [x], doubled, opset=1, height_scale=2.0, width_scale=3.0)
    check_node("Upsample", [x], opset=7, mode="linear", scales=[1.0, 1.0, 2.0, 1.5])
    check_node("Upsample", [x, floats(1, 1, 2, 3)], doubled, opset=9)


ROUNDINGS = {
    "round_prefer_floor": lambda x: ceil(x - Fraction(1, 2)),
    "round_prefer_ceil": lambda x: floor(x + Fraction(1, 2)),
    "floor": floor,
    "ceil": ceil,
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_rounds_exact_coordinates_and_clamps_at_the_edges(rounding):
    x, sizes = random(20, 14, 6), (6, 49, 21)
    sources = [
        [np.clip(ROUNDINGS[rounding](Fraction((2 * i + 1) * old - new, 2 * new)), 0, old - 1) for i in range(new)]
        for old, new in zip(x.shape, sizes, strict=True)
    ]
    check_node("Resize", [x, None, None, ints(*sizes)], x[np.ix_(*sources)], nearest_mode=rounding)


def test_a_float32_scale_stands_for_the_number_that_was_meant():
    x = random(10, 10)
    expected = x[np.ix_(np.arange(7) * 10 // 7, np.arange(12) * 10 // 12)]
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    check_node("Resize", [x, None, floats(0.7, 1.2)], expected, **attributes)


def test_opset_11_takes_empty_tensors_for_absent_inputs():
    inputs = [random(1, 1, 4, 5), floats(), floats(), ints(1, 1, 3, 2)]
    check_node("Resize", inputs, opset=11, coordinate_transformation_mode="tf_half_pixel_for_nn")


def test_nearest_moves_any_type_unchanged():
    for x in ints(2**62 + 1, -3), np.array(["a", "b"], object), np.array([True, False]):
        check_node("Resize", [x, None, floats(2)], x.repeat(2), rtol=0, atol=0)


def test_integers_are_rounded_and_saturated():
    x = np.array([0, 0, 255, 255], np.uint8)
    check_node("Resize", [x[1:3], None, floats(2)], np.array([0, 64, 191, 255], np.uint8), mode="linear")
    check_node("Resize", [x, None, floats(2)], np.array([0, 0, 0, 58, 197, 255, 255, 255], np.uint8), mode="cubic")


def test_empty_batch():
    check_node("Resize", [random(0, 2, 3), None, floats(1, 1, 2)], random(0, 2, 6), mode="linear")


@pytest.mark.parametrize(
    ("inputs", "attributes", "word"),
    [
        ([random(2, 3), None, floats(2)], {}, "scales"),
        ([random(2, 3), None, floats(1, np.nan)], {}, "scales"),
        ([random(2, 3), None, floats(1, 1e30)], {}, "out of range"),
        ([random(2, 3), None, floats(1, 1), ints(2, 3)], {}, "both"),
        ([random(2, 3), None, None, ints(2, -1)], {}, "negative"),
        ([random(2, 0), None, None, ints(2, 3)], {}, "empty"),
        ([random(3), floats(0), floats(2)], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi"),
        ([random(3), None, floats(2)], {"mode": "area"}, "mode"),
    ],
)
def test_refusals(inputs, attributes, word):
    check_refused(*single_node("Resize", inputs, **attributes), word)
