import numpy as np
import pytest
from scipy.special import expit
from sklearn.svm import SVC
from support.checks import check_node, check_refused, plan_of
from support.models import ints, random, single_node

ML = {"domain": "ai.onnx.ml"}
X = random(12, 4, low=-3, high=3)


def floats(count, seed=0):
    return random(count, seed=seed).tolist()


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_linear_models(transform):
    weights = {"coefficients": floats(12), "intercepts": floats(3), "post_transform": transform}
    check_node("LinearRegressor", [X], targets=3, **ML, **weights)
    check_node("LinearClassifier", [X], outputs=2, classlabels_ints=[4, 2, 6], **ML, **weights)


@pytest.mark.parametrize("x", [X.astype(np.float64), X.astype(np.int32), X.astype(np.int64), X[0], X])
def test_linear_classifier_with_string_labels(x):
    weights = {"coefficients": floats(12), "intercepts": floats(3)}
    check_node("LinearClassifier", [x], outputs=2, classlabels_strings=["a", "b", "c"], **ML, **weights)


def test_linear_classifier_with_one_score_for_two_classes():
    weights = {"coefficients": floats(4), "intercepts": [0.5], "classlabels_ints": [3, 8]}
    check_node("LinearClassifier", [X], outputs=2, **ML, **weights)
    score = X @ random(4) + np.float32(0.5)
    expected = [np.where(score > 0, 8, 3), expit(np.stack([-score, score], 1))]
    check_node("LinearClassifier", [X], expected, post_transform="LOGISTIC", **ML, **weights)


def test_the_cpu_backend_runs_a_linear_model_as_a_matrix_product():
    weights = {"coefficients": floats(12), "intercepts": floats(3), "post_transform": "SOFTMAX"}
    model, _ = single_node("LinearClassifier", [X], outputs=2, classlabels_ints=[4, 2, 6], **ML, **weights)
    assert plan_of(model)[0]["kernel"].startswith("matmul")


def test_linear_regressor_without_intercepts_or_rows():
    check_node("LinearRegressor", [X], coefficients=floats(4), **ML)
    check_node("LinearRegressor", [X[:0]], np.zeros((0, 1), np.float32), coefficients=floats(4), **ML)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_regressor(kernel):
    machine = {"n_supports": 5, "support_vectors": floats(20), "coefficients": floats(5), "rho": [0.1]}
    check_node("SVMRegressor", [X], kernel_type=kernel, kernel_params=[0.3, 0.5, 3], **ML, **machine)


def test_svms_without_support_vectors_are_linear():
    options = {"rho": [0.1], "kernel_params": [0.0, 0, 0], **ML}
    check_node("SVMRegressor", [X], coefficients=floats(4), one_class=1, **options)
    check_node("SVMClassifier", [X], outputs=2, coefficients=floats(12), classlabels_strings=["a", "b", "c"], **options)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_svm_classifier(classes, has_probabilities):
    labels = np.arange(60) % classes
    fitted = SVC(gamma=0.4).fit(random(60, 4) + labels[:, None] - 1.5, labels)
    pairs = len(fitted.intercept_)
    machine = {
        "classlabels_ints": [10 * label for label in range(classes)],
        "kernel_type": "RBF",
        "kernel_params": [0.4, 0, 0],
        "support_vectors": fitted.support_vectors_.ravel().tolist(),
        "vectors_per_class": fitted.n_support_.tolist(),
        "coefficients": fitted.dual_coef_.ravel().tolist(),
        "rho": fitted.intercept_.tolist(),
    }
    if has_probabilities:
        machine |= {"prob_a": [-2.0] * pairs, "prob_b": floats(pairs)}
    check_node("SVMClassifier", [X], outputs=2, **ML, **machine)


@pytest.mark.parametrize(
    ("op", "attributes", "words"),
    [
        ("LinearRegressor", {"coefficients": floats(5)}, "4 features; expected 5"),
        ("LinearRegressor", {"coefficients": floats(4), "targets": 0}, "0 scores"),
        ("LinearRegressor", {"coefficients": floats(4), "intercepts": floats(2)}, "intercepts"),
        ("LinearRegressor", {"coefficients": floats(4), "post_transform": "TANH"}, "TANH"),
        ("LinearClassifier", {"coefficients": floats(4)}, "classlabels"),
        (
            "SVMRegressor",
            {"coefficients": floats(2), "n_supports": 2, "support_vectors": floats(6), "rho": [0.0]},
            "fit",
        ),
        (
            "SVMClassifier",
            {"classlabels_ints": ints(0, 1), "vectors_per_class": ints(1, 2), "coefficients": floats(2), "rho": [0.0]},
            "coefficients",
        ),
    ],
)
def test_attributes_that_do_not_fit_are_refused(op, attributes, words):
    check_refused(*single_node(op, [X], **ML, **attributes), words)
