"""libonnxruntime.so, and `twinrun exec` on programs that are not written in Python."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import BIN, ROOT, call, refusal, twinrun, twinrun_json
from support.models import ints, parse

CLIENT = BIN / "twinrun-onnxruntime-client"
STAND_IN = BIN.parent / "lib/twinrun/onnxruntime/libonnxruntime.so"
PREFIX = Path(os.environ.get("CMAKE_PREFIX_PATH", sys.prefix))
HEADERS = PREFIX / "include/onnxruntime/core/session"
ONE_RUN = "--gtest_filter=Runs.AnOutputGoesIntoTheCallersMemory"
NOT_IMPLEMENTED = 9
# It prints the library's account of itself, and which library `neighbour.so` opens by its own run path.
OPENER = """
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <cstdio>
int main(int, char** arguments) {
  const auto entry = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(dlopen(arguments[1], RTLD_NOW), "OrtGetApiBase"));
  printf("%.7s %d\\n", entry()->GetApi(17)->GetBuildInfoString(), dlopen("libneighbour.so", RTLD_NOW) != nullptr);
}"""
# It calls the slots that it is given, and prints each status.
PROBE = """
#include <onnxruntime_c_api.h>
#include <cstdio>
#include <cstdlib>
int main(int count, char** slots) {
  const OrtApi* api = OrtGetApiBase()->GetApi(32);
  const auto table = reinterpret_cast<OrtStatus* (*const*)()>(api);
  for (int slot = 0; slot < 460; ++slot) if (table[slot] == nullptr) return 1;
  for (int i = 1; i < count; ++i) {
    OrtStatus* status = table[atoi(slots[i])]();
    printf("%d %s\\n", api->GetErrorCode(status), api->GetErrorMessage(status));
    api->ReleaseStatus(status);
  }
}"""


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def compiled(folder, name, source, *options):
    (folder / f"{name}.cpp").write_text(source)
    flags = [*os.environ.get("LDFLAGS", "").split(), "-isystem", HEADERS, *options]
    call(os.environ.get("CXX", "c++"), folder / f"{name}.cpp", "-o", folder / name, *flags)
    return folder / name


@pytest.mark.parametrize("way", ["real", "exec", "exec --verify", "search path"])
def test_one_program_passes_on_both_libraries(way, tmp_path, monkeypatch):
    command = [CLIENT, f"--gtest_output=json:{tmp_path / 'results.json'}"]
    if way == "search path":
        monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_IN.parent))
    if way.startswith("exec"):
        twinrun(*way.split(), "--", *command)
    else:
        call(*command)
    results = (tmp_path / "results.json").read_text()
    assert json.loads(results)["tests"] > 20
    assert ('"library": "Twinrun' in results) == (way != "real")


def slots():
    """Each function's name, and whether it returns a status, in the header's order."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", (HEADERS / "onnxruntime_c_api.h").read_text(), flags=re.S)
    for entry in re.search(r"\nstruct OrtApi \{(.*?);\s*\n\};", text, re.S)[1].split(";"):
        found = re.search(r"(STATUS\(|RELEASE\(|ORT_API_T\([^,]+, |ORT_API_CALL ?\* ?)(\w+)", entry)
        yield ("Release" * (found[1] == "RELEASE(")) + found[2], found[1] == "STATUS("


def test_all_that_the_manual_does_not_list_is_refused_by_name(tmp_path):
    manual = (ROOT / "docs/libonnxruntime.md").read_text().partition("## Functions")[2]
    listed = set(re.findall(r"`(\w+)`", manual))
    refused = {slot: name for slot, (name, has_status) in enumerate(slots()) if has_status and name not in listed}
    refused |= {417: "KernelInfoGetAttributeArray_string", 423: "KernelContext_GetSyncStream", 440: "slot 440"}
    probe = compiled(tmp_path, "probe", PROBE, f"-L{STAND_IN.parent}", "-lonnxruntime", f"-Wl,-rpath,{STAND_IN.parent}")
    answers = call(probe, *refused).splitlines()
    assert len(refused) > 100
    for name, answer in zip(refused.values(), answers, strict=True):
        assert answer.startswith(f"{NOT_IMPLEMENTED} ") and answer.endswith(f" {name}")
    served = set(re.findall(r"\bapi\.([A-Z]\w+)", "".join(map(Path.read_text, ROOT.glob("libonnxruntime/api/*.cpp")))))
    assert {name for name, _ in slots()} & listed <= served


def test_it_exports_no_more_than_onnxruntime_and_needs_only_the_c_library():
    exported = {line.split()[-1] for line in call("nm", "--dynamic", "--defined-only", STAND_IN).splitlines()}
    assert {name for name in exported if not name.startswith("_")} == {
        "OrtGetApiBase",
        "OrtSessionOptionsAppendExecutionProvider_CPU",
    }
    assert set(call("patchelf", "--print-needed", STAND_IN).split()) <= {"libc.so.6", "libdl.so.2"}


@pytest.fixture
def opener(tmp_path):
    (tmp_path / "own").mkdir()
    compiled(tmp_path / "own", "libneighbour.so", "", "-shared")
    return compiled(tmp_path, "opener", OPENER, "-ldl", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own")


@pytest.mark.parametrize("name", [PREFIX / "lib/libonnxruntime.so", "/absent/libonnxruntime.so.1.2", "onnxruntime.so"])
def test_exec_reaches_a_program_that_opens_the_library_by_its_own_path(opener, name):
    library, has_neighbour = twinrun("exec", "--", opener, name).stdout.split()
    # A sanitizer's own dlopen loses the run path.
    assert (library, has_neighbour) == ("Twinrun", "1") or (
        library == "Twinrun" and "-fsanitize" in os.environ["LDFLAGS"]
    )


def test_a_binding_finds_the_library_that_was_opened_before_it(tmp_path):
    source = 'extern "C" void* OrtGetApiBase(); void* base = OrtGetApiBase();'
    binding = compiled(tmp_path, "binding.so", source, "-shared", "-fPIC", f"-L{PREFIX}/lib", "-lonnxruntime")
    call("patchelf", "--remove-rpath", binding)
    opens = "#include <dlfcn.h>\nint main(int, char** a) { return !dlopen(a[1], RTLD_NOW) || !dlopen(a[2], RTLD_NOW); }"
    program = compiled(tmp_path, "program", opens, "-ldl")
    assert twinrun("exec", "--", program, PREFIX / "lib/libonnxruntime.so", binding).stderr == ""


def test_it_is_found_after_the_program_changes_its_folder(tmp_path):
    (tmp_path / "link.so").symlink_to(STAND_IN)
    source = OPENER.replace("  printf", '  if (chdir("/") != 0) return 1;\n  printf').replace(
        "<cstdio>", "<cstdio>\n#include <unistd.h>"
    )
    assert call(compiled(tmp_path, "opener", source, "-ldl"), "./link.so", cwd=tmp_path).startswith("Twinrun")


def test_exec_has_the_status_where_its_parent_ignores_children():
    command = [BIN / "twinrun", "exec", "--", "sh", "-c", "exit 7"]
    done = subprocess.run(
        command, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN), capture_output=True
    )
    assert done.returncode == 7


def test_a_link_works_and_a_copy_says_why_not(opener, tmp_path):
    (tmp_path / "link.so").symlink_to(STAND_IN)
    assert call(opener, tmp_path / "link.so").startswith("Twinrun")
    done = subprocess.run([opener, shutil.copy(STAND_IN, tmp_path)], capture_output=True, text=True, check=False)
    assert "a copy cannot work" in done.stderr


def test_a_native_run_is_verified_and_recorded(tmp_path):
    report, runs = tmp_path / "report.json", tmp_path / "runs"
    done = twinrun("exec", "--verify", "--report", report, "--record", runs, "--", CLIENT, ONE_RUN)
    assert "right, in the first of 1 runs" in done.stderr
    assert [(model["runs"], model["ok"]) for model in json.loads(report.read_text())["models"]] == [(1, True)]
    (case,) = runs.iterdir()
    assert np.load(case / "test_data_set_0/input_0.npy").tolist() == [[1, 2], [3, 4]]
    assert twinrun_json("verify", case)["ok"]


def test_a_recording_has_the_files_own_nodes(tmp_path):
    text = "(float[1, 1, 8, 8] image) => (int64[1] digit) {"
    text += " m = MeanVarianceNormalization(image) f = Reshape(m, all) digit = ArgMax(f) }"
    onnx.save(parse(text, all=ints(64)), tmp_path / "model.onnx")
    twinrun("exec", "--record", tmp_path / "runs", "--", BIN / "twinrun-onnxruntime-example", tmp_path / "model.onnx")
    (recorded,) = tmp_path.glob("runs/*/model.onnx")
    assert onnx.load(recorded).graph.node[0].op_type == "MeanVarianceNormalization"


def test_a_wrong_native_run_names_its_node(tmp_path):
    wrong = [
        "--plugin",
        BIN.parent / "test_plugins/twinrun-mock.so",
        "--backend",
        "mock,cpu",
        "--option",
        "mock.wrong=y",
    ]
    twinrun("exec", "--verify", "--report", tmp_path / "report.json", *wrong, "--", CLIENT, ONE_RUN, status=1)
    assert json.loads((tmp_path / "report.json").read_text())["models"][0]["first_wrong"]["nodes"] == ["y"]


@pytest.mark.parametrize("options", [(), ("--verify",)])
def test_exec_tells_of_a_program_that_never_loads_twinrun(options):
    assert "never loaded Twinrun" in twinrun("exec", *options, "--", "true").stderr
    assert "never loaded" not in twinrun("exec", *options, "--", CLIENT, "--gtest_filter=Environments.Every*").stderr


def test_the_program_ends_when_exec_is_killed():
    command = [BIN / "twinrun", "exec", "--", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        assert process.communicate(timeout=300)[0] == b""
    assert process.returncode == -signal.SIGKILL


def test_the_stand_in_is_no_reference_for_twinrun():
    options = ["--backend", "onnxruntime", "--option", f"onnxruntime.library={STAND_IN}"]
    assert "stand-in" in refusal("run", ROOT / "models/digits/model.onnx", *options)


def test_the_example_reads_the_same_digit_on_both():
    example = [BIN / "twinrun-onnxruntime-example", ROOT / "models/digits/model.onnx"]
    assert int(twinrun("exec", "--", *example).stdout) == int(call(*example))
