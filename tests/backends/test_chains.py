"""Fusions over several steps: elementwise chains, pairs of convolutions, and the parts of unrolled recurrent graphs."""

import numpy as np
from support.models import ints, random
from support.pieces import Piece, check_pieces

CHAIN = "FusedElementwise"
NUMBERS = {f"i{n}": ints(n) for n in range(13)} | {
    "two": np.float32(2),
    "three": np.float32(3),
    "low": np.float32(-0.5),
}


def piece(plan, inputs, body, outputs="y", **values):
    return Piece(plan, f"({inputs}) => ({outputs}) {{ {body} }}", **NUMBERS, **values)


def test_a_chain_keeps_each_operators_settings():
    functions = [
        "Elu<alpha=0.3>(t)",
        "LeakyRelu<alpha=0.2>(t)",
        "HardSigmoid<alpha=0.7, beta=0.1>(t)",
        "Gelu(t)",
        "Cosh(t)",
    ]
    functions += [
        'Gelu<approximate="tanh">(t)',
        "Clip(t, low)",
        "Pow(t, two)",
        "Pow(t, three)",
        "Min(t, x)",
        "Mul(t, t)",
    ]
    pieces = [piece(CHAIN, "float[N,37] x, float[37] b", f"t = Sub(x, b) u = {f} y = Div(u, two)") for f in functions]
    check_pieces(*pieces, sizes=[{"N": 1}, {"N": 0}, {"N": 1000}], threads=(1, 3))


def test_chains_broadcast_in_either_layout():
    body = "a = Mul(c, s) b = Sub(r, a) t = Tanh(b) y = Max(t, c)"
    inputs = "float[2,5,6,7] x, float[5,1,1] s, float[2,1,6,7] r"
    check_pieces(
        piece(f"Exp {CHAIN}", inputs, f"c = Exp(x) {body}"),
        piece(f"MaxPool {CHAIN}", inputs, f"c = MaxPool<kernel_shape=[1,1]>(x) {body}"),
    )


def test_slices_are_read_in_place():
    gates = "a = Slice(s, i0, i4, i1) b = Slice(s, i4, i8, i1) c = Slice(s, i9, i10, i1)"
    gates += " g = Sigmoid(a) h = Mul(g, b) y = Add(h, c)"
    check_pieces(
        piece(f"Exp {CHAIN}", "float[5,12] x", f"s = Exp(x) {gates}"),
        piece(CHAIN, "float[9,3] x", "a = Slice(x, i2, i3, i1) y = Exp(a)"),
        piece(f"Exp {CHAIN}", "float[4,3] x", "e = Exp(x) a = Slice(e, i0, i1, i0) y = Add(a, e)"),
        piece("Slice Exp", "float[9,3] x", "a = Slice(x, i0, i9, i0, i2) y = Exp(a)"),
    )


def test_what_stays_out_of_a_chain():
    long = " ".join(f"t{n + 1} = Sin(t{n})" for n in range(20))
    check_pieces(
        piece("Exp Neg", "float[5] x", "e = Exp(x) y = Neg(e)", "y, e"),
        piece("Exp Add", "float[5] x, float[4,5] z", "e = Exp(x) y = Add(e, z)"),
        piece("Exp Neg", "double[5] x", "e = Exp(x) y = Neg(e)"),
        piece(f"{CHAIN} {CHAIN}", "float[5] t0", long, "t20"),
    )


def test_broadcasts_are_left_to_the_operator():
    check_pieces(
        piece("Add", "float[4,5] x, float[5] b", "e = Expand(b, shape) y = Add(x, e)", shape=ints(4, 5)),
        piece("Expand Add", "float[1,5] x, float[5] b", "e = Expand(b, shape) y = Add(x, e)", shape=ints(4, 5)),
        piece("Div", "float[4,5] x", "y = Div(twos, x)", twos=np.full((4, 5), 2, np.float32)),
        piece("Mul", "float[5] x", "y = Mul(twos, x)", twos=np.full((4, 5), 2, np.float32)),
    )


def test_slices_see_through_concats():
    inputs, joined = "float[3,4] a, float[3,4] b", "j = Concat<axis=1>(a, b)"
    check_pieces(
        piece("Softmax", inputs, f"{joined} s = Slice(j, i4, i8, i1) y = Softmax(s)"),
        piece("Slice Slice Concat", inputs, f"{joined} y = Slice(j, i3, i6, i1)"),
        piece("Concat Slice", inputs, f"{joined} y = Slice(j, i1, i2, i0)"),
        piece("Concat Slice", inputs, f"{joined} y = Slice(j, i1, i8, i1, i2)"),
        piece("Slice", inputs, "s = Slice(a, i1, i4, i1) y = Slice(s, i1, i9, i1)"),
        piece("Slice Slice", inputs, "s = Slice(a, i1, i4, i1) y = Slice(s, i1, i9, i0)"),
        piece("Concat", inputs, f"{joined} y = Concat<axis=-1>(b, j)"),
        piece("Concat Concat", inputs, f"{joined} y = Concat<axis=0>(j, j)"),
    )


def test_run_time_weights_may_have_more_readers_than_are_searched():
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(1202))
    shift = np.roll(np.eye(8, dtype=np.float32), 1, axis=1)
    inputs = "float[5,8] v0, float[8,8] w"
    check_pieces(piece(None, inputs, body, "v1202", w=shift, expected=lambda v0, **_: np.roll(v0, 1202, axis=1)))


def test_run_time_weights_are_packed_once():
    twice = "t = Transpose(w) h = MatMul(x, t) g = Tanh(h) y = MatMul(g, t)"
    w = random(70, 70) / 8
    check_pieces(
        piece("Panels matmul.packed matmul.packed", "float[5,70] x, float[70,70] w", twice, w=w),
        piece("Transpose Panels matmul.packed matmul.packed", "float[5,70] x, float[70,70] w", twice, "y, t", w=w),
        piece("matmul.highway matmul.highway", "float[1,70] x, float[70,70] w", twice, w=w),
        piece(
            "FusedMatMul MatMul",
            "float[5,70] x, float[70,70] w",
            "t = Transpose(w) h = MatMul(x, t) y = MatMul(h, w)",
            w=w,
        ),
    )


def test_a_transposed_product_swaps_its_operands():
    inputs = "float[9,5] a, float[9,7] b, float[7,5] sum"
    check_pieces(
        piece("FusedMatMul", inputs, "t = Transpose(a) p = MatMul(t, b) u = Transpose(p) y = Add(sum, u)"),
        piece("FusedMatMul Transpose", inputs, "t = Transpose(a) p = MatMul(t, b) r = Relu(p) y = Transpose(r)"),
    )


def test_large_weights_are_transposed_as_they_are_packed():
    check_pieces(piece("FusedMatMul", "float[2,3,200] x", "t = Transpose(w) y = MatMul(x, t)", w=random(400, 200) / 8))


def pair(plan, first="", second="pads=[1,1,1,1]", size="N,3,H,W", side=1, groups=40, tail="Relu(d)"):
    body = f"c = Conv<group=1 {first}>(x, w, b) r = HardSwish(c) d = Conv<group={groups}, {second}>(r, f, b) y = {tail}"
    return piece(
        plan, f"float[{size}] x", body, w=random(40, 3, side, side), b=random(40), f=random(40, 40 // groups, 3, 3)
    )


def test_a_convolution_and_a_depthwise_one_run_in_bands():
    check_pieces(
        pair("FusedConvPair"),
        pair("FusedConvPair", ", strides=[2,2], pads=[1,1,1,1]", side=3, tail="Tanh(d)"),
        pair("FusedConvPair", second="strides=[2,2], pads=[1,0,0,1]"),
        pair("FusedConvPair", second="strides=[4,1], pads=[4,1,5,1]"),
        pair("FusedConvPair", second="dilations=[2,1], pads=[2,1,2,1]"),
        sizes=[dict(zip("NHW", s, strict=True)) for s in [(1, 2, 2), (0, 4, 4), (2, 41, 150)]],
        threads=(1, 3),
    )


def test_convolutions_that_stay_apart():
    check_pieces(
        pair("FusedConv FusedConv", size="1,3,9,9"),
        pair("FusedConv FusedConv", size="1,3,60,60", groups=20),
        pair("FusedConv Conv Mul", size="1,3,60,60", tail="Mul(d, r)"),
    )
