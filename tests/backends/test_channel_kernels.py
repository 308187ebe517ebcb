"""Grouped convolutions, shuffles, joined batch norms and views, which keep an image channels-last."""

import itertools

import numpy as np
import pytest
from support.checks import check, outputs_of, plan_of
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

STATISTICS = "s, b, m, v"


def statistics(channels):
    return {name: random(channels, low=0.1, seed=seed) for seed, name in enumerate("sbmv")}


def grouped(groups, channels, filters, size, attributes="pads=[1,1,1,1]", height=3, tail="y = Identity(c)"):
    text = (
        f"(float[N,{groups * channels},{size}] x) => (y) {{ c = Conv<group={groups}, {attributes}>(x, w, b) {tail} }}"
    )
    w = random(groups * filters, channels, height, 3) / np.float32(channels**0.5)
    return Piece("conv.grouped", text, w=w, b=random(groups * filters))


def test_grouped_convolutions():
    widths = [(9, 2, 2), (5, 4, 4), (3, 8, 8), (2, 16, 16), (3, 24, 24), (2, 32, 32), (4, 1, 8), (2, 5, 19)]
    sizes = ["1,1", "7,7", "5,16", "3,20", "40,29"]
    check_pieces(
        *(
            grouped(*width, size, f"pads=[1,1,1,1], strides=[{stride},{stride}]")
            for width, size, stride in itertools.product(widths, sizes, [1, 2])
        ),
        grouped(6, 4, 4, "9,12", "pads=[0,0,0,0], strides=[2,1]", height=5),
        grouped(6, 4, 4, "4,2", "pads=[3,17,0,4], strides=[1,2]", height=1),
        grouped(3, 8, 8, "6,10", 'auto_pad="SAME_LOWER", strides=[2,2]', height=2),
        grouped(5, 4, 4, "9,15", tail="s = Add(c, x) y = Relu(s)"),
        grouped(3, 24, 24, "9,15", tail="y = Tanh(c)"),
        sizes=[{"N": 2}, {"N": 0}, {"N": 1}],
        threads=(1, 3),
    )


def test_nan_stays_in_its_group_and_window():
    piece = grouped(8, 4, 4, "9,9")
    piece.values["x"] = x = random(1, 32, 9, 9)
    x[0, 5, 4, 8] = np.nan
    check_pieces(piece)


@pytest.mark.parametrize("before", ["c = Neg(x)", "c = Conv(x, w)"])
def test_channel_shuffles(before):
    def shuffle(groups, each, perm="0,2,1,3,4", steps="ChannelShuffle"):
        channels = groups * each
        text = f"""(float[N,{channels},3,5] x) => (y) {{
            {before} g = Reshape(c, grouped) t = Transpose<perm=[{perm}]>(g) y = Reshape(t, joined) }}"""
        shapes = {"grouped": ints(0, groups, each, 3, 5), "joined": ints(0, channels, 3, 5)}
        return Piece(f"{before[4:].partition('(')[0]} {steps}", text, w=random(channels, channels, 1, 1) / 4, **shapes)

    check_pieces(
        *(shuffle(*sizes) for sizes in [(2, 58), (2, 16), (2, 3), (3, 20), (17, 2)]),
        shuffle(2, 3, "0,1,3,2,4", "Reshape Transpose Reshape"),
        sizes=[{"N": 2}, {"N": 1}],
    )


@pytest.mark.parametrize(("first", "step"), [("Neg(x)", "Neg"), ("Conv(x, w)", "Conv")])
def test_a_batch_norm_takes_its_concat_and_activation(first, step):
    def joined(steps, tail, axis=1, channels=43, outputs="y"):
        text = f"""(float[N,20,7,40] x, float[N,3,7,40] z) => ({outputs}) {{
            f = {first} c = Concat<axis={axis}>(f, {"z, " if axis == 1 else ""}x)
            n = BatchNormalization<epsilon=0.25>(c, {STATISTICS}) y = {tail} }}"""
        bounds = {"low": np.float32(-0.5), "high": np.float32(2)}
        return Piece(f"{step} {steps}", text, w=random(20, 20, 1, 1), **statistics(channels), **bounds)

    check_pieces(
        *(joined("FusedBatchNorm", tail) for tail in ["Relu(n)", "Clip(n, low, high)", "LeakyRelu<alpha=0.3>(n)"]),
        joined("Concat FusedBatchNorm", "Relu(n)", outputs="y, c"),
        joined("Concat FusedBatchNorm", "Relu(n)", axis=2, channels=20),
        joined("Concat BatchNormalization Relu", "Relu(n)", outputs="y, n"),
        sizes=[{"N": 2}, {"N": 0}],
        threads=(1, 3),
    )


def test_empty_parts_before_a_batch_norm_need_not_agree():
    text = f"""(float[N,2,3] x, float[N,1,W] z) => (y) {{
        c = Concat<axis=1>(x, z) n = BatchNormalization(c, {STATISTICS}) y = Relu(n) }}"""
    model = parse(text, **statistics(3))
    assert [step["op"] for step in plan_of(model)] == ["FusedBatchNorm"]
    check(model, {"x": random(0, 2, 3), "z": random(0, 1, 5)}, random(0, 3, 3))


def test_tokens_and_images_share_their_memory():
    model = parse(
        """(float[N,3,6,10] x) => (y) {
            c = Conv(x, w) flat = Reshape(c, as_row) tokens = Transpose<perm=[0,2,1]>(flat) s = Softmax(tokens)
            back = Transpose<perm=[0,2,1]>(s) image = Reshape(back, as_image) y = Conv(image, v) }""",
        w=random(20, 3, 1, 1),
        v=random(4, 20, 3, 3),
        as_row=ints(0, 20, 60),
        as_image=ints(0, 20, 6, 10),
    )
    assert [step["kernel"] for step in plan_of(model) if "reorder" in step["kernel"]] == ["reorder.to_plain"]
    check(model, {"x": random(2, 3, 6, 10)}, atol=1e-5)


def test_a_reshape_that_moves_the_batch_keeps_the_order():
    model = parse(
        "(float[N,3,H,4] x) => (y) { c = Conv(x, w) y = Reshape(c, shape) }", w=random(5, 3, 1, 1), shape=ints(-1, 5, 8)
    )
    check(model, [{"x": random(*shape)} for shape in [(3, 3, 2, 4), (1, 3, 6, 4), (4, 3, 1, 4)]])


def test_a_depthwise_layer_with_a_broadcast_addend_has_the_same_bits_in_any_batch():
    text = "(float[N,16,8,8] x) => (y) { c = Conv<group=16, pads=[1,1,1,1]>(x, w, b) y = Add(c, k) }"
    model, x = parse(text, w=random(16, 1, 3, 3), b=random(16), k=random(1, 16, 8, 8)), random(2, 16, 8, 8)
    (alone,), (together,) = (outputs_of(model, {"x": x[:count]}, "--reproducible") for count in (1, 2))
    np.testing.assert_array_equal(alone[0], together[0])
