"""The nine whole networks that come with the onnx package, with weights that make their outputs mean something."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.checks import case_folder, onnxruntime_outputs
from support.command import twinrun

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NETWORKS = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]


def seeded_weights(shape, reader, position, generator, variances):
    """For input `position` of the node `reader`."""
    if reader.op_type in ("Conv", "Gemm") and position == 1:
        he_deviation = np.sqrt(2 / np.prod([size for size in shape if size > 1][1:]))
        return generator.standard_normal(shape, np.float32) * np.float32(he_deviation)
    if reader.op_type == "BatchNormalization" and position == 4:
        return generator.uniform(*variances, shape).astype(np.float32)
    is_factor = reader.op_type == "Mul" or (reader.op_type == "BatchNormalization" and position == 1)
    return generator.uniform(*((0.7, 1.1) if is_factor else (-0.1, 0.1)), shape).astype(np.float32)


def with_seeded_weights(model):
    """The files make each weight by a ConstantOfShape, so all of a layer's outputs are equal."""
    graph, generator = model.graph, np.random.default_rng(0)
    # Larger ones offset the growth through residual sums.
    variances = (0.8, 1.4) if any(node.op_type == "Sum" for node in graph.node) else (0.5, 0.9)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    readers = {name: (node, position) for node in graph.node for position, name in enumerate(node.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        reader, position = readers[node.output[0]]
        while reader.op_type in ("Reshape", "Unsqueeze"):
            reader, position = readers[reader.output[0]]
        weights = seeded_weights(numpy_helper.to_array(stored[node.input[0]]), reader, position, generator, variances)
        graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        graph.node.remove(node)
    # Short vectors are stored as they were trained, and do not suit the seeded filters.
    for name, tensor in stored.items():
        if name in readers and readers[name][0].op_type == "BatchNormalization":
            tensor.CopyFrom(
                numpy_helper.from_array(seeded_weights(tensor.dims, *readers[name], generator, variances), name)
            )
    for declared in [value for value in graph.input if value.name in stored]:
        graph.input.remove(declared)
    model.ir_version = max(model.ir_version, 4)  # From here on, an initializer need not be an input.
    return model


def without_softmax(model):
    """It would shrink most errors to nothing."""
    if model.graph.node[-1].op_type == "Softmax":
        model.graph.output[0].name = model.graph.node.pop().input[0]
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network(name):
    model = without_softmax(with_seeded_weights(onnx.load(FOLDER / f"light_{name}.onnx")))
    assert not any(node.op_type == "Softmax" for node in model.graph.node)
    (image,) = model.graph.input
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    x = np.random.default_rng(1).standard_normal(shape, np.float32)

    (scores,), (blank,) = (onnxruntime_outputs(model, {image.name: given}) for given in (x, 0 * x))
    assert 0.01 < scores.std() < 1000
    assert (scores - blank).std() > 0.01 * scores.std(), "the biases drown the image"
    with case_folder(model, [({image.name: x}, [])]) as folder:
        twinrun("verify", folder / "model.onnx", "--input-dir", folder / "test_data_set_0")
