""".npy and .pb files, into a model that returns its input and out again."""

import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.command import refusal, twinrun_json
from support.dtypes import ALL_TYPES, sample, type_name
from support.models import parse

NUMPY_TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8", "c16"]


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


@pytest.fixture
def arguments(tmp_path):
    def write(name, contents, declared=""):
        onnx.save(parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"), tmp_path / "model.onnx")
        (tmp_path / name).write_bytes(contents)
        return "run", tmp_path / "model.onnx", "--input", f"x={tmp_path / name}", "--output-dir", tmp_path

    return write


@pytest.fixture
def echo(arguments):
    def run(name, contents):
        file = twinrun_json(*arguments(name, contents))["outputs"][0]["file"]
        return np.load(file) if file.endswith(".npy") else numpy_helper.to_array(onnx.load_tensor(file))

    return run


def assert_same(got, expected):
    assert (got.shape, got.tolist()) == (expected.shape, expected.tolist())
    assert got.dtype == expected.dtype or (got.dtype.kind == "U" and expected.dtype.kind in "OU")


@pytest.mark.parametrize("code", NUMPY_TYPES)
def test_npy_of_every_type_in_either_order_of_bytes_and_axes(echo, code):
    array = sample(helper.np_dtype_to_tensor_dtype(np.dtype(code)), 2, 3, 4)
    assert_same(echo("x.npy", npy(array)), array)
    assert_same(echo("x.npy", npy(array.astype(">" + code, order="F"))), array)


@pytest.mark.parametrize("number", ALL_TYPES, ids=type_name)
def test_pb_of_every_type_as_raw_bytes_and_in_typed_fields(echo, number):
    array = sample(number, 3, 1)
    assert_same(echo("x.pb", numpy_helper.from_array(array).SerializeToString()), array)
    assert_same(echo("x.pb", helper.make_tensor("x", number, array.shape, array.ravel()).SerializeToString()), array)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 30])
def test_scalars_empty_tensors_and_high_ranks(echo, shape):
    array = np.full(shape, -(2**62) - 1)
    assert_same(echo("X.NPY", npy(array)), array)
    assert_same(echo("x.pb", numpy_helper.from_array(array).SerializeToString()), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_header_versions(echo, version):
    assert_same(echo("x.npy", npy(np.arange(5), version)), np.arange(5))


def test_npy_header_from_another_writer(echo):
    header = b'{"shape": (1L, 2L), "descr": "<i2", "fortran_order":False}\n'
    contents = b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header + b"\x01\x00\xfe\xff"
    assert_same(echo("x.npy", contents), np.int16([[1, -2]]))


def test_npy_strings(echo):
    texts = np.array([["", "naïve"], ["日本語 🙂", "a\0b"]])
    for stored in (texts, texts.astype(">U9", order="F"), np.char.encode(texts)):
        assert_same(echo("x.npy", npy(stored)), texts)


def test_any_nonzero_byte_is_true(echo):
    stored = np.uint8([0, 1, 2, 255])
    raw = TensorProto(data_type=TensorProto.BOOL, dims=[4], raw_data=stored.tobytes())
    typed = TensorProto(data_type=TensorProto.BOOL, dims=[4], int32_data=stored.tolist())
    files = [("x.npy", npy(stored.view(bool))), ("x.pb", raw.SerializeToString()), ("x.pb", typed.SerializeToString())]
    for file in files:
        assert echo(*file).tobytes() == b"\0\1\1\1"


@pytest.mark.parametrize(
    ("declared", "proto"),
    [
        ("seq(float[N])", numpy_helper.from_list([np.float32([1]), np.float32([2, 3])], "y")),
        ("seq(float[N])", numpy_helper.from_list([], "y")),
        ("map(int64, float)", numpy_helper.from_dict({7: np.array(1, np.float32)}, "y")),
        ("optional(seq(float[N]))", numpy_helper.from_optional([np.float32([1])], "y")),
        ("optional(float[N])", numpy_helper.from_optional(None, "y")),
    ],
)
def test_pb_containers(arguments, tmp_path, declared, proto):
    twinrun_json(*arguments("x.pb", proto.SerializeToString(), declared))
    assert type(proto).FromString((tmp_path / "output_0.pb").read_bytes()) == proto


def test_a_file_cut_anywhere_is_refused(arguments):
    array = np.arange(4, dtype=np.float32)
    for name, whole in [("x.npy", npy(array)), ("x.pb", numpy_helper.from_array(array).SerializeToString())]:
        for length in [*range(12), len(whole) // 2, len(whole) - 16, len(whole) - 1]:
            assert name in refusal(*arguments(name, whole[:length]))


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("x.npy", npy(np.arange(4))[:-1], "truncated"),
        ("x.npy", npy(np.arange(4)).replace(b"(4,), }" + b" " * 12, b"(4000000000000,), }"), "truncated"),
        ("x.npy", npy(np.arange(4)).replace(b"shape", b"shope"), "damaged"),
        ("x.npy", npy(np.array(["a"])).replace(b"<U1", b"<U0"), "width of 0"),
        ("x.npy", npy(np.array([{}])), "Python objects"),
        ("x.npy", npy(np.zeros(1, "f4,i4")), "records"),
        ("x.npy", npy(np.zeros(1, "datetime64[s]")), "'M8'"),
        ("x.npy", b"1,2,3\n", "not a .npy"),
        ("x.csv", b"1,2,3\n", ".npy, .npz or .pb"),
        ("x.pb", TensorProto(data_type=1, dims=[2], float_data=[1]).SerializeToString(), "needs 2 values"),
        ("x.pb", TensorProto(data_type=1, dims=[-1]).SerializeToString(), "negative"),
        ("x.pb", TensorProto(data_type=99).SerializeToString(), "99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(arguments, name, contents, words):
    line = refusal(*arguments(name, contents))
    assert name in line
    assert words in line
