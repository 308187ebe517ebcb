"""The example plug-in, built as docs/backends.md says: against an installation, away from the tree."""

import os
import shutil

import numpy as np
import pytest
from support.checks import case_folder, plan_of
from support.command import BIN, ROOT, call, cmake_build, refusal, twinrun, twinrun_json
from support.models import parse, random

EXAMPLE = BIN.parent / "test_plugins/twinrun-example.so"
TEXT = """(float[N, 5] x) => (y) {
    r = Relu(x)  s = com.example.Root(r)  c = com.example.Root<degree = 3.0>(x)  y = Mul(s, c) }"""


def model_with_roots():
    return parse(TEXT, opset={"com.example": 1})


def roots(x):
    return np.sqrt(np.maximum(x, 0)) * np.cbrt(np.abs(x))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BIN.parent, "--prefix", folder)
    return folder


def test_it_builds_against_an_installation_and_verifies(prefix, tmp_path, saved):
    build = cmake_build(shutil.copytree(ROOT / "examples/plugin", tmp_path / "source"), prefix)
    shutil.copy(build / "twinrun-example.so", prefix / "lib/twinrun/plugins")
    model, installed = saved(model_with_roots()), prefix / "bin/twinrun"
    report = twinrun_json("verify", model, "--backend", "example,cpu", "--steps", program=installed)
    assert [step["backend"] for step in report["steps"]] == ["example", "example", "interpreter", "cpu"]
    # The model's own domain loads nothing.
    assert "com.example" in twinrun("run", model, program=installed, status=2).stderr


def test_the_cpp_examples_build_against_the_same_installation(prefix, tmp_path):
    build = cmake_build(shutil.copytree(ROOT / "examples", tmp_path / "source"), prefix, "--target", "classify")
    model = prefix / "share/twinrun/digits/model.onnx"
    assert twinrun(model, program=build / "classify").stdout.startswith("digit 7,")


def test_the_abi_is_plain_c(prefix):
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-xc"]
    call(os.environ.get("CXX", "c++"), *flags, prefix / "include/twinrun/plugin.h")


def test_a_custom_operator_runs_on_every_backend():
    feeds = [{"x": random(rows, 5)} for rows in (3, 0, 1)]
    for backend in ["example", "cpu", "interpreter"]:
        with case_folder(model_with_roots(), [(given, [roots(**given)]) for given in feeds]) as folder:
            twinrun("test", folder, "--plugin", EXAMPLE, "--backend", backend)
    assert plan_of(model_with_roots(), "--plugin", EXAMPLE, "--backend", "example")[2]["note"].endswith("square roots")


def test_its_shape_rule_refuses_by_the_nodes_name(saved):
    model = saved("(double[2] x) => (y) { y = com.example.Root(x) }", opset={"com.example": 1})
    assert "'y' (Root): example: Root takes float32" in refusal("run", model, "--plugin", EXAMPLE)


def test_the_fuzzer_reaches_it_and_finds_nothing(tmp_path):
    arguments = ("--plugin", EXAMPLE, "--backend", "example,cpu", "--count", 500, "--output-dir", tmp_path)
    assert twinrun_json("fuzz", *arguments)["kernels"]["loop.example"] > 20
