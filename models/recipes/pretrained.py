"""Loads a transformers model, and gives it the tensors-in, tensors-out form that the exporters need."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from models.download import download
from models.errors import ZooError
from models.manifest import Model
from models.recipes.torch_export import Axes, export


def load(kind: Any, model: Model, unused: Iterable[str] = (), **options: Any) -> torch.nn.Module:
    """Loads the model's weights into the class `kind`. Only those named in `unused` may be absent."""
    assert model.source is not None
    transformers.logging.set_verbosity_error()
    network, report = kind.from_pretrained(
        download(model.source),
        attn_implementation=model.recipe.attention,
        dtype=torch.float32,
        output_loading_info=True,
        **options,
    )
    # transformers would leave these at random values.
    if missing := set(report["missing_keys"]) - set(unused):
        raise ZooError(f"{model.source.repo} has no weights for {', '.join(sorted(missing))}")
    return network


class _Positional(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, input_names: Iterable[str], output_names: Iterable[str]) -> None:
        super().__init__()
        self.network = network
        self.input_names = list(input_names)
        self.output_names = list(output_names)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.network(**dict(zip(self.input_names, tensors, strict=True)))
        return tuple(result[name] for name in self.output_names)


def export_by_name(network: torch.nn.Module, model: Model, file: Path, input_axes: Axes, output_axes: Axes) -> None:
    """Exports `network`, whose keyword arguments and result fields the graph's inputs and outputs are named after."""
    export(_Positional(network, input_axes, output_axes), model, file, input_axes, output_axes)
