"""The kernels on Highway: functions, arithmetic, reductions, Softmax and the normalizations."""

import math

import numpy as np
import pytest
from support.checks import check_node, outputs_of
from support.command import cpu_details, twinrun_json
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

# Around the widths of the vectors, and long enough for three threads.
LENGTHS = [0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 33, 50_021]
LARGEST = np.finfo(np.float32).max


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FUNCTIONS = {
    "Abs(x)": np.abs,
    "Ceil(x)": np.ceil,
    "Clip(x, minus_one, two)": lambda x: np.clip(x, -1, 2),
    "Clip(x, minus_one)": lambda x: np.maximum(x, -1),
    "Cos(x)": np.cos,
    "Elu<alpha=2.0>(x)": lambda x: np.where(x < 0, 2 * np.expm1(x), x),
    "Erf(x)": np.vectorize(math.erf, otypes="d"),
    "Exp(x)": np.exp,
    "Floor(x)": np.floor,
    "HardSigmoid<alpha=0.25>(x)": lambda x: np.clip(x / 4 + 0.5, 0, 1),
    "HardSwish(x)": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu<alpha=0.5>(x)": lambda x: np.where(x < 0, x / 2, x),
    "Log(x)": np.log,
    "Neg(x)": np.negative,
    "Pow(x, two)": np.square,
    "Pow(x, three)": lambda x: x**3,
    "Reciprocal(x)": np.reciprocal,
    "Relu(x)": lambda x: np.maximum(x, 0),
    "Round(x)": np.round,
    "Sigmoid(x)": sigmoid,
    "Sin(x)": np.sin,
    "Softplus(x)": lambda x: np.logaddexp(x, 0),
    "Sqrt(x)": np.sqrt,
    "Swish<alpha=2.0>(x)": lambda x: x * sigmoid(2 * x),
    "Tanh(x)": np.tanh,
}
# In the far negative tail, the rounding of an exponent near -87 is itself a relative error of 87 roundings.
GELUS = {
    "Gelu(x)": lambda x: x / 2 * np.vectorize(math.erfc, otypes="d")(-x / np.sqrt(2)),
    'Gelu<approximate="tanh">(x)': lambda x: x * sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
}
NUMBERS = {"minus_one": np.float32(-1), "two": np.float32(2), "three": np.float32(3)}


def function_pieces(functions, shape, **values):
    def piece(node, exact):
        def rounded(x, **_):
            return np.asarray(exact(x.astype(np.float64))).astype(np.float32)

        text = f"(float{shape} x) => (y) {{ y = {node} }}"
        return Piece("elementwise.highway", text, expected=rounded, **NUMBERS, **values)

    return [piece(*entry) for entry in functions.items()]


@pytest.mark.parametrize(("functions", "rtol"), [(FUNCTIONS, 1e-6), (GELUS, 3e-5)])
def test_functions_over_their_whole_range(functions, rtol):
    """Results that are too small to be normal numbers may become 0."""
    edges = [0, np.inf, np.nan, LARGEST, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 88.72, 88.73, 999.9, 1000.1]
    sizes = [np.geomspace(1e-45, 3e38, 4001), np.linspace(0, 12, 4001), np.linspace(12, 110, 2001), edges]
    size = np.concatenate([*sizes, np.arange(600) * np.pi / 2]).astype(np.float32)
    # Shuffled too, since some functions choose their method by the whole vector.
    x = np.concatenate([size, -size, np.random.default_rng(0).permutation(size)])
    check_pieces(*function_pieces(functions, f"[{x.size}]", x=x), opset=24, rtol=rtol, atol=1e-36)


def test_gelu_is_closest_where_most_values_lie():
    x = np.linspace(-2, 2, 4001, dtype=np.float32)
    check_pieces(*function_pieces({"Gelu(x)": GELUS["Gelu(x)"]}, f"[{x.size}]", x=x), rtol=3e-7, atol=5e-8)


def test_functions_at_every_length():
    cheap = {node: FUNCTIONS[node] for node in ("Exp(x)", "Log(x)", "Relu(x)", "Sin(x)")}
    pieces = function_pieces(cheap, "[N]") + function_pieces(FUNCTIONS | GELUS, "")
    check_pieces(*pieces, sizes=[{"N": n} for n in LENGTHS], threads=(3,), opset=24)


def test_odd_functions_keep_the_sign_of_zero():
    ops = ["Ceil", "Elu", "Erf", "Floor", "Gelu", "HardSwish", "LeakyRelu", "Round", "Sin", "Sqrt", "Swish", "Tanh"]
    model = parse(f"(float[2] x) => ({','.join(ops)}) {{ {' '.join(f'{op} = {op}(x)' for op in ops)} }}", 24)
    outputs = outputs_of(model, {"x": np.array([0.0, -0.0], np.float32)})
    assert {op: str(y) for op, y in zip(ops, outputs, strict=True)} == dict.fromkeys(ops, "[ 0. -0.]")


ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "PRelu": lambda a, b: np.where(a < 0, a * b, a),
}


def binary(op, left, right, **values):
    text = f"(float{left} a, float{right} b) => (y) {{ y = {op}(a, b) }}"
    return Piece("elementwise.highway", text, expected=lambda a, b: ARITHMETIC[op](a, b), **values)


def test_arithmetic_broadcasts():
    shapes = [("[N]", "[N]"), ("[N]", ""), ("", "[N]"), ("", ""), ("[N,3]", "[3]"), ("[2,1,N]", "[3,1]")]
    check_pieces(
        *(binary("Sub", a, b) for a, b in shapes),
        *(binary(op, "[5,17]", "[5,1]") for op in ARITHMETIC),
        Piece("elementwise.highway", "(float[1] a, float[2,1] b, float[N] c) => (y) { y = Sum(a, b, c, a) }"),
        Piece("Neg Max", "(float[N] a, float[N] b) => (y) { n = Neg(a) y = Max(n, b, n) }"),
        sizes=[{"N": n} for n in LENGTHS],
        threads=(2, 3),
    )


def test_arithmetic_with_nan_and_infinities():
    odd = np.array([np.nan, np.inf, -np.inf, 0, 1, -2], np.float32)
    operands = [{"a": np.repeat(odd, 6), "b": np.tile(odd, 6)}, {"a": odd, "b": odd[:1]}, {"a": odd, "b": odd[4:5]}]
    check_pieces(*(binary(op, f"[{v['a'].size}]", f"[{v['b'].size}]", **v) for op in ARITHMETIC for v in operands))


REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceSumSquare": lambda x, axes: np.sum(x * x, axes),
    "ReduceL1": lambda x, axes: np.sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(np.sum(x * x, axes)),
}


def reduction(op, shape, axes, **values):
    def expected(x, axes):
        return np.asarray(REDUCTIONS[op](x.astype(np.float64), tuple(axes))).astype(np.float32)

    text = f"(float[{shape}] x) => (y) {{ y = {op}<keepdims=0>(x, axes) }}"
    return Piece("reduce.highway", text, expected=expected, axes=ints(*axes), **values)


def test_reductions_along_any_axes():
    cases = [
        *((f"3,{length}", [-1]) for length in (1, 7, 16, 33, 2049)),
        *((f"2,67,{columns}", [1]) for columns in (1, 7, 8, 257)),
        ("3,4,5,9", [0, 2]),
        ("3,4,5,9", [1, 3]),
        ("3,4,5,9", [0, 1]),
        ("3,1,9", [1]),
        ("3,4,5", [0, 1, 2]),
    ]
    large = [reduction("ReduceMean", "170,301", [axis]) for axis in (0, 1)]
    check_pieces(*(reduction(op, *case) for op in REDUCTIONS for case in cases), *large, threads=(3,))


@pytest.mark.parametrize("element", ["double", "int32", "int64"])
def test_reductions_of_other_types(element):
    """Products of integers wrap, in NumPy too."""
    functions = {"ReduceSum": np.sum, "ReduceProd": np.prod, "ReduceSumSquare": lambda x, axes: np.sum(x * x, axes)}

    def piece(op, element, axes):
        def expected(x, axes):
            return np.asarray(functions[op](x, tuple(axes))).astype(x.dtype)

        text = f"({element}[3,4,5] x) => (y) {{ y = {op}<keepdims=0>(x, axes) }}"
        return Piece("reduce.loop", text, expected=expected, axes=ints(*axes))

    pieces = [piece(op, element, axes) for op in functions for axes in ([2], [0, 2], [1], [0, 1, 2])]
    check_pieces(*pieces, piece("ReduceProd", "float", [1]), atol=0)


def test_ranges():
    def piece(element, dtype, *numbers):
        text = f"({element} start, {element} end, {element} step) => (y) {{ y = Range(start, end, step) }}"
        return Piece(
            "range.loop", text, **dict(zip(["start", "end", "step"], map(np.array, dtype(numbers)), strict=True))
        )

    wide = piece("int64", np.int64, 2**40, 2**40 + 50, 7)
    check_pieces(piece("float", np.float32, 0.5, 9, 0.25), piece("int32", np.int32, 5, -20, -3), wide)


def test_reductions_of_nothing():
    check_pieces(
        Piece("reference", "(float[3,0] x) => (y) { y = ReduceSum<keepdims=0>(x, axes) }", axes=np.array([1])),
        reduction("ReduceMax", "0,3", [1]),
        Piece("reduce.highway", "(float x) => (y) { y = ReduceL2(x) }"),
        Piece("reduce.highway", "(float[2,9] x) => (y) { y = ReduceSum<noop_with_empty_axes=1>(x) }"),
    )


def test_long_sums_stay_accurate():
    x = random(300_000, low=0.9)
    check_pieces(
        reduction("ReduceSum", "300000", [0], x=x),
        reduction("ReduceMean", "37500,8", [0], x=x.reshape(-1, 8)),
        rtol=5e-7,
        atol=0,
    )


def test_reductions_keep_nan_and_infinities():
    x = random(19, 19)
    x[0, 18], x[18, 1], x[2, 2], x[3, 3], x[3, 4] = np.nan, np.nan, np.inf, -np.inf, np.inf
    check_pieces(*(reduction(op, "19,19", [axis], x=x) for op in REDUCTIONS for axis in (0, 1)))


def test_partial_sums_may_overflow_where_the_mean_does_not():
    x = np.full((2, 40), -3.4e38, np.float32)
    check_node("ReduceMean", [x, np.array([1])], x[:, :1], constants=[1])
    check_node("LayerNormalization", [x, np.ones(40, np.float32)], np.zeros_like(x))


def test_partial_sums_of_columns_may_overflow_too():
    x = np.full((3, 40), -3.4e38, np.float32)
    check_node("ReduceMean", [x, np.array([0])], x[:1], constants=[1])


def test_log_softmax_keeps_the_small_result_of_its_peak():
    x = np.array([[11, -9, -10], [11, -49, -50]], np.float32)
    expected = x - 11 - np.log1p(np.exp(x[:, 1:] - 11.0, dtype=np.float64).sum(1, keepdims=True))
    check_node("LogSoftmax", [x], expected.astype(np.float32), atol=0)


def test_the_tail_of_gelu_by_tanh_does_not_cancel():
    x = np.array([-6, -7, -8], np.float64)
    expected = x / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    check_node("Gelu", [x.astype(np.float32)], expected.astype(np.float32), approximate="tanh", rtol=1e-4, atol=0)


def test_a_layer_normalization_rounds_once():
    x, scale, bias = random(5, 101) + np.float32(300), random(101, seed=1), random(101, seed=2)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1)[:, None]) / np.sqrt(wide.var(1)[:, None] + 0.25) * scale + bias
    check_node("LayerNormalization", [x, scale, bias], expected.astype(np.float32), epsilon=0.25, rtol=0, atol=0)


def test_squares_may_leave_the_range_of_float32():
    def standardized(x, scale):
        x = x.astype(np.float64)
        return ((x - x.mean()) / x.std()).astype(np.float32)

    huge, tiny = random(20) * np.float32(1e25), random(20) * np.float32(1e-25)
    norm = "(float[20] x) => (y) { y = LayerNormalization(x, scale) }"
    check_pieces(
        reduction("ReduceL2", "20", [0], x=huge),
        reduction("ReduceL2", "20", [0], x=tiny),
        Piece("layernorm.highway", norm, x=huge, scale=np.ones(20, np.float32), expected=standardized),
        atol=0,
    )


def softmax(op, shape, axis, **values):
    def expected(x):
        shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        return (np.exp(logs) if op == "Softmax" else logs).astype(np.float32)

    text = f"(float[{shape}] x) => (y) {{ y = {op}<axis={axis}>(x) }}"
    return Piece("softmax.highway", text, expected=expected, **values)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax(op):
    extreme = random(6, 19) * 20
    extreme[0] += 1e4
    extreme[1, 1:], extreme[2], extreme[3, 18], extreme[4, 0], extreme[5, :9] = (
        -np.inf,
        -np.inf,
        np.nan,
        np.inf,
        -LARGEST,
    )
    check_pieces(
        *(softmax(op, f"2,{length}", -1) for length in LENGTHS[1:]),
        *(softmax(op, "9,70,33", axis) for axis in range(3)),
        softmax(op, "0,3", 1),
        softmax(op, "6,19", 1, x=extreme),
        threads=(3,),
        atol=1e-30 if op == "Softmax" else 1e-6,
    )


def test_softmax_flattens_before_opset_13():
    check_pieces(Piece("softmax.highway", "(float[2,3,4] x) => (y) { y = Softmax(x) }"), opset=11)


def test_layer_norm():
    def normalized(x, parameters, node="LayerNormalization(x, s, b)", kernel="layernorm.highway"):
        text = f"(float[{x}] x, float[{parameters}] s, float[{parameters}] b) => (y) {{ y = {node} }}"
        return Piece(kernel, text)

    check_pieces(
        *(normalized(f"3,{length}", length) for length in (1, 7, 16, 17, 2049)),
        normalized("N,130", "130"),
        normalized("N,130", "130", "RMSNormalization(x, s)"),
        normalized("2,3,5", "3,5", "LayerNormalization<axis=1, epsilon=0.1>(x, s)"),
        normalized("2,3,5", "5", "LayerNormalization<axis=1>(x, s, b)", kernel="reference"),
        normalized("2,5,5", "5,1", kernel="reference"),
        sizes=[{"N": 101}, {"N": 0}],
        threads=(3,),
        opset=23,
    )


def test_normalizations_with_a_large_mean():
    def standardized(x, **_):
        x = x.astype(np.float64)
        return ((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)).astype(np.float32)

    x = random(1, 4, 771) + np.array([[1e3], [1e5], [-1e6], [np.nan]], np.float32)
    text = "(float[1,4,771] x) => (y) {{ y = {}(x, s, b) }}"
    check_pieces(
        *(
            Piece(kernel, text.format(op), x=x, s=np.ones(n, "f"), b=np.zeros(n, "f"), expected=standardized)
            for kernel, op, n in [
                ("layernorm.highway", "LayerNormalization", 771),
                ("groupnorm.highway", "InstanceNormalization", 4),
            ]
        )
    )


@pytest.mark.parametrize(("opset", "parameters"), [(18, 2), (21, 6)])
def test_group_norm(opset, parameters):
    def expected(x, s, b):
        groups = x.reshape(len(x), 2, -1).astype(np.float64)
        y = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
        return (y.reshape(len(x), parameters, -1) * s[:, None] + b[:, None]).reshape(x.shape).astype(np.float32)

    text = "(float[{0}] x, float[{1}] s, float[{1}] b) => (y) {{ y = GroupNormalization<num_groups=2>(x, s, b) }}"
    shapes = ["3,6,17", "2,6,40,41", "1,6,1,1"]
    check_pieces(
        *(Piece("groupnorm.highway", text.format(x, parameters), expected=expected) for x in shapes), opset=opset
    )


def test_the_instruction_set_can_be_limited():
    if "onednn" not in cpu_details():
        pytest.skip("the limits are those of x86")
    limits = {"ONEDNN_MAX_CPU_ISA": "AVX2", "TWINRUN_MAX_CPU_ISA": "AVX2"}
    (details,) = (b["details"] for b in twinrun_json("backends", env=limits)["backends"] if b["name"] == "cpu")
    assert details["highway"].endswith(", AVX2")
    assert details["onednn"].endswith(", avx2")
