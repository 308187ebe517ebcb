"""Runs many small graphs as one model, since starting the command costs more than running them."""

import numpy as np
from onnx import compose, helper
from onnx.reference import ReferenceEvaluator
from support.checks import case_folder, onnxruntime_outputs
from support.command import twinrun, twinrun_json
from support.models import parse, random


class Piece:
    """A graph in ONNX's text form, and the steps that the CPU backend must make of it.

    `plan` gives each step's operator or kernel, less changes of layout; None accepts any. A keyword that names an input
    gives its value, and any other is an initializer. The remaining inputs are random.
    `expected` is a function of the inputs and initializers. By default ONNX Runtime decides, or for float64, in which
    it lacks many operators, ONNX's own NumPy code.
    """

    def __init__(self, plan, text, *, expected=None, **values):
        self.plan, self.text, self.expected, self.values = plan, text, expected, values

    def model(self, opset):
        inputs = {value.name for value in parse(self.text).graph.input}
        model = parse(self.text, opset, **{name: v for name, v in self.values.items() if name not in inputs})
        for node in model.graph.node:
            node.name = next(filter(None, node.output))
        return model

    def feeds(self, model, sizes):
        def made_up(seed, tensor):
            shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if dtype == np.bool_:
                return np.asarray(random(*shape, seed=seed) > 0)
            low, high = {"i": (-100, 100), "u": (0, 200)}.get(dtype.kind, (-1, 1))
            return random(*shape, dtype=dtype, low=low, high=high, seed=seed)

        return {
            value.name: self.values[value.name] if value.name in self.values else made_up(seed, value.type.tensor_type)
            for seed, value in enumerate(model.graph.input, 1)
        }

    def outputs(self, model, feeds):
        with np.errstate(all="ignore"):
            if self.expected is not None:
                outputs = self.expected(**(self.values | feeds))
                return outputs if isinstance(outputs, list) else [outputs]
            if any(value.dtype == np.float64 for value in feeds.values()):
                return ReferenceEvaluator(model).run(None, feeds)
        return onnxruntime_outputs(model, feeds)


def joined(models):
    """One model in which each name of model N starts with "N/"."""
    whole, *others = (compose.add_prefix(model, f"{number}/") for number, model in enumerate(models))
    for other in others:
        whole.graph.MergeFrom(other.graph)
    return whole


def _check_plans(pieces, plan):
    wrong = []
    for number, piece in enumerate(pieces):
        steps = [
            (step["op"], step["kernel"])
            for step in plan
            if step["nodes"][0].startswith(f"{number}/") and not step["kernel"].startswith("reorder")
        ]
        wanted = (piece.plan or "").split()
        if piece.plan is not None and not (len(steps) == len(wanted) and all(map(tuple.__contains__, steps, wanted))):
            wrong.append(f"{piece.text}\nbecame {steps}, not {wanted}")
    assert not wrong, "\n".join(wrong)


def check_pieces(*pieces, sizes=({},), threads=(2,), opset=21, rtol=1e-5, atol=1e-5, options=()):
    """Checks each piece's plan and outputs. One compiled model runs with each of `sizes`, which bind the symbols."""
    models = [piece.model(opset) for piece in pieces]
    data_sets = []
    for bound in sizes:
        feeds, outputs = {}, []
        for number, (piece, model) in enumerate(zip(pieces, models, strict=True)):
            own = piece.feeds(model, bound)
            feeds |= {f"{number}/{name}": value for name, value in own.items()}
            outputs += piece.outputs(model, own)
        data_sets.append((feeds, outputs))
    with case_folder(joined(models), data_sets) as folder:
        # Chains would hide which nodes the other rewrites have left.
        chains = any("FusedElementwise" in (piece.plan or "") for piece in pieces)
        shown = options if chains else [*options, "--disable-rewrite", "fuse-elementwise"]
        _check_plans(pieces, twinrun_json("inspect", folder / "model.onnx", "--plan", *shown)["plan"])
        for count in threads:
            done = twinrun("test", folder, "--threads", count, "--rtol", rtol, "--atol", atol, *options, status=None)
            named = [piece.text for number, piece in enumerate(pieces) if f"'{number}/" in done.stdout]
            assert done.returncode == 0, "\n".join([done.stdout, *named])
