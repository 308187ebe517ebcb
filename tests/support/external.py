"""Models whose weights lie in a file of their own."""

import onnx
from support.models import parse, random

X = random(2, 200)
# The product's weights are packed and the table's are not. Both are large enough to be mapped.
TEXT = "(float[N, 200] x) => (y) { p = MatMul(x, w)  y = Add(p, table) }"


def weights(seed):
    return {"w": random(200, 100, seed=seed), "table": random(100, 2, 100, seed=seed)}


def answer(seed):
    return X @ weights(seed)["w"] + weights(seed)["table"]


def save_external(file, seed=0, location="weights.bin", text=TEXT):
    onnx.save(parse(text, **weights(seed)), file, save_as_external_data=True, location=location)
    return file
