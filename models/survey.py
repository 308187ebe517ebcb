"""Architectures outside the zoo, with seeded weights. They show whether the zoo's speed carries over."""

from pathlib import Path
from typing import Literal

from models.manifest import Case, Input, Model, Recipe, zoo_folder

Exporter = Literal["torchscript", "dynamo"]


class Architecture(Model):
    """Its name is the one that its library has for it."""

    @property
    def folder(self) -> Path:
        return zoo_folder().with_name("survey") / self.name


def _architecture(name: str, library: str, exporter: Exporter, cases: list[Case]) -> Architecture:
    recipe = Recipe(function=f"seeded.from_{library}", exporter=exporter, opset=17 if exporter == "torchscript" else 20)
    return Architecture(name=name, description=library, core=False, source=None, recipe=recipe, cases=cases)


def _for_images(name: str, library: str, exporter: Exporter, side: int = 224) -> Architecture:
    def case(batch: int) -> Case:
        image = Input(name="pixel_values", dtype="float32", shape=[batch, 3, side, side], range=(-2, 2))
        return Case(name=f"batch{batch}", inputs=[image])

    return _architecture(name, library, exporter, [case(1), case(2)])


def _for_text(name: str, exporter: Exporter) -> Architecture:
    def case(lengths: list[int]) -> Case:
        shape = [len(lengths), max(lengths)]
        ids = Input(name="input_ids", dtype="int64", shape=shape, range=(1000, 29000), lengths=lengths)
        mask = ids.model_copy(update={"name": "attention_mask", "range": (1, 1)})
        return Case(name="x".join(map(str, shape)), inputs=[ids, mask])

    return _architecture(name, "transformers", exporter, [case([128]), case([19, 11])])


def load() -> list[Model]:
    return [
        _for_images("efficientnet_b0", "torchvision", "dynamo"),
        _for_images("mobilenet_v3_large", "torchvision", "torchscript"),
        _for_images("shufflenet_v2_x1_0", "torchvision", "torchscript"),
        _for_images("regnet_y_800mf", "torchvision", "torchscript"),
        _for_images("resnext50_32x4d", "torchvision", "torchscript"),
        _for_images("densenet121", "torchvision", "torchscript"),
        _for_images("inception_v3", "torchvision", "torchscript", side=299),
        _for_images("convnext_tiny", "torchvision", "dynamo"),
        _for_images("ghostnet_100", "timm", "torchscript"),
        _for_images("mobilevit_s", "timm", "torchscript", side=256),
        _for_images("swin_tiny_patch4_window7_224", "timm", "torchscript"),
        _for_images("segformer", "transformers", "torchscript", side=512),
        _for_text("distilbert", "dynamo"),
        _for_text("mobilebert", "torchscript"),
    ]
