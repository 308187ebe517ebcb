"""The examples and the plug-in of the release, taken from the history, build and run unchanged."""

import os

import numpy as np
from support.checks import case_folder
from support.command import BIN, DIGITS, call, cmake_build, twinrun, twinrun_json
from support.models import parse, random
from support.networks import decoder, greedy_tokens


def check_plugin(file):
    model = parse("(float[N, 5] x) => (y) { r = Relu(x)  y = com.example.Root(r) }", opset={"com.example": 1})
    x, options = random(3, 5), ("--plugin", file, "--backend", "example", "--no-fallback")
    with case_folder(model, [({"x": x}, [np.sqrt(np.maximum(x, 0))])]) as folder:
        twinrun("test", folder, *options)
        report = twinrun_json("verify", folder / "model.onnx", *options, "--steps")
    assert [step["backend"] for step in report["steps"]] == ["example", "example"]


def test_the_cpp_programs_build_against_this_installation(released, saved):
    prefix = released / "installed"
    call("cmake", "--install", BIN.parent, "--prefix", prefix)
    build = cmake_build(released / "examples", prefix)
    assert call(build / "classify", DIGITS / "model.onnx").startswith("digit 7,")
    assert call(build / "build_graph").split() == ["2", "1"]
    tokens = call(build / "generate", saved(decoder()), 10, 3, 41, 7).split()
    assert list(map(int, tokens)) == greedy_tokens(decoder(), [3, 41, 7], 10)
    check_plugin(cmake_build(released / "examples/plugin", prefix) / "twinrun-example.so")


def test_a_plugin_that_was_built_with_the_released_headers_loads(released):
    flags = ["-std=c++20", "-shared", "-fPIC", "-Iinclude", "-o", "released.so"]
    call(os.environ.get("CXX", "c++"), *flags, "examples/plugin/example.cpp", cwd=released)
    check_plugin(released / "released.so")
