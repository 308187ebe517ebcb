"""Runs each benchmark of twinrun-benchmarks once. The program checks their outputs itself."""

import json
from itertools import product

from support.command import twinrun

POINTWISE = [
    *(f"resnet_{s}" for s in ["56x56x64_to_256", "28x28x512_to_128", "14x14x256_to_1024", "7x7x2048_to_512"]),
    *(f"mobilenet_{s}" for s in ["112x112x32_to_64", "56x56x128_to_128", "14x14x512_to_512", "7x7x1024_to_1024"]),
]
BESIDE_EIGEN = [
    "tensor_creation_64x64",
    "matmul_64x64",
    "batched_matmul_32x32x32",
    "conv_nhwc_16x32x32x3_by_3x3x3x16",
    "dense_relu_128x128x64",
    "softmax_64x1000",
]
LISTED = [
    *product(["concat_6x32x1x200"], ["cpu", "interpreter"]),
    *product(
        ["conv1x1"],
        POINTWISE,
        ["plain", "channels_last", "channels_last_bf16", "channels_last_int8"],
        ["conv", "matmul"],
    ),
    *product(["sgemm_1023x1000x1023"], ["NN", "NT", "TN"], ["twinrun", "twinrun_on_highway", "cblas_sgemm"]),
    *product(["add_4"], ["reused_session", "reused_session_new_output", "fresh_session", "eigen"]),
    *product(BESIDE_EIGEN, ["twinrun", "eigen"]),
]


def test_every_benchmark_runs_and_is_checked():
    arguments = ("--benchmark_min_time=1x", "--benchmark_format=json")
    done = twinrun(*arguments, program="twinrun-benchmarks", env={"TWINRUN_EMULATE_BF16": "1"})
    report = json.loads(done.stdout)
    rows = {tuple(row["name"].split("/")[:-1]): row for row in report["benchmarks"]}
    assert set(rows) == set(LISTED)
    for name, row in rows.items():
        if name[-1] == "eigen" and report["context"]["eigen"] == "skipped":
            continue
        assert row["iterations"] == 1 and not row.get("error_occurred"), name
        assert name[0] == "tensor_creation_64x64" or row["rms_error"] < (1e-2 if "bf16" in str(name) else 1e-5), name
        assert all(f".{narrow}" in row["label"] for narrow in ["bf16", "int8"] if narrow in str(name)), name
    assert rows["sgemm_1023x1000x1023", "NT", "twinrun"]["label"] == "matmul.openblas"
