"""nGraph's JSON graphs, from its repository or from a copy of its test/models folder."""

import json
import os
import shutil
import urllib.request
from pathlib import Path

from models.download import check_digest
from models.errors import ZooError
from models.manifest import Case, Input, Model

DTYPES = {"float": "float32", "double": "float64", "int32_t": "int32", "int64_t": "int64"}


def copy(model: Model, file: Path) -> None:
    assert model.source is not None
    ((name, digest),) = model.source.sha256.items()
    if folder := os.environ.get("TWINRUN_NGRAPH_MODELS"):
        shutil.copyfile(Path(folder, name), file)
    else:
        url = f"https://raw.githubusercontent.com/{model.source.repo}/{model.source.revision}/test/models/{name}"
        try:
            urllib.request.urlretrieve(url, file)
        except OSError as error:
            raise ZooError(f"could not download {url}: {error}; TWINRUN_NGRAPH_MODELS may name a local copy") from error
    check_digest(file, digest)


def with_inputs(case: Case, file: Path) -> Case:
    """The case, with an input in its range for each of the graph's parameters, of which there may be thousands."""
    assert case.range is not None
    (function,) = json.loads(file.read_bytes())
    nodes = {node["name"]: node for node in function["ops"]}
    listed = []
    for name in function["parameters"]:
        declared = nodes[name] if "element_type" in nodes[name] else nodes[name]["value_type"]
        element = declared["element_type"]
        dtype = DTYPES[element if isinstance(element, str) else element["c_type_string"]]
        listed.append(Input(name=name, dtype=dtype, shape=declared["shape"], range=case.range))
    return Case(name=case.name, inputs=listed)
