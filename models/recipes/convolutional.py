"""Convolutional image classifiers."""

from pathlib import Path

import timm
from safetensors.torch import load_file

from models.download import download
from models.manifest import Model
from models.recipes.torch_export import BATCH, export


def timm_classifier(model: Model, file: Path) -> None:
    assert model.source is not None
    network = timm.create_model(model.source.repo.removeprefix("timm/"))
    network.load_state_dict(load_file(download(model.source) / "model.safetensors"))
    export(network, model, file, {"image": BATCH}, {"logits": BATCH})
