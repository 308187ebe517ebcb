"""The standard interface of `onnx.backend`. Keywords are the options of `twinrun.Session`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._values import onnx_type
from .errors import UsageError
from .options import DEFAULTS
from .session import Session


class BackendRep(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._results = base.namedtupledict("Outputs", [port.name for port in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or a single one."""
        names = [port.name for port in self.session.inputs]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise UsageError(f"the model takes {len(names)} inputs, but is given {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        return self._results(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UsageError(f"there is no device '{device}'; for a GPU, pass backend='opencl'")
        # ONNX's test runner passes its own settings too.
        return BackendRep(Session(model, **{name: kwargs[name] for name in kwargs.keys() & DEFAULTS.keys()}))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: dict[str, Any],
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain, by default ONNX's newest or 1."""
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in given.items()}
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx_type(x.dtype, name), x.shape) for name, x in feed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opsets: dict[str, Any] = {node.domain: 1, "": onnx.defs.onnx_opset_version()}
        opsets[node.domain] = kwargs.get("opset_version", opsets[node.domain])
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", ports, results), opset_imports=imports)
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
