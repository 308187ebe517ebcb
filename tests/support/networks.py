"""Small networks with the structure of real ones."""

import numpy as np
from support.checks import onnxruntime_outputs
from support.models import ints, parse, random


class Writer:
    def __init__(self):
        self.lines, self.weights = [], {}

    def constant(self, value):
        self.weights[name := f"w{len(self.weights)}"] = value
        return name

    def weight(self, *shape, fan_in=1, **bounds):
        return self.constant(random(*shape, seed=len(self.weights), **bounds) * np.float32(np.sqrt(3 / fan_in)))

    def add(self, op, *inputs):
        name = f"{op.split('<')[0].rpartition('.')[2].lower()}{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        return name

    def dense(self, x, width, count):
        return self.add("Add", self.add("MatMul", x, self.weight(width, count, fan_in=width)), self.weight(count))

    def model(self, inputs, output):
        return parse(f"({inputs}) => ({output}) {{ {'  '.join(self.lines)} }}", **self.weights)


def resnet():
    w = Writer()

    def conv(x, channels, filters, side, stride=1):
        op = f"Conv<pads = {[side // 2] * 4}, strides = {[stride] * 2}>"
        y = w.add(op, x, w.weight(filters, channels, side, side, fan_in=channels * side * side))
        return w.add("BatchNormalization", y, *(w.weight(filters) for _ in range(3)), w.weight(filters, low=0.5))

    x = w.add("Relu", conv("x", 3, 16, 7, 2))
    x = w.add("MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", x)
    for channels, filters, stride in [(16, 16, 1), (16, 32, 2), (32, 32, 1)]:
        y = conv(w.add("Relu", conv(x, channels, filters, 3, stride)), filters, filters, 3)
        x = w.add("Relu", w.add("Add", y, x if stride == 1 else conv(x, channels, filters, 1, stride)))
    x = w.add("Flatten", w.add("GlobalAveragePool", x))
    return w.model("float[1, 3, 64, 64] x", w.add("Gemm<transB = 1>", x, w.weight(10, 32, fan_in=32), w.weight(10)))


def transformer(length=12, width=48, heads=4):
    w, x = Writer(), "x"
    mask = w.constant(np.float32([0] * (length - 2) + [-3e38] * 2))

    def number(value):
        return w.constant(np.float32(value))

    def split(x, perm):
        rows = w.add("Reshape", w.dense(x, width, width), w.constant(ints(1, length, heads, -1)))
        return w.add(f"Transpose<perm = {perm}>", rows)

    def normalized(x, y):
        return w.add("LayerNormalization", w.add("Add", x, y), w.weight(width), w.weight(width))

    for _ in range(2):
        scores = w.add("Div", w.add("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1])), number(3.5))
        y = w.add("MatMul", w.add("Softmax", w.add("Add", scores, mask)), split(x, [0, 2, 1, 3]))
        y = w.add("Reshape", w.add("Transpose<perm = [0, 2, 1, 3]>", y), w.constant(ints(1, length, width)))
        x = normalized(x, w.dense(y, width, width))
        y = w.dense(x, width, 2 * width)
        gate = w.add("Add", w.add("Erf", w.add("Div", y, number(np.sqrt(2)))), number(1))
        x = normalized(x, w.dense(w.add("Mul", w.add("Mul", y, gate), number(0.5)), 2 * width, width))
    return w.model(f"float[1, {length}, {width}] x", x)


def lstm(steps=3, batch=4, size=20):
    """The LSTM operator, then unrolled cells."""
    w = Writer()
    layer = [w.weight(1, 4 * size, size, fan_in=size) for _ in range(2)]
    rows = w.add(f"LSTM<hidden_size = {size}>", "x", *layer, w.weight(1, 8 * size))
    rows = w.add("Squeeze", rows, w.constant(ints(1)))
    state, cell = w.weight(batch, size), w.weight(batch, size)
    for step in range(steps):
        both = w.add("Concat<axis = 1>", w.add("Gather", rows, w.constant(np.int64(step))), state)
        sums = w.dense(both, 2 * size, 4 * size)
        parts = [w.add("Slice", sums, *(w.constant(ints(n)) for n in (i * size, (i + 1) * size, 1))) for i in range(4)]
        enter, forget, leave = (w.add("Sigmoid", part) for part in parts[:3])
        cell = w.add("Add", w.add("Mul", forget, cell), w.add("Mul", enter, w.add("Tanh", parts[3])))
        state = w.add("Mul", leave, w.add("Tanh", cell))
    return w.model(f"float[{steps}, {batch}, {size}] x", state)


# One layer of attention. Only the last position's scores are used, so it needs no causal mask.
DECODER = """(int64[1, S] input_ids, int64[1, T] attention_mask, float[1, 2, P, 8] "past_key_values.0.key")
    => (logits, "present.0.key") {
    e = Gather(table, input_ids)  split = Reshape(e, heads)  q = Transpose<perm = [0, 2, 1, 3]>(split)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", q)
    k = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(q, k)  shares = Softmax(scores)  mixed = MatMul(shares, "present.0.key")
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  flat = Reshape(back, joined)  logits = MatMul(flat, words) }"""


def decoder():
    return parse(DECODER, heads=ints(1, -1, 2, 8), joined=ints(1, -1, 16), table=random(50, 16), words=random(16, 50))


def greedy_tokens(model, prompt, count):
    """What ONNX Runtime makes of `decoder()`, with no cache."""
    tokens, empty = list(prompt), np.zeros((1, 2, 0, 8), np.float32)
    for _ in range(count):
        feeds = {"input_ids": ints(tokens), "attention_mask": ints([1]), "past_key_values.0.key": empty}
        tokens.append(int(onnxruntime_outputs(model, feeds)[0][0, -1].argmax()))
    return tokens[len(prompt) :]
