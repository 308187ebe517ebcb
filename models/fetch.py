"""Downloads or exports the zoo's models into the cache, with inputs for each case."""

import argparse
import importlib
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from models import inputs, manifest
from models.errors import ZooError
from models.manifest import Model
from models.recipes import ngraph
from models.tables import print_table

# The manifest entry that a folder was made from.
STAMP = "made_from.json"


def _made_from(model: Model) -> Model | None:
    try:
        return Model.model_validate_json((model.folder / STAMP).read_text()) if model.file.exists() else None
    except (OSError, ValueError):
        return None


def is_fetched(model: Model) -> bool:
    made = _made_from(model)
    return (
        made is not None
        and (made.source, made.recipe, made.cases) == (model.source, model.recipe, model.cases)
        and all(model.input_folder(case).is_dir() for case in model.cases)
    )


def _make(model: Model, file: Path) -> None:
    made = _made_from(model)
    if made is not None and (made.source, made.recipe) == (model.source, model.recipe):
        shutil.copyfile(model.file, file)
        return
    # Imported by name, so that torch loads only for the models that need it.
    module, function = model.recipe.function.split(".")
    getattr(importlib.import_module(f"models.recipes.{module}"), function)(model, file)


def fetch(model: Model) -> None:
    """Fills the model's folder, unless it is up to date. The folder appears whole or not at all."""
    model.folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(model.folder.with_name(f".{model.name}.lock")):
        if is_fetched(model):
            return
        print(f"{model.name}: making {model.file} ({model.recipe.exporter})", file=sys.stderr)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f".{model.name}-", dir=model.folder.parent) as scratch:
            folder = Path(scratch) / "new"
            folder.mkdir()
            _make(model, folder / model.file.name)
            for case in model.cases:
                listed = ngraph.with_inputs(case, folder / model.file.name) if case.range else case
                inputs.save(listed, folder / model.input_folder(case).relative_to(model.folder))
            (folder / STAMP).write_text(model.model_dump_json())
            if model.folder.exists():
                model.folder.rename(Path(scratch) / "old")
            folder.rename(model.folder)
        print(f"{model.name}: done in {time.monotonic() - start:.0f} s", file=sys.stderr)


def fetch_or_exit(models: Iterable[Model]) -> None:
    for model in models:
        try:
            fetch(model)
        except (ZooError, OSError) as error:
            print(f"{model.name}: {error}", file=sys.stderr)
            sys.exit(2)


def _print_list() -> None:
    rows = [
        (
            model.name,
            model.source.repo if model.source else "seeded",
            model.recipe.exporter,
            " ".join(case.name for case in model.cases),
            f"{model.file.stat().st_size / 1e6:.0f} MB" if is_fetched(model) else "no",
        )
        for model in manifest.load()
    ]
    print_table(["model", "source", "exporter", "cases"], ["fetched"], rows)
    print(f"\nThe cache is {manifest.zoo_folder()}")


def main() -> int:
    parser = argparse.ArgumentParser("./dev zoo", description=__doc__, epilog="example: ./dev zoo minilm resnet18")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("names", nargs="*", default=[], metavar="NAME", help="fetch these, and print their paths")
    choice.add_argument("--all", action="store_true", help="fetch every model")
    choice.add_argument("--list", action="store_true", help="list the models")
    arguments = parser.parse_args()
    if arguments.list:
        _print_list()
        return 0
    for model in manifest.load() if arguments.all else manifest.select(parser, arguments.names):
        fetch_or_exit([model])
        print(model.file, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
