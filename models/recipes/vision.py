"""Transformers for images."""

from pathlib import Path

import transformers

from models.manifest import Model
from models.recipes.pretrained import export_by_name, load
from models.recipes.torch_export import BATCH


def vit(model: Model, file: Path) -> None:
    network = load(transformers.ViTForImageClassification, model)
    export_by_name(network, model, file, {"pixel_values": BATCH}, {"logits": BATCH})


def detr(model: Model, file: Path) -> None:
    export_by_name(
        load(transformers.DetrForObjectDetection, model),
        model,
        file,
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "pixel_mask": {0: "batch", 1: "height", 2: "width"}},
        {"logits": BATCH, "pred_boxes": BATCH},
    )
