"""The opencl plug-in, on whichever device it picks: PoCL, on a machine without a GPU."""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.checks import case_folder, check, plan_of
from support.command import BIN, DIGITS, ROOT, refusal, twinrun, twinrun_json
from support.devices import WHOLLY, check_on_device
from support.models import ints, parse, random


def test_a_chain_is_one_kernel_for_all_shapes():
    text = """(float[N, 7] x, float[N, 1] g) => (y) {
        a = Mul(x, g)  b = Add(a, w)  c = Tanh(b)  d = Greater(c, x)  y = Where(d, x, g) }"""
    model = check_on_device(text, [[(n, 7), (n, 1)] for n in (1, 0, 300)], w=random(7))
    assert [step["kernel"] for step in plan_of(model, *WHOLLY)] == ["upload"] * 2 + ["elementwise.opencl", "download"]


def test_products():
    text = """(float[33, 20] a, float[20, 17] b, float[2, 1, 5, 33] s, float[3, 33, 4] t)
        => (nn, nt, tn, stacks, rows) {
        nn = Gemm<alpha = 0.5, beta = -2.0>(a, b, c)  nt = Gemm<transB = 1>(a, a)  tn = Gemm<transA = 1>(b, b, c)
        stacks = MatMul(s, t)  rows = MatMul(s, a) }"""
    check_on_device(text, [[(33, 20), (20, 17), (2, 1, 5, 33), (3, 33, 4)]], c=random(17))


@pytest.mark.parametrize(("rows", "columns"), [(1, 70), (9, 9), (40, 40), (70, 70), (130, 200)])
def test_each_size_of_tile(rows, columns):
    check_on_device("(float[M, 75] a, float[75, N] b) => (y) { y = MatMul(a, b) }", [[(rows, 75), (75, columns)]])


@pytest.mark.parametrize(("queries", "keys", "width", "causal"), [(1, 150, 20, 0), (37, 70, 136, 1)])
def test_attention_over_several_tiles(queries, keys, width, causal):
    text = f"""(float[2, 4, Q, 24] q, float[2, 2, K, 24] k, float[2, 2, K, W] v, float[Q, K] mask) => (y) {{
        y = Attention<is_causal = {causal}>(q, k, v, mask) }}"""
    shapes = [(2, 4, queries, 24), (2, 2, keys, 24), (2, 2, keys, width), (queries, keys)]
    check_on_device(text, [shapes], opset=23)


def test_convolutions_in_tiles_and_transposed():
    text = """(float[N, 6, 11, 9] x) => (grouped, up) {
        grouped = Conv<group = 2, pads = [1, 2, 0, 1], dilations = [1, 2]>(x, w, b)
        up = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 1]>(x, t) }"""
    check_on_device(text, [[(2, 6, 11, 9)]], w=random(18, 3, 3, 2), b=random(18), t=random(6, 2, 3, 4))


def test_resizing():
    text = """(float[1, 2, H, W] x) => (near, smooth) {
        near = Resize<nearest_mode = "floor">(x, , scales)  smooth = Resize<mode = "linear">(x, , , sizes) }"""
    weights = {"scales": np.array([1, 1, 1.5, 0.7], np.float32), "sizes": ints(1, 2, 13, 4)}
    check_on_device(text, [[(1, 2, 6, 10)], [(1, 2, 3, 5)]], **weights)


def test_more_parts_than_a_kernel_has_arguments():
    parts = ", ".join(["x", "z"] * 10)
    text = f"""(float[2, N] x, float[2, 1] z) => (a, b) {{
        y = Concat<axis = 1>({parts})  a, b = Split<axis = 1, num_outputs = 2>(y) }}"""
    check_on_device(text, [[(2, 3), (2, 1)], [(2, 0), (2, 1)]])


def test_an_integer_division_by_zero_fails_the_run():
    model = parse("(int64[2] a, int64[2] b) => (y) { y = Div(a, b) }")
    with case_folder(model, [({"a": ints(1, 5), "b": ints(1, 0)}, [ints(1, 0)])]) as folder:
        assert "divided by zero" in twinrun_json("test", folder, *WHOLLY, status=1)["cases"][0]["message"]


def test_convolutions_and_pools():
    text = """(float[N, 6, 11, 9] x) => (dense, point, depthwise, grouped, most, mean) {
        dense = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b)  point = Conv(x, p)
        depthwise = Conv<group = 6, auto_pad = "SAME_LOWER", strides = [2, 2]>(x, d)
        grouped = Conv<group = 2, dilations = [2, 1]>(x, g, b)
        most = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)
        mean = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x) }"""
    weights = {"w": random(4, 6, 3, 3), "p": random(5, 6, 1, 1), "d": random(6, 1, 4, 4), "g": random(4, 3, 2, 2)}
    check_on_device(text, [[(2, 6, 11, 9)]], b=random(4), **weights)


@pytest.mark.parametrize("length", [5, 1500])
def test_short_rows_and_rows_that_a_group_shares(length):
    text = """(float[3, 2, L] x, float[L] scale) => (s, n, sum, most) {
        s = Softmax(x)  n = LayerNormalization(x, scale, scale)
        sum = ReduceSum(x, ends)  most = ReduceMax(x, ends) }"""
    check_on_device(text, [[(3, 2, length), (length,)]], ends=ints(0, 2))


def test_moving_with_sizes_from_the_run():
    text = """(float[N, 4, 3] x) => (y, picked) {
        shape = Shape(x)  n = Gather(shape, first)  target = Concat<axis = 0>(n, last)
        t = Transpose<perm = [0, 2, 1]>(x)  flat = Reshape(t, target)  back = Slice(flat, last, lowest, one, last)
        y = Concat<axis = 1>(back, flat)  picked = Gather<axis = 1>(x, rows) }"""
    sizes = {"first": ints(0), "last": ints(-1), "one": ints(1), "lowest": ints(-99), "rows": ints([3, -4], [0, 1])}
    model = check_on_device(text, [[(2, 4, 3)], [(5, 4, 3)]], **sizes)
    assert [step["kernel"] for step in plan_of(model, *WHOLLY)].count("download") == 2


def test_an_index_out_of_range_fails_that_run_alone():
    model = parse("(int64[2] i) => (y) { y = Gather(table, i) }", table=random(5, 3))
    with (
        case_folder(model, [({"i": ints(1, 5)}, [random(2, 3)])]) as bad,
        case_folder(model, [({"i": ints(1, 4)}, [random(5, 3)[[1, 4]]])]) as good,
    ):
        first, second = twinrun_json("test", bad, good, *WHOLLY, status=1)["cases"]
    assert "out of range" in first["message"] and second["ok"]


def test_a_fault_in_work_that_leads_to_no_download_fails_its_own_run():
    model = parse("(float[N] x, int64[M] i) => (y) { g = Gather(x, i)  h = Concat<axis = 0>(g, x)  y = Shape(h) }")
    with case_folder(model, [({"x": random(3), "i": ints(0, 99)}, [ints(5)])]) as folder:
        assert "out of range" in twinrun_json("test", folder, *WHOLLY, status=1)["cases"][0]["message"]


def test_a_group_with_many_paths_is_written_at_once():
    sums = "  ".join(f"t{k} = Mean(t{k - 1}, t{k - 2}, t{k - 3})" for k in range(3, 36))
    check_on_device(f"(float[8] t0, float[8] t1, float[8] t2) => (t35) {{ {sums} }}", [[(8,)] * 3])


def test_matmuls_are_siblings_only_by_their_first_operand(saved):
    text = "(float[3, 40] x) => (w, y) { w = MatMul(a, b)  y = MatMul(x, a) }"
    twinrun("verify", saved(text, a=random(40, 40), b=random(40, 30)), *WHOLLY, "--disable-rewrite", "fold-constants")


def test_fuzzing_without_fallback_draws_only_graphs_that_the_device_takes(tmp_path):
    report = twinrun_json("fuzz", *WHOLLY, "--seed", 7, "--count", 5, "--output-dir", tmp_path)
    assert report["graphs"] == 5 and report["kernels"]["download"] > 0 and "reference" not in report["kernels"]


def test_a_product_with_zero_keeps_its_sign():
    text = "(float[1, 1, 4] x) => (y) { c = Conv(x, one)  z = Mul(c, zero)  y = Reciprocal(z) }"
    model = parse(text, one=np.ones((1, 1, 1), np.float32), zero=np.float32(0))
    x = np.array([[[-2, -1, 1, 2]]], np.float32)
    check(model, {"x": x}, x * np.float32(np.inf), backends=["cpu", "opencl"])


def test_a_hard_swish_is_exact_near_its_foot(saved):
    text = "(float[64] x) => (y) { a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(c, x)  y = Div(m, six) }"
    model = saved(text, three=np.float32(3), zero=np.float32(0), six=np.float32(6))
    twinrun("verify", model, *WHOLLY, "--range", "x=-3:-2.9")


def test_the_embedded_model_verifies_by_the_other_name():
    report = twinrun_json("verify", DIGITS / "model.onnx", "--steps", "--backend", "GPU", "--no-fallback")
    assert {step["backend"] for step in report["steps"]} == {"opencl"}


def test_programs_are_kept_on_disk_and_a_damaged_one_is_built_again(saved, tmp_path):
    arguments = ("verify", saved("(float[9] x) => (y) { y = Exp(x) }"), *WHOLLY, "--option", f"gpu.cache={tmp_path}/c")
    twinrun(*arguments)
    (file,) = (tmp_path / "c").iterdir()
    written = file.stat()
    twinrun(*arguments)
    assert file.stat().st_ino == written.st_ino
    file.write_bytes(file.read_bytes()[:-100])
    twinrun(*arguments)
    assert file.stat().st_size > written.st_size - 100


def test_the_oldest_programs_go_when_the_cache_is_full(saved, tmp_path):
    (cache := tmp_path / "c").mkdir()
    for age, name in enumerate(["new.twinrun-program", "older.twinrun-program", "oldest.twinrun-program", "notes.txt"]):
        (cache / name).touch()
        os.truncate(cache / name, 100 << 20)
        os.utime(cache / name, (1000 - age, 1000 - age))
    before = set(cache.iterdir())
    twinrun("run", saved("(float[9] x) => (y) { y = Exp(x) }"), *WHOLLY, "--option", f"gpu.cache={cache}")
    assert before - set(cache.iterdir()) == {cache / "oldest.twinrun-program"}


def test_devices_are_listed_and_chosen():
    def details(*options):
        return next(b for b in twinrun_json("backends", *options)["backends"] if b["name"] == "opencl")["details"]

    first = details()["device 0"]
    assert details("--option", "opencl.device=0")["device"] == first
    assert details("--option", f"opencl.device={first[:8].upper()}")["device"] == first
    assert first in refusal("run", DIGITS / "model.onnx", *WHOLLY, "--option", "opencl.device=77")
    assert "no 'devise'" in refusal("run", DIGITS / "model.onnx", *WHOLLY, "--option", "opencl.devise=0")


def test_without_a_device_it_says_so_and_all_else_works(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    available = {backend["name"]: backend["available"] for backend in twinrun_json("backends")["backends"]}
    assert available["cpu"] and not available["opencl"]
    assert "no OpenCL device" in refusal("run", DIGITS / "model.onnx", *WHOLLY)
    twinrun("verify", DIGITS / "model.onnx")


def test_the_core_links_neither_opencl_nor_onnxruntime():
    libraries = subprocess.run(["ldd", BIN / "twinrun"], capture_output=True, text=True, check=True).stdout.lower()
    assert "libopenblas" in libraries or "libblas" in libraries or "libcblas" in libraries
    assert not [name for name in ["opencl", "clblast", "onnxruntime"] if f"lib{name}" in libraries]


@pytest.mark.slow
def test_fuzzing_finds_nothing(tmp_path):
    # PoCL compiles on one core, and all graphs together can take longer than one command may.
    graphs, in_part = 2000, 250

    def kernels_from(first):
        part = ["--first", first, "--count", in_part]
        return Counter(twinrun_json("fuzz", "--backend", "opencl", *part, "--output-dir", tmp_path)["kernels"])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        kernels = sum(pool.map(kernels_from, range(0, graphs, in_part)), Counter())
    families = [
        "attention",
        "conv",
        "copy",
        "elementwise",
        "gather",
        "matmul",
        "normalize",
        "pool",
        "reduce",
        "softmax",
    ]
    assert all(kernels[f"{family}.opencl"] > 5 for family in families)


@pytest.mark.slow
def test_the_bundle_verifies_with_its_own_libraries(tmp_path):
    prefix = Path(sys.prefix).resolve()
    subprocess.run([ROOT / "scripts/gpu_bundle.sh", BIN.parent, prefix, tmp_path / "b.tar.gz"], check=True)
    subprocess.run(["tar", "-xf", "b.tar.gz"], cwd=tmp_path, check=True)
    bundle = tmp_path / "twinrun-gpu"
    for file in ["bin/twinrun", "lib/twinrun/plugins/twinrun-opencl.so"]:
        assert str(prefix) not in subprocess.check_output(["ldd", bundle / file], text=True)
    for model in ["digits", "image", "transformer"]:
        driver = {"OCL_ICD_VENDORS": str(prefix / "etc/OpenCL/vendors")}
        twinrun("verify", bundle / f"models/{model}.onnx", *WHOLLY, program=bundle / "bin/twinrun", env=driver)
