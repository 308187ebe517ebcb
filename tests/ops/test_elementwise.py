"""Arithmetic, comparisons, activations and casts."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
NAN, INF = np.nan, np.inf
EXACT = {"rtol": 0, "atol": 0}


def check_each(expected, inputs, opset=21, **tolerance):
    """One model with a node for each key of `expected`, such as "Mod<fmod = 1>", all on the same inputs."""
    feeds = {f"x{i}": value for i, value in enumerate(inputs)}
    nodes = " ".join(f"y{i} = {op}({', '.join(feeds)})" for i, op in enumerate(expected))
    model = parse(f"() => ({', '.join(f'y{i}' for i in range(len(expected)))}) {{ {nodes} }}", opset)
    model.graph.input.extend(single_node("", inputs)[0].graph.input)
    check(model, feeds, list(expected.values()), **tolerance)


def comparisons(a, b):
    return {"Equal": a == b, "Less": a < b, "Greater": a > b, "LessOrEqual": a <= b, "GreaterOrEqual": a >= b}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_keep_every_bit_and_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = np.array([low, low + 1, 0, 7, high - 1, high], dtype)[:, None]
    b = np.array([low or 2, 1, 3, high - 1, high], dtype)
    expected = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": (a - np.fmod(a, b)) // b}
    expected |= {"Mod": a % b, "Mod<fmod = 1>": np.fmod(a, b), "Max": np.maximum(a, b), "Min": np.minimum(a, b)}
    expected |= {"BitwiseAnd": a & b, "BitwiseOr": a | b, "BitwiseXor": a ^ b}
    check_each(expected | comparisons(a, b), [a, b])
    check_each({"Abs": np.abs(a), "Sign": np.sign(a), "BitwiseNot": ~a}, [a])
    check_node("Clip", [a, a[1, 0], a[-2, 0]], np.clip(a, a[1, 0], a[-2, 0]))


def test_div_truncates_while_mod_takes_the_divisors_sign():
    a, b = ints(7, -7, 7, -7, -(2**63)), ints(2, 2, -2, -2, -1)
    check_each({"Div": ints(3, -3, -3, 3, -(2**63)), "Mod": ints(1, 1, -1, -1, 0)}, [a, b])


def test_integer_powers_and_shifts_are_exact():
    check_node("Pow", [ints(3, -3, 2, -1, 0), ints(39, 39, -1, -3, 0)], ints(3**39, -(3**39), 0, -1, 1))
    a, b = np.uint64([2**63 + 1, 1, 2**64 - 1]), np.uint64([1, 63, 64])
    shifts = {"LEFT": [2, 2**63, 0], "RIGHT": [2**62, 0, 0]}
    check_each({f'BitShift<direction = "{way}">': np.uint64(bits) for way, bits in shifts.items()}, [a, b])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("other", [[NAN], [0.5], [0.3, NAN, -INF, 3]])
def test_floats_round_once_and_keep_nan(dtype, other):
    a, b = np.array([[NAN], [-INF], [-1.7], [0], [0.1], [3], [INF]], dtype), np.array(other, dtype)
    with np.errstate(all="ignore"):
        expected = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": a / b}
        expected |= {"Max": np.maximum(a, b), "Min": np.minimum(a, b)} | comparisons(a, b)
    check_each(expected, [a, b], **EXACT)


def test_activations_keep_nan():
    names = "Relu LeakyRelu Elu Celu Selu Gelu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Tanh Erf Exp Sign"
    x = np.full(19, NAN, np.float32)
    check_each(dict.fromkeys(names.split(), x), [x])
    check_node("Clip", [x, np.float32(0), np.float32(6)], x, constants=[1, 2])
    check_node("Relu", [np.float32([NAN, INF, -INF, -1])], np.float32([NAN, INF, 0, 0]))


def test_activations_do_not_overflow():
    x = np.float32([-1e30, -200, 200, 1e30])
    step, ramp = np.float32([0, 0, 1, 1]), np.maximum(x, 0)
    expected = {"Sigmoid": step, "Tanh": 2 * step - 1, "Erf": 2 * step - 1, "Elu": ramp + step - 1}
    check_each(expected | dict.fromkeys(["Softplus", "Mish", "Gelu", 'Gelu<approximate = "tanh">'], ramp), [x])


def test_relu_then_clip_in_float64():
    model = parse("(double[3] x) => (y) { a = Relu(x) y = Clip(a, low, high) }", low=-1.0, high=1 + 1e-12)
    check(model, {"x": np.array([-0.5, 1e-300, 2])}, np.array([0, 1e-300, 1 + 1e-12]), **EXACT)


def test_clip_with_bounds_that_are_attributes_missing_or_crossed():
    x = np.float32([-2, 0, 2])
    check_node("Clip", [x], opset=6, min=-1.0)
    check_node("Clip", [x, None, np.float32(1)])
    check_node("Clip", [x, np.float32(1), np.float32(-1)], np.float32([-1, -1, -1]))


def test_old_opsets_broadcast_from_an_axis():
    a, b = random(2, 3, 3), random(3)
    by_channel = b[:, None]
    expected = {"Sub<broadcast = 1, axis = 1>": a - by_channel, "Mul<broadcast = 1>": a * b}
    expected |= {"Less<broadcast = 1, axis = 1>": a < by_channel, "PRelu": np.where(a < 0, a * by_channel, a)}
    check_each(expected, [a, b], opset=6)
    check_node("Relu", [a], np.maximum(a, 0), opset=1, consumed_inputs=[0])


@pytest.mark.parametrize(("a", "b"), [((), ()), ((0,), ()), ((2, 0, 3), (2, 1, 1)), ((1, 3), (0, 1))])
def test_scalars_and_empty_tensors(a, b):
    a, b = random(*a), random(*b, seed=1)
    check_each({"Add": a + b, "Max": np.maximum(a, b), "Mean": (a + b) / 2, "Less": a < b}, [a, b])
    check_each({"Tanh": np.tanh(a), "Cast<to = 11>": a.astype(float)}, [a])


def test_where_broadcasts_all_three_of_any_type():
    condition = np.array([[[True]], [[False]]])
    for x, y in [(ints(2**62 + 1, 3), np.array([[-1], [-2]])), (np.array(["a", "b"]), np.array([["c"], ["d"]]))]:
        check_node("Where", [condition, x, y], np.where(condition, x, y))


def test_a_trip_through_float16_rounds():
    model = parse("(float[5] x) => (y) { a = Cast<to = 10>(x) y = Cast<to = 1>(a) }")
    check(model, {"x": np.float32([2049, 2051, 1e-9, 1e6, NAN])}, np.float32([2048, 2052, 0, INF, NAN]), **EXACT)


def test_a_cast_that_changes_nothing():
    model = parse("(float[3] x, float[3] d) => (y) { a = Cast<to = 1>(x) r = Reciprocal(d) y = Mul(a, r) }")
    check(model, {"x": random(3), "d": random(3, low=1, high=2)})


@pytest.mark.parametrize("source", [*INTEGERS, np.float16, np.float32, np.float64, np.bool])
def test_casts_between_numpys_types(source):
    x = np.array([0, 0.75, 1, 100.5] if source in FLOATS else [0, 1, -1, 300, 2**53 + 1, -(2**63)]).astype(source)
    targets = [np.dtype(target) for target in [*INTEGERS, np.float16, np.float32, np.float64, np.bool]]
    with np.errstate(over="ignore"):
        check_each({f"Cast<to = {helper.np_dtype_to_tensor_dtype(t)}>": x.astype(t) for t in targets}, [x], **EXACT)


def test_casts_from_and_to_strings():
    for values, texts in [
        (ints(2**63 - 1, -(2**53) - 1), ["9223372036854775807", "-9007199254740993"]),
        (np.uint64([2**64 - 1]), ["18446744073709551615"]),
        (np.float32([0.1, -INF, NAN]), ["0.1", "-INF", "NaN"]),
    ]:
        check_node("Cast", [values], np.array(texts), to=TensorProto.STRING)
        check_node("Cast", [np.array(texts)], values, to=helper.np_dtype_to_tensor_dtype(values.dtype), **EXACT)
    float8 = ml_dtypes.float8_e4m3fn
    expected = {"Cast<to = 17>": np.array([448], float8), "Cast<to = 17, saturate = 0>": np.array([NAN], float8)}
    check_each(expected, [np.array(["+1e3"])])


def test_cast_in_opset_1_names_its_type():
    check_node("Cast", [np.float32([-1.9])], np.int32([-1]), opset=1, to="INT32")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Add", [random(2), random(3)], {}, "[2] and [3] do not broadcast"),
        ("Add", [random(2), ints(1, 2)], {}, "must have one type"),
        ("Add", [random(2), random(2)], {"axis": 0}, "'axis' is not supported"),
        ("Add", [random(2), random(2, 2)], {"opset": 6, "broadcast": 1, "axis": 0}, "does not fit"),
        ("Div", [ints(1), ints(0)], {}, "divided by zero"),
        ("Mod", [ints(1), ints(0)], {}, "divided by zero"),
        ("Sqrt", [ints(4)], {}, "is int64; expected floats"),
        ("Clip", [random(2), random(2)], {}, "must be a scalar"),
        ("PRelu", [random(1), random(2)], {}, "does not broadcast"),
        ("Gelu", [random(1)], {"approximate": "fast"}, "none, tanh"),
        ("Where", [ints(1), ints(1), ints(1)], {}, "expected bool"),
        ("Cast", [np.array(["1,5"])], {"to": 1}, "'1,5' is not a number"),
        ("Cast", [random(1)], {"to": 99}, "no element type"),
        ("BitCast", [random(1)], {"opset": 26, "to": 7}, "differ in width"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, **attributes), f"node 'subject' ({op})", words)
