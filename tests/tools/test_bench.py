"""`bench`: what it records and how it compares. No test here depends on how long a run takes."""

import csv
import json
import os
import pty
import subprocess

import pytest
from support.command import BIN, DIGITS, refusal, shared_folder, twinrun, twinrun_json

MODEL = DIGITS / "model.onnx"
QUICK = ("--runs", 3, "--threads", 1)


def test_lists_of_sizes_give_one_row_each():
    results = twinrun_json("bench", MODEL, "--dim", "batch=1,5", *QUICK)["results"]
    assert [row["shapes"].split("=")[1].split("x")[0] for row in results] == ["1", "5"]
    work = [row["gflops"] * row["latency_ms"]["median"] for row in results]
    assert work[1] == pytest.approx(5 * work[0])


def test_concurrency_counts_every_callers_runs():
    (row,) = twinrun_json("bench", MODEL, "--concurrency", 3, *QUICK)["results"]
    assert (row["concurrency"], row["runs"]) == (3, 9)
    assert row["share_of_peak"] == pytest.approx(row["gflops"] / row["peak_gflops"])


def test_verify_checks_the_run_that_was_timed():
    assert twinrun_json("bench", MODEL, "--verify", *QUICK)["results"][0]["verified"] is True
    first = twinrun_json("inspect", MODEL, "--plan")["plan"][1]["nodes"][0]
    faulty = {"program": "twinrun-faulty", "env": {"TWINRUN_FAULTY_NODE": first}, "status": 1}
    report = twinrun_json("bench", MODEL, "--verify", "--backend", "faulty", "--dim", "batch=8", *QUICK, **faulty)
    assert (report["ok"], report["results"][0]["verified"]) == (False, False)


@pytest.mark.parametrize(("saved_ms", "status"), [(1e-9, 1), (1e9, 0)])
def test_a_baseline_fails_only_a_slower_run(saved_ms, status, tmp_path):
    saved = twinrun_json("bench", MODEL, *QUICK)
    saved["results"][0]["latency_ms"]["median"] = saved_ms
    (tmp_path / "old.json").write_text("\ufeff" + json.dumps(saved, indent=1).replace("\n", "\r\n"))
    (row,) = twinrun_json("bench", MODEL, *QUICK, "--baseline", tmp_path / "old.json", status=status)["results"]
    assert row["baseline_ratio"] == pytest.approx(row["latency_ms"]["median"] / saved_ms)
    assert row["baseline_allowed"] >= 1.05


def test_a_baseline_must_hold_the_same_job(tmp_path):
    file = tmp_path / "old.json"
    file.write_text(twinrun("bench", MODEL, *QUICK, "--json").stdout)
    assert "has no run" in refusal("bench", MODEL, *QUICK, "--dim", "batch=2", "--baseline", file)
    file.write_text("[]")
    assert "is not a baseline" in refusal("bench", MODEL, "--baseline", file)


def test_csv_holds_the_figures_and_the_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = '=1+1,"x".onnx'
    (tmp_path / name).write_bytes(MODEL.read_bytes())
    report = twinrun_json("bench", name, *QUICK, "--csv", "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert row["model"] == "'" + name
    assert float(row["latency_ms_median"]) == report["results"][0]["latency_ms"]["median"]
    assert (row["onednn"], row["processor"]) == (report["machine"]["onednn"], report["machine"]["processor"])


def test_the_trace_has_each_step_in_order(tmp_path):
    (row,) = twinrun_json("bench", MODEL, *QUICK, "--profile", "--trace", tmp_path / "trace.json")["results"]
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [(e["cat"], e["args"]["nodes"]) for e in events] == [(s["kernel"], s["nodes"]) for s in row["profile"]]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    assert sum(op["ms"] for op in row["operators"]) == pytest.approx(sum(step["ms"] for step in row["profile"]))


def test_the_zoo_runs_what_is_there_and_names_what_is_not():
    folder = shared_folder("zoo/ngraph")
    sides = ("--backend", "cpu", "--backend", "interpreter")
    report = twinrun_json(
        "bench", "--filter", "MLP", "--filter", "resnet18", "--zoo-dir", folder, "--verify", *sides, *QUICK
    )
    assert [(row["model"], row["backend"], row["verified"]) for row in report["results"]] == [
        ("mnist_mlp_forward", "cpu", True),
        ("mnist_mlp_forward", "interpreter", True),
    ]
    assert report["missing"] == [{"model": "resnet18", "fetch": "./dev zoo resnet18"}]


def test_the_zoo_refuses_with_the_remedy(tmp_path):
    assert "./dev zoo minilm" in refusal("bench", "--filter", "minilm", "--zoo-dir", tmp_path)
    assert "resnet50" in refusal("bench", "--filter", "no-such-model")


@pytest.mark.parametrize("command", [("bench", "--runs", "3"), ("verify",)])
def test_progress_shows_only_on_a_terminal(command):
    assert twinrun(*command, MODEL).stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "twinrun", *command, MODEL], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"[###" in os.read(screen, 65536)
