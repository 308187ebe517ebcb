"""Convolutions, pooling and matmuls, on each of their algorithms."""

import itertools
import math
import shutil

import numpy as np
import pytest
from support.checks import case_folder, check
from support.command import twinrun
from support.models import parse, random
from support.pieces import Piece, check_pieces


def listed(shape):
    return ",".join(map(str, shape))


def conv(x, w, attributes="", is_constant=True, kernel="conv.onednn"):
    """`w` is a shape. The weights are scaled to give outputs of about 1."""
    weights = {"w": random(*w) / np.float32(np.sqrt(np.prod(w[1:]))), "b": random(w[0])}
    inputs = "" if is_constant else f", float[{listed(w)}] w, float[{w[0]}] b"
    node = f"Conv<{attributes}>" if attributes else "Conv"
    return Piece(kernel, f"(float[{x}] x {inputs}) => (y) {{ y = {node}(x, w, b) }}", **weights)


CONVOLUTIONS = [
    ("2,3,19", (5, 3, 4), "strides=[3], pads=[2,0]"),
    ("1,16,33", (16, 1, 5), "group=16, dilations=[3], pads=[6,6]"),
    ("1,1,1", (1, 1, 1), ""),
    ("1,1,9,7", (17, 1, 3, 2), ""),
    ("2,17,5,5", (1, 17, 1, 1), "strides=[2,2]"),
    ("1,33,1,1", (31, 33, 3, 3), "pads=[1,1,1,1]"),
    ("1,3,40,41", (24, 3, 7, 7), "strides=[2,2], pads=[3,3,3,3]"),
    ("1,12,9,8", (18, 4, 3, 3), "group=3, dilations=[2,1], pads=[0,1,2,0]"),
    ("2,19,8,9", (19, 1, 3, 3), 'group=19, strides=[2,2], auto_pad="SAME_LOWER"'),
    ("1,5,7,7", (10, 1, 2, 2), 'group=5, auto_pad="SAME_UPPER"'),
    ("1,4,3,3", (8, 4, 1, 1), "pads=[2,3,4,1]"),
    ("1,16,3,3", (16, 1, 2, 2), "group=16, pads=[3,3,3,3]"),
    ("1,32,28,28", (48, 32, 3, 3), "pads=[1,1,1,1]"),
    ("2,4,5,6,7", (6, 2, 2, 3, 2), "group=2, strides=[1,2,1], dilations=[2,1,2], pads=[1,0,1,0,1,1]"),
]


def forced(kernel):
    return ["--kernel", f"{'Conv' if kernel.startswith('conv') else 'MatMul'}={kernel}"]


@pytest.mark.parametrize("is_constant", [True, False])
def test_convolutions_on_onednn(is_constant):
    check_pieces(*(conv(*case, is_constant) for case in CONVOLUTIONS), threads=(1, 3), options=forced("conv.onednn"))


def test_direct_convolutions():
    cases = [case for case in CONVOLUTIONS if "group" not in case[2]]
    cases += [
        ("1,70,9,30", (130, 70, 3, 3), "pads=[1,0,1,2]"),
        ("2,9,5,6,7", (6, 9, 2, 3, 2), "dilations=[2,1,2], pads=[1,0,1,0,1,1]"),
    ]
    check_pieces(*(conv(*case, kernel="conv.direct") for case in cases), threads=(1, 3), options=forced("conv.direct"))


def test_depthwise_convolutions():
    cases = [
        ("1,16,33", (16, 1, 5), "group=16, dilations=[3], pads=[6,6]"),
        ("1,16,3,3", (16, 1, 2, 2), "group=16, pads=[3,3,3,3]"),
    ]
    for pads, stride in itertools.product(["0,0,0,0", "0,9,0,1", "2,0,3,11"], [1, 2, 3]):
        cases.append(("1,19,5,23", (19, 1, 2, 5), f"group=19, strides=[1,{stride}], pads=[{pads}]"))
    for channels, width, side, stride in itertools.product([3, 48, 83], [1, 7, 29], [3, 5, 7], [1, 2]):
        attributes = f"group={channels}, strides=[{stride},{stride}], pads=[{listed([side // 2] * 4)}]"
        cases.append((f"2,{channels},6,{width}", (channels, 1, side, side), attributes))
    check_pieces(*(conv(*case, kernel="conv.depthwise") for case in cases), threads=(1, 3))


@pytest.mark.parametrize("kernel", ["conv.winograd4", "conv.winograd2"])
def test_winograd(kernel):
    cases = [
        ("N,1,H,W", (1, 1, 3, 3), "pads=[1,1,1,1]"),
        ("N,19,H,W", (70, 19, 3, 3), 'auto_pad="SAME_UPPER"'),
        ("N,32,H,W", (16, 32, 3, 3), "pads=[2,0,3,4]"),
        ("1,530,5,6", (17, 530, 3, 3), ""),
    ]
    sizes = [dict(zip("NHW", s, strict=True)) for s in [(1, 8, 8), (3, 1, 1), (0, 4, 4), (2, 23, 37)]]
    check_pieces(*(conv(*case, kernel=kernel) for case in cases), sizes=sizes, threads=(1, 3), options=forced(kernel))


@pytest.mark.parametrize(
    ("tail", "odd"), [("Relu(s)", np.nan), ("Relu(s)", np.inf), ("Clip(s, low, high)", 1e9), ("Tanh(s)", 1e9)]
)
def test_winograd_does_not_spread_an_odd_value_over_its_tile(tail, odd):
    text = f"(float[1,16,16,16] x) => (y) {{ r = Neg(x) c = Conv<pads=[1,1,1,1]>(x, w) s = Add(c, r) y = {tail} }}"
    x, bounds = random(1, 16, 16, 16), {"low": np.float32(0), "high": np.float32(6)}
    x[0, 3, 13, 9] = odd

    def expected(x, w, **_):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        s = np.einsum("nchwij,kcij->nkhw", windows, w) - x
        return {"Relu": np.maximum(s, 0), "Clip": np.clip(s, 0, 6), "Tanh": np.tanh(s)}[tail[:4]]

    check_pieces(Piece("Neg conv.winograd4", text, x=x, w=random(16, 16, 3, 3) / 8, expected=expected, **bounds))


def test_the_rule_that_chooses_a_convolution():
    same = "pads=[1,1,1,1]"
    check_pieces(
        conv("1,32,14,14", (32, 32, 3, 3), same, kernel="conv.winograd4"),
        conv("1,32,7,7", (32, 32, 3, 3), same, kernel="conv.winograd2"),
        conv("1,32,4,4", (32, 32, 3, 3), same, kernel="conv.direct"),
        conv("1,8,14,14", (32, 8, 3, 3), same, kernel="conv.direct"),
        conv("1,32,28,28", (32, 32, 3, 3), "strides=[2,1]", kernel="conv.direct"),
        conv("1,32,28,28", (32, 32, 3, 3), "dilations=[1,2]", kernel="conv.direct"),
        conv("1,32,14,14", (32, 16, 3, 3), "group=2", kernel="conv.grouped"),
        conv("1,32,14,14", (32, 16, 5, 5), "group=2"),
        conv("1,32,14,14", (64, 1, 3, 3), "group=32"),
        conv("1,32,14,14", (32, 32, 3, 3), same, is_constant=False),
    )


@pytest.mark.parametrize("kernels", [["conv.direct", "conv.depthwise"], ["conv.onednn"] * 2])
def test_packed_filters_serve_every_shape(kernels):
    dense, depthwise = kernels
    check_pieces(
        conv("N,3,H,W", (16, 3, 3, 3), "pads=[1,1,1,1]", kernel=dense),
        conv("N,48,H,W", (40, 48, 1, 1), kernel=dense),
        conv("N,24,H,W", (24, 1, 5, 5), "group=24, strides=[2,2], pads=[2,2,2,2]", kernel=depthwise),
        conv("N,8,H,W", (8, 4, 3, 3), "group=2, pads=[1,1,1,1]", is_constant=False),
        conv("N,20,W", (9, 20, 3), 'auto_pad="SAME_UPPER"', kernel=dense),
        sizes=[dict(zip("NHW", s, strict=True)) for s in [(1, 9, 9), (3, 1, 1), (0, 4, 4), (1, 2, 90), (1, 9, 9)]],
        options=forced(dense) if dense == depthwise else [],
    )


def test_weights_shared_by_several_kernels():
    check_pieces(
        Piece(
            "matmul.packed matmul.packed elementwise.highway",
            "(float[3,40] x, float v) => (y, z) { p = MatMul(x, w) y = MatMul(p, w) z = Add(w, v) }",
            w=random(40, 40) / 4,
        ),
        Piece(
            "conv.direct conv.direct", "(float[1,4,5] x) => (y) { c = Conv(x, w) y = Conv(c, w) }", w=random(4, 4, 2)
        ),
    )


WINDOWS = [
    ("2,3,17", "kernel_shape=[4], strides=[3]"),
    ("1,17,9,9", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"),
    ("1,8,8,7", "kernel_shape=[3,2], strides=[2,2], ceil_mode=1"),
    ("1,8,6,6", "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1"),
    ("1,1,9,9", "kernel_shape=[2,3], dilations=[3,2], pads=[1,0,0,2]"),
    ("1,5,7,6", 'kernel_shape=[2,3], strides=[2,1], auto_pad="SAME_LOWER"'),
    ("1,3,1,1", "kernel_shape=[3,3], pads=[1,1,1,1]"),
    ("N,33,40,40", "kernel_shape=[2,2], strides=[2,2]"),
    ("2,3,4,5,6", "kernel_shape=[2,3,2], strides=[1,2,2], pads=[1,1,0,0,1,1]"),
    ("2,3,11", "kernel_shape=[3], strides=[3], dilations=[2], pads=[1,0], ceil_mode=1"),
    ("2,3,4,5,6", "kernel_shape=[3,2,3], strides=[2,2,2], ceil_mode=1"),
]


def test_pooling():
    pools = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "]
    check_pieces(
        *(
            Piece(
                "pool.highway" if "Max" in pool and x.count(",") < 4 else "pool.onednn",
                f"(float[{x}] x) => (y) {{ y = {pool}{window}>(x) }}",
            )
            for x, window in WINDOWS
            for pool in pools
        ),
        sizes=[{"N": 1}, {"N": 0}],
        threads=(3,),
    )


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_max_pool_keeps_what_is_not_finite(special):
    x = random(1, 20, 48, 48)
    x[0, 19, 46:, 46:] = x[0, 0, 0, 1] = special
    text = "(float[1,20,48,48] x) => (y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"
    check_pieces(Piece("pool.highway", text, x=x, expected=lambda x: x.reshape(1, 20, 24, 2, 24, 2).max((3, 5))))


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_max_pool_of_volumes_keeps_what_is_not_finite(special):
    x = random(2, 5, 4, 6, 8)
    x[1, 4, 2:, 4:, 6:] = x[0, 0, 0, 0, 1] = special
    text = "(float[2,5,4,6,8] x) => (y) { y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x) }"
    check_pieces(Piece("pool.onednn", text, x=x, expected=lambda x: x.reshape(2, 5, 2, 2, 3, 2, 4, 2).max((3, 5, 7))))


@pytest.mark.parametrize("kernel", ["batchnorm.highway", "batchnorm.onednn"])
def test_batch_norm(kernel):
    def normalized(x, channels, before="c = Identity(x)", plan=""):
        values = {name: random(channels, low=0.1, seed=seed) for seed, name in enumerate("sbmv")}
        text = f"(float[{x}] x) => (y) {{ {before} y = BatchNormalization(c, s, b, m, v) }}"
        return Piece(f"{plan} {kernel}", text, w=random(channels, 3, 1, 1), **values)

    check_pieces(
        normalized("5,7", 7),
        normalized("2,1,9", 1),
        normalized("2,17,50,31", 17, "c = Neg(x)", "Neg"),
        normalized("1,3,2,3,4", 3),
        normalized("2,3,9,5", 19, "t = Conv(x, w) c = Relu(t)", "FusedConv"),
        threads=(3,),
        options=["--kernel", f"BatchNormalization={kernel}"],
    )


def product(kernel, a, b, is_constant=False, element="float"):
    weights = random(*b, dtype=np.float64 if element == "double" else np.float32) / max(1, b[-2:][0]) ** 0.5
    inputs = "" if is_constant else f", {element}[{listed(b)}] b"
    return Piece(kernel, f"({element}[{a}] a {inputs}) => (y) {{ y = MatMul(a, b) }}", b=weights)


@pytest.mark.parametrize(
    ("kernel", "element"), [("matmul.openblas", "float"), ("matmul.openblas", "double"), ("matmul.highway", "float")]
)
def test_products_of_run_time_operands(kernel, element):
    shapes = [
        ("1,1", (1, 1)),
        ("17", (17,)),
        ("17", (2, 17, 3)),
        ("2,3,17", (17,)),
        ("2,5,3", (3, 7)),
        ("5,3", (2, 3, 7)),
        ("3,1,4,5", (2, 5, 1)),
        ("131,65", (65, 47)),
        ("3,129", (129, 1001)),
        ("2,70,33", (2, 33, 90)),
        ("7,40,33", (7, 33, 50)),
    ]
    check_pieces(
        *(product(kernel, a, b, element=element) for a, b in shapes), threads=(1, 2, 3), options=forced(kernel)
    )


def test_empty_products():
    shapes = [("0,3", (3,)), ("2,0", (0, 3)), ("2,3", (3, 0)), ("0,2,3", (3, 2))]
    pieces = [product("MatMul", a, b, is_constant) for a, b in shapes for is_constant in (False, True)]
    for piece in pieces:
        piece.expected = lambda a, b: a @ b
    check_pieces(*pieces)


@pytest.mark.parametrize("kernel", ["matmul.packed", "matmul.onednn"])
def test_packed_weights_serve_every_number_of_rows(kernel):
    gemm = "(float[N,65] a) => (y) { y = Gemm<transB=1>(a, w, b) }"
    check_pieces(
        product(kernel, "N,65", (65, 47), True),
        product(kernel, "2,N,33", (33, 130), True),
        product(kernel, "N,1100", (1100, 1), True),
        product(kernel, "N,600", (600, 333), True),
        product(kernel, "N,1", (1, 1100), True),
        product(kernel, "65", (65, 47), True),
        Piece(kernel, gemm, w=random(47, 65) / 8, b=random(47)),
        sizes=[{"N": rows} for rows in (1, 200, 0, 17, 2, 1)],
        threads=(1, 3),
        options=[*forced(kernel), "--kernel", f"Gemm={kernel}"],
    )


@pytest.mark.parametrize("kernel", ["matmul.onednn", "matmul.openblas"])
def test_either_product_kernel_can_be_forced(kernel):
    transposed = "(float[5,7] a, float[9,7] b, float[5,9] c) => (y) { t = Transpose(b) p = MatMul(a, t) y = Add(p, c) }"
    check_pieces(
        product(kernel, "3,5", (5, 2), True),
        product(kernel, "3,65", (65, 47), True),
        product(kernel, "2,3,65", (65, 47)),
        Piece(kernel, transposed),
        options=forced(kernel),
    )


SPECIALS = [np.nan, np.inf, -np.inf]
ACTIVATIONS = {
    "y = Relu(c)": lambda c: np.maximum(c, 0),
    "y = Clip(c, low, high)": lambda c: np.clip(c, -1, 1),
    "y = LeakyRelu<alpha=0.5>(c)": lambda c: np.maximum(c, c / 2),
    "y = HardSigmoid(c)": lambda c: np.clip(c / 5 + 0.5, 0, 1),
    "y = HardSwish(c)": lambda c: c * np.clip(c / 6 + 0.5, 0, 1),
    "s = Sigmoid(c) y = Mul(c, s)": lambda c: c / (1 + np.exp(-c)),
    "y = Gelu(c)": lambda c: c / 2 * (1 + np.vectorize(math.erf, otypes="f")(c / np.float32(2**0.5))),
}


@pytest.mark.parametrize(
    ("core", "kernel"),
    [("Conv", "conv.onednn"), ("Conv", "conv.direct"), ("MatMul", "matmul.onednn"), ("MatMul", "matmul.packed")],
)
def test_fused_activations_keep_nan_and_infinities(core, kernel, tmp_path):
    w = random(48, 48, low=0) / 8
    shape, weights = ((1, 48, 300), w.reshape(48, 48, 1)) if core == "Conv" else ((300, 48), w)
    for number, ((tail, function), special) in enumerate(itertools.product(ACTIVATIONS.items(), SPECIALS)):
        text = f"(float[{listed(shape)}] x) => (y) {{ c = {core}(x, w) {tail} }}"
        model = parse(text, w=weights, low=np.float32(-1), high=np.float32(1))
        ordinary, odd = random(*shape), random(*shape)
        odd.flat[-1] = special  # In the last thread's share.
        with np.errstate(all="ignore"):
            data_sets = [({"x": x}, [function(w @ x if core == "Conv" else x @ w)]) for x in (ordinary, odd)]
        with case_folder(model, data_sets) as folder:
            shutil.copytree(folder, tmp_path / f"{number} {tail} of {special}")
    twinrun("test", tmp_path, "--threads", 3, "--rtol", 1e-5, "--atol", 1e-5, *forced(kernel))


def test_fused_activations_keep_nan_in_subgraphs():
    text = """(float[1,4,9] x, float[1,4,9] z, bool which) => (y, picked) {
        c = Conv(x, w) y = Relu(c)
        picked = If(which) <then_branch = a () => (t) { d = Conv(z, w) t = Relu(d) },
                            else_branch = b () => (e) { e = Neg(z) }> }"""
    w = random(4, 4, 1)
    for spoilt in "xz":
        feeds = {"x": random(1, 4, 9), "z": random(1, 4, 9, seed=1), "which": np.array(True)}
        feeds[spoilt][0, 0, 0] = np.nan
        expected = [np.maximum(w[..., 0] @ feeds[name], 0) for name in "xz"]
        check(parse(text, w=w), feeds, expected, backends=["cpu"], options=forced("conv.onednn"))
