"""Writes a small image network and a small transformer layer, with seeded weights, into a folder."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HEADER = '<ir_version: 10, opset_import: ["" : 21]> '

IMAGE = """image (float[batch, 3, 128, 128] x) => (float[batch, 10] y) {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, stem)  r = Relu(c)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv<group = 64, pads = [1, 1, 1, 1]>(p, depthwise)  h = HardSwish(d)  q = Conv(h, pointwise)  s = Add(q, p)
    w = Conv<pads = [1, 1, 1, 1]>(s, wide)  m = GlobalAveragePool(w)  f = Flatten(m)  y = Gemm<transB = 1>(f, head) }"""
IMAGE_WEIGHTS = {
    "stem": (64, 3, 3, 3),
    "depthwise": (64, 1, 3, 3),
    "pointwise": (64, 64, 1, 1),
    "wide": (128, 64, 3, 3),
    "head": (10, 128),
}

TRANSFORMER = """transformer (int64[1, 128] tokens) => (float[1, 128, 256] y) <int64[4] heads = {1, 128, 4, 64}> {
    e = Gather(table, tokens)  shape = Shape(e)  p = MatMul(e, project)  split = Reshape(p, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)  shares = Softmax(scores)  mixed = MatMul(shares, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  joined = Reshape(back, shape)  sum = Add(joined, e)
    n = LayerNormalization(sum, scale)  u = MatMul(n, up)  g = Gelu(u)  d = MatMul(g, down)  y = Add(d, n) }"""
TRANSFORMER_WEIGHTS = {
    "table": (500, 256),
    "project": (256, 256),
    "scale": (256,),
    "up": (256, 512),
    "down": (512, 256),
}


def write(text: str, shapes: dict[str, tuple[int, ...]], folder: Path) -> None:
    model, generator = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = generator.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    onnx.save(model, folder / f"{model.graph.name}.onnx")


if __name__ == "__main__":
    write(IMAGE, IMAGE_WEIGHTS, Path(sys.argv[1]))
    write(TRANSFORMER, TRANSFORMER_WEIGHTS, Path(sys.argv[1]))
