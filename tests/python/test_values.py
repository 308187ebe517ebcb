"""Arrays in and out of a session."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.models import parse, random, single_node

import twinrun

NEGATE = parse("(float[N, M] x) => (y) { y = Neg(x) }")
NUMPY_TYPES = "?bBhHiIqQefdFD"
NARROW_TYPES = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


FORMS = {
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "fortran": np.asfortranarray,
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "swapped": lambda x: x.astype(">f4"),
    "swapped and strided": lambda x: x.astype(">f4").T,
    "read-only": read_only,
    "misaligned": misaligned,
    "empty": lambda x: x[:0],
    "lists": lambda x: x.tolist(),
    "memoryview": memoryview,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_an_array_gives_its_values(form):
    given = FORMS[form](random(6, 9))
    before = np.array(given, np.float32)
    (y,) = twinrun.Session(NEGATE).run(None, {"x": given})
    np.testing.assert_array_equal(y, -before, strict=True)
    np.testing.assert_array_equal(given, before)


@pytest.mark.parametrize("form", [np.asarray, read_only, OnlyDlpack])
def test_inputs_and_outputs_are_not_copied(form):
    x = random(1000, 1000)
    # The limit has room for the output, but not for a copy of either.
    session = twinrun.Session(NEGATE, max_memory=x.nbytes * 3 // 2)
    tracemalloc.start()
    (y,) = session.run(None, {"x": form(x)})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert y.flags.writeable
    assert np.shares_memory(np.from_dlpack(y), y)
    np.testing.assert_array_equal(y, -x)


def test_an_output_outlives_its_session_and_later_runs():
    x = random(50, 50)
    session = twinrun.Session(NEGATE)
    kept = [session.run(None, {"x": x + i})[0][1:] for i in range(4)]
    del session
    gc.collect()
    np.testing.assert_array_equal(kept, [-(x + i)[1:] for i in range(4)])


def test_an_input_that_is_passed_through_is_a_copy():
    x = random(3)
    (y,) = twinrun.Session(parse("(float[3] x) => (y) { y = Identity(x) }")).run(None, {"x": x})
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize("dtype", [*NUMPY_TYPES, *(getattr(ml_dtypes, name) for name in NARROW_TYPES)])
@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2)])
def test_every_type_goes_in_and_out(dtype, shape):
    x = random(*shape, dtype=np.int64, low=0, high=2).astype(dtype)
    model, feed = single_node("Transpose", [x], opset=25)
    np.testing.assert_array_equal(twinrun.Session(model).run(None, feed)[0], x.T, strict=True)


def test_packed_elements_keep_their_order_and_sign():
    x = np.array([-8, 7, -1, 0, 3], ml_dtypes.int4)
    model, feed = single_node("Cast", [x], to=1)
    assert twinrun.Session(model).run(None, feed)[0].tolist() == [-8, 7, -1, 0, 3]
    model, feed = single_node("Cast", [x.astype(np.float32)], to=22)
    assert twinrun.Session(model).run(None, feed)[0].tolist() == [-8, 7, -1, 0, 3]


@pytest.mark.parametrize("form", [list, np.array, lambda words: np.array([word.encode() for word in words], object)])
def test_strings(form):
    session = twinrun.Session(parse("(string[N] x) => (y) { y = StringConcat(x, x) }"))
    assert session.run(None, {"x": form(["né", ""])})[0].tolist() == ["néné", ""]


def test_sequences_maps_and_optionals():
    text = """(seq(float[2]) s, optional(float[1]) o, map(string, float) m, float[1, 2] p) => (longer, has, v, z) {
        first = Constant<value = float[2] {1, 2}>()  longer = SequenceInsert(s, first)  has = OptionalHasElement(o)
        v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(p) }"""
    session = twinrun.Session(parse(text))
    longer, has, v, z = session.run(None, {"s": [], "m": {"b": 3.0}, "p": [[0.25, 0.75]]})
    assert ([item.tolist() for item in longer], has, v.tolist(), z) == ([[1, 2]], False, [[0, 3]], [{7: 0.25, 9: 0.75}])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (np.zeros(2), r"is float64\[2\]; expected int64\[N\]"),
        ([1.5], "does not fit in int64"),
        ([2**70], "cannot be read"),
        ([[1], [2, 3]], "cannot be read"),
        (np.zeros(2, "datetime64[s]"), "not one of ONNX's types"),
        (np.array([object()]), "is string"),
        (None, "is missing"),
    ],
)
def test_a_wrong_value_is_refused_by_name(given, words):
    with pytest.raises(twinrun.UsageError, match=f"'x'.*{words}"):
        twinrun.Session(parse("(int64[N] x) => (y) { y = Neg(x) }")).run(None, {"x": given})
