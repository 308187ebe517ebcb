"""Checks that a result comes from the CPU kernel under test."""

from onnx import helper
from support.checks import check, plan_of


def check_kernel(kernel, model, feeds, expected=None, **settings):
    """`check`, for a model whose last node must run on `kernel`."""
    kernels = [step["kernel"] for step in plan_of(model) if step["op"] == model.graph.node[-1].op_type]
    assert kernels == [kernel]
    check(model, feeds, expected, **settings)


def fed_channels_last(model):
    """Puts a pooling that changes nothing in front of a single node, so that its first input arrives channels-last."""
    subject, rank = model.graph.node[0], len(model.graph.input[0].type.tensor_type.shape.dim)
    pooling = helper.make_node("AveragePool", [subject.input[0]], ["pooled"], kernel_shape=[1] * (rank - 2))
    subject.input[0] = "pooled"
    model.graph.node.insert(0, pooling)
    return model
