"""What is folded into convolutions and matmuls, and what must stay outside them."""

import numpy as np
import pytest
from support.checks import check_refused, plan_of
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

STATISTICS = {"scale": random(4), "shift": random(4, seed=1), "mean": random(4, seed=2), "var": random(4, low=0.1)}
BATCH_NORM = "BatchNormalization<epsilon=0.01>(c, scale, shift, mean, var)"


def after_conv(plan, rest, inputs="", outputs="y", conv="Conv(x, w, b)", **values):
    """`rest` reads c, of shape [N, 4, 4, 4]: with equal sizes, a constant fits any axis."""
    values = {"w": random(4, 2, 3, 3), "b": random(4, seed=3)} | values
    return Piece(plan, f"(float[N,2,6,6] x {inputs}) => ({outputs}) {{ c = {conv} {rest} }}", **values)


BATCHES = [{"N": 2, "M": 1}, {"N": 1, "M": 3}]


def test_batch_norm_is_folded():
    def normalized(plan, **changes):
        return after_conv(plan, f"y = {BATCH_NORM}", **(STATISTICS | changes))

    check_pieces(
        normalized("Conv"),
        normalized("Conv", conv="Conv(x, w)"),
        normalized("Conv", conv="Conv<group=2>(x, w, b)", w=random(4, 1, 3, 3)),
        normalized("Conv BatchNormalization", outputs="y, c"),
        normalized("Conv BatchNormalization", inputs=", float[4] mean"),
        normalized("Conv BatchNormalization", inputs=", float[4] b"),
        normalized("Conv BatchNormalization", inputs=", float[4,2,3,3] w"),
        normalized("Conv BatchNormalization", var=np.array([1, -1, 1, 1], np.float32)),
        after_conv(
            "Conv BatchNormalization",
            "y, m, v = BatchNormalization<training_mode=1>(c, scale, shift, mean, var)",
            **STATISTICS,
        ),
        sizes=BATCHES,
    )


def test_a_bias_of_the_wrong_length_is_not_folded():
    """With an input of unknown rank, loading cannot check the bias."""
    model = parse("(float[] x) => (y) { c = Conv(x, w, b) y = Mul(c, k) }", w=random(4, 2, 3), b=random(9), k=random())
    check_refused(model, {"x": random(1, 2, 5)}, "'b'", "[9]")


def test_channel_constants_are_folded():
    check_pieces(
        after_conv("Conv", "s = Mul(c, k) y = Add(h, s)", k=random(4, 1, 1), h=random(1, 4, 1, 1)),
        after_conv("Conv", "y = Mul(k, c)", conv="Conv(x, w)", k=random()),
        after_conv("Conv Mul", "y = Mul(c, k)", k=random(4)),
        after_conv("Conv Mul", "y = Mul(c, k)", k=random(4, 1)),
        after_conv("Conv Mul", "y = Mul(c, k)", k=random(1, 1, 4, 1, 1)),
        after_conv("Conv Mul", "y = Mul(c, k)", k=np.float32(np.inf)),
        after_conv("Conv Mul", "y = Mul(c, k)", k=np.float32(0)),
        after_conv("Conv Mul", "y = Mul(c, k)", ", float[4,1,1] k"),
        after_conv("Conv Mul", "y = Mul(c, k)", outputs="y, c", k=random(4, 1, 1)),
        after_conv("Conv Add", "y = Add(c, k)", k=random(4)),
        after_conv("Conv Add", "y = Add(c, k)", w=random(1, 2, 3, 3), b=random(1), k=random(4, 1, 1)),
        after_conv("FusedConv Mul", "r = Relu(c) y = Mul(r, k)", k=random(4, 1, 1)),
        # Another reader of the weights must not see them scaled.
        after_conv("Conv Conv", "y = Mul(c, k) z = Conv(x, w)", outputs="y, z", k=random(4, 1, 1)),
        sizes=BATCHES,
    )


def test_residuals_are_fused():
    same = ", float[N,4,4,4] r"
    check_pieces(
        after_conv("FusedConv", "y = Add(c, r)", same),
        after_conv("FusedConv", "s = Sum(r, c) y = Relu(s)", same, conv="Conv(x, w)"),
        after_conv("FusedConv", "s = Add(c, r) y = Relu(s)", ", float[1,4,1,4] r"),
        after_conv("FusedConv", "y = Add(c, x)", conv="Conv<pads=[1,1,1,1]>(x, w)", w=random(2, 2, 3, 3)),
        # The addend's memory is taken over only where nothing else needs it.
        after_conv("Conv FusedConv", "r = Conv(x, v) y = Add(c, r)", v=random(4, 2, 3, 3, seed=1)),
        after_conv("Conv FusedConv", "r = Conv(x, v) y = Add(c, r)", outputs="y, r", v=random(4, 2, 3, 3, seed=1)),
        after_conv("Conv FusedConv", "r = Conv(c, v) y = Add(c, r)", v=random(4, 4, 1, 1)),
        after_conv("Conv Add", "y = Add(c, r)", ", float[M,4,4,4] r"),
        after_conv("Conv Add", "y = Add(c, r)", ", float[2,N,4,4,4] r"),
        after_conv("Conv Add", "y = Add(c, r)", ", float[4,4,4] r"),
        after_conv("Conv Add", "y = Add(c, c)"),
        after_conv("Conv Sum", "y = Sum(c, r, r)", same),
        after_conv("Conv Add", "y = Add(c, r)", same, outputs="y, c"),
        after_conv("FusedConv Add", "a = Relu(c) y = Add(a, r)", same),
        sizes=BATCHES,
    )


def test_padding_before_a_window_keeps_its_meaning():
    padded = "(float[1,2,6,6] x) => (y) {{ p = Pad(x, pads) y = {} }}"
    around = ints(0, 0, 1, 1, 0, 0, 1, 1)
    check_pieces(
        Piece(
            "Pad MaxPool", padded.format("MaxPool<kernel_shape=[2,2]>(p)"), pads=around, x=random(1, 2, 6, 6, high=0)
        ),
        Piece("Pad Conv", padded.format("Conv(p, w)"), pads=-around, w=random(3, 2, 3, 3)),
    )


ACTIVATIONS = [
    "Relu(c)",
    "Clip(c, low, high)",
    'Clip(c, "", high)',
    "Clip(c, high, low)",
    "LeakyRelu(c)",
    "LeakyRelu<alpha=-2.0>(c)",
    "LeakyRelu<alpha=0.0>(c)",
    "Gelu(c)",
    'Gelu<approximate="tanh">(c)',
    "HardSigmoid<alpha=0.7, beta=0.3>(c)",
    "HardSwish(c)",
    "Sigmoid(c)",
    "Tanh(c)",
]
BOUNDS = {"low": np.float32(-0.25), "high": np.float32(0.5)}


def after_product(plan, rest, inputs="", outputs="y", size=4, **values):
    """`rest` reads c, of shape [N, size]. oneDNN takes weights of size 40, and OpenBLAS those of size 4."""
    values = {"w": random(size, size)} | values
    return Piece(plan, f"(float[N,{size}] x {inputs}) => ({outputs}) {{ c = MatMul(x, w) {rest} }}", **values)


def test_activations_are_fused():
    tails = [f"y = {activation}" for activation in ACTIVATIONS] + ["s = Sigmoid(c) y = Mul(c, s)"]
    check_pieces(
        *(after_conv("FusedConv", tail, **BOUNDS) for tail in tails),
        *(after_product("FusedMatMul", tail, size=size, **BOUNDS) for tail in tails for size in (4, 40)),
        sizes=BATCHES,
    )
    check_pieces(after_conv("FusedConv", "y = Clip<min=-0.5>(c)"), sizes=BATCHES, opset=10)


def test_activations_that_stay_apart():
    doubles = {name: np.float64(bound) for name, bound in BOUNDS.items()}
    check_pieces(
        after_conv("Conv Relu", "y = Relu(c)", outputs="y, c"),
        after_conv("Conv Relu Neg", "y = Relu(c) z = Neg(c)", outputs="y, z"),
        after_conv("FusedConv Clip", "r = Relu(c) y = Clip(r, low, high)", **BOUNDS),
        after_conv("Conv Clip", "y = Clip(c, low)", ", float low"),
        after_product("MatMul Relu", "y = Relu(c)", outputs="y, c"),
        sizes=BATCHES,
    )
    check_pieces(
        Piece("Relu Clip", "(double[9] x) => (y) { r = Relu(x) y = Clip(r, low, high) }", **doubles),
        Piece("Conv Relu", "(double[1,2,5] x, double[3,2,2] w) => (y) { c = Conv(x, w) y = Relu(c) }"),
        Piece(
            "MatMul Add Relu",
            "(double[2,3] x, double[3] w) => (y) { c = MatMul(x, w) s = Add(c, low) y = Relu(s) }",
            **doubles,
        ),
        rtol=1e-13,
        atol=1e-15,
    )


def test_one_hot_rows_are_looked_up():
    def embedded(plan, equal="Equal(x, numbers)", element="int64", width=1, **changes):
        x = np.resize(ints(0, 4, 2, -1, 5, -6, 99, 1), (2, 4, width)).astype(element)
        values = {"x": x, "numbers": np.arange(5, dtype=element), "w": random(5, 3)} | changes
        body = f"hits = {equal}  hot = Cast<to = 1>(hits)  y = MatMul(hot, w)"
        return Piece(plan, f"({element}[2,4,{width}] x) => (y) {{ {body} }}", **values)

    looked_up, multiplied = "Clip Squeeze Gather", "Equal Cast MatMul"
    check_pieces(
        embedded(looked_up),
        embedded(looked_up, "Equal(numbers, x)", "int32", numbers=np.arange(5, dtype=np.int32).reshape(1, 1, 5)),
        embedded(multiplied, numbers=ints(0, 1, 2, 2, 4)),
        embedded(multiplied, numbers=ints(0, 1, 2, 3, 4).reshape(1, 1, 1, 5)),
        embedded(multiplied, width=5),
        embedded(multiplied, w=np.where(np.eye(5, 3), np.inf, random(5, 3))),
    )


def test_gemm_is_lowered():
    def gemm(plan, attributes, c="3", element="float", **values):
        inputs = f"{element}[3,3] a, {element}[3,3] b, {element}[{c}] c"
        return Piece(plan, f"({inputs}) => (y) {{ g = Gemm<{attributes}>(a, b, c) y = Relu(g) }}", **values)

    spoilt = np.array([[np.nan, 1, 1]] * 3, np.float32)
    check_pieces(
        gemm("FusedMatMul", "transA=1"),
        gemm("FusedMatMul", "transB=1, alpha=0.5", c="3,1"),
        gemm("FusedMatMul", "transA=1, transB=1", c="3,3"),
        gemm("FusedMatMul", "beta=0.0", c="3,3", expected=lambda a, b, c: np.maximum(a @ b, 0)),
        gemm("FusedMatMul", "alpha=0.0", a=spoilt, expected=lambda a, b, c: np.maximum(0 * (a @ b) + c, 0)),
        gemm("Gemm Relu", "beta=0.5, transB=1"),
        gemm("Gemm Relu", "alpha=2.0, transA=1", element="double"),
    )


@pytest.mark.parametrize("size", [4, 40])
def test_addends_are_fused_into_products(size):
    def added(plan, rest, inputs="", outputs="y", **values):
        return after_product(plan, rest, inputs, outputs, size, b=random(size), **values)

    same = f", float[N,{size}] r"
    check_pieces(
        added("FusedMatMul", "y = Add(b, c)"),
        added("FusedMatMul", "y = Add(c, k)", k=random()),
        added("FusedMatMul", "y = Add(c, r)", ", float[N,1] r"),
        added("FusedMatMul", "y = Add(c, x)"),
        added("FusedMatMul", "s = Add(c, b) t = Add(s, r) y = Relu(t)", same),
        added("FusedMatMul", "s = Add(c, r) t = Add(s, b) y = Relu(t)", same),
        added("Neg FusedMatMul", "n = Neg(r) y = Add(c, n)", same),
        added("Neg FusedMatMul", "n = Neg(r) y = Add(c, n)", same, "y, n"),
        added("Neg Abs FusedMatMul", "n = Neg(r) a = Abs(r) s = Add(c, n) y = Add(s, a)", same),
        added("FusedMatMul Add", "s = Add(c, b) t = Add(s, r) y = Add(t, x)", same),
        added("FusedMatMul Add", "a = Relu(c) y = Add(a, b)"),
        added("MatMul Add", "y = Add(c, k)", k=random(2, 1, size)),
        added("MatMul Add", "y = Add(c, r)", f", float[M,{size}] r"),
        added("MatMul Add", "y = Add(c, b)", w=random(size, 1)),
        added("MatMul Add", "y = Add(c, b)", outputs="y, c"),
        added("MatMul Add", "y = Add(c, c)"),
        sizes=[*BATCHES, {"N": size, "M": size}],
    )


def of_two(plan, body, a="2,3,3", b="2,3,3", outputs="y", **values):
    return Piece(plan, f"(float[{a}] a, float[{b}] b) => ({outputs}) {{ {body} }}", **({"k": np.float32(3)} | values))


def test_scales_are_fused_into_products():
    scaled_result = "p = MatMul(a, b) y = Mul(p, k)"
    check_pieces(
        of_two("FusedMatMul", scaled_result),
        of_two("FusedMatMul", "s = Mul(k, a) t = Div(b, k) p = MatMul(s, t) y = Div(p, k)"),
        of_two("FusedMatMul", "s = Mul(a, k) y = MatMul(s, s)"),
        of_two("FusedMatMul", "s = Mul(a, k) p = MatMul(s, b) y = Add(p, b)"),
        of_two("FusedMatMul", scaled_result, "3", "3"),
        of_two("MatMul Mul", scaled_result, "3", "3", k=random(1)),
        of_two("MatMul Mul", scaled_result, k=random(3)),
        of_two("MatMul Mul", scaled_result, k=np.float32(0)),
        of_two("MatMul Mul", scaled_result, k=np.float32(np.inf)),
        of_two("MatMul Mul", scaled_result, outputs="y, p"),
        of_two("MatMul Mul", "p = MatMul(a, w) y = Mul(p, k)", w=random(3, 3)),
        of_two("Div MatMul", "s = Div(k, a) y = MatMul(s, b)", a="1,3"),
        of_two("Mul MatMul", "s = Mul(a, k) y = MatMul(s, b)", "3", k=random(1, 1)),
        of_two("FusedMatMul Mul", "p = MatMul(a, b) s = Add(p, b) y = Mul(s, k)"),
        of_two("FusedMatMul Mul", "p = MatMul(a, b) s = Relu(p) y = Mul(s, k)", k=np.float32(-1)),
    )


def test_transposes_are_fused_into_products():
    def left(plan, perm, a="3,3,3", b="3,3,3", **values):
        return of_two(plan, f"t = Transpose<perm=[{perm}]>(a) y = MatMul(t, b)", a, b, **values)

    def result(plan, perm, before="p = MatMul(a, b)"):
        return of_two(plan, f"{before} y = Transpose<perm=[{perm}]>(p)", "3,3,3", "3,3,3")

    check_pieces(
        *(left("FusedMatMul", perm, b=b) for perm in ("0,2,1", "1,0,2", "1,2,0") for b in ("3,3,3", "3,2", "2,1,3,1")),
        left("FusedMatMul", "1,2,0", "3,4,1", "3,2"),
        left("FusedMatMul", "0,2,1", "4,1,3", "1,2"),
        of_two("FusedMatMul", "t = Transpose(b) y = MatMul(a, t)", "2,4,3", "5,3"),
        of_two("FusedMatMul", "t = Transpose(a) y = MatMul(t, t)", "3,3"),
        result("FusedMatMul", "1,0,2"),
        left("Transpose MatMul", "2,0,1"),
        left("Transpose MatMul", "1,0", "3,3", "3"),
        left("Transpose MatMul", "0,2,1", outputs="y, t"),
        result("MatMul Transpose", "0,2,1"),
        result("FusedMatMul Transpose", "1,0,2", "m = MatMul(a, b) p = Add(m, b)"),
        of_two("Transpose MatMul", "t = Transpose(a) y = MatMul(t, w)", "3,3", w=random(3, 2)),
        of_two("MatMul Transpose", "p = MatMul(a, b) y = Transpose(p)", b="3"),
    )


ATTENTION = """(float[N,T,2,4] q, float[N,T,2,4] k, float[N,T,2,4] v, float[N,1,1,T] mask) => (y) {
    qt = Transpose<perm=[0,2,1,3]>(q) kt = Transpose<perm=[0,2,3,1]>(k) raw = MatMul(qt, kt)
    scaled = Div(raw, two) masked = Add(scaled, mask) p = Softmax(masked)
    vt = Transpose<perm=[0,2,1,3]>(v) o = MatMul(p, vt) y = Transpose<perm=[0,2,1,3]>(o) }"""


@pytest.mark.parametrize("options", [[], ["--kernel", "FusedMatMul=reference", "--kernel", "FusedConv=reference"]])
def test_fused_nodes_on_their_kernels_and_their_references(options):
    check_pieces(
        Piece(None, ATTENTION, two=np.float32(2)),
        after_conv("FusedConv", "s = Add(c, r) y = Clip(s, low)", ", float[N,4,4,4] r", **BOUNDS),
        after_product("FusedMatMul", "s = Add(c, b) t = Add(s, x) y = LeakyRelu<alpha=0.3>(t)", b=random(4)),
        sizes=[{"N": 2, "T": 5}, {"N": 1, "T": 1}, {"N": 1, "T": 70}],
        options=options,
    )


def test_a_file_may_not_name_a_fused_operator():
    text = "(float[2,2,2] x) => (y) { y = twinrun.FusedMatMul<perm_a=[2,1,0]>(x, x) }"
    check_refused(parse(text, {"twinrun": 1}), {"x": random(2, 2, 2)}, "twinrun::FusedMatMul")


def test_fused_steps_name_all_their_nodes():
    body = f"n = {BATCH_NORM} s = Add(n, r) g = Sigmoid(s) y = Mul(s, g)"
    plan = plan_of(after_conv(None, body, ", float[N,4,4,4] r", **STATISTICS).model(21))
    assert [step["nodes"] for step in plan if step["op"] == "FusedConv"] == [["c", "n", "s", "g", "y"]]
    plan = plan_of(Piece(None, ATTENTION, two=np.float32(2)).model(21))
    assert [name for step in plan for name in step["nodes"]] == [
        *("qt", "kt", "raw", "scaled", "masked", "p", "vt", "o", "y")
    ]
