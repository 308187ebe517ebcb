"""Convolutional image classifiers."""

from pathlib import Path

import timm
import torch
import torchvision
from safetensors.torch import load_file

from models.download import download
from models.manifest import Model
from models.recipes.torch_export import BATCH, export


def timm_classifier(model: Model, file: Path) -> None:
    assert model.source is not None
    network = timm.create_model(model.source.repo.removeprefix("timm/"))
    network.load_state_dict(load_file(download(model.source) / "model.safetensors"))
    export(network, model, file, {"image": BATCH}, {"logits": BATCH})


@torch.no_grad()
def seeded_mobilenet_v2(model: Model, file: Path) -> None:
    torch.manual_seed(0)
    network = torchvision.models.mobilenet_v2()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # At the initial 1 and 0, a runtime that ignored the scale or the bias would get the right answer.
            layer.weight.uniform_(0.5, 1.5)
            layer.bias.uniform_(0.0, 1.0)
            layer.momentum = 1.0
    # With the initial statistics, activations all but vanish. One pass in training mode measures true ones.
    image = model.cases[0].inputs[0]
    network.train()(torch.empty(8, *image.shape[1:]).uniform_(*image.range))
    export(network, model, file, {"image": BATCH}, {"logits": BATCH})
