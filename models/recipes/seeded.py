"""Networks with seeded weights, for which nothing is downloaded."""

from pathlib import Path

import timm
import torch
import torchvision
import transformers

from models.manifest import Model
from models.recipes.pretrained import export_by_name
from models.recipes.torch_export import BATCH, export


@torch.no_grad()
def _export_classifier(network: torch.nn.Module, model: Model, file: Path) -> None:
    for name, parameter in network.named_parameters():
        # It starts so small that a runtime could get the whole layer wrong unseen.
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.5)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # At the initial 1 and 0, a runtime that ignored the scale or the bias would get the right answer.
            layer.weight.uniform_(0.5, 1.5)
            layer.bias.uniform_(0.0, 1.0)
            layer.momentum = 1.0
    # With the initial statistics, activations all but vanish. One pass in training mode measures true ones.
    image = model.cases[0].inputs[0]
    network.train()(torch.empty(8, *image.shape[1:]).uniform_(*image.range))
    export(network, model, file, {image.name: BATCH}, {"logits": BATCH})


def mobilenet_v2(model: Model, file: Path) -> None:
    torch.manual_seed(0)
    _export_classifier(torchvision.models.mobilenet_v2(), model, file)


def from_torchvision(model: Model, file: Path) -> None:
    torch.manual_seed(0)
    _export_classifier(torchvision.models.get_model(model.name), model, file)


def from_timm(model: Model, file: Path) -> None:
    torch.manual_seed(0)
    _export_classifier(timm.create_model(model.name), model, file)


def from_transformers(model: Model, file: Path) -> None:
    """The default configuration, as an encoder of text or for segmenting images."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model.name)
    names = [spec.name for spec in model.cases[0].inputs]
    if names == ["pixel_values"]:
        network = transformers.AutoModelForSemanticSegmentation.from_config(config)
        export_by_name(network, model, file, {"pixel_values": BATCH}, {"logits": BATCH})
    else:
        tokens = {0: "batch", 1: "length"}
        network = transformers.AutoModel.from_config(config)
        export_by_name(network, model, file, dict.fromkeys(names, tokens), {"last_hidden_state": tokens})
