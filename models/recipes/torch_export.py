"""Exports a torch module with the exporter that the manifest names, and checks the result."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnxruntime
import torch

from models import compare, inputs
from models.errors import ZooError
from models.manifest import Case, Model

# For each input or output, in order, the names of its dynamic axes.
Axes = Mapping[str, Mapping[int, str]]

BATCH = {0: "batch"}


def strip_metadata(proto: onnx.ModelProto) -> None:
    """Drops the exporters' stack traces and notes, which hold paths of the machine that ran them."""
    graph = proto.graph
    for part in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def _arguments(case: Case) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(values) for values in inputs.generate(case).values())


def _check(module: torch.nn.Module, cases: Sequence[Case], file: Path) -> None:
    """Tracing can freeze a size without a word, so every case must still give torch's answer."""
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for case in cases:
        result = module(*_arguments(case))
        expected = [tensor.numpy() for tensor in (result if isinstance(result, tuple) else (result,))]
        error = compare.worst_error(session.run(None, inputs.generate(case)), expected)
        if error > compare.TOLERANCE:
            raise ZooError(f"the export differs from torch on case {case.name}: relative RMS error {error:.1e}")
        print(f"  {case.name}: the export agrees with torch to {error:.1e}", file=sys.stderr)


@torch.no_grad()
def export(module: torch.nn.Module, model: Model, file: Path, input_axes: Axes, output_axes: Axes) -> None:
    """Traces the model's last case. No dynamic axis may be 0 or 1 there, since torch takes those sizes for fixed."""
    recipe = model.recipe
    module.eval()
    arguments = _arguments(model.cases[-1])
    if recipe.exporter == "dynamo":
        shapes = torch.export.ShapesCollection()
        for tensor, axes in zip(arguments, input_axes.values(), strict=True):
            shapes[tensor] = dict(axes)
        options = {
            "dynamo": True,
            "dynamic_shapes": shapes.dynamic_shapes(module, arguments),
            "optimize": recipe.fold_constants,
            "external_data": False,
        }
    else:
        options = {
            "dynamo": False,
            "dynamic_axes": {**input_axes, **output_axes},
            "do_constant_folding": recipe.fold_constants,
        }
    # The tracers warn of everything that might be frozen; _check finds what was.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            arguments,
            str(file),
            input_names=list(input_axes),
            output_names=list(output_axes),
            opset_version=recipe.opset,
            verbose=False,
            **options,
        )
    proto = onnx.load(file)
    strip_metadata(proto)
    onnx.save(proto, file)
    _check(module, model.cases, file)
