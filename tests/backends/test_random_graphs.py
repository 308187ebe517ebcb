"""Seeded random graphs must give the same on the CPU backend as on the interpreter.

TWINRUN_RANDOM_MODELS sets how many models are tried. The operators are continuous, so that rounding stays small.
"""

import os

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper
from support.checks import case_folder
from support.command import twinrun
from support.models import IR_VERSION, ints
from support.pieces import joined

GRAPHS_PER_MODEL = 12
STEPS_PER_GRAPH = 14
SIZES = [1, 1, 2, 3, 4, 5, 8, 9, 16, 17, 35]
MOST_ELEMENTS = 60_000


class RandomGraph:
    """Each `grow_` method adds a few nodes after x, or does nothing if x's shape does not suit it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.feeds, self.shapes = [], [], [], {}, {}
        growths = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        growths += [self.grow_conv, self.grow_product, self.grow_binary, self.grow_unary] * 2
        shape = [self.pick(SIZES) for _ in range(self.pick([1, 2, 3, 3, 4, 4, 4, 5]))]
        self.values = [self.operand(shape if np.prod(shape) < MOST_ELEMENTS else shape[:3], constant=0)]
        for _ in range(STEPS_PER_GRAPH):
            x = self.values[-1] if self.chance(0.8) else self.pick(self.values)
            y = self.pick(growths)(x, self.shapes[x])
            if y is not None and np.prod(self.shapes[y]) < MOST_ELEMENTS:
                self.values.append(y)

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        outputs = [ValueInfoProto(name=name) for name in self.values if name not in read or self.chance(0.1)]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.constants)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", 21)])

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def named(self, shape):
        name = f"v{len(self.shapes)}"
        self.shapes[name] = [int(size) for size in shape]
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, self.named(array.shape)))
        return self.constants[-1].name

    def operand(self, shape, constant=0.6, low=-1.0, scale=1.0):
        array = np.asarray(self.random.uniform(low, 1, shape) * scale, np.float32)
        if self.chance(constant):
            return self.constant(array)
        name = self.named(shape)
        declared = [None if self.chance(0.1) else size for size in self.shapes[name]]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared))
        self.feeds[name] = array
        return name

    def partner(self, shape):
        """An earlier value of this shape, or a new one that broadcasts into it."""
        if self.chance(0.5):
            return self.pick([name for name in self.values if self.shapes[name] == shape])
        trailing = shape[self.random.integers(len(shape) + 1) :] if self.chance(0.5) else shape
        return self.operand([size if self.chance(0.5) else 1 for size in trailing])

    def add(self, op, inputs, shape, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [self.named(shape)], **attributes))
        return self.nodes[-1].output[0]

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def grow_unary(self, x, shape):
        op = self.pick(["Relu", "Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "LeakyRelu", "Neg", "Atan", "Identity"])
        return self.add(op, [x], shape)

    def grow_binary(self, x, shape):
        op = self.pick(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Sum"])
        operands = [x] + [self.partner(shape) for _ in range(self.pick([1, 2]) if op in ("Max", "Sum") else 1)]
        return self.add(op, operands[:: self.pick([1, -1])], shape)

    def grow_scale(self, x, shape):
        return self.add(self.pick(["Mul", "Div"]), [x, self.operand([], constant=1, low=0.5)], shape)

    def grow_where(self, x, shape):
        other = self.partner(shape)
        return self.add("Where", [self.add("Less", [x, other], shape), other, x], shape)

    def window(self, sizes, most_padding):
        kernel, strides, dilations = ([self.pick(choices) for _ in sizes] for choices in ([1, 2, 3], *[[1, 1, 2]] * 2))
        pads = [int(self.random.integers(most_padding(k) + 1)) for k in kernel * 2]
        room = np.array(sizes) + pads[: len(sizes)] + pads[len(sizes) :] - (np.array(kernel) - 1) * dilations - 1
        attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
        return (list(room // strides + 1), attributes) if min(room) >= 0 else (None, None)

    def grow_conv(self, x, shape):
        output, window = self.window(shape[2:], lambda k: k) if 3 <= len(shape) <= 5 else (None, None)
        if output is None:
            return None
        groups = self.pick([1, *(g for g in (1, 2, 4, shape[1]) if shape[1] % g == 0)])
        filters = [
            groups * self.pick(SIZES if groups == 1 else [1, 1, 2, 3]),
            shape[1] // groups,
            *window["kernel_shape"],
        ]
        inputs = [x, self.operand(filters, 0.8, scale=np.prod(filters[1:]) ** -0.5), self.operand(filters[:1], 0.8)]
        return self.add("Conv", inputs[: self.pick([2, 3])], [shape[0], filters[0], *output], group=groups, **window)

    def grow_pool(self, x, shape):
        fits = 3 <= len(shape) <= 5 and min(shape[2:]) > 1
        output, window = self.window(shape[2:], lambda k: k - 1) if fits else (None, None)
        if output is None:
            return None
        op, extra = self.pick([("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})])
        return self.add(op, [x], shape[:2] + output, **window, **extra)

    def grow_batch_norm(self, x, shape):
        if len(shape) < 2:
            return None
        return self.add("BatchNormalization", [x, *(self.operand(shape[1:2], 0.95, low=0.5) for _ in range(4))], shape)

    def grow_product(self, x, shape):
        if not shape:
            return None
        batch = [size if self.chance(0.7) else 1 for size in shape[:-2]] if self.chance(0.5) else []
        if len(shape) > 1 and self.chance(0.25):
            rows = self.pick(SIZES)
            other = self.operand([*batch, rows, shape[-2]], 0.3, scale=shape[-2] ** -0.5)
            return self.add("MatMul", [other, x], [*shape[:-2], rows, shape[-1]])
        columns = [self.pick([*SIZES, 70, 130])] if batch or self.chance(0.9) else []
        other = self.operand([*batch, shape[-1], *columns], scale=shape[-1] ** -0.5)
        return self.add("MatMul", [x, other], shape[:-1] + columns)

    def grow_transpose(self, x, shape):
        order = [int(axis) for axis in self.random.permutation(len(shape))]
        return self.add("Transpose", [x], [shape[axis] for axis in order], perm=order) if shape else None

    def grow_transposed_product(self, x, shape):
        moved = self.grow_transpose(x, shape)
        y = moved and self.grow_product(moved, self.shapes[moved])
        return y and self.grow_transpose(y, self.shapes[y])

    def grow_reshape(self, x, shape):
        target = [int(size) for size in self.random.permutation([*shape, 1])]
        if len(target) > 2 and (len(target) > 5 or self.chance(0.5)):
            target[:2] = [target[0] * target[1]]
        return self.add("Reshape", [x, self.operand_of_sizes(target)], target)

    def operand_of_sizes(self, sizes):
        """Given at run time, it makes every later step a late one."""
        if self.chance(0.8):
            return self.constant(ints(*sizes))
        name = self.named([len(sizes)])
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, [len(sizes)]))
        self.feeds[name] = ints(*sizes)
        return name

    def resized(self, shape, axis, size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    def grow_slice(self, x, shape):
        if not shape:
            return None
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1])
        start, end = int(self.random.integers(shape[axis])), 1000_000 * step
        bounds = [self.operand_of_sizes([start]), *(self.constant(ints(n)) for n in (end, axis, step))]
        return self.add("Slice", [x, *bounds], self.resized(shape, axis, len(range(shape[axis])[start:end:step])))

    def grow_concat(self, x, shape):
        if not shape:
            return None
        axis, other = self.axis(shape), self.pick([name for name in self.values if self.shapes[name] == shape])
        return self.add("Concat", [other, x], self.resized(shape, axis, 2 * shape[axis]), axis=axis)

    def grow_reduce(self, x, shape):
        axes = [axis for axis in range(len(shape)) if self.chance(0.3)]
        if not axes:
            return None
        keeps = self.pick([0, 1, 1])
        result = [1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes]
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
        return self.add(op, [x, self.constant(ints(*axes))], result, keepdims=keeps)

    def grow_normalization(self, x, shape):
        if not shape:
            return None
        axis = self.axis(shape)
        if self.chance(0.5):
            return self.add("LogSoftmax", [x], shape, axis=axis)
        return self.add("LayerNormalization", [x, self.operand(shape[axis:])], shape, axis=axis, epsilon=0.1)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TWINRUN_RANDOM_MODELS", "6"))))
def test_random_graphs(seed):
    graphs = [RandomGraph([seed, number]) for number in range(GRAPHS_PER_MODEL)]
    feeds = {f"{number}/{name}": value for number, graph in enumerate(graphs) for name, value in graph.feeds.items()}
    with case_folder(joined(graph.model() for graph in graphs), [(feeds, [])]) as folder:
        inputs = ("--input-dir", folder / "test_data_set_0")
        twinrun("verify", folder / "model.onnx", *inputs, "--threads", 1 + seed % 3, "--rtol", 1e-4, "--atol", 1e-4)
