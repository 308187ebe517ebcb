"""Reads zoo.json, and says where each model's files lie in the cache."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

MANIFEST = Path(__file__).with_name("zoo.json")


def zoo_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinrun"
    return Path(os.environ.get("TWINRUN_CACHE") or default) / "zoo"


class Record(BaseModel):
    """A part of the manifest. A misspelt key is an error. docs/zoo.md describes the keys."""

    model_config = ConfigDict(extra="forbid")


class Input(Record):
    name: str
    dtype: str
    shape: list[int]
    range: tuple[float, float]
    lengths: list[int] | None = None
    values: list[float] | None = None


class Case(Record):
    name: str
    inputs: list[Input]
    range: tuple[float, float] | None = None
    timed: bool = False


class Stream(Record):
    requests: int
    lengths: tuple[int, int]


class Source(Record):
    repo: str
    revision: str
    license: str
    sha256: dict[str, str]


class Recipe(Record):
    function: str
    exporter: Literal["published", "torchscript", "dynamo", "skl2onnx", "ngraph"]
    opset: int | None = None
    attention: Literal["eager", "sdpa"] | None = None
    fold_constants: bool = True


class Model(Record):
    name: str
    description: str
    core: bool
    source: Source | None
    recipe: Recipe
    cases: list[Case]
    transformer_type: str | None = None
    stream: Stream | None = None

    @property
    def folder(self) -> Path:
        return zoo_folder() / self.name

    @property
    def file(self) -> Path:
        return self.folder / ("model.json" if self.recipe.exporter == "ngraph" else "model.onnx")

    @property
    def onnx_file(self) -> Path:
        """What the peers run: the model itself, or its conversion."""
        return self.file.with_suffix(".onnx")

    def input_folder(self, case: Case) -> Path:
        return self.folder / "inputs" / case.name


class Manifest(Record):
    format_version: Literal[1]
    models: list[Model]


def load() -> list[Model]:
    return Manifest.model_validate_json(MANIFEST.read_text()).models


def select(parser: argparse.ArgumentParser, names: Sequence[str], others: Sequence[Model] = ()) -> list[Model]:
    """The models of these names, from the zoo or `others`. An unknown name is a usage error of `parser`."""
    models = {model.name: model for model in (*load(), *others)}
    if unknown := [name for name in names if name not in models]:
        parser.error(f"unknown model {', '.join(unknown)}; there are {', '.join(models)}")
    return [models[name] for name in dict.fromkeys(names)]
