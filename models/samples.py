"""Real inputs for the zoo's models: crops of scikit-image's photographs, and sentences of Python's reference manual."""

import random
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import skimage
from tokenizers import Tokenizer

from models import inputs
from models.download import download
from models.manifest import Model

# Those that come with the package. Every third is kept from the tuner.
PHOTOGRAPHS = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "moon.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
]
CROPS_EACH, SIDE = 4, 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SENTENCES_EACH = 2
TOKENIZER_DIGESTS = {
    "minilm": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    "distilgpt2": "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
}


@dataclass(frozen=True)
class Samples:
    """Folders of inputs. No photograph or chapter is in both lists."""

    given: list[Path]
    unseen: list[Path]


def _split(groups: list[list[list[Any]]], folder: Path) -> Samples:
    samples = Samples([], [])
    for number, group in enumerate(groups):
        name, folders = ("unseen", samples.unseen) if number % 3 == 2 else ("given", samples.given)
        folders += [inputs.write(arrays, folder / name / f"{number:03}-{i}") for i, arrays in enumerate(group)]
    return samples


def photographs(folder: Path) -> Samples:
    dice = random.Random(0)

    def crop(image: Any) -> list[Any]:
        side = round(min(image.shape[:2]) * dice.uniform(0.5, 1))
        top, left = (dice.randint(0, size - side) for size in image.shape[:2])
        square = skimage.transform.resize(image[top : top + side, left : left + side], (SIDE, SIDE))
        return [
            np.ascontiguousarray(((square - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None], np.float32)
        ]

    images = (skimage.io.imread(Path(skimage.data_dir) / name) for name in PHOTOGRAPHS)
    coloured = (image if image.ndim == 3 else skimage.color.gray2rgb(image) for image in images)
    return _split([[crop(image) for _ in range(CROPS_EACH)] for image in coloured], folder)


def _tokenizer(model: Model) -> Any:
    assert model.source is not None
    source = model.source.model_copy(update={"sha256": {"tokenizer.json": TOKENIZER_DIGESTS[model.name]}})
    tokenizer = Tokenizer.from_file(str(download(source) / "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


def _chapters() -> list[list[str]]:
    """The prose sentences of each. Chapters overlap, so a sentence counts only for the first that has it."""
    seen: set[str] = set()
    chapters = []
    for _, text in sorted(topics.items()):
        found = re.findall(r"(?<=\. )[A-Z][A-Za-z ,;()-]{60,300}\.(?= )", " ".join(text.split()))
        chapters.append([sentence for sentence in dict.fromkeys(found) if sentence not in seen])
        seen.update(found)
    return [chapter for chapter in chapters if chapter]


def sentences(model: Model, folder: Path) -> Samples:
    tokenizer = _tokenizer(model)

    def encoded(sentence: str) -> list[Any]:
        ids = np.array([tokenizer.encode(sentence).ids], np.int64)
        return [ids, np.ones_like(ids), np.zeros_like(ids)]

    return _split([list(map(encoded, chapter[:SENTENCES_EACH])) for chapter in _chapters()], folder)


def padded_sentences(model: Model, count: int, folder: Path) -> Path:
    """The first sentence of each chapter, as one batch that is padded to the longest."""
    tokenizer = _tokenizer(model)
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch([chapter[0] for chapter in _chapters()[:count]])
    fields = ("ids", "attention_mask", "type_ids")
    return inputs.write([np.array([getattr(each, field) for each in batch], np.int64) for field in fields], folder)


def prompt(model: Model, length: int, folder: Path) -> Path:
    text = " ".join(sentence for chapter in _chapters() for sentence in chapter)
    return inputs.write([np.array([_tokenizer(model).encode(text).ids[:length]], np.int64)], folder)
