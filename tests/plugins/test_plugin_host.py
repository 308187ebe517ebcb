"""Loading, partitioning and device memory, seen through the plug-in in mock/."""

import shutil
import signal

import numpy as np
import pytest
from support.checks import case_folder, check, outputs_of, plan_of
from support.command import BIN, DIGITS, refusal, twinrun, twinrun_json
from support.models import parse, random

MOCK = BIN.parent / "test_plugins/twinrun-mock.so"
ON_MOCK = ("--plugin", MOCK, "--backend", "mock,cpu")
IN_PARTITIONS = ("--option", "mock.grouping=partitions")
BRANCHES = """(float[N, 3] x) => (y, z) {
    a = Neg(x)  e = Exp(x)  b = Add(a, w)  c = Neg(b)  r = Relu(c)  y = Add(r, a)  z = Neg(e) }"""


def branches():
    return parse(BRANCHES, w=random(2, 3))


def steps(model, *options):
    return [(step["backend"], step["kernel"], *step["nodes"]) for step in plan_of(model, *options)]


def test_values_are_copied_only_at_the_borders():
    model = parse("(float[6] x) => (y) { a = Neg(x)  f = Flatten<axis = 0>(a)  b = Neg(f)  e = Exp(b)  y = Neg(e) }")
    assert steps(model, *ON_MOCK) == [
        ("mock", "upload", "a"),
        ("mock", "mock.sum", "a"),
        ("mock", "view", "f"),
        ("mock", "mock.sum", "b"),
        ("mock", "download", "e"),
        ("cpu", "elementwise.highway", "e"),
        ("mock", "upload", "y"),
        ("mock", "mock.sum", "y"),
        ("mock", "download", "y"),
    ]
    assert plan_of(model, *ON_MOCK)[5]["note"] == "mock: it only negates and adds"
    np.testing.assert_allclose(outputs_of(model, {"x": random(6)}, *ON_MOCK)[0], [-np.exp(random(6))], 1e-6)


def test_a_partition_ends_where_another_backend_reads_it():
    groups = [step[2:] for step in steps(branches(), *ON_MOCK, *IN_PARTITIONS) if step[1] == "mock.sum"]
    assert groups == [("a", "b", "c"), ("y", "z")]


@pytest.mark.parametrize("grouping", [(), IN_PARTITIONS])
def test_results_and_steps_are_right_across_borders(grouping):
    check(branches(), {"x": random(2, 3)}, options=("--plugin", MOCK, *grouping), backends=["mock,cpu"])
    with case_folder(branches()) as folder:
        twinrun("verify", folder / "model.onnx", "--dim", "N=2", "--steps", *ON_MOCK, *grouping)


def test_a_convolutions_layout_is_undone_on_the_way_to_a_device():
    model = parse("(float[1, 8, 5, 5] x) => (y) { c = Conv(x, w)  n = Neg(c)  y = Conv(n, w) }", w=random(8, 8, 2, 2))
    check(model, {"x": random(1, 8, 5, 5)}, atol=1e-5, options=("--plugin", MOCK), backends=["mock,cpu"])


def test_weights_are_written_once_and_a_run_waits_once(tmp_path):
    model = parse("(float[3] x) => (y, z) { y = Add(x, w)  z = Add(y, w) }", w=random(3))
    feeds = [{"x": random(3, seed=seed)} for seed in (1, 2)]
    check(model, feeds, options=("--plugin", MOCK, "--option", f"mock.log={tmp_path}/log"), backends=["mock"])
    assert (tmp_path / "log").read_text() == "write " + 2 * "write run1 run1 read read wait "


def test_a_profile_has_the_devices_own_times(saved):
    model = saved("(float[3] x) => (y) { y = Neg(x) }")
    (result,) = twinrun_json("bench", model, "--runs", 2, "--profile", *ON_MOCK)["results"]
    assert [step["ms"] for step in result["profile"]] == [1000] * 3


@pytest.mark.parametrize("grouping", [(), IN_PARTITIONS])
def test_verify_names_the_wrong_node_also_inside_a_partition(saved, grouping):
    arguments = ("verify", saved(branches()), "--dim", "N=2", *ON_MOCK, *grouping, "--option", "mock.wrong=a")
    fault = twinrun_json(*arguments, status=1)["first_wrong"]
    assert (fault["nodes"], fault["workaround"]) == (["a"], "--kernel Neg=reference")


def test_any_plugin_can_take_the_fused_plan_and_its_steps_are_checked(saved, monkeypatch):
    monkeypatch.setenv("MOCK_FUSES", "1")
    # `a` has readers on both sides of the Relu, so it must lie in memory.
    fused = [step[2:] for step in steps(branches(), *ON_MOCK) if step[1] == "mock.sum"]
    assert fused == [("a",), ("b", "c"), ("y",), ("z",)]
    arguments = ("verify", saved(branches()), "--dim", "N=2", *ON_MOCK)
    twinrun(*arguments)
    fault = twinrun_json(*arguments, "--option", "mock.wrong=c", status=1)["first_wrong"]
    assert (fault["nodes"], fault["kernel"]) == (["b", "c"], "mock.sum")


def test_fields_that_an_earlier_abi_lacks_are_not_read(monkeypatch):
    monkeypatch.setenv("MOCK_FUSES", "1")
    monkeypatch.setenv("MOCK_ABI", "1")
    assert "FusedGroup" not in [step["op"] for step in plan_of(branches(), *ON_MOCK)]


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("open", "the mock backend cannot run: no power"),
        ("compile", "node 'y' (Neg): mock: the compiler is down"),
        ("run", "node 'y' (Neg): mock: the fan has stopped"),
    ],
)
def test_failures_name_the_plugin_and_the_node(saved, stage, words):
    model = saved("(float[3] x) => (y) { y = Neg(x) }")
    assert words in refusal("run", model, *ON_MOCK, "--option", f"mock.fail={stage}")


def test_what_is_no_plugin_is_refused(tmp_path):
    assert "No such file" in refusal("backends", "--plugin", tmp_path / "absent.so")
    assert "invalid ELF header" in refusal("backends", "--plugin", DIGITS / "model.onnx")
    assert "no function twinrun_plugin" in refusal("backends", "--plugin", next(BIN.parent.rglob("libtwinrun_eigen*")))
    assert "ABI version 3" in twinrun("backends", "--plugin", MOCK, env={"MOCK_ABI": "3"}, status=2).stderr
    other = shutil.copy(MOCK, tmp_path / "other.so")
    assert "'mock' already" in refusal("backends", "--plugin", MOCK, "--plugin", other)


@pytest.mark.parametrize(
    ("option", "words"), [("log=x", "must start with"), ("moc.log=x", "no backend 'moc'"), ("cpu.log=x", "no option")]
)
def test_an_option_must_be_somebodys(option, words):
    assert words in refusal("run", DIGITS / "model.onnx", *ON_MOCK, "--option", option)


def test_a_name_is_looked_for_on_the_path_but_never_in_the_current_folder(tmp_path, monkeypatch):
    shutil.copy(MOCK, tmp_path)
    monkeypatch.chdir(tmp_path)
    arguments = ("run", DIGITS / "model.onnx", "--backend", "MOCK")
    twinrun(*arguments, env={"TWINRUN_PLUGIN_PATH": f"/absent:{tmp_path}"})
    for path in ["", ".", ":", f"../{tmp_path.name}"]:
        assert "no backend 'mock'" in twinrun(*arguments, env={"TWINRUN_PLUGIN_PATH": path}, status=2).stderr


def test_a_broken_plugin_is_listed_and_harms_nothing_else(tmp_path):
    (tmp_path / "twinrun-broken.so").write_text("x")
    environment = {"TWINRUN_PLUGIN_PATH": str(tmp_path)}
    listed = {entry["name"]: entry for entry in twinrun_json("backends", env=environment)["backends"]}
    assert listed["cpu"]["available"] and "twinrun-broken.so" in listed["broken"]["details"]["reason"]
    twinrun("verify", DIGITS / "model.onnx", env=environment)


def test_the_fuzzer_outlives_a_crash_and_saves_its_graph(tmp_path):
    crashing = (*ON_MOCK, "--option", "mock.fail=crash")
    report = twinrun_json("fuzz", "--count", 40, "--output-dir", tmp_path, *crashing, status=1)
    assert report["graphs"] == 40 > report["mismatches"] > 1
    assert {finding["message"] for finding in report["findings"]} == {"the process crashed: Floating point exception"}
    twinrun("verify", report["findings"][0]["folder"], *crashing, status=-signal.SIGFPE)
