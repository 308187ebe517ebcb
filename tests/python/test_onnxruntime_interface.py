"""twinrun.onnxruntime, held against onnxruntime itself."""

import json
import pickle
import queue
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import DIGITS
from support.models import parse, random

import twinrun
import twinrun.onnxruntime as ort

AFFINE = "(float[N, 3] x) => (float[N, 3] y, float[N, 3] z) { y = Mul(x, w)  z = Neg(y) }"
W = np.float32([1, 2, 3])
# Each such test holds for ONNX Runtime itself too.
on_both = pytest.mark.parametrize("module", [ort, onnxruntime], ids=["twinrun", "onnxruntime"])


def affine():
    return parse(AFFINE, w=W).SerializeToString()


def both(model):
    return [module.InferenceSession(model.SerializeToString()) for module in (ort, onnxruntime)]


def test_ports_and_metadata():
    model = parse("""(double[N, 2] x, string[?] s, seq(int8[1]) q, bool c) => (double[N, 2] y, seq(int8[1]) r) {
        y = Neg(x)  r = Identity(q) }""")
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "About", 7
    model.graph.doc_string = "Negates"
    onnx.helper.set_model_props(model, {"licence": "free"})
    keys = [
        "producer_name",
        "domain",
        "description",
        "graph_name",
        "graph_description",
        "version",
        "custom_metadata_map",
    ]

    def facts(session):
        ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
        return ports, [getattr(session.get_modelmeta(), key) for key in keys]

    ours, theirs = map(facts, both(model))
    assert ours == theirs


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_a_usual_script_gives_the_same_and_no_warning(level):
    def script(module):
        options = module.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.execution_mode = module.ExecutionMode.ORT_SEQUENTIAL
        options.graph_optimization_level = getattr(module.GraphOptimizationLevel, level)
        session = module.InferenceSession(str(DIGITS / "model.onnx"), options, providers=["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: np.load(DIGITS / "samples/input_0.npy")}
        return session.run([session.get_outputs()[1].name], feed, module.RunOptions())[0]

    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(script(ort), script(onnxruntime), atol=1e-5)


@on_both
def test_ordinary_settings_cause_no_warning(module):
    with warnings.catch_warnings(action="error"):
        module.disable_telemetry_events()
        module.set_default_logger_severity(3)
        options, run_options = module.SessionOptions(), module.RunOptions()
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.inter_op_num_threads, options.execution_mode = 4, module.ExecutionMode.ORT_PARALLEL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        run_options.add_run_config_entry("a.key", "1")
        providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        session = module.InferenceSession(affine(), options, providers, disabled_optimizers=["x"])
        assert session.run(["y"], {"x": [[1, 1, 1]]}, run_options)[0].tolist() == [W.tolist()]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("a.key") == "1"
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")


@on_both
def test_a_provider_that_is_not_there_warns(module):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = module.InferenceSession(affine(), providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_what_would_change_results_is_an_error():
    with pytest.raises(twinrun.UsageError, match="LoRA"):
        ort.RunOptions().add_active_adapter(object())
    with pytest.raises(twinrun.UsageError, match="no device 'cuda'"):
        ort.OrtValue.ortvalue_from_numpy(W, "cuda", 0)


@on_both
def test_exception_classes(module, tmp_path):
    state = module.capi.onnxruntime_pybind11_state
    with pytest.raises(state.NoSuchFile):
        module.InferenceSession(str(tmp_path / "absent.onnx"))
    with pytest.raises(state.InvalidProtobuf):
        module.InferenceSession(b"no model")
    with pytest.raises(state.InvalidGraph):
        module.InferenceSession(parse("(float[1] x) => (float[1] y) { y = Absent(x) }").SerializeToString())
    session = module.InferenceSession(affine())
    for names, x in [(None, random(2, 4)), (None, random(2, 3).astype(float)), (["absent"], random(2, 3))]:
        with pytest.raises(state.InvalidArgument):
            session.run(names, {"x": x})
    with pytest.raises(ValueError):
        session.run(None, {})
    stop = module.RunOptions()
    stop.terminate = True
    with pytest.raises(state.Fail):
        session.run(None, {"x": random(2, 3)}, stop)


def test_errors_are_twinruns_too():
    with pytest.raises(twinrun.FileError):
        ort.InferenceSession(b"no model")
    session = ort.InferenceSession(parse("(int64[1] i) => (y) { y = Gather(w, i) }", w=W))
    with pytest.raises(twinrun.ModelError) as caught:
        session.run(None, {"i": [9]})
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ort.capi.onnxruntime_pybind11_state.InvalidArgument)


@on_both
def test_values(module):
    x = random(2, 3)
    value = module.OrtValue.ortvalue_from_numpy(x)
    facts = value.shape(), value.data_type(), value.element_type(), value.device_name(), value.tensor_size_in_bytes()
    assert (facts, value.data_ptr(), value.is_tensor()) == (
        ([2, 3], "tensor(float)", 1, "cpu", 24),
        x.ctypes.data,
        True,
    )
    session = module.InferenceSession(affine())
    value.update_inplace(np.ones((2, 3), np.float32))
    assert session.run_with_ort_values(["z"], {"x": value})[0].numpy().tolist() == [(-W).tolist()] * 2
    assert session.run(["y"], {"x": value})[0].tolist() == [W.tolist()] * 2
    assert module.OrtValue.ortvalue_from_shape_and_type([4, 0], onnx.TensorProto.INT64).numpy().dtype == np.int64


@on_both
def test_bindings_read_and_write_the_callers_memory(module):
    session = module.InferenceSession(affine())
    x, z = random(2, 3), np.zeros((2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal([z, *binding.copy_outputs_to_cpu()], [-x * W, -x * W, x * W])
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data

    binding.clear_binding_outputs()
    binding.bind_cpu_input("x", random(5, 3))
    binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_numpy(z))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@on_both
def test_a_run_in_the_background(module):
    options, results = module.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, feed = module.InferenceSession(affine(), options), {"x": random(2, 3)}
    session.run_async(["y"], feed, lambda outputs, tag, error: results.put((outputs[0].copy(), tag, error)), "tag")
    y, *rest = results.get(timeout=60)
    assert (y.tolist(), rest) == ((feed["x"] * W).tolist(), ["tag", ""])


@on_both
def test_a_profile(module, tmp_path):
    options = module.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = module.InferenceSession(str(DIGITS / "model.onnx"), options)
    for _ in range(2):
        session.run(None, {"image": random(1, 1, 8, 8)})
    file = session.end_profiling()
    events = json.loads((tmp_path / file).read_text())
    assert [event["name"] for event in events].count("model_run") == 2
    assert any("Conv" in event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time"))


@on_both
def test_free_dimensions(module):
    model = parse("(float[N, M] x) => (float[N, M] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options = module.SessionOptions()
    options.add_free_dimension_override_by_name("N", 4)
    options.add_free_dimension_override_by_denotation("data_feature", 6)
    session = module.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [4, 6]
    with pytest.raises(module.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": random(5, 6)})


@on_both
@pytest.mark.parametrize("way", ["values", "files", "folder"])
def test_weights_from_outside_the_model(module, way, tmp_path):
    model = parse(AFFINE, w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin", 0, 12)
    model.graph.initializer[0].ClearField("raw_data")
    options, w = module.SessionOptions(), W * 5
    kept = module.OrtValue.ortvalue_from_numpy(w), bytearray(w.tobytes())
    if way == "values":
        options.add_external_initializers(["w"], [kept[0]])
    elif way == "files":
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [kept[1]], [12])
    else:
        (tmp_path / "weights.bin").write_bytes(kept[1])
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = module.InferenceSession(model.SerializeToString(), options)
    assert session.run(["y"], {"x": [[1, 1, 1]]})[0].tolist() == [w.tolist()]


def test_a_replacement_of_another_shape_is_refused():
    options = ort.SessionOptions()
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(random(1)))
    with pytest.raises(twinrun.ModelError, match=r"'w' is float32\[3\], but is given float32\[1\]"):
        ort.InferenceSession(affine(), options)


@on_both
@pytest.mark.parametrize("name", ["saved.onnx", "saved.onnx.optimized", "saved.json"])
def test_the_saved_model_gives_the_same(module, name, tmp_path):
    options = module.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / name)
    feed = {"image": random(1, 1, 8, 8)}
    expected = module.InferenceSession(str(DIGITS / "model.onnx"), options).run(None, feed)[1]
    got = onnxruntime.InferenceSession(options.optimized_model_filepath).run(None, feed)[1]
    np.testing.assert_allclose(got, expected, atol=1e-5)


@on_both
def test_the_types_of_maps_and_stored_inputs(module):
    text = """(float[N, 3] x, float[3] w) => (seq(map(string, float[])) y) {
        m = Mul(x, w)  y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(m) }"""
    session = module.InferenceSession(parse(text, w=W).SerializeToString())
    assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"
    assert [(port.name, port.shape) for port in session.get_overridable_initializers()] == [("w", [3])]


@on_both
@pytest.mark.parametrize("from_file", [False, True])
def test_a_saved_model_keeps_a_link_and_permissions(module, from_file, tmp_path):
    (tmp_path / "source.onnx").write_bytes(affine())
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    options = module.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "link")
    module.InferenceSession(str(tmp_path / "source.onnx") if from_file else affine(), options)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert onnx.load(tmp_path / "real").graph.output[0].name == "y"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["link", "real", "source.onnx"]


@on_both
def test_one_output_name_needs_a_list(module):
    with pytest.raises(TypeError):
        module.InferenceSession(affine()).run("y", {"x": random(1, 3)})


@on_both
def test_feeds_as_programs_really_give_them(module):
    text = """(string[N] words, int64 rate, float[2] x) => (string[N] same, float[2] y) {
        same = Identity(words)  r = Cast<to = 1>(rate)  y = Mul(x, r) }"""
    session = module.InferenceSession(parse(text).SerializeToString())
    words = np.array(["é", None, np.nan, 3], object)
    feed = {"words": words, "rate": np.array([2]), "x": W[:2], "unused": None}
    same, y = session.run({"same": 0, "y": 1}.keys(), feed)
    assert (same.tolist(), y.tolist()) == (["é", "None", "nan", "3"], [2, 4])
    assert len(set(session.get_inputs())) == 3


@on_both
@pytest.mark.parametrize("labels", [("strings", ["a", "é", "c"]), ("int64s", [5, -1, 2**40])])
def test_each_row_gets_a_map_of_its_own(module, labels):
    kind, keys = labels
    listed = json.dumps(keys, ensure_ascii=False)
    text = f"(float[N, 3] x) => (y) {{ y = ai.onnx.ml.ZipMap<classlabels_{kind} = {listed}>(x) }}"
    x = random(4, 3)
    (maps,) = module.InferenceSession(parse(text).SerializeToString()).run(None, {"x": x})
    assert maps == [dict(zip(keys, row, strict=True)) for row in x.tolist()]


def test_bytes_find_their_weights_in_the_working_folder(tmp_path, monkeypatch):
    """As in ONNX Runtime 1.32, though not in the release that these tests have."""
    onnx.save(parse(AFFINE, w=W), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    session = ort.InferenceSession((tmp_path / "model.onnx").read_bytes())
    assert session.run(["y"], {"x": np.ones((1, 3), np.float32)})[0].tolist() == [W.tolist()]


@on_both
def test_subclasses_keep_their_own_fields(module):
    class Options(module.SessionOptions):
        def __init__(self, threads):
            super().__init__()
            self.intra_op_num_threads = threads

    class Session(module.InferenceSession):
        def __init__(self):
            super().__init__(affine(), Options(1))
            self._inputs = self._outputs = None

    assert [port.name for port in Session().get_inputs() + Session().get_outputs()] == ["x", "y", "z"]


def test_a_subclass_may_pickle_itself_its_own_way():
    session = pickle.loads(pickle.dumps(Tagged(affine())))
    assert (type(session), session.run(["y"], {"x": [[1, 1, 1]]})[0].tolist()) == (Tagged, [W.tolist()])


class Tagged(ort.InferenceSession):
    def __getstate__(self):
        return {"model": affine()}

    def __setstate__(self, state):
        self.__init__(state["model"])


def test_a_run_may_replace_a_stored_input_or_use_a_symbol_loosely():
    ours, theirs = both(
        parse("(float[N] a, float[N] b, float[1] w) => (float[M] y) { y = Concat<axis = 0>(a, b, w) }", w=random(1))
    )
    plain = {"a": random(2), "b": random(2, seed=1)}
    for feed in (plain, plain | {"b": random(3)}, plain | {"w": random(1, seed=2)}, plain):
        np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed))
    with pytest.raises(ValueError, match="no input 'c'"):
        ours.run(None, plain | {"c": random(2)})


def test_an_output_may_be_bound_to_an_inputs_memory():
    weights, x = random(70, 70), random(9, 70)
    model = parse("(float[9, 70] x) => (y) { m = MatMul(x, w)  y = Sub(m, x) }", w=weights)
    session = ort.InferenceSession(model.SerializeToString())
    binding, memory = session.io_binding(), x.copy()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, memory.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, x.shape, memory.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        x = x @ weights - x
        np.testing.assert_allclose(memory, x, atol=1e-4)


@on_both
def test_a_scalar_may_come_as_a_vector(module):
    session = module.InferenceSession(
        parse("(float[3] x, float s) => (float[3] y) { y = Mul(x, s) }").SerializeToString()
    )
    assert session.run(None, {"x": W, "s": np.float32([2])})[0].tolist() == [2, 4, 6]
