"""The tables, JSON keys and exit statuses that scripts rely on."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest
from support.checks import onnxruntime_outputs
from support.command import BACKENDS, BIN, DIGITS, refusal, twinrun, twinrun_json
from support.models import single_node

MODEL = DIGITS / "model.onnx"
SAMPLES = ("--input-dir", DIGITS / "samples")
LABELS = (DIGITS / "samples/labels.txt").read_text().split()
COMMANDS = ["run", "verify", "reduce", "fuzz", "test", "bench", "bench-op", "inspect", "convert", "backends"]


def rows(*args):
    """A table's cells are two or more spaces apart."""
    return [re.split(r" {2,}", line.strip()) for line in twinrun(*args).stdout.splitlines()]


@pytest.mark.parametrize("backend", BACKENDS)
def test_run_writes_outputs_in_the_graphs_order(backend, tmp_path):
    out = tmp_path / "not/made/yet"
    report = twinrun_json("run", MODEL, *SAMPLES, "--backend", backend, "--output-dir", out)
    assert [(o["name"], o["dtype"], o["shape"]) for o in report["outputs"]] == [
        ("digit", "int64", [8]),
        ("probabilities", "float32", [8, 10]),
    ]
    assert report["generated_inputs"] == []
    assert sorted(file.name for file in out.iterdir()) == ["output_0.npy", "output_1.npy"]
    expected = onnxruntime_outputs(onnx.load(MODEL), {"image": np.load(DIGITS / "samples/input_0.npy")})
    for i, value in enumerate(expected):
        np.testing.assert_allclose(np.load(out / f"output_{i}.npy"), value, rtol=1e-4, strict=True)


def test_run_shows_the_first_values():
    assert ["digit", "int64[8]", " ".join(LABELS)] in rows("run", MODEL, *SAMPLES)


def test_verify_shows_each_output_and_a_verdict():
    *table, coverage, verdict = rows("verify", MODEL, *SAMPLES)
    assert [row[:2] for row in table] == [["output", "result"], ["digit", "ok"], ["probabilities", "ok"]]
    assert coverage[0].startswith("Checked 9 of 9 steps against independent code")
    assert verdict == ["cpu agrees with interpreter."]


def test_verify_json():
    report = twinrun_json("verify", MODEL, "--backend", "interpreter", "--reference", "cpu")
    assert (report["ok"], report["first_wrong"]) == (True, None)
    assert (report["backend"], report["reference"]) == ("interpreter", "cpu")
    assert [output["name"] for output in report["outputs"]] == ["digit", "probabilities"]
    for output in report["outputs"]:
        assert output.keys() >= {"ok", "max_abs_error", "at", "expected", "got", "relative_rms_error"}


def test_bench_times_every_model_on_every_backend(saved):
    other = saved("(float[4] x) => (y) { y = Relu(x) }")
    options = ("--backend", "CPU", "--backend", "interpreter", "--runs", 7, "--threads", 1)
    results = twinrun_json("bench", MODEL, other, *options)["results"]
    assert [(r["model"], r["backend"], r["threads"], r["runs"]) for r in results] == [
        (str(model), backend, 1, 7) for model in (MODEL, other) for backend in ("cpu", "interpreter")
    ]
    flops = twinrun_json("inspect", MODEL)["flops"]
    for result in results[:2]:
        latency = result["latency_ms"]
        assert 0 < latency["min"] <= latency["median"] <= latency["p90"] <= latency["p99"]
        assert min(result["load_ms"], result["first_run_ms"], result["peak_rss_mb"]) > 0
        assert result["gflops"] == pytest.approx(flops / latency["median"] / 1e6)


def test_bench_profiles_each_step():
    arguments = ("bench", MODEL, "--runs", 2, "--profile", "--backend", "interpreter")
    (result,) = twinrun_json(*arguments)["results"]
    assert [step["nodes"] for step in result["profile"]] == [[node.name] for node in onnx.load(MODEL).graph.node]
    assert all(step["ms"] > 0 for step in result["profile"])
    table = rows(*arguments)
    assert [f"{MODEL} (image=1x1x8x8)", "interpreter"] in [row[:2] for row in table]
    assert ["2", "Conv", "reference"] in [row[-3:] for row in table]


def test_threads_default_to_the_affinity_mask():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(mask)})
    try:
        assert twinrun_json("bench", MODEL, "--runs", 1)["results"][0]["threads"] == 1
    finally:
        os.sched_setaffinity(0, mask)


def test_inspect_counts_parameters_and_work(saved):
    model = saved("(float[N, 3] x) => (y) { a = MatMul(x, w) y = Relu(a) }", w=np.ones((3, 5), np.float32))
    report = twinrun_json("inspect", model, "--dim", "N=7")
    ports = [(port["name"], port["dtype"], port["shape"]) for port in report["inputs"] + report["outputs"]]
    assert ports == [("x", "float32", ["N", 3]), ("y", "float32", ["N", 5])]
    assert report["operators"] == {"MatMul": 1, "Relu": 1}
    assert (report["parameters"], report["parameter_bytes"], report["flops"]) == (15, 60, 2 * 7 * 3 * 5)
    assert "plan" not in report
    table = rows("inspect", model)
    assert ["input", "x", "float32[N, 3]"] in table
    assert ["MatMul", "1"] in table


@pytest.mark.parametrize("declared", ["seq(float[2])", "float[]", "optional(float[2])", "complex64[2]", "string[2]"])
def test_inspect_takes_any_kind_of_input(saved, declared):
    assert twinrun_json("inspect", saved(f"({declared} x) => (y) {{ y = Identity(x) }}"))["inputs"][0]["name"] == "x"


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_plan_accounts_for_every_node(backend):
    arguments = ("inspect", MODEL, "--plan", "--backend", backend)
    plan = twinrun_json(*arguments)["plan"]
    assert {name for step in plan for name in step["nodes"]} == {node.name for node in onnx.load(MODEL).graph.node}
    steps = [[str(i), step["op"], step["backend"], step["kernel"]] for i, step in enumerate(plan, 1)]
    assert [row[:4] for row in rows(*arguments)[-len(plan) :]] == steps


def test_a_fallback_is_shown_and_can_be_forbidden(saved):
    model = saved("(string[2] x) => (y) { [parse] y = Cast<to = 1>(x) }")
    (step,) = twinrun_json("inspect", model, "--plan")["plan"]
    assert step["backend"] == "interpreter"
    assert step["note"].startswith("cpu: ")
    assert "node 'parse' (Cast)" in refusal("run", model, "--no-fallback")
    twinrun("run", model, "--no-fallback", "--backend", "cpu,interpreter")


def test_backends():
    listed = {backend["name"]: backend["available"] for backend in twinrun_json("backends")["backends"]}
    table = [row[:2] for row in rows("backends")]
    for name in BACKENDS:
        assert listed[name] is True
        assert [name, "yes"] in table


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example(command):
    assert re.search(rf"Example:\n *twinrun {command}", twinrun(*command.split(), "--help").stdout)


def test_no_command_lists_the_commands():
    assert set(COMMANDS) <= set(twinrun(status=2).stderr.split())


def test_logs_stay_out_of_the_json():
    loud = twinrun("run", MODEL, "--json", env={"TWINRUN_LOG": "debug"})
    quiet = twinrun("run", MODEL, "--json")
    assert (loud.stdout, quiet.stderr) == (quiet.stdout, "")
    assert "compiled" in loud.stderr


def test_runs_from_any_folder_with_no_environment(saved, tmp_path):
    saved("(float[1] x) => (y) { y = Neg(x) }")
    np.save(tmp_path / "größe 1=2.npy", np.float32([3]))
    command = [BIN / "twinrun", "run", "model.onnx", "--input", "x=größe 1=2.npy", "--output-dir", "."]
    subprocess.run(command, cwd=tmp_path, env={}, check=True)
    assert np.load(tmp_path / "output_0.npy") == [-3]


@pytest.mark.parametrize("as_json", [(), ("--json",)])
def test_control_characters_from_a_model_never_reach_the_terminal(saved, tmp_path, as_json):
    odd = "\x1b[31m\x07\r\x7f\x9b\u202eodd"
    model, _ = single_node("Concat", [np.array(["a"]), np.array([odd])], constants=[1], axis=0)
    node = model.graph.node[0]
    node.name = odd
    node.input[0] = model.graph.input[0].name = odd + " in"
    node.output[0] = model.graph.output[0].name = odd + " out"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    commands = [("run",), ("verify",), ("inspect", "--plan"), ("bench", "--runs", 1, "--profile")]
    runs = [twinrun(*command, saved(model), *as_json, env={"TWINRUN_LOG": "debug"}) for command in commands]
    node.op_type = odd
    runs += [twinrun("run", saved(model), *as_json, status=2), twinrun("test", tmp_path, *as_json, status=1)]
    for done in runs:
        text = done.stdout + done.stderr
        assert "odd" in text
        assert text.replace("\n", "").isprintable(), text


def test_the_example_program_reads_its_digit():
    assert twinrun(MODEL, program="twinrun-classify").stdout.startswith("digit 7,")
    assert "absent.onnx" in twinrun("absent.onnx", program="twinrun-classify", status=2).stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("ben", "bench bench-op"), ("verify --ste", "--steps"), ("run --ste", ""), ("run mod", "")]
)
def test_bash_completes_commands_and_their_options(typed, offered):
    words = f"COMP_WORDS=(twinrun {typed}); COMP_CWORD={len(typed.split())}"
    script = f"{twinrun('completion', 'bash').stdout}{words}; _twinrun; echo ${{COMPREPLY[*]}}"
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == f"{offered}\n"
