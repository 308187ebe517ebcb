"""Builds small ONNX models and their inputs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

IR_VERSION = 10


def random(*shape, dtype=np.float32, low=-1.0, high=1.0, seed=0):
    """Seeded by the shape too, so that the operands of one test differ. Integers may be `low` but not `high`."""
    generator = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return np.asarray(generator.integers(low, high, shape, dtype=dtype))
    return np.asarray(generator.uniform(low, high, shape)).astype(dtype)


def quantized(*shape, dtype=np.uint8, seed=0):
    """Integers from the whole range of their type."""
    return random(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, seed=seed)


def ints(*values):
    return np.array(values, np.int64)


def _finished(model, opset):
    del model.opset_import[:]
    opsets = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1} | (opset if isinstance(opset, dict) else {"": opset})
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in opsets.items())
    model.ir_version = IR_VERSION
    return model


def parse(text, opset=21, **initializers):
    """A model from ONNX's text form, such as "(float[N] x) => (y) { y = Add(x, w) }", with w as a keyword."""
    model = helper.make_model(onnx.parser.parse_graph("graph " + text.strip()))
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return _finished(model, opset)


def single_node(op, inputs, *, constants=(), outputs=1, opset=21, domain="", dynamic=False, **attributes):
    """A model of one node, and its feeds. An input is an array, or None to leave it out.

    Inputs whose positions are in `constants` become initializers. With `dynamic`, the others declare only their rank.
    """
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    stored = {names[i] for i in constants if i < len(names)} - {""}
    feeds = {name: array for name, array in arrays.items() if name not in stored}
    results = [f"y{i}" for i in range(outputs)]
    declared = [
        helper.make_tensor_value_info(
            name, numpy_helper.from_array(array).data_type, [None] * array.ndim if dynamic else array.shape
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, name="subject", domain=domain, **attributes)],
        op,
        declared,
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(arrays[name], name) for name in sorted(stored)],
    )
    return _finished(helper.make_model(graph), opset), feeds
