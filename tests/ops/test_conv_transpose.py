import numpy as np
import pytest
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [8, 9]},
    ],
)
def test_grouped_conv_transpose(attributes):
    check_node("ConvTranspose", [random(2, 4, 4, 5), random(4, 3, 3, 2), random(6)], group=2, **attributes)


@pytest.mark.parametrize(("opset", "kept"), [(10, slice(0, 4)), (11, slice(1, 5))])
def test_the_side_that_output_shape_crops_changed_in_opset_11(opset, kept):
    x, w = random(1, 1, 3, dtype=np.float64), random(1, 1, 3, dtype=np.float64, seed=1)
    expected = np.convolve(x[0, 0], w[0, 0])[None, None, kept]
    check_node("ConvTranspose", [x, w], expected, opset=opset, output_shape=[4], rtol=1e-12, atol=0)


def test_same_padding_multiplies_the_size_even_with_a_short_kernel():
    x = np.array([[[1, 2]]], np.float32)
    expected = np.array([[[1, 0, 2, 0]]], np.float32)
    check_node("ConvTranspose", [x, x[..., :1]], expected, strides=[2], auto_pad="SAME_UPPER")


def test_conv_transpose_of_an_empty_batch():
    check_node("ConvTranspose", [random(0, 2, 3), random(2, 4, 2)], random(0, 4, 4))


def test_unpooling_puts_maxima_back_into_an_odd_sized_image():
    model = parse("""(float[2, 2, 5, 7] x) => (y) {
        pooled, indices = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        shape = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, indices, shape)
    }""")
    check(model, {"x": random(2, 2, 5, 7)})


def test_col2im_keeps_all_bits_of_int64():
    columns = ints(2**60, 1, 2, 3).reshape(1, 2, 2)
    check_node("Col2Im", [columns, ints(1, 3), ints(1, 2)], ints(2**60, 3, 3).reshape(1, 1, 1, 3), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "word"),
    [
        ("ConvTranspose", [random(1, 2, 3), random(3, 1, 2)], {}, "filters"),
        ("ConvTranspose", [random(1, 2, 3), random(2, 1, 2)], {"pads": [3, 3]}, "pads"),
        ("ConvTranspose", [random(1, 2, 3), random(2, 1, 2)], {"output_shape": [3, 3]}, "output_shape"),
        ("MaxUnpool", [random(1, 1, 1), ints(2).reshape(1, 1, 1)], {"kernel_shape": [2]}, "out of range"),
        ("Col2Im", [random(1, 4, 3), ints(3, 3), ints(2, 2)], {}, "expected"),
    ],
)
def test_refusals(op, inputs, attributes, word):
    check_refused(*single_node(op, inputs, **attributes), word)
