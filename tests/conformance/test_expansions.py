"""Every backend shares the operators that are replaced at load, so `verify` cannot see a fault in them."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.checks import check_node
from support.command import BACKENDS, ROOT, refusal, twinrun, twinrun_json
from support.faulty import faulty
from support.models import random

SUITE = Path(onnx.__file__).parent / "backend/test/data"
LIBRARY = Path(onnxruntime.__file__).parent
# Only the slow test, which has the newest ONNX Runtime, can hold these to its results.
WRONG_IN_OLD_RELEASES = ("Attention<", "com.microsoft::GroupQueryAttention<")

# ONNX Runtime starts at opset 7, and the suite has no older case of these.
BEFORE_OPSET_7 = {
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
}


def against(library):
    return "fuzz", "--reference", "onnxruntime", "--option", f"onnxruntime.library={library}", "--threads", 1


def expansions():
    """The domain, name and opsets of each, from the page of operators, which another test keeps current."""
    for section in (ROOT / "docs/operators.md").read_text().split("\n## ")[1:]:
        domain = "" if section.startswith("ai.onnx\n") else section.split()[0]
        for name, first, last in re.findall(r"^\| (\w+) \| (\d+)(\S*) \|.*\| replaced at load \|$", section, re.M):
            yield domain, name, range(int(first), 1000 if last == "+" else int(last[1:] or first) + 1)


def nodes_of_the_suite():
    found = set()
    for file in SUITE.glob("*/*/model.onnx"):
        model = onnx.load(file)
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        found |= {(node.domain, node.op_type, opsets.get(node.domain)) for node in model.graph.node}
    return found


def test_every_expansion_is_checked_from_outside(tmp_path):
    report = twinrun_json(*against(LIBRARY), "--count", 2000, "--output-dir", tmp_path, status=None)
    assert [found for found in report["findings"] if not found["message"].startswith(WRONG_IN_OLD_RELEASES)] == []
    compared = report["operators"]
    assert [name for name, count in compared.items() if count == 0] == []
    in_suite, all_expansions = nodes_of_the_suite(), list(expansions())
    assert ("com.microsoft", "GroupQueryAttention", range(1, 1000)) in all_expansions
    assert ("", "Add", range(1, 7)) in all_expansions

    def is_reached(domain, name, opsets):
        if any((domain, name, opset) in in_suite for opset in opsets):
            return True
        if opsets.stop <= 7:
            return name in BEFORE_OPSET_7
        return (f"{domain}::{name}" if domain else name) in compared

    assert [expansion for expansion in all_expansions if not is_reached(*expansion)] == []


@pytest.mark.parametrize("op", BEFORE_OPSET_7)
def test_logic_of_old_opsets_broadcasts_from_an_axis(op):
    a, b = random(2, 3, 3, dtype=np.int32, low=0, high=3), np.int32([0, 1, 2])
    if op in ("And", "Or", "Xor"):
        a, b = a > 0, b > 0
    elif op != "Equal":
        a, b = np.float32(a), np.float32(b)
    check_node(op, [a, b], BEFORE_OPSET_7[op](a, b[:, None]), opset=6, broadcast=1, axis=1)


def test_a_wrong_result_is_found_and_saved_as_written(tmp_path):
    report = faulty("SkipLayerNormalization", *against(LIBRARY), "--count", 300, "--output-dir", tmp_path, status=1)
    case = next(Path(found["folder"]) for found in report["findings"] if "::SkipLayerNormalization" in found["message"])
    assert [node.op_type for node in onnx.load(case / "model.onnx").graph.node] == ["SkipLayerNormalization"]
    twinrun("test", case)


def test_the_reference_must_read_onnx_itself():
    assert "reads ONNX itself" in refusal("fuzz", "--reference", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_newest_onnx_runtime_agrees(tmp_path, backend):
    library = os.environ.get("TWINRUN_NEWEST_ONNXRUNTIME") or pytest.skip("./dev check-all names the library")
    report = twinrun_json(*against(library), "--backend", backend, "--count", 30000, "--output-dir", tmp_path)
    assert min(report["operators"].values()) >= 100
