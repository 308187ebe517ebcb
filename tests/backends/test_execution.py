"""What lies between the kernels: layouts, views, reuse of memory, and shapes that only a run can tell."""

import numpy as np
import pytest
from support.checks import check, plan_of
from support.models import ints, parse, random
from support.pieces import Piece, check_pieces

CONSTANTS = {"w": random(9, 3, 1, 1), "zero": np.float32(0), "one": ints(1), "five": ints(5), "plane": ints(2, 3)}


def after_conv(plan, rest, inputs="", outputs="y"):
    """`rest` reads c, of shape [N, 9, H, W] and channels-last. Being an output too, it is never fused."""
    text = f"(float[N,3,H,W] x {inputs}) => ({outputs}, c) {{ c = Conv(x, w) {rest} }}"
    return Piece("Conv " + plan, text, **CONSTANTS)


def test_kernels_take_channels_last():
    shapes = ["", "[W]", "[H,1]", "[H,W]", "[9,1,1]", "[N,9,1,1]", "[1,1,H,W]", "[N,9,H,W]", "[2,1,1,1,1]"]
    orders = ["0,2,3,1", "0,1,3,2", "3,2,1,0", "1,0,2,3"]
    check_pieces(
        *(after_conv("elementwise.highway", "y = Sub(k, c)", f", float{shape} k") for shape in shapes),
        *(after_conv("Less Where", "m = Less(c, k) y = Where(m, k, c)", f", float{shape} k") for shape in shapes),
        *(after_conv("copy.strided", f"y = Transpose<perm=[{order}]>(c)") for order in orders),
        *(after_conv("copy.strided", f"y = Concat<axis={axis}>(k, c)", ", float[N,9,H,W] k") for axis in range(4)),
        after_conv("copy.strided", "y, z = Split<axis=1, num_outputs=2>(c)", outputs="y, z"),
        after_conv("copy.strided", "y = Slice(c, one, five, one)"),
        after_conv("elementwise.highway", "y = Sum(k, c, x2)", ", float[W] k, float[N,9,H,W] x2"),
        after_conv("Greater Cast", "m = Greater(c, zero) y = Cast<to=7>(m)"),
        after_conv("reduce.highway", "y = GlobalAveragePool(c)"),
        after_conv("reduce.highway", "y = GlobalMaxPool(c)"),
        after_conv("reduce.highway", "y = ReduceSum(c, one)"),
        after_conv("reduce.highway", "y = ReduceL2<keepdims=0>(c, plane)"),
        after_conv("reduce.highway", "y = ReduceMax(c)"),
        after_conv("softmax.highway", "y = Softmax<axis=1>(c)"),
        after_conv("view", "y = Flatten(c)"),
        after_conv("Shape", "y = Shape(c)"),
        after_conv("reference", "y = Atan(c)"),
        sizes=[dict(zip("NHW", size, strict=True)) for size in [(2, 3, 5), (1, 1, 1), (3, 1, 9), (1, 9, 9)]],
    )


def test_layout_changes_only_at_the_end():
    """A first layer reads its few channels where they lie."""
    text = """(float[1,3,8,8] x) => (y) {
        c = Conv(x, w) e = Exp(c) j = Concat<axis=1>(c, e) p = MaxPool<kernel_shape=[2,2]>(j) y = Mul(p, p) }"""
    kernels = [step["kernel"] for step in plan_of(parse(text, **CONSTANTS))]
    assert [position for position, kernel in enumerate(kernels) if "reorder" in kernel] == [len(kernels) - 1]


OVERWRITERS = [
    "Exp(v)",
    "Add(v, v)",
    "Sub(x, v)",
    "Softmax(v)",
    "LayerNormalization(v, row)",
    "BatchNormalization(v, row, row, row, row)",
    "ScatterND(v, at, update)",
    "Gemm(x, x, v)",
]


@pytest.mark.parametrize("view", ["Identity(t)", "Reshape(r, square)", "Slice(t, start, square)"])
def test_a_value_that_is_still_needed_is_not_overwritten(view):
    constants = {"row": random(6, low=0), "at": ints(2)[None], "update": random(1, 6)}
    constants |= {"square": ints(6, 6), "flat": ints(36), "start": ints(0, 0)}
    endings = [("y", ""), ("y, t", ""), ("y, r", ""), ("y, v", ""), ("z", "z = Mul(y, t)"), ("y, z", "z = Abs(r)")]
    text = "(float[6,6] x) => ({}) {{ t = Neg(x) r = Reshape(t, flat) v = {} y = {} {} }}"
    check_pieces(
        *(Piece(None, text.format(out, view, step, end), **constants) for step in OVERWRITERS for out, end in endings),
        sizes=[{}, {}],
    )


def test_inputs_and_constants_are_not_overwritten():
    check_pieces(
        Piece("view Exp Add", "(float[1,6] x) => (y) { v = Squeeze(x) e = Exp(v) y = Add(e, x) }"),
        Piece("Add", "(float[6] x) => (y) { y = Add(w, x) }", w=random(6)),
        Piece("Shape Cast Add", "(float[N] x) => (y) { s = Shape(x) n = Cast<to=1>(s) y = Add(n, x) }"),
        sizes=[{"N": 1}] * 2,
    )


def test_shapes_that_depend_on_data():
    text = """(float[12,40] x, bool[12] keep) => (y, pooled, kept) {
        n = Neg(x) kept = Compress<axis=0>(n, keep) p = MatMul(kept, w) r = Relu(p) s = Softmax(r) y = Add(s, kept)
        image = Unsqueeze(y, last) c = Conv(image, f) e = Exp(c) pooled = ReduceSum(e, first) }"""
    model = parse(text, w=random(40, 40) / 4, f=random(5, 40, 1) / 8, last=ints(-1), first=ints(0))
    masks = [np.arange(12) < count for count in (5, 12, 0, 1, 5)] + [np.arange(12) >= 7]
    check(model, [{"x": random(12, 40, seed=i), "keep": keep} for i, keep in enumerate(masks)], backends=["cpu"])
    assert {"matmul.packed", "softmax.highway", "conv.direct"} <= {step["kernel"] for step in plan_of(model)}


def test_equal_shapes_with_other_run_time_parameters():
    """A late step is prepared again when the values that it read have changed, though no shape has."""
    text = """(float[1,3,4,4] x, int64[1] at, int64[1] end, int64[1] axis, int64[2] target) => (a, b, d, e) {
        c = Conv(x, w) s = Slice(c, at, end, axis) a = Exp(s) b = ReduceSum(c, axis)
        t = Tanh(x) r = Reshape(t, target) overwrites = Exp(t) d = Neg(r) e = Abs(overwrites) }"""
    settings = [(0, 2, 1, (3, 16)), (1, 3, 1, (3, 16)), (1, 3, 2, (-1, 6)), (2, 2, 3, (0, -1))]
    feeds = [
        {"x": random(1, 3, 4, 4), "at": ints(at), "end": ints(end), "axis": ints(axis), "target": ints(*target)}
        for at, end, axis, target in settings
    ]
    check(parse(text, w=CONSTANTS["w"]), feeds, backends=["cpu"])


def test_inputs_of_unknown_rank():
    text = "(float[] x) => (y) { p = MatMul(x, w) s = Add(p, b) g = Gelu(s) t = Transpose(g) y = Softmax(t) }"
    feeds = [{"x": random(*shape, 40)} for shape in [(), (3,), (2, 1, 3)]]
    check(parse(text, w=random(40, 40) / 4, b=random(40)), feeds, backends=["cpu"])
