"""--max-memory and --timeout."""

import pytest
from support.command import DIGITS, refusal, twinrun, twinrun_json
from support.endless import endless_loop, growing_loop, huge_expand, slow_constant

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "interpreter"])


@BACKENDS
@pytest.mark.parametrize("model", [huge_expand("x"), huge_expand("w"), growing_loop()], ids=["run", "folded", "loop"])
def test_memory_is_refused_before_it_is_taken(model, backend, saved):
    line = refusal("run", saved(model), "--backend", backend, "--max-memory", "50MB")
    assert "memory limit of 52428800 bytes" in line


@BACKENDS
@pytest.mark.parametrize("make", [endless_loop, slow_constant])
def test_the_timeout_ends_a_run(make, backend, saved):
    assert "timeout of 0.5 s" in refusal("run", saved(make()), "--backend", backend, "--timeout", 0.5)


@pytest.mark.parametrize("command", ["verify", "bench", "reduce"])
def test_a_timeout_is_no_finding(command, saved, tmp_path):
    more = ("--output-dir", tmp_path / "case") if command == "reduce" else ()
    assert twinrun_json(command, saved(endless_loop()), "--timeout", 0.2, *more, status=2)["kind"] == "stopped"


def test_limits_with_room_change_nothing():
    plain = twinrun("run", DIGITS / "model.onnx").stdout
    assert twinrun("run", DIGITS / "model.onnx", "--max-memory", "2MB", "--timeout", 600).stdout == plain
