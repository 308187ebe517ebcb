"""Attention as exporters spell it, its near misses, and its kernel."""

import numpy as np
import pytest
from support.checks import check, operators_in_plan
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

FUSED = "FusedAttention"
SCALARS = {"root": np.float32(4), "zero": np.float32(0), "one": np.float32(1)}


def attention(plan, middle="p = Softmax(s)", mask="B,1,1,K", element="float", width=16, **values):
    text = f"""({element}[B,Q,3,{width}] q, {element}[B,K,3,{width}] k,
        {element}[B,K,3,21] v, {element}[{mask}] m) => (y) {{
        qh = Transpose<perm=[0,2,1,3]>(q) kh = Transpose<perm=[0,2,3,1]>(k) vh = Transpose<perm=[0,2,1,3]>(v)
        s = MatMul(qh, kh) {middle} o = MatMul(p, vh) y = Transpose<perm=[0,2,1,3]>(o) }}"""
    return Piece(plan, text, **SCALARS, **values)


def lengths(*triples):
    return [dict(zip("BQK", triple, strict=True)) for triple in triples]


def test_each_spelling_at_any_length():
    masked = "d = Div(s, root) a = Add(d, m) p = Softmax(a)"
    check_pieces(
        attention(FUSED),
        attention(FUSED, masked),
        attention(FUSED, masked, mask="Q,K", width=5),
        attention(FUSED, masked, mask="B,3,Q,K", width=80),
        attention(f"Add {FUSED}", "a = Add(s, m) b = Add(a, m) p = Softmax(b)"),
        attention(FUSED, "w = Softmax(s) n = IsNaN(w) p = Where(n, zero, w)"),
        sizes=lengths((1, 1, 1), (2, 2, 37), (2, 7, 16), (1, 50, 70), (1, 13, 700), (0, 3, 3), (1, 0, 3)),
        threads=(1, 3),
    )


def test_a_mask_that_repeats_for_every_query_of_one_batch_row():
    same = np.repeat(random(2, 1, 1, 20), 9, 2)
    almost = same.copy()
    almost[1, 0, 8, 19] = -50
    pieces = [attention(FUSED, "a = Add(s, m) p = Softmax(a)", "B,1,Q,K", m=mask) for mask in (same, almost)]
    check_pieces(*pieces, sizes=lengths((2, 9, 20)))


def test_near_misses_stay_apart():
    check_pieces(
        attention("FusedMatMul Softmax FusedMatMul", "p = Softmax<axis=2>(s)"),
        attention("FusedMatMul LogSoftmax FusedMatMul", "p = LogSoftmax(s)"),
        attention("FusedMatMul Softmax FusedMatMul", "r = Relu(s) p = Softmax(r)"),
        attention("FusedMatMul Softmax FusedMatMul", "a = Add(s, m) p = Softmax(a)", mask="Q,1"),
        attention("FusedMatMul Softmax IsNaN Where FusedMatMul", "w = Softmax(s) n = IsNaN(w) p = Where(n, one, w)"),
        attention("Transpose Transpose Transpose MatMul Softmax MatMul Transpose", element="double"),
        sizes=lengths((2, 5, 5)),
    )


def test_weights_that_are_an_output_stay():
    text = """(float[2,5,4] q, float[2,4,6] k, float[2,6,3] v) => (y, p) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    check_pieces(Piece("MatMul Softmax MatMul", text))


@pytest.mark.parametrize("guarded", [False, True])
def test_a_row_with_every_key_masked(guarded):
    tail = "w = Softmax(a) n = IsNaN(w) p = Where(n, zero, w)" if guarded else "p = Softmax(a)"
    mask = np.zeros((7, 9), np.float32)
    mask[2] = mask[:, 4] = -np.inf

    def expected(q, k, v, m, **_):
        e = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) + m)
        weights = e / e.sum(-1, keepdims=True)
        return np.einsum("bhqk,bkhd->bqhd", np.nan_to_num(weights) if guarded else weights, v)

    check_pieces(attention(FUSED, f"a = Add(s, m) {tail}", "Q,K", m=mask, expected=expected), sizes=lengths((1, 7, 9)))


@pytest.mark.parametrize("key_heads", [6, 2, 1])
@pytest.mark.parametrize("mask", [(5, 9), (6, 5, 9), (2, 1, 5, 9), (2, 6, 5, 9)])
def test_the_operator_with_grouped_heads(key_heads, mask):
    text = f"""(float[2,6,5,8] q, float[2,{key_heads},9,8] k, float[2,{key_heads},9,8] v) => (y) {{
        y = Attention<is_causal=1>(q, k, v, m) }}"""
    model = parse(text, 23, m=random(*mask))
    assert FUSED in operators_in_plan(model)

    def expected(q, k, v):
        k, v = (np.repeat(x, 6 // key_heads, 1) for x in (k, v))
        e = np.tril(np.exp(q @ k.swapaxes(2, 3) / np.float32(8**0.5) + random(*mask)))
        return e / e.sum(-1, keepdims=True) @ v

    check(
        model,
        {"q": random(2, 6, 5, 8), "k": random(2, key_heads, 9, 8), "v": random(2, key_heads, 9, 8, seed=1)},
        expected,
    )


def test_a_stack_of_matrices_is_transposed_in_one_step():
    def piece(plan, flat, perm, target):
        text = (
            f"(float[2,3,4,5] x) => (y) {{ f = Reshape(x, flat) t = Transpose<perm={perm}>(f) y = Reshape(t, target) }}"
        )
        return Piece(plan, text, flat=ints(*flat), target=ints(*target))

    check_pieces(
        piece("Transpose", (-1, 4, 5), [0, 2, 1], (2, 3, 5, 4)),
        piece("Reshape Transpose Reshape", (-1, 5, 4), [0, 2, 1], (2, 3, 5, 4)),
        piece("Reshape Transpose Reshape", (-1, 4, 5), [1, 0, 2], (2, 3, 5, 4)),
        piece("Reshape Transpose Reshape", (-1, 4, 5), [0, 2, 1], (3, 2, 5, 4)),
    )


def test_forcing_the_products_algorithm_leaves_attention_alone():
    check_pieces(attention("attention.tiled"), sizes=lengths((1, 4, 4)), options=["--kernel", "MatMul=matmul.openblas"])
