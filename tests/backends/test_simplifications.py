"""The rewrites that remove work, and the options that steer rewrites and kernels."""

import numpy as np
import pytest
from support.checks import case_folder, check, operators_in_plan, plan_of
from support.command import refusal
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

ONE = np.float32(1)


def test_constants_are_folded():
    check_pieces(
        Piece("Add", "(float[20,30] x) => (y) { t = Transpose(w) e = Exp(t) y = Add(x, e) }", w=random(30, 20)),
        Piece("Add", "(float[2] x) => (y, b) { a, b = Split<num_outputs=2>(w) y = Add(x, a) }", w=random(4)),
        Piece("Add Exp", "(float[2] x) => (y) { s = Add(x, w) y = Exp(s) }", w=random(2)),
    )


def test_random_values_are_neither_folded_nor_merged():
    model = parse(
        "(float[4] x) => (a, b, c) { a = RandomUniformLike(x) b = RandomUniformLike(x) c = Bernoulli(w) }",
        w=random(4, low=0),
    )
    assert operators_in_plan(model) == ["RandomUniformLike", "RandomUniformLike", "Bernoulli"]


def test_shape_arithmetic_is_folded():
    split_heads = """(float[N,T,6] x) => (y) {
        s = Shape<end=2>(x) target = Concat<axis=0>(s, heads) r = Reshape(x, target) y = Relu(r) }"""
    flatten = """(float[N,T,6] x) => (y) {
        s = Shape(x) n = Gather(s, zero) t = Gather(s, one) rows = Mul(n, t)
        target = Concat<axis=0>(rows, six) y = Reshape(x, target) }"""
    swap = """(float[N,T,6] x) => (y) { s = Shape(x) target = Gather(s, order) y = Reshape<allowzero=1>(x, target) }"""
    check_pieces(
        Piece("Expand", "(float[2,3] x, float[1] v) => (y) { s = Shape(x) y = Expand(v, s) }"),
        Piece("Shape Expand", "(float[N,3] x, float[1] v) => (y) { s = Shape(x) y = Expand(v, s) }"),
        Piece("Reshape Relu", split_heads, heads=ints(2, 3)),
        Piece("Reshape", flatten, zero=ints(0), one=ints(1), six=ints(6)),
        Piece("Shape Gather Reshape", swap, order=ints(1, 0, 2)),
        # A copied size beside a -1 would be ambiguous for an empty batch.
        Piece("Shape Gather Reshape", swap, order=ints(0, 2, 1)),
        sizes=[{"N": 2, "T": 3}, {"N": 1, "T": 5}, {"N": 0, "T": 4}],
    )


def test_sizes_are_followed_through_int32_unless_they_may_wrap():
    start = "(float[N,6] x) => (y) { s = Shape(x) narrow = Cast<to=6>(s) n = Slice(narrow, zero, one) "
    ends = {"zero": ints(0), "one": ints(1)}
    reshaped = "joined = Concat<axis=0>(n, rest) target = Cast<to=7>(joined) y = Reshape(x, target) }"
    wrapped = "big = Mul(n, factor) y = Equal(big, lowest) }"
    check_pieces(
        Piece("Reshape", start + reshaped, rest=np.int32([6, 1]), **ends),
        Piece(None, start + wrapped, factor=np.int32([2**30]), lowest=np.int32([-(2**31)]), **ends),
        sizes=[{"N": 2}, {"N": 1}],
    )


def test_identities_are_removed():
    def before_relu(plan, node, shape="2,3", **constants):
        return Piece(plan, f"(float[{shape}] x) => (y) {{ a = {node} y = Relu(a) }}", **constants)

    check_pieces(
        before_relu("Relu", "Identity(x)"),
        before_relu("Relu", "Cast<to=1>(x)"),
        before_relu("Relu", "CastLike(x, w)", w=ONE),
        before_relu("Relu", "Reshape(x, s)", "N,3", s=ints(0, 3)),
        before_relu("Relu", "Expand(x, s)", "N,3", s=ints(1, 3)),
        before_relu("Relu", "Transpose<perm=[0,1]>(x)"),
        Piece("", "(float[2] x) => (y, z) { y = Identity(x) z = Identity(y) }"),
        Piece(
            "Div Mul", "(float[3] x, float[3] d) => (y) { c = Cast<to=1>(x) r = Div(one, d) y = Mul(c, r) }", one=ONE
        ),
        before_relu("Cast Relu", "CastLike(x, w)", w=np.int32(1)),
        before_relu("Reshape Relu", "Reshape(x, s)", s=ints(3, 2)),
        before_relu("Expand Relu", "Expand(x, s)", s=ints(1, 2, 3)),
        before_relu("Expand Relu", "Expand(x, s)", "N,3", s=ints(4, 3)),
        before_relu("Transpose Relu", "Transpose(x)", "3,3"),
        sizes=[{"N": 1}, {"N": 4}],
    )


def test_rounding_through_a_narrower_type_survives():
    x = np.array([1.0001, 1e-9, 1e6, -2.7, 0.1], np.float32)
    round_trip = "(float[5] x) => (y) {{ narrow = Cast<to={}>(x) y = Cast<to=1>(narrow) }}"
    check_pieces(
        Piece("Cast Cast", round_trip.format(10), x=x, expected=lambda x: x.astype(np.float16).astype(np.float32)),
        Piece("Cast Cast", round_trip.format(6), x=x, expected=lambda x: np.trunc(x)),
        rtol=0,
        atol=0,
    )


def test_transposes_are_merged():
    twice = "(float[2,3,4] x) => ({}) {{ a = Transpose<perm=[1,2,0]>(x) b = Transpose{}(a) y = Relu(b) }}"
    check_pieces(
        Piece("Relu", twice.format("y", "<perm=[2,0,1]>")),
        Piece("Transpose Relu", twice.format("y", "<perm=[0,2,1]>")),
        Piece("Transpose Relu", twice.format("y", "")),
        Piece("Transpose Transpose Relu", twice.format("y, a", "<perm=[2,0,1]>")),
    )


def test_duplicates_are_merged():
    def pair(plan, first, second, **constants):
        return Piece(plan, f"(float[3,3] x, float[3,3] z) => (a, b) {{ a = {first} b = {second} }}", **constants)

    check_pieces(
        pair("Sub", "Sub(x, z)", "Sub(x, z)"),
        pair("Mul", "Mul(x, u)", "Mul(x, v)", u=random(3), v=random(3)),
        pair("Softmax", "Softmax<axis=0>(x)", "Softmax<axis=0>(x)"),
        pair("Sub Sub", "Sub(x, z)", "Sub(z, x)"),
        pair("Mul Mul", "Mul(x, u)", "Mul(x, v)", u=random(3), v=random(3).reshape(3, 1)),
        pair("Div Div", "Div(x, u)", "Div(x, v)", u=np.float32(0.0), v=np.float32(-0.0)),
        pair("Softmax Softmax", "Softmax<axis=0>(x)", "Softmax<axis=1>(x)"),
        pair("Clip Clip", "Clip(x, u)", 'Clip(x, "", u)', u=np.float32(0)),
    )


def test_operators_without_a_kernel_are_decomposed():
    check_pieces(
        Piece("view copy.strided view", "(float[N,8,2,3] x) => (y) { y = DepthToSpace<blocksize=2>(x) }"),
        Piece("view copy.strided view", "(float[1,2,4,6] x) => (y) { y = SpaceToDepth<blocksize=2>(x) }"),
        sizes=[{"N": 2}, {"N": 1}],
    )


CONV_RELU = "(float[1,2,5,5] x) => (y) { [conv] c = Conv(x, w) [norm] n = Mul(c, k) [relu] y = Relu(n) }"


def conv_relu():
    return parse(CONV_RELU, w=random(3, 2, 3, 3), k=random(3, 1, 1))


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ([], [("conv.direct", ["conv", "norm", "relu"])]),
        (["--no-fallback"], [("conv.direct", ["conv", "norm", "relu"])]),
        (["--kernel", "Conv=reference"], [("reference", ["conv", "norm", "relu"])]),
        (
            ["--disable-rewrite", "fuse-activation"],
            [("conv.direct", ["conv", "norm"]), ("elementwise.highway", ["relu"])],
        ),
        (
            ["--disable-rewrite", "all"],
            [("conv.direct", ["conv"]), ("elementwise.highway", ["norm"]), ("elementwise.highway", ["relu"])],
        ),
    ],
)
def test_options_steer_the_plan(options, steps):
    plan = plan_of(conv_relu(), *options)
    assert [(step["kernel"], step["nodes"]) for step in plan if not step["kernel"].startswith("reorder")] == steps
    check(conv_relu(), {"x": random(1, 2, 5, 5)}, options=options, backends=["cpu"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--disable-rewrite", "fuse-nothing"], ["fuse-nothing", "fuse-activation"]),
        (["--kernel", "Conv=conv.nothing"], ["conv.nothing", "conv.onednn"]),
        (["--kernel", "Conv=matmul.openblas"], ["matmul.openblas cannot run"]),
        (["--kernel", "Conv=reference", "--no-fallback"], ["fallback is off"]),
    ],
)
def test_wrong_options_are_refused(options, words):
    with case_folder(conv_relu()) as folder:
        line = refusal("run", folder / "model.onnx", *options)
    assert all(word in line for word in words), line


def test_fallback_says_why_and_can_be_forbidden():
    model = parse("(double[1,1,3] x) => (y) { [subject] y = Conv(x, x) }")
    (step,) = plan_of(model)
    assert step["backend"] == "interpreter"
    assert "float64" in step["note"]
    with case_folder(model) as folder:
        line = refusal("run", folder / "model.onnx", "--no-fallback")
    assert "subject" in line
    assert "float64" in line


def test_a_computed_size_of_zero_still_copies_the_datas():
    text = """(float[N,2] x) => (y) {
        s = Shape(x) n = Gather(s, first) t = Concat<axis=0>(rest, n) y = Reshape(x, t) }"""
    model = parse(text, first=ints(0), rest=ints(-1))
    check(model, [{"x": random(rows, 2)} for rows in (3, 0)], lambda x: x.reshape(-1, len(x) or 2))


@pytest.mark.parametrize("end", [3, 6])
def test_a_slice_of_empty_parts_keeps_the_shape_of_their_concat(end):
    text = """(float[1, 0, 1] a, float[2, 0, 2] b) => (y) {
        c = Concat<axis = 2>(a, b, a)  y = Slice(c, starts, ends, axes) }"""
    model = parse(text, starts=ints(1), ends=ints(end), axes=ints(2))
    # Where it learns the sizes only in a run, ONNX Runtime gives the result the other sizes of the first part.
    check(model, {"a": random(1, 0, 1), "b": random(2, 0, 2)}, random(1, 0, 4)[..., 1:end])
