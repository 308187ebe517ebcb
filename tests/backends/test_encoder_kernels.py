"""Encoders of categories on their hashed tables, against ONNX Runtime."""

import numpy as np
import pytest
from support.kernels import check_kernel
from support.models import single_node

KEYS = {"strings": ["ash", "", "élm", "oak"], "int64s": [7, -1, 2**40, 0]}
DATA = {
    "strings": np.array([["oak", "", "fir"], ["élm", "ash", "oak"]], object),
    "int64s": np.array([[0, 3, -1, 2**40]]),
}
VALUES = KEYS | {"floats": [0.5, -2.0, 3.0, 1e9]}


def encoder(op, kind, **attributes):
    return single_node(op, [DATA[kind]], domain="ai.onnx.ml", **attributes)


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("keys", KEYS)
def test_label_encoder(keys, values):
    table = {f"keys_{keys}": KEYS[keys], f"values_{values}": VALUES[values][::-1]}
    check_kernel("encoder.hashed", *encoder("LabelEncoder", keys, **table))


@pytest.mark.parametrize("kind", KEYS)
def test_category_mapper_and_one_hot(kind):
    both = {"cats_strings": KEYS["strings"], "cats_int64s": KEYS["int64s"], "default_int64": 9, "default_string": "?"}
    check_kernel("encoder.hashed", *encoder("CategoryMapper", kind, **both))
    check_kernel("encoder.hashed", *encoder("OneHotEncoder", kind, **{f"cats_{kind}": KEYS[kind]}))
