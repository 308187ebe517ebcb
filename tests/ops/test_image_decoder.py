import io

import numpy as np
import pytest
from PIL import Image
from support.checks import check_node
from support.models import random

PICTURE = Image.fromarray(random(9, 13, 3, dtype=np.uint8, low=0, high=256))
NOTHING = np.zeros((0, 0, 3), np.uint8)


def encoded(mode, file_format):
    stream = io.BytesIO()
    PICTURE.convert(mode).save(stream, file_format)
    return np.frombuffer(stream.getvalue(), np.uint8)


def decoded(data, mode):
    return np.atleast_3d(Image.open(io.BytesIO(data.tobytes())).convert(mode))


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        ("1", "PNG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("L", "PNG"),
        ("L", "PPM"),
        ("P", "BMP"),
        ("1", "TIFF"),
    ],
)
def test_each_kind_of_pixel_becomes_rgb(mode, file_format):
    data = encoded(mode, file_format)
    check_node("ImageDecoder", [data], decoded(data, "RGB"))


def test_a_set_bit_of_a_portable_bitmap_is_black():
    data = np.frombuffer(b"P4\n8 5\n\x55\x0f\xff\x00\x81", np.uint8)
    check_node("ImageDecoder", [data], decoded(data, "RGB"))


def test_other_pixel_formats():
    data = encoded("RGB", "PNG")
    check_node("ImageDecoder", [data], decoded(data, "RGB")[..., ::-1], pixel_format="BGR")
    check_node("ImageDecoder", [data], decoded(data, "L"), pixel_format="Grayscale")


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "JPEG2000", "BMP", "TIFF", "WEBP", "PPM"])
def test_a_file_that_is_cut_short_gives_an_empty_image(file_format):
    check_node("ImageDecoder", [encoded("RGB", file_format)[:100]], NOTHING)


@pytest.mark.parametrize("data", [np.zeros(0, np.uint8), np.uint8([0xFF, 0xD8]), encoded("P", "GIF")])
def test_what_is_in_no_standard_format_gives_an_empty_image(data):
    check_node("ImageDecoder", [data], NOTHING)
