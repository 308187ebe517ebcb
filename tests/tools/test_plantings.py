"""Plants faults at random steps of three networks. `verify` must name each, and `reduce` must isolate it."""

import json
import random as seeded
import re

import numpy as np
import onnx
import pytest
from support import networks
from support.command import twinrun, twinrun_json
from support.faulty import faulty
from support.models import random

FAULTS = ["scale", "element", "edge", "bias", "nan", "rewrite"]


def applied_rewrites(model):
    log = twinrun("inspect", model, "--plan", env={"TWINRUN_LOG": "debug"}).stderr
    return [(name, nodes.split(", ")) for name, nodes in re.findall(r"rewrite \d+, ([\w-]+): \[(.*)\]", log)]


def plant(network, fault, count, folder):
    model = getattr(networks, network)()
    onnx.save(model, file := folder / "model.onnx")
    x = random(*(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim))
    if fault == "nan":
        x.flat[x.size // 2] = np.nan
    np.save(folder / "input_0.npy", x)
    options = (file, "--input-dir", folder, "--threads", 1)
    steps = [step for step in twinrun_json("verify", *options)["steps"] if "reorder" not in step["kernel"]]
    if fault == "bias":
        steps = [step for step in steps if len(step["inputs"]) > 2 and step["op"] != "Slice"]
    sites = applied_rewrites(file) if fault == "rewrite" else [("", step["nodes"]) for step in steps]

    generator, planted = seeded.Random(f"{network} {fault}"), 0
    for _ in range(20 * count):
        rewrite, nodes = generator.choice(sites)
        settings = {"fault": fault, "rewrite": rewrite}
        done = faulty(nodes[0], "verify", *options, "--json", run=twinrun, status=None, **settings)
        wrong = json.loads(done.stdout)["first_wrong"]
        if "planted" not in done.stderr:
            assert wrong is None
            continue
        assert wrong is not None, nodes
        if rewrite:
            assert (wrong["rewrite"]["name"], nodes[0] in wrong["rewrite"]["nodes"]) == (rewrite, True)
        else:
            assert (nodes[0] in wrong["nodes"], wrong["cause"]) == (True, "kernel")
        case = folder / f"case{planted}"
        left = faulty(nodes[0], "reduce", *options, "--output-dir", case, **settings)["nodes"]
        assert left <= max(3, len(nodes) if rewrite else 0), nodes
        faulty(nodes[0], "test", case, status=1, **settings)
        twinrun("test", case)
        if (planted := planted + 1) == count:
            return
    pytest.fail(f"only {planted} faults changed anything")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("network", ["resnet", "transformer", "lstm"])
@pytest.mark.parametrize("count", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_planted_faults_are_named_and_reduced(network, fault, count, tmp_path):
    plant(network, fault, count, tmp_path)
