"""The kernels that copy, gather, compare and convert."""

import itertools

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from support.checks import check_refused
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

EXACT = {"rtol": 0, "atol": 0}
WIDTHS = ["uint8", "float16", "float", "int64"]


def node(kernel, inputs, call, outputs="y", **values):
    return Piece(kernel, f"({inputs}) => ({outputs}) {{ {outputs} = {call} }}", **values)


def test_transposes():
    orders = [list(order) for order in itertools.permutations(range(4))][1:]
    check_pieces(
        *(node("copy.strided", "float[3,5,9,18] x", f"Transpose<perm={order}>(x)") for order in orders),
        *(node("copy.strided", f"float[{shape}] x", "Transpose(x)") for shape in ("263,199", "3,20001", "20001,3")),
        *(node("copy.strided", f"float[{shape}] x", "Transpose(x)") for shape in ("1,7,1", "0,3")),
        *(node("copy.strided", f"{element}[5,3,19] x", "Transpose(x)") for element in WIDTHS),
        threads=(2, 3),
        **EXACT,
    )


@pytest.mark.parametrize("element", WIDTHS)
def test_copies(element):
    def sliced(shape, *ranges):
        bounds = dict(zip("seat", (ints(*column) for column in zip(*ranges, strict=True)), strict=True))
        return node("copy.strided", f"{element}[{shape}] x", "Slice(x, s, e, a, t)", **bounds)

    lowest, highest = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    parts = f"{element}[3,2,N] a, {element}[3,0,N] b, {element}[3,1,N] c"
    check_pieces(
        sliced("5,N", (1, 4, 0, 1)),
        sliced("5,N", (0, highest, 1, 1)),
        sliced("5,N", (-1, lowest, 1, -1), (4, 0, 0, -2)),
        sliced("N,7", (1, 7, 1, 3)),
        sliced("N,7", (3, 4, 1, 1)),
        node("copy.strided", parts, "Concat<axis=1>(a, b, c, a)"),
        node("copy.strided", f"{element}[N,1] a, {element}[N,2] b", "Concat<axis=-1>(a, b)"),
        node("copy.strided", f"{element}[N,5] x", "Split<axis=1>(x, s)", "a, b, c", s=ints(1, 0, 4)),
        node("copy.strided", f"{element}[N,1] x", "Expand(x, s)", s=ints(2, 1, 3)),
        node("copy.strided", f"{element}[2,N] x", "Tile(x, s)", s=ints(2, 3)),
        node("view", f"{element}[2,N,3] x", "Flatten(x)"),
        node("view", f"{element} x", "Unsqueeze(x, s)", s=ints(0, 1)),
        sizes=[{"N": n} for n in (1, 17, 10_007)],
        threads=(3,),
        **EXACT,
    )


def test_fills():
    filled = "(float[N,3] x) => (y) {{ s = Shape(x) y = ConstantOfShape{}(s) }}"
    check_pieces(
        Piece("Shape copy.strided", filled.format("")),
        Piece("Shape copy.strided", filled.format("<value=int64[1] {-7}>")),
        sizes=[{"N": n} for n in (0, 2, 20_000)],
        **EXACT,
    )


def indices(size, *shape, dtype=np.int64):
    return random(*shape, dtype=dtype, low=-size, high=size)


@pytest.mark.parametrize("element", ["uint8", "float", "int64"])
def test_gathers(element):
    def gather(call, shape, i):
        declared = f"{i.dtype}{list(i.shape) if i.ndim else ''}"
        return node("gather.copy", f"{element}[{shape}] x, {declared} i", call, i=i)

    check_pieces(
        gather("Gather(x, i)", "9,5", indices(9, 3, 2)),
        gather("Gather(x, i)", "9,5", indices(9)),
        gather("Gather(x, i)", "9,5", indices(9, 0)),
        gather("Gather<axis=1>(x, i)", "3,9,2", indices(9, 4, dtype=np.int32)),
        gather("Gather<axis=-1>(x, i)", "7,99", indices(99, 1001)),
        gather("GatherElements<axis=1>(x, i)", "4,9,5", indices(9, 3, 700, 4)),
        gather("GatherElements(x, i)", "4,1", indices(4, 6, 1, dtype=np.int32)),
        gather("GatherND(x, i)", "5,5,3", indices(5, 4, 2, 2)),
        gather("GatherND<batch_dims=1>(x, i)", "2,5,3", indices(5, 2, 4, 1)),
        threads=(3,),
        **EXACT,
    )


def test_scatters():
    def scatter(call, i, updates, outputs="y"):
        text = f"(float[4,5] x, float[{updates}] u) => ({outputs}) {{ n = Neg(x) y = {call}(n, i, u) }}"
        return Piece("Neg reference" if "max" in call else "Neg scatter.copy", text, i=np.array(i, np.int64))

    check_pieces(
        scatter("ScatterElements<axis=1>", [[0, -1], [3, 2]], "2,2"),
        scatter("ScatterElements", [[0, -1], [3, 2]], "2,2", "y, n"),
        scatter('ScatterElements<reduction="add">', [[1, 1], [1, 0]], "2,2"),
        scatter('ScatterElements<reduction="max">', [[1, 1], [1, 0]], "2,2"),
        scatter("ScatterND", [[2], [-4]], "2,5"),
        scatter("ScatterND", [[2, 4], [0, 1]], "2", "y, n"),
        scatter('ScatterND<reduction="add">', [[2], [2]], "2,5"),
        scatter("ScatterND", np.zeros((0, 1)), "0,5"),
    )


@pytest.mark.parametrize("call", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, u)"])
def test_an_index_out_of_range_is_refused_from_any_thread(call):
    i = np.zeros((20_000, 1), np.int64)
    i[-1] = -4
    model = parse(f"(float[3,1] x, int64[20000,1] i) => (y) {{ y = {call} }}", u=random(20_000, 1))
    check_refused(model, {"x": random(3, 1), "i": i}, "-4")


def test_comparisons_logic_and_integer_arithmetic():
    def binary(op, element, **values):
        return node("elementwise.loop", f"{element}[3,N] a, {element}[N] b", f"{op}(a, b)", **values)

    comparisons = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
    odd = np.array([np.nan, np.inf, 0, -0.0], np.float32)
    check_pieces(
        *(binary(op, element) for op in comparisons for element in ("int32", "int64")),
        *(
            node("elementwise.loop", "float[4,1] a, float[4] b", f"{op}(a, b)", a=odd[:, None], b=odd)
            for op in comparisons
        ),
        *(binary(op, "bool") for op in ("And", "Or", "Xor")),
        *(binary(op, element) for op in ("Add", "Sub", "Mul") for element in ("int32", "int64", "double")),
        node("elementwise.loop", "int64[2] a", "Mul(a, a)", a=ints(2**31 + 1, 2**40 + 1), expected=lambda a: a * a),
        *(
            node("elementwise.loop", f"{element}[N] x, {element} low, {element} high", f"Clip(x, {limits})")
            for element in ("int32", "int64")
            for limits in ("low, high", "high, low", "low", '"", high')
        ),
        node("elementwise.loop", "bool[N] x", "Not(x)"),
        node("elementwise.loop", "float[4] x", "IsNaN(x)", x=odd),
        sizes=[{"N": n} for n in (0, 1, 9001)],
        threads=(3,),
        **EXACT,
    )


def test_where():
    def where(element, *shapes):
        inputs = "bool{} c, {element}{} a, {element}{} b".format(*shapes, element=element)
        return node("elementwise.loop", inputs, "Where(c, a, b)", expected=lambda c, a, b: np.where(c, a, b))

    check_pieces(
        *(where("float", *shapes) for shapes in itertools.product(["", "[5,1]", "[5,19]"], repeat=3)),
        *(where(element, "[3,9001]", "[9001]", "") for element in WIDTHS),
        threads=(3,),
        **EXACT,
    )


def test_casts():
    def cast(x, to):
        declared = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
        call = f"Cast<to={np_dtype_to_tensor_dtype(to)}>(x)"
        return node("elementwise.loop", f"{declared}[{x.size}] x", call, x=x, expected=lambda x: x.astype(to))

    types = [np.dtype(code) for code in ("f4", "f8", "i8", "i4", "i1", "u1", "?")]
    values = np.linspace(0, 127, 35)
    check_pieces(
        *(cast(values.astype(source), target) for source, target in itertools.permutations(types, 2)),
        cast(np.array([-2.7, -0.5, 2e9], np.float32), np.dtype("i4")),
        cast(np.array([np.nan, -0.0, 1e-30], np.float32), np.dtype("?")),
        cast(ints(-1, 256, 2**40 + 300), np.dtype("u1")),
        **EXACT,
    )
