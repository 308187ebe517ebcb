"""`twinrun exec` and `install()`, on programs that know only ONNX Runtime."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from support.command import BIN, DIGITS, refusal, twinrun, twinrun_json
from support.models import parse, random

MOCK = BIN.parent / "test_plugins/twinrun-mock.so"
PRELUDE = f"""
import os, sys
import numpy as np
import onnxruntime as ort
MODEL = {str(DIGITS / "model.onnx")!r}
def classify(rows=1, model=MODEL):
    return ort.InferenceSession(model).run(["digit"], {{"image": np.full((rows, 1, 8, 8), rows / 9, np.float32)}})
"""


@pytest.fixture
def execute(tmp_path):
    def run(program, *options, status=0, prelude=PRELUDE, python=sys.executable):
        (tmp_path / "program.py").write_text(prelude + textwrap.dedent(program))
        return twinrun("exec", *options, "--", python, tmp_path / "program.py", status=status)

    return run


@pytest.fixture
def reported(execute, tmp_path):
    def run(program, *options, **keywords):
        done = execute(program, "--verify", "--report", tmp_path / "report.json", *options, **keywords)
        return json.loads((tmp_path / "report.json").read_text()), done

    return run


@pytest.mark.parametrize("options", [(), ("--verify",)])
def test_the_program_keeps_its_arguments_output_and_status(options):
    program = "import sys, onnxruntime; print(onnxruntime.get_build_info()[:7], sys.argv[1:]); sys.exit(7)"
    done = twinrun("exec", *options, "--", sys.executable, "-c", program, "--json", "--", "a b", "[x,y]", "", status=7)
    assert done.stdout == "Twinrun ['--json', '--', 'a b', '[x,y]', '']\n"


def test_submodules_and_versions(execute):
    program = """
        import importlib.metadata, importlib.util
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions
        from onnxruntime.capi import _pybind_state, onnxruntime_inference_collection
        import onnxruntime.capi._pybind_state as state
        assert state.InvalidArgument is InvalidArgument and SessionOptions is ort.SessionOptions
        assert onnxruntime_inference_collection.InferenceSession is ort.InferenceSession
        assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime") == ort.__version__
        print(InvalidArgument.__module__, ort.__version__)"""
    assert execute(program).stdout == "twinrun.onnxruntime.errors 1.32.0\n"


def test_it_needs_neither_package_installed(execute, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (packages,) = (tmp_path / "bare").glob("lib/python*/site-packages")
    (packages / "numpy").symlink_to(np.__path__[0])
    program = """
        print(len(classify(3)[0]))
        try:
            import onnxruntime.quantization
        except ImportError as error:
            print(error)"""
    lines = execute(program, python=tmp_path / "bare/bin/python").stdout.splitlines()
    assert lines == ["3", "No module named 'onnxruntime.quantization'"]


def test_the_real_package_lends_what_is_plain_python(reported):
    program = """
        from onnxruntime.datasets import get_example
        ort.InferenceSession(get_example("sigmoid.onnx")).run(None, {"x": np.zeros((3, 4, 5), np.float32)})"""
    assert [(model["runs"], model["ok"]) for model in reported(program)[0]["models"]] == [(1, True)]


def test_submodules_can_be_probed_and_imported_by_name(execute):
    program = """
        import importlib.util
        from onnxruntime import backend, datasets
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        print(importlib.util.find_spec("onnxruntime.training"), hasattr(ort, "training"), datasets.__name__)"""
    assert execute(program).stdout == "None False onnxruntime.datasets\n"


def test_a_quantizer_gets_the_graph_that_onnxruntime_optimizes(execute, tmp_path):
    onnx.save(parse("(float[2] x) => (y) { n = Neg(w)  y = Add(x, n) }", w=random(2)), tmp_path / "model.onnx")
    program = f"""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = {str(tmp_path / "optimized.onnx")!r}
        ort.InferenceSession({str(tmp_path / "model.onnx")!r}, options)"""
    execute(program)
    assert [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node] == ["Add"]


def test_a_quantizer_that_fails_loses_nothing(execute, tmp_path):
    # ONNX Runtime has no kernel for this type.
    onnx.save(parse("(bfloat16[2] x) => (y) { y = Erf(x) }"), tmp_path / "model.onnx")
    (tmp_path / "optimized.onnx").write_text("kept")
    program = f"""
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = {str(tmp_path / "optimized.onnx")!r}
        try:
            ort.InferenceSession({str(tmp_path / "model.onnx")!r}, options)
        except NotImplemented:
            print("caught")"""
    assert execute(program).stdout == "caught\n"
    assert [file.read_text() for file in tmp_path.glob("optimized*")] == ["kept"]


def test_a_launcher_of_pipx_is_reached(tmp_path, monkeypatch):
    launcher = tmp_path / "application"
    launcher.write_text(f"#!{sys.executable} -E\n{PRELUDE}print(ort.get_build_info()[:7], sys.argv[1:])")
    launcher.chmod(0o755)
    (tmp_path / "numpy.py").write_text("raise ImportError('the launcher keeps this module out')")
    (tmp_path / "bin").mkdir()
    launcher.rename(tmp_path / "bin/application")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert twinrun("exec", "--", "application", "a b").stdout == "Twinrun ['a b']\n"


def test_a_recording_goes_on_after_its_folder_is_removed(execute, tmp_path):
    program = f"""
        import shutil
        session = ort.InferenceSession(MODEL)
        shutil.rmtree({str(tmp_path / "runs")!r})
        session.run(None, {{"image": np.zeros((1, 1, 8, 8), np.float32)}})"""
    execute(program, "--record", tmp_path / "runs")
    assert len(list(tmp_path.glob("runs/*/test_data_set_0/input_0.npy"))) == 1


def test_install_from_inside_a_program():
    def run(program):
        environment = os.environ | {"PYTHONPATH": str(BIN.parent / "python")}
        return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)

    install = "import twinrun.onnxruntime as own; own.install(); own.install()"
    assert run(f"{install}; import onnxruntime; print(onnxruntime is own)").stdout == "True\n"
    assert "imported already" in run(f"import onnxruntime; {install}").stderr


def test_runs_are_counted_over_all_processes_and_checked_once(reported):
    program = """
        import multiprocessing, subprocess
        if __name__ == "__main__":
            unused = ort.InferenceSession(open(MODEL, "rb").read())
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    pool.map(classify, [1, 2, 3])
            subprocess.run([sys.executable, "-c", "import program; program.classify()"], cwd=sys.path[0])"""
    report, done = reported(program)
    unused, used = report["models"]
    assert (report["ok"], unused["runs"], unused["ok"]) == (True, 0, None)
    assert (used["model"], used["runs"], used["ok"]) == (str(DIGITS / "model.onnx"), 7, True)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 2)


@pytest.mark.parametrize("own_status", [0, 5])
def test_a_wrong_model_makes_the_status_1_and_names_the_node(reported, saved, own_status):
    model = saved("(float[4] x) => (y) { a = Neg(x)  y = Exp(a) }")
    program = f"""
        classify()
        ort.InferenceSession({str(model)!r}).run(None, {{"x": [1, 2, 3, 4]}})
        sys.exit({own_status})"""
    report, done = reported(program, "--plugin", MOCK, "--backend", "mock,cpu", "--option", "mock.wrong=a", status=1)
    assert (report["ok"], report["status"]) == (False, own_status)
    assert report["models"][1]["first_wrong"]["nodes"] == ["a"]
    assert "First wrong step: Neg for a" in done.stderr


def test_a_refused_run_is_not_the_first(reported):
    program = """
        session = ort.InferenceSession(MODEL)
        try:
            session.run(None, {"image": np.zeros(3)})
        except Exception:
            session.run(None, {"image": np.zeros((1, 1, 8, 8), np.float32)})"""
    assert [(model["runs"], model["ok"]) for model in reported(program)[0]["models"]] == [(1, True)]


def test_random_draws_loose_names_and_replaced_inputs_are_verified(reported, saved):
    text = """(float[N] a, float[N] b, float[1] w) => (y) {
        c = Concat<axis = 0>(a, b, w)  r = RandomNormalLike(c)  y = Add(c, r) }"""
    program = f"""ort.InferenceSession({str(saved(text, w=random(1)))!r}).run(None, dict(a=[1], b=[2, 3], w=[4]))"""
    assert [model["ok"] for model in reported(program)[0]["models"]] == [True]


def test_it_audits_the_programs_own_onnxruntime(reported):
    (model,) = reported("classify()", "--backend", "onnxruntime")[0]["models"]
    assert (model["ok"], [step["backend"] for step in model["steps"]]) == (True, ["onnxruntime"])


def test_options_come_before_the_programs_own(execute):
    program = """
        options = ort.SessionOptions()
        options.intra_op_num_threads = 4
        x = np.ones((4096, 1, 8, 8), np.float32)
        before = len(os.listdir("/proc/self/task"))
        ort.InferenceSession(MODEL, options).run(None, {"image": x})
        print(len(os.listdir("/proc/self/task")) > before)"""
    prelude = "import os; os.environ['OMP_NUM_THREADS'] = '1'" + PRELUDE
    assert [execute(program, *options, prelude=prelude).stdout for options in ([], ["--threads", 1])] == [
        "True\n",
        "False\n",
    ]


def test_a_recording_is_what_verify_bench_and_tune_take(execute, tmp_path):
    execute("for rows in range(1, 40): classify(rows)", "--record", tmp_path / "runs")
    (case,) = (tmp_path / "runs").iterdir()
    assert np.load(case / "test_data_set_2/input_0.npy").tolist() == np.full((3, 1, 8, 8), 3 / 9, np.float32).tolist()
    assert onnx.load(case / "model.onnx") == onnx.load(DIGITS / "model.onnx")
    assert [entry["ok"] for entry in twinrun_json("verify", case)["input_sets"]] == [True] * 32
    twinrun("bench", case / "model.onnx", "--input-dir", case / "test_data_set_0", "--runs", 1)
    assert "generated" not in twinrun("tune", case, "--max-error", 0.1, "--output", tmp_path / "tuned.json").stderr
    execute("classify()", "--record", tmp_path / "runs")
    assert len(list(case.glob("test_data_set_*"))) == 33


def test_strings_and_sequences_are_recorded(execute, tmp_path):
    model = parse("(string[N] s, seq(float[2]) q) => (t, n) { t = Identity(s)  n = SequenceLength(q) }")
    feed = '{"s": np.array(["é", ""], object), "q": [np.ones(2, "f")] * 3}'
    execute(f"ort.InferenceSession({model.SerializeToString()!r}).run(None, {feed})", "--record", tmp_path / "runs")
    (case,) = (tmp_path / "runs").iterdir()
    twinrun("run", case / "model.onnx", "--input-dir", case / "test_data_set_0", "--output-dir", tmp_path / "out")
    assert np.load(tmp_path / "out/output_1.npy") == 3


def test_a_signal_reaches_the_program():
    program = "import time; print(flush=True); time.sleep(60)"
    command = [BIN / "twinrun", "exec", "--verify", "--", sys.executable, "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.terminate()
        assert "loaded no model" in process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--", "/no/such/program"), "cannot run '/no/such/program'"),
        (("--verify", "--", "/no/such/program"), "cannot run '/no/such/program'"),
        (("--backend", "absent", "--", "true"), "absent"),
        (("--report", "/no/such/folder/report.json", "--", "true"), "/no/such/folder"),
        (("--verfy", "--", "true"), "did you mean --verify"),
        ((), "COMMAND"),
        (("python", "app.py"), "exec needs -- and then"),
    ],
)
def test_bad_usage(arguments, words):
    assert words in refusal("exec", *arguments)


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="that build shares scikit-learn's OpenMP")
def test_a_forked_child_runs_on_threads_after_scikit_learn_is_imported(execute):
    program = """
        import signal
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        session, feed = ort.InferenceSession(MODEL, options), {"image": np.ones((4096, 1, 8, 8), np.float32)}
        session.run(None, feed)
        if os.fork() == 0:
            signal.alarm(60)
            session.run(None, feed)
            os._exit(0)
        print(os.wait()[1], os.environ["KMP_INIT_AT_FORK"])"""
    assert execute(program, prelude="import sklearn" + PRELUDE).stdout == "0 FALSE\n"


@pytest.mark.parametrize("first", ["", "import onnxruntime"])
def test_python_finds_the_library_as_onnxruntime_genai_does(first):
    program = f"""{first}
import ctypes, glob, importlib.util
(folder,) = importlib.util.find_spec("onnxruntime").submodule_search_locations
(file,) = glob.glob(folder + "/capi/libonnxruntime.so*")
print(ctypes.CDLL(file).OrtGetApiBase() != 0)"""
    assert twinrun("exec", "--", sys.executable, "-c", program).stdout == "True\n"
