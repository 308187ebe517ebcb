"""The zoo's models as ONNX Runtime's tools quantize or narrow them, or with a pooled output.

Each file is made once, beside its model.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

from models import inputs
from models.manifest import Model


def _once(model: Model, kind: str, write: Callable[[Path], object]) -> Path:
    file = model.folder / f"model.{kind}.onnx"
    if not file.exists():
        logging.disable(logging.WARNING)
        partial = file.with_suffix(".part.onnx")
        write(partial)
        partial.rename(file)
    return file


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, model: Model, folders: Sequence[Path]) -> None:
        names = [spec.name for spec in model.cases[0].inputs]
        self._feeds = (dict(zip(names, inputs.load(folder), strict=True)) for folder in folders)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def static_qdq(model: Model, samples: Sequence[Path]) -> Path:
    """Unsigned activations and signed weights for each channel, which is ONNX Runtime's fastest form on x86."""
    reader, activations = _Reader(model, samples), quantization.QuantType.QUInt8
    return _once(
        model,
        "qdq",
        lambda file: quantization.quantize_static(
            model.file, file, reader, per_channel=True, activation_type=activations
        ),
    )


def dynamic_int8(model: Model) -> Path:
    return _once(model, "int8", lambda file: quantization.quantize_dynamic(model.file, file))


def float16(model: Model) -> Path:
    def write(file: Path) -> None:
        narrowed = OnnxModel(onnx.load(model.file))
        narrowed.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        narrowed.save_model_to_file(str(file))

    return _once(model, "f16", write)


def pooled(model: Model) -> Path:
    """An encoder with only its pooler's output, or if it has none, the mean over each sentence's tokens."""

    def write(file: Path) -> None:
        proto = onnx.load(model.file)
        tokens = proto.graph.output.pop(0).name
        if not proto.graph.output:
            onnx_opset = next(each.version for each in proto.opset_import if each.domain == "")
            assert onnx_opset < 13, "the axes below are attributes"
            mean = onnx.parser.parse_graph(f"""mean () => (float[batch, width] mean) {{
                column = Unsqueeze<axes = [2]>(attention_mask)  weights = Cast<to = 1>(column)
                weighted = Mul({tokens}, weights)  sum = ReduceSum<axes = [1], keepdims = 0>(weighted)
                count = ReduceSum<axes = [1], keepdims = 0>(weights)  mean = Div(sum, count) }}""")
            proto.graph.node.extend(mean.node)
            proto.graph.output.extend(mean.output)
        onnx.save(proto, file)

    return _once(model, "pooled", write)


def _as_plain_matmuls(graph: onnx.GraphProto) -> None:
    """The 4-bit quantizer passes over Gemm, and over weights behind a Transpose."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        (result, *_) = node.output
        if node.op_type == "Transpose" and node.input[0] in stored:
            turned = numpy_helper.to_array(stored[node.input[0]]).transpose(attributes.get("perm"))
            graph.initializer.append(numpy_helper.from_array(turned, result))
        elif node.op_type == "Gemm" and not attributes.get("transA") and not attributes.get("transB"):
            nodes.append(helper.make_node("MatMul", node.input[:2], [f"{result}_sums"], node.name))
            nodes.append(helper.make_node("Add", [f"{result}_sums", node.input[2]], [result], f"{node.name}_bias"))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def four_bits(model: Model) -> Path:
    """Blocks of 32, with the accuracy level that lets ONNX Runtime compute in int8, its fastest."""

    def write(file: Path) -> None:
        proto = onnx.load(model.file)
        _as_plain_matmuls(proto.graph)
        quantizer = MatMulNBitsQuantizer(proto, block_size=32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        quantizer.model.save_model_to_file(str(file))

    return _once(model, "int4", write)
