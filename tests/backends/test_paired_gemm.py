"""Float32 by Winograd's inner product. It is forced, so that every processor tests it."""

import numpy as np
import pytest
from support.checks import case_folder, outputs_of, plan_of
from support.command import refusal, twinrun_json
from support.models import parse, random
from support.pieces import Piece, check_pieces

PAIRED = ("--kernel", "MatMul=matmul.paired")
UNIT = 2.0**-24


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def matmul(w):
    return parse(f"(float[M, {len(w)}] x) => (y) {{ y = MatMul(x, w) }}", w=w)


def paired_product(x, w, *options):
    return outputs_of(matmul(w), {"x": x}, *PAIRED, *options)[0]


def straying_column(terms):
    """With the kernel's own signs, so that all its neighbouring products add up."""
    state, signs = 1, []
    for _ in range(terms):
        state = (state * 1664525 + 1013904223) % 2**32
        signs.append(-1 if state >> 31 else 1)
    return np.float32(signs) * random(terms, low=0.5)


def awkward_rows(terms):
    """Rows that strain the pairing, of which some must be multiplied term by term."""
    even, at = normal(terms, seed=1), np.arange(terms)
    return np.float32(
        [
            even,
            np.maximum(even, 0),
            even + 100,
            np.ones(terms),
            (-1.0) ** at,
            np.where(at % 16 < 2, 1, even / 100),
            np.where(at == 7, 300, even),
            np.where(at // 2 == 3, 30, even),
            np.where(at % 11 == 0, even, 0),
            even * np.exp(3 * normal(terms, seed=2)),
            np.sin(at / 40) ** 8,
            *(even * size for size in (1e-22, 1e-9, 0.71, 1.41, 1e9, 1e30)),
        ]
    )


def test_any_shape_and_epilogue():
    def layer(terms, columns, nodes="y = MatMul(x, w)", transposed=False):
        w = normal(terms, columns) / np.float32(terms**0.5)
        text = f"(float[M,{terms}] x, float[M,{columns}] r) => (y) {{ {nodes} }}"
        return Piece("matmul.paired", text, w=w.T.copy() if transposed else w, b=random(columns))

    check_pieces(
        *(layer(*sizes) for sizes in [(1, 1), (3, 17), (64, 48), (131, 67), (512, 33), (513, 100), (1543, 20)]),
        layer(200, 130, "m = MatMul(x, w) a = Add(m, b) s = Add(a, r) y = Relu(s)"),
        layer(700, 50, "n = Gemm<transB = 1>(x, w, b) y = Tanh(n)", transposed=True),
        sizes=[{"M": rows} for rows in (1, 2, 8, 0, 29, 1100)],
        threads=(1, 3),
        options=[*PAIRED, "--kernel", "Gemm=matmul.paired"],
    )


def test_convolutions():
    def conv(x, w, attributes="", tail="y = Identity(c)"):
        text = f"(float[{x}] x) => (y) {{ c = Conv<group = 1 {attributes}>(x, w, b) {tail} }}"
        return Piece("conv.paired", text, w=normal(*w) / np.float32(np.prod(w[1:]) ** 0.5), b=random(w[0]))

    check_pieces(
        conv("2,96,9,7", (96, 96, 1, 1), tail="y = Add(c, x)"),
        conv("1,70,9,30", (130, 70, 3, 3), ", pads=[1,0,1,2], strides=[2,1]", "y = Relu(c)"),
        conv("2,3,40,41", (24, 3, 7, 7), ", strides=[4,4]"),
        conv("1,40,30", (40, 40, 5), ", dilations=[3]"),
        threads=(1, 3),
        options=["--kernel", "Conv=conv.paired"],
    )


@pytest.mark.parametrize("terms", [96, 512, 3072])
def test_each_row_is_about_as_accurate_as_a_plain_sum(terms):
    column_sizes = np.geomspace(1e-6, 1e6, 400)
    x, w = awkward_rows(terms), np.float32(normal(terms, 400) * column_sizes)
    exact = np.float64(x) @ w
    errors = np.linalg.norm((paired_product(x, w) - exact) / column_sizes, axis=1)
    # A running sum of n even terms loses about 0.3 √n roundings. The longest here is one K block.
    assert (errors / np.linalg.norm(exact / column_sizes, axis=1)).max() < 2 * 0.3 * min(terms, 512) ** 0.5 * UNIT


@pytest.mark.parametrize("terms", [96, 512, 1100])
def test_verify_passes_awkward_rows_and_weights(terms):
    w = normal(terms, 500) * np.float32(np.geomspace(0.5, 2, 500))
    w[:, :100] += 3
    w[5, 100:200] *= 30
    with case_folder(matmul(w), [({"x": awkward_rows(terms)}, [])]) as folder:
        arguments = (folder / "model.onnx", "--input-dir", folder / "test_data_set_0", *PAIRED)
        (step,) = twinrun_json("verify", *arguments, "--steps")["steps"]
        assert (step["kernel"], step["ok"]) == ("matmul.paired", True)
        assert step["sensitivity"] < 1e-5


def test_one_hot_rows_and_zeros_are_exact():
    x, w = np.float32(np.vstack([np.eye(128)[::9], np.zeros(128), normal(9, 128)])), normal(128, 70)
    w[:, 3] = 0
    y = paired_product(x, w)
    np.testing.assert_array_equal(y[:15], w[::9])
    assert not y[15].view(np.uint32).any()
    assert not y[:, 3].view(np.uint32).any()


def test_infinities_and_nan_stay_in_their_rows():
    x, w = normal(20, 600), normal(600, 70)
    clean = paired_product(x, w)
    x[3, 5], x[4, 599], x[11, :2] = np.inf, np.nan, (np.inf, -np.inf)
    y, odd = paired_product(x, w), [3, 4, 11]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y[odd], (x[odd, :, None] * w).sum(1))
    np.testing.assert_array_equal(np.delete(y, odd, 0), np.delete(clean, odd, 0))


def test_large_features_with_small_weights_drown_no_others():
    sizes = np.float32(np.where(np.arange(256) % 4 == 0, 200, 1))
    x, w = (
        normal(30, 256) * sizes,
        normal(256, 64, seed=1) / sizes[:, None] * np.float32(np.where(sizes > 1, 4, 1))[:, None],
    )
    exact = np.float64(x) @ w
    assert np.linalg.norm(paired_product(x, w) - exact) < 0.6 * 16 * UNIT * np.linalg.norm(exact)


def test_threads_take_slabs_of_a_tall_matrix():
    x, w = normal(6000, 200), normal(200, 40, seed=1)
    x[::97, 3] = 1e4
    np.testing.assert_allclose(paired_product(x, w, "--threads", 3), np.float64(x) @ w, rtol=1e-5, atol=1e-4)


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads():
    x, w = np.vstack([awkward_rows(1100), normal(300, 1100)]), normal(1100, 100)
    whole = paired_product(x, w, "--threads", 1)
    np.testing.assert_array_equal(paired_product(x, w, "--threads", 3), whole)
    np.testing.assert_array_equal(paired_product(x[5:8], w, "--threads", 5), whole[5:8])


@pytest.mark.parametrize(
    "w",
    [
        np.eye(256) * 0.1,
        np.tril(normal(256, 256)),
        normal(256, 256) * np.where(np.arange(256) < 40, 1e-6, 1)[:, None],
        np.where(np.eye(256) > 0, np.inf, normal(256, 256)),
        normal(256, 256) * 1e-30,
        np.tile(straying_column(256)[:, None], 256),
    ],
)
def test_weights_with_structure_keep_the_usual_kernel(w):
    model = parse("(float[64, 256] x) => (y) { y = MatMul(x, w) }", w=np.float32(w))
    assert plan_of(model)[0]["kernel"] == "matmul.packed"
    with case_folder(model) as folder:
        assert "even sizes" in refusal("run", folder / "model.onnx", *PAIRED)


@pytest.mark.parametrize("column", [0, 17, 100, 299])
def test_one_straying_column_is_multiplied_term_by_term(column):
    w, x = normal(256, 300), np.vstack([awkward_rows(256), np.zeros((1, 256), np.float32), normal(40, 256)])
    w[:, column] = straying_column(256)
    y = paired_product(x, w)
    scale = np.linalg.norm(np.float64(x), axis=1, keepdims=True) * np.linalg.norm(w, axis=0)
    error = np.abs(y - np.float64(x) @ w)
    assert (error <= 40 * UNIT * scale).all()
    assert np.sqrt(np.mean((error / np.maximum(scale, 1e-30))[-40:, column] ** 2)) < 0.6 * UNIT


def test_it_is_not_reproducible():
    model = parse("(float[64, 256] x) => (y) { y = MatMul(x, w) }", w=normal(256, 256))
    assert plan_of(model, "--reproducible")[0]["kernel"] == "matmul.packed"
