import numpy as np
import pytest
from onnx import numpy_helper
from scipy.special import expit, ndtri
from support.checks import check, check_node, check_refused, plan_of
from support.models import ints, random, single_node

ML = {"domain": "ai.onnx.ml"}
ORDERINGS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
FEATURES = 5


def features(rows, dtype=np.float32, missing=False):
    """On the grid of the thresholds, so that many comparisons are ties."""
    x = random(rows, FEATURES, dtype=np.int64, low=-3, high=4).astype(dtype)
    if missing:
        x.flat[::4], x.flat[1::13], x.flat[2::17] = np.nan, np.inf, -np.inf
    return x


def forest(prefix, targets_of, trees=19, depth=6, modes=ORDERINGS, weights=(-1, 1)):
    """Seeded, uneven trees. `targets_of(tree)` lists what each of its leaves votes for."""
    generator = np.random.default_rng(trees)
    nodes, votes = [], []

    def grow(tree, first, level):
        position = len(nodes)
        nodes.append([tree, position - first, "LEAF", 0, 0.0, 0, 0, 0])
        if level < depth and generator.random() < 0.85:
            test = [str(generator.choice(modes)), int(generator.integers(FEATURES)), generator.integers(-6, 7) / 2]
            tracks = int(generator.integers(2))
            nodes[position][2:] = [*test, tracks, grow(tree, first, level + 1), grow(tree, first, level + 1)]
        else:
            votes.extend([tree, position - first, t, generator.uniform(*weights)] for t in targets_of(tree))
        return position - first

    for tree in range(trees):
        grow(tree, len(nodes), 0)
    node_names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    names = [f"nodes_{n}" for n in node_names.split()] + [
        f"{prefix}_{n}" for n in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def stump(prefix, weights, **changes):
    """The first weight where feature 0 is at most 0, and else the second."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0, 0],
        f"{prefix}_nodeids": [1, 2],
        f"{prefix}_ids": [0, 0],
        f"{prefix}_weights": weights,
    } | changes


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressor_aggregates_with_missing_values_and_a_target_without_votes(aggregate):
    trees = forest("target", lambda tree: [tree % 2], modes=[*ORDERINGS, "BRANCH_EQ"])
    options = {"n_targets": 3, "aggregate_function": aggregate, "base_values": [1.0, 2.0, 0.0]}
    check_node("TreeEnsembleRegressor", [features(70, missing=True)], **ML, **trees, **options)


@pytest.mark.parametrize("targets", [1, 2, 3, 4, 9])
def test_one_compiled_forest_takes_any_number_of_rows(targets):
    trees = forest("target", lambda _: range(targets), trees=37)
    model, _ = single_node("TreeEnsembleRegressor", [features(1)], dynamic=True, n_targets=targets, **ML, **trees)
    check(model, [{"x0": x} for x in (features(1), features(300), features(300, missing=True))], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_classifier_takes_each_type(dtype):
    trees = forest("class", lambda _: range(3), modes=[*ORDERINGS, "BRANCH_EQ", "BRANCH_NEQ"])
    check_node("TreeEnsembleClassifier", [features(40, dtype)], outputs=2, classlabels_int64s=[7, 5, 9], **ML, **trees)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_classifier_with_string_labels_and_a_tree_for_each_class(transform):
    options = {"classlabels_strings": ["a", "b", "c", "d"], "post_transform": transform, "base_values": [1, 2, 3, 0.0]}
    trees = forest("class", lambda tree: [tree % 3])
    check_node("TreeEnsembleClassifier", [features(40)], outputs=2, **ML, **trees, **options)


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        ((0, 0.05), {"post_transform": "LOGISTIC"}),
        ((-1, 1), {}),
        ((-1, 1), {"post_transform": "LOGISTIC", "base_values": [0.25]}),
    ],
)
def test_two_classes_with_one_score(weights, options):
    trees = forest("class", lambda _: [0], weights=weights)
    check_node("TreeEnsembleClassifier", [features(40)], outputs=2, classlabels_int64s=[3, 8], **ML, **trees, **options)


def test_a_lone_score_without_negative_votes_is_a_probability():
    """scikit-learn's forests are exported so. ONNX Runtime 1.26 gives the first class a negative probability."""
    expected = [ints(3, 8), np.float32([[0.5, 0.5], [0.25, 0.75]])]
    trees = stump("class", [0.5, 0.75], classlabels_int64s=[3, 8])
    check_node("TreeEnsembleClassifier", [column(0, 1)], expected, **ML, **trees)


def test_two_classes_with_a_score_each_go_to_the_higher():
    trees = stump(
        "class", [0.75, 0.25, 0.25, 0.75], class_treeids=[0] * 4, class_nodeids=[1, 1, 2, 2], class_ids=[0, 1] * 2
    )
    expected = [ints(3, 8), np.float32([[0.75, 0.25], [0.25, 0.75]])]
    check_node("TreeEnsembleClassifier", [column(0, 1)], expected, classlabels_int64s=[3, 8], **ML, **trees)


@pytest.mark.parametrize(("transform", "function"), [("LOGISTIC", expit), ("PROBIT", ndtri)])
def test_a_single_target_is_transformed_exactly(transform, function):
    weights = column(1e-20, 0.9)
    trees = stump("target", weights.ravel().tolist(), n_targets=1, post_transform=transform)
    check_node("TreeEnsembleRegressor", [column(0, 1)], function(weights), **ML, **trees)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("mode", "holds"), list(zip(ORDERINGS, [np.less_equal, np.less, np.greater_equal, np.greater], strict=True))
)
def test_float64_thresholds_are_not_rounded(dtype, mode, holds):
    x = column(np.nextafter(dtype(0.1), dtype(0)), 0.1, np.nextafter(dtype(0.1), dtype(1)), dtype=dtype)
    trees = stump("target", [1.0, 0.0], n_targets=1, nodes_modes=[mode, "LEAF", "LEAF"], nodes_values=None)
    trees["nodes_values_as_tensor"] = numpy_helper.from_array(np.array([0.1, 0, 0]))
    check_node("TreeEnsembleRegressor", [x], holds(x.astype(np.float64), 0.1).astype(np.float32), **ML, **trees)


@pytest.mark.parametrize(("mode", "holds"), [("BRANCH_LT", [0, 0]), ("BRANCH_GTE", [1, 1]), ("BRANCH_LEQ", [1, 0])])
def test_a_threshold_of_minus_infinity(mode, holds):
    trees = stump("target", [1.0, 0.0], n_targets=1, nodes_modes=[mode, "LEAF", "LEAF"], nodes_values=[-np.inf, 0, 0])
    check_node("TreeEnsembleRegressor", [column(-np.inf, 0)], column(*holds), **ML, **trees)


def test_a_vector_is_one_row_and_no_rows_give_no_scores():
    trees = stump("target", [1.0, 2.0], n_targets=1)
    check_node("TreeEnsembleRegressor", [np.float32([1, -1])], column(2), **ML, **trees)
    check_node("TreeEnsembleRegressor", [column()], column(), **ML, **trees)


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [3, 8]}, {"classlabels_strings": ["no", "yes"]}])
def test_the_cpu_backend_has_a_kernel_for_either_kind_of_label(labels):
    model, _ = single_node("TreeEnsembleClassifier", [column(0)], **ML, **stump("class", [0.0, 1.0], **labels))
    assert [step["kernel"] for step in plan_of(model)] == ["trees.packed"]


def by_position(dtype, **changes):
    """Two trees that share a branch, which tests for a member of a set."""
    return {
        "opset": {"ai.onnx.ml": 5},
        "n_targets": 2,
        "tree_roots": [0, 1],
        "nodes_featureids": [0, 0],
        "nodes_modes": numpy_helper.from_array(np.uint8([1, 6])),
        "nodes_splits": numpy_helper.from_array(np.array([2, 0], dtype)),
        "membership_values": numpy_helper.from_array(np.array([5, 1, 3, np.nan], dtype)),
        "nodes_missing_value_tracks_true": [0, 1],
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
        "leaf_targetids": [0, 1, 0],
        "leaf_weights": numpy_helper.from_array(np.array([1, 10, 100], dtype)),
    } | changes


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_tree_ensemble_averages_trees_that_share_a_branch(dtype):
    expected = np.array([[0.5, 5], [100, 0], [0, 10], [0, 10]], dtype)
    x = column(1, 2, 3, np.nan, dtype=dtype)
    check_node("TreeEnsemble", [x], expected, **ML, **by_position(dtype, aggregate_function=0))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes"),
        ({"nodes_featureids": [1, 0, 0]}, "has 1 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids"),
        ({"nodes_values": [0.0]}, "nodes_values"),
        ({"nodes_modes": ["BRANCH_ODD", "LEAF", "LEAF"]}, "BRANCH_ODD"),
        ({"target_ids": [0, 1]}, "target_ids"),
        ({"base_values": [0.0, 1.0]}, "base_values"),
    ],
)
def test_broken_trees_are_refused(changes, words):
    trees = stump("target", [1.0, 2.0], n_targets=1, **changes)
    check_refused(*single_node("TreeEnsembleRegressor", [column(0)], **ML, **trees), words)


@pytest.mark.parametrize("changes", [{"tree_roots": [2]}, {"nodes_truenodeids": [3, 1]}, {"membership_values": None}])
def test_broken_tree_ensembles_are_refused(changes):
    check_refused(*single_node("TreeEnsemble", [column(0)], **ML, **by_position(np.float32, **changes)), *changes)
