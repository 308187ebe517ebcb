"""twinrun.backend under ONNX's own runner."""

import csv
import warnings

import numpy as np
import onnx.backend.test
from support.command import ROOT

import twinrun.backend

with warnings.catch_warnings(action="ignore"):
    suite = onnx.backend.test.BackendTest(twinrun.backend, __name__)
for row in csv.DictReader((ROOT / "tests/conformance/exceptions.tsv").read_text().splitlines(), delimiter="\t"):
    suite.xfail(f"^{row['case'].rpartition('/')[2]}_cpu$")
# The runner takes the length of each item of a sequence, and so fails on a scalar whatever the backend returns.
suite.xfail("^test_loop16_seq_none_cpu$")

for name, cases in suite.test_cases.items():
    # The whole networks write to the home folder; tests/backends/test_light_networks.py runs them.
    if name != "OnnxBackendRealModelTest":
        for case in [case for case in vars(cases) if case.endswith("_cuda")]:
            delattr(cases, case)
        globals()[name] = cases
del cases


def test_one_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    results = twinrun.backend.run_node(node, [np.array([1, 5], np.int32), np.int32(3)])
    assert results["y"].tolist() == results[0].tolist() == [1, 3]
