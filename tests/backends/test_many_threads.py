"""More threads than most layers have work for."""

import numpy as np
import pytest
from support.models import ints, random
from support.pieces import Piece, check_pieces


def weights(*shape, terms):
    return random(*shape) * np.float32((3 / terms) ** 0.5)


def conv(x, w, attributes):
    text = f"(float[{x}] x) => (y) {{ c = Conv<{attributes}>(x, w) y = Relu(c) }}"
    return Piece(None, text, w=weights(*w, terms=np.prod(w[1:])))


@pytest.mark.parametrize("options", [(), ("--reproducible",)])
def test_up_to_64_threads(options):
    same = "pads=[1,1,1,1]"
    pair = f"(float[1,8,60,60] x) => (y) {{ c = Conv(x, w) y = Conv<group=48, {same}>(c, d) }}"
    attention = """(float[2,6,70,32] q, float[2,6,32,70] k, float[2,6,70,32] v) => (y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    normalized = """(float[3,100,300] x) => (y) {
        m = MatMul(x, w) n = LayerNormalization(m, s) r = Reshape(n, shape) y = GlobalAveragePool(r) }"""
    check_pieces(
        conv("1,3,96,96", (32, 3, 3, 3), f"{same}, strides=[2,2]"),
        conv("1,256,14,14", (256, 256, 1, 1), "group=1"),
        conv("1,64,28,28", (64, 64, 3, 3), same),
        conv("1,128,28,28", (128, 4, 3, 3), f"{same}, group=32"),
        conv("2,96,28,28", (96, 1, 3, 3), f"{same}, group=96"),
        Piece("FusedConvPair", pair, w=weights(48, 8, 1, 1, terms=8), d=weights(48, 1, 3, 3, terms=9)),
        Piece("FusedAttention", attention),
        Piece(None, normalized, w=weights(300, 200, terms=300), s=random(200), shape=ints(3, 100, 10, 20)),
        Piece(None, "(float[20,9000] x) => (y) { y = MatMul(x, w) }", w=weights(9000, 130, terms=9000)),
        threads=(7, 16, 64),
        options=options,
    )
