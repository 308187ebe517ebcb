"""With `reproducible`, a row's bits depend on neither the threads, nor the batch, nor the instruction set.

TWINRUN_RANDOM_MODELS sets how many dozens of graphs are tried.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from support.batched_graphs import BatchedGraph
from support.checks import case_folder
from support.command import twinrun as command
from support.models import parse, random
from support.pieces import joined

import twinrun

SEEDS = range(int(os.environ.get("TWINRUN_RANDOM_MODELS", "6")))
ROWS = 13


def graphs_of(seed):
    return [BatchedGraph([seed, number]) for number in range(12)]


def assert_equal_bits(got, expected, what):
    for number, (one, other) in enumerate(zip(got, expected, strict=True)):
        assert (one.shape, one.tobytes()) == (other.shape, other.tobytes()), f"output {number}, {what}"


@pytest.mark.parametrize("seed", SEEDS)
def test_threads_and_other_rows_change_no_bit(seed):
    for graph in graphs_of(seed):
        model, x = graph.finished(), random(ROWS, *graph.row_shape)
        text = "\n".join([str(graph.row_shape), *graph.lines])
        expected = twinrun.Session(model, threads=1, reproducible=True).run(None, {"x": x})
        for threads in range(1, 9):
            session = twinrun.Session(model, threads=threads, reproducible=True)
            for rows in (slice(0, ROWS), slice(threads, threads + 1), slice(1, threads + 2)):
                got = session.run(None, {"x": x[rows]})
                assert_equal_bits(got, [y[rows] for y in expected], f"{rows} on {threads} threads, of {text}")


@pytest.mark.parametrize("outlier", [1e5, np.inf])
@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("LRN<size = 5>(x)", (13, 3, 3)),
        ("MaxPool<kernel_shape = [2, 2, 2]>(zeros)", (3, 4, 4, 4)),
        ("Conv<pads = [1, 1, 1, 1]>(x, w)", (16, 20, 20)),
        ("Sin(x)", (7,)),
    ],
)
def test_an_outlier_changes_no_other_row(node, shape, outlier):
    text = f"(float[N, {str(list(shape))[1:]} x) => (y) {{ zeros = Round(x)  y = {node} }}"
    session = twinrun.Session(parse(text, w=random(16, 16, 3, 3)), threads=1, reproducible=True)
    x = random(3, *shape) * np.float32(0.5 if "zeros" in node else 100)
    x[2].flat[5] = outlier
    assert_equal_bits(session.run(None, {"x": x[:2]}), [session.run(None, {"x": x})[0][:2]], node)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_the_plan_names_the_kernel_that_stands_in(pool):
    model = parse(f"(float[2,3,4,4,4] x) => (y) {{ y = {pool}<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x) }}")
    x = random(2, 3, 4, 4, 4)
    windows = x.reshape(2, 3, 2, 2, 2, 2, 2, 2)
    expected = (windows.max if pool == "MaxPool" else windows.mean)((3, 5, 7))
    with case_folder(model, [({"x": x}, [expected])]) as folder:
        command("test", folder, "--reproducible")
        assert "pool.taps" in command("inspect", folder / "model.onnx", "--plan", "--reproducible").stdout


@pytest.mark.parametrize("seed", SEEDS)
def test_the_results_are_right_and_the_same_on_avx2(seed, tmp_path):
    graphs = graphs_of(seed)
    feeds = {f"{number}/x": random(3, *graph.row_shape) for number, graph in enumerate(graphs)}
    with case_folder(joined(graph.finished() for graph in graphs), [(feeds, [])]) as folder:
        arguments = (folder / "model.onnx", "--input-dir", folder / "test_data_set_0", "--reproducible")
        command("verify", *arguments)
        if "avx512vl" not in Path("/proc/cpuinfo").read_text():
            pytest.skip("the processor has only one of the instruction sets")
        for isa, limit in [("AVX512", ""), ("AVX2", "AVX2")]:
            command("run", *arguments, "--output-dir", tmp_path / isa, env={"TWINRUN_MAX_CPU_ISA": limit})
    names = sorted(file.name for file in (tmp_path / "AVX2").iterdir())
    assert len(names) >= len(graphs)
    differing = [
        name for name in names if (tmp_path / "AVX2" / name).read_bytes() != (tmp_path / "AVX512" / name).read_bytes()
    ]
    assert not differing
