"""Checks what the backends make of a model against values from elsewhere: NumPy, the spec or ONNX Runtime."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from support.command import BACKENDS, refusal, twinrun, twinrun_json
from support.models import single_node


def onnxruntime_outputs(model, feeds):
    """With its own rewrites off, since some of them are wrong."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def _map_proto(entries):
    """ONNX's own conversion takes no string keys. Python's floats, which ONNX Runtime returns, stand for float32."""
    values = [np.asarray(item, np.float32 if isinstance(item, float) else None) for item in entries.values()]
    has_string_keys = any(isinstance(key, str) for key in entries)
    keys = [key.encode() if has_string_keys else key for key in entries]
    key_type = onnx.TensorProto.STRING if has_string_keys else onnx.TensorProto.INT64
    return helper.make_map("", key_type, keys, numpy_helper.from_list(values))


def _serialized(value, declared):
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value).SerializeToString()
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return helper.make_sequence("", onnx.SequenceProto.MAP, list(map(_map_proto, value))).SerializeToString()
    if isinstance(value, list):
        return numpy_helper.from_list(value).SerializeToString()
    if isinstance(value, dict):
        return _map_proto(value).SerializeToString()
    return numpy_helper.from_array(np.asarray(value)).SerializeToString()


@contextmanager
def case_folder(model, data_sets=()):
    """A temporary folder in ONNX's test layout. Each data set is (feeds, expected outputs)."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        for number, (feeds, expected) in enumerate(data_sets):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for i, declared in enumerate(value for value in model.graph.input if value.name in feeds):
                (data / f"input_{i}.pb").write_bytes(_serialized(feeds[declared.name], declared))
            for i, value in enumerate(expected):
                (data / f"output_{i}.pb").write_bytes(_serialized(value, model.graph.output[i]))
        yield folder


def check(model, feeds, expected=None, *, rtol=1e-5, atol=1e-6, options=(), backends=BACKENDS):
    """Every backend must give `expected`, by default ONNX Runtime's outputs: an array, or a list with one per output.

    `feeds` may be a list, which one compiled model then runs in turn; `expected` is then a function of the feeds.
    """

    def outputs_for(given):
        values = expected(**given) if callable(expected) else expected
        if values is None:
            return onnxruntime_outputs(model, given)
        return values if isinstance(values, list) else [values]

    data_sets = [(given, outputs_for(given)) for given in (feeds if isinstance(feeds, list) else [feeds])]
    with case_folder(model, data_sets) as folder:
        for backend in backends:
            own = options if backend != "interpreter" else ()
            twinrun("test", folder, "--backend", backend, "--rtol", rtol, "--atol", atol, *own)


def check_node(op, inputs, expected=None, *, rtol=1e-5, atol=1e-6, options=(), **node):
    """`check` for a model of one node; see `single_node` for the other arguments."""
    if isinstance(expected, list):
        node.setdefault("outputs", len(expected))
    check(*single_node(op, inputs, **node), expected, rtol=rtol, atol=atol, options=options)


@contextmanager
def _run_arguments(model, feeds):
    with case_folder(model, [(feeds, [])]) as folder:
        yield "run", folder / "model.onnx", "--input-dir", folder / "test_data_set_0"


def outputs_of(model, feeds, *options):
    """Twinrun's outputs, which must be of NumPy's own types."""
    with _run_arguments(model, feeds) as arguments, tempfile.TemporaryDirectory() as out:
        return [np.load(o["file"]) for o in twinrun_json(*arguments, "--output-dir", out, *options)["outputs"]]


def check_refused(model, feeds, *words):
    """Every backend must refuse to load or to run the model, with a line that holds each of `words`."""
    with _run_arguments(model, feeds) as arguments:
        for backend in BACKENDS:
            line = refusal(*arguments, "--backend", backend)
            assert all(word in line for word in words), line


def plan_of(model, *options):
    with case_folder(model) as folder:
        return twinrun_json("inspect", folder / "model.onnx", "--plan", *options)["plan"]


def operators_in_plan(model, *options):
    """The operators of the CPU backend's steps, less changes of layout."""
    return [step["op"] for step in plan_of(model, *options) if not step["kernel"].startswith("reorder")]
