"""Runs models on the opencl backend alone."""

from support.checks import check
from support.models import parse, random

WHOLLY = ("--backend", "opencl", "--no-fallback")


def check_on_device(text, shapes, opset=21, **weights):
    model = parse(text, opset, **weights)
    feeds = [
        {
            value.name: random(*shape, seed=seed)
            for seed, (value, shape) in enumerate(zip(model.graph.input, each, strict=True))
        }
        for each in shapes
    ]
    check(model, feeds, rtol=1e-4, atol=1e-4, options=["--no-fallback"], backends=["opencl"])
    return model
