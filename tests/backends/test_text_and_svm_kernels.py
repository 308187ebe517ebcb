"""The kernels for scikit-learn's text vectorizers and support vectors, and for weights that a loop carries."""

import numpy as np
import pytest
from support.checks import check, plan_of
from support.kernels import check_kernel
from support.models import parse, random, single_node

LINES = np.array(["The cat sat, the CAT sat.", "", "Élan vital: ünder the cat", "a b [Z] `z{ the  sat cat"], object)


@pytest.mark.parametrize("action", ["LOWER", "UPPER", "NONE"])
def test_normalizer(action):
    lines = LINES[[0, 3]]
    expected = np.array([{"LOWER": str.lower, "UPPER": str.upper, "NONE": str}[action](line) for line in LINES], object)
    for x, y in [(LINES, expected), (lines[None], expected[None, [0, 3]])]:
        check_kernel("normalizer.ascii", *single_node("StringNormalizer", [x], case_change_action=action), y)


@pytest.mark.parametrize("least", [1, 3])
@pytest.mark.parametrize("pattern", ["[a-zA-Z0-9_]+", r"\S+", "[^ ]{1,3}"])
def test_tokenizer(pattern, least):
    settings = {"tokenexp": pattern, "mincharnum": least, "mark": 0, "pad_value": "#"}
    check_kernel("tokenizer.compiled", *single_node("Tokenizer", [LINES], domain="com.microsoft", **settings))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skip"), [(1, 1, 0), (1, 3, 0), (2, 3, 2), (1, 2, 1)])
def test_tfidf(mode, shortest, longest, skip):
    words = np.random.default_rng(0).choice(np.array(list("abcd"), object), (3, 40))
    pool = {"pool_strings": list("ac" + "abbaddac" + "abcddd"), "ngram_counts": [0, 2, 10]}
    sizes = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip}
    columns = {"ngram_indexes": range(8), "weights": np.arange(8) / 4 + 0.5}
    check_kernel("tfidf.tree", *single_node("TfIdfVectorizer", [words], mode=mode, **pool, **sizes, **columns))


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "offset"), [("LINEAR", 0), ("POLY", 0), ("SIGMOID", 0), ("RBF", 0), ("RBF", 4096)])
def test_support_vectors(kernel, offset, has_probabilities, rows):
    settings = {
        "classlabels_ints": [3, 5, 7, 9],
        "vectors_per_class": [3, 4, 2, 5],
        "support_vectors": (random(14, 6) + offset).ravel(),
        "coefficients": random(3, 14, seed=1).ravel(),
        "rho": random(6, seed=2),
        "kernel_params": [0.3, 0.5, 3.0],
    }
    if has_probabilities:
        settings |= {"prob_a": random(6, seed=3) - 2, "prob_b": random(6, seed=4)}
    x = random(rows, 6, seed=5) + offset
    node = single_node("SVMClassifier", [x], outputs=2, domain="ai.onnx.ml", kernel_type=kernel, **settings)
    check_kernel("svm.gemm", *node)


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "SIGMOID", "RBF"])
def test_support_vector_regression(kernel, one_class):
    settings = {"support_vectors": random(14, 6).ravel(), "coefficients": random(14, seed=1), "rho": [0.25]}
    settings |= {"n_supports": 14, "kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "one_class": one_class}
    check_kernel("svm.gemm", *single_node("SVMRegressor", [random(100, 6, seed=5)], domain="ai.onnx.ml", **settings))


def test_strings_are_reshaped_in_place():
    model = parse("(string[2, 2] x) => (y, z) { y = Flatten<axis = 0>(x)  z = Identity(y) }")
    assert {step["kernel"] for step in plan_of(model)} == {"view"}
    check(model, {"x": LINES.reshape(2, 2)}, [LINES[None]] * 2)


@pytest.mark.parametrize(("next_weights", "kernel"), [("Identity(v)", "matmul.packed"), ("Neg(v)", "matmul.highway")])
def test_weights_that_a_loop_carries_unchanged_are_packed(next_weights, kernel):
    text = f"""(float[1, 64] x) => (y, u) {{
        y, u = Loop(trips, "", x, w) <body = step (int64 i, bool c, float[1, 64] h, float[64, 64] v)
                => (bool d, float[1, 64] g, float[64, 64] t) {{
            d = Identity(c)  g = MatMul(h, v)  t = {next_weights} }}> }}"""
    w, x = random(64, 64) / 4, random(1, 64)
    model = parse(text, trips=np.int64(3), w=w)
    assert [step["kernel"] for step in plan_of(model) if step["op"] == "MatMul"] == [kernel]
    sign = 1 if kernel == "matmul.packed" else -1
    check(model, {"x": x}, [sign * x @ w @ w @ w, sign * w])
