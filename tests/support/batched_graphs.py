"""Seeded random networks whose rows, along the first axis, are independent. Their layers are wide enough to be divided
among threads, and deep enough for several K blocks."""

import math

import numpy as np
from support.models import ints, quantized
from support.networks import Writer

WIDTHS = [1, 3, 8, 17, 24, 32, 48, 70, 130]
SIDES = [1, 2, 5, 7, 12, 19, 30]
STEPS, MOST_ELEMENTS = 8, 60_000
UNARY = ["Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "Erf", "Softplus", "Sin", "Elu", "Mish", "Abs"]


class BatchedGraph(Writer):
    """Shapes leave the batch out. A `grow_` method gives a new value and its shape, or None if x does not suit it."""

    def __init__(self, seed):
        super().__init__()
        self.dice = np.random.default_rng(seed)
        image = [self.pick(WIDTHS[:-2]), *(self.pick(SIDES) for _ in range(self.pick([1, 2, 2, 2])))]
        self.row_shape = self.pick([image, image, [self.pick(SIDES), self.pick(WIDTHS)], [self.pick([40, 700, 2100])]])
        self.shapes = {"x": self.row_shape}
        growths = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        growths += [self.grow_conv, self.grow_conv, self.grow_dense, self.grow_unary]
        x = "x"
        while len(self.shapes) <= STEPS:
            lines = len(self.lines)
            grown = self.pick(growths)(x, self.shapes[x])
            if grown is None or not 0 < math.prod(grown[1]) < MOST_ELEMENTS:
                del self.lines[lines:]
            else:
                x = grown[0]
                self.shapes[x] = grown[1]

    def finished(self):
        # Early outputs show a difference that a later layer would round away, but would prevent fusions if all were.
        outputs = list(self.shapes)[STEPS::-3]
        return self.model(f"float[N, {str(self.row_shape)[1:-1]}] x", ", ".join(outputs))

    def pick(self, choices):
        return choices[self.dice.integers(len(choices))]

    def sizes(self, *values):
        return self.constant(ints(*values))

    def grow_unary(self, x, shape):
        return self.add(self.pick(UNARY), x), shape

    def grow_binary(self, x, shape):
        earlier = self.pick([name for name in self.shapes if self.shapes[name] == shape])
        other = self.pick([earlier, earlier, self.weight(*(self.pick([size, 1]) for size in shape))])
        return self.add(self.pick(["Add", "Add", "Mul", "Sub"]), x, other), shape

    def grow_dense(self, x, shape):
        count = self.pick([*WIDTHS, 600])
        return self.dense(x, shape[-1], count), [*shape[:-1], count]

    def grow_gemm(self, x, shape):
        width, count = math.prod(shape), self.pick(WIDTHS[:5])
        op = f"Gemm<transB = 1, alpha = {self.pick([1.0, 0.3])}>"
        weights = self.weight(count, width, fan_in=width)
        return self.add(op, self.add("Flatten", x), weights, self.weight(count)), [count]

    def grow_matmul_of_values(self, x, shape):
        if len(shape) < 2:
            return None
        moved, _ = self.swapped(x, shape)
        return self.add("Tanh", self.add("MatMul", x, moved)), [*shape[:-1], shape[-2]]

    def grow_attention(self, x, shape):
        if len(shape) != 2:
            return None
        heads, size = self.pick([1, 2, 3]), self.pick([8, 20, 64])
        split = self.sizes(0, 0, heads, size)
        q, k, v = (
            self.add(f"Transpose<perm = {perm}>", self.add("Reshape", self.dense(x, shape[1], heads * size), split))
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.add("Mul", self.add("MatMul", q, k), self.constant(np.float32(size**-0.5)))
        mixed = self.add("Transpose<perm = [0, 2, 1, 3]>", self.add("MatMul", self.add("Softmax", scores), v))
        return self.add("Reshape", mixed, self.sizes(0, 0, -1)), [shape[0], heads * size]

    def grow_four_bits(self, x, shape):
        count, blocks = self.pick(WIDTHS), math.ceil(shape[-1] / 32)
        op = f"com.microsoft.MatMulNBits<K = {shape[-1]}, N = {count}, bits = 4, block_size = 32>"
        scales = self.weight(count * blocks, fan_in=20 * shape[-1])
        return self.add(op, x, self.constant(quantized(count, blocks, 16)), scales), [*shape[:-1], count]

    def grow_eight_bits(self, x, shape):
        count, scale, zero = self.pick(WIDTHS), self.constant(np.float32(0.02)), self.constant(np.uint8(120))
        rounded = self.add("DequantizeLinear", self.add("QuantizeLinear", x, scale, zero), scale, zero)
        stored = self.constant(quantized(shape[-1], count, dtype=np.int8))
        weights = self.add("DequantizeLinear", stored, self.constant(np.float32(0.01 * shape[-1] ** -0.5)))
        return self.add("MatMul", rounded, weights), [*shape[:-1], count]

    def grow_conv(self, x, shape):
        if len(shape) < 2:
            return None
        axes, side, stride = len(shape) - 1, self.pick([1, 3, 3, 3, 5]), self.pick([1, 1, 2])
        groups = self.pick([1, 1, 1, shape[0], math.gcd(shape[0], 4)])
        filters = self.pick(WIDTHS) if groups == 1 else groups * self.pick([1, 1, 2, 6])
        window = [shape[0] // groups] + [side] * axes
        op = f"Conv<pads = {[side // 2] * 2 * axes}, strides = {[stride] * axes}, group = {groups}>"
        y = self.add(op, x, self.weight(filters, *window, fan_in=math.prod(window)), self.weight(filters))
        return y, [filters, *(math.ceil(size / stride) for size in shape[1:])]

    def grow_conv_transpose(self, x, shape):
        if len(shape) < 2:
            return None
        axes, side, filters = len(shape) - 1, self.pick([2, 3, 4]), self.pick(WIDTHS[:5])
        weights = self.weight(shape[0], filters, *[side] * axes, fan_in=shape[0] * side)
        y = self.add(f"ConvTranspose<strides = {[2] * axes}>", x, weights)
        return y, [filters, *(2 * size - 2 + side for size in shape[1:])]

    def grow_pool(self, x, shape):
        if len(shape) < 2:
            return None
        axes, op = len(shape) - 1, self.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
        if op == "GlobalAveragePool":
            return self.add(op, x), [shape[0]] + [1] * axes
        y = self.add(f"{op}<kernel_shape = {[3] * axes}, pads = {[1] * 2 * axes}, strides = {[2] * axes}>", x)
        return y, [shape[0], *(math.ceil(size / 2) for size in shape[1:])]

    def grow_resize(self, x, shape):
        if len(shape) != 3:
            return None
        y = self.add('Resize<mode = "linear">', x, "", self.constant(np.float32([1, 1, 2, 2])))
        return y, [shape[0], 2 * shape[1], 2 * shape[2]]

    def grow_normalization(self, x, shape):
        axis, kind = 1 + int(self.dice.integers(len(shape))), self.pick(range(5))
        by_channel = [self.weight(shape[0], low=0.5) for _ in range(4)]
        if kind == 0:
            return self.add("BatchNormalization", x, *by_channel), shape
        if kind == 1 and len(shape) > 1:
            return self.add("InstanceNormalization", x, *by_channel[:2]), shape
        if kind == 2:
            return self.add(f"LayerNormalization<axis = {axis}>", x, self.weight(*shape[axis - 1 :])), shape
        return self.add(f"{self.pick(['Softmax', 'LogSoftmax'])}<axis = {axis}>", x), shape

    def grow_centring(self, x, shape):
        axes = [axis + 1 for axis in range(len(shape)) if self.pick([0, 1])] or [-1]
        op = self.pick(["ReduceMean", "ReduceSum", "ReduceL2", "ReduceLogSumExp"])
        return self.add("Sub", x, self.add("Tanh", self.add(op, x, self.sizes(*axes)))), shape

    def grow_recurrent(self, x, shape):
        if len(shape) != 2:
            return None
        (op, gates), size = self.pick([("LSTM", 4), ("GRU", 3)]), self.pick([5, 16, 40])
        weights = [self.weight(1, gates * size, width, fan_in=width) for width in (shape[1], size)]
        y = self.add(f"{op}<hidden_size = {size}>", self.add("Transpose<perm = [1, 0, 2]>", x), *weights)
        return self.add("Transpose<perm = [1, 0, 2]>", self.add("Squeeze", y, self.sizes(1))), [shape[0], size]

    def swapped(self, x, shape):
        perm = [*range(len(shape) - 1), len(shape), len(shape) - 1]
        return self.add(f"Transpose<perm = {perm}>", x), [*shape[:-2], shape[-1], shape[-2]]

    def grow_transpose(self, x, shape):
        return self.swapped(x, shape) if len(shape) > 1 else None

    def grow_reshape(self, x, shape):
        target = [shape[0], shape[1] * shape[2]] if len(shape) == 3 else [*shape, 1]
        return self.add("Reshape", x, self.sizes(0, *target)), target
