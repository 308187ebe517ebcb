import numpy as np
import pytest
from onnx import numpy_helper
from support.checks import check, check_node, check_refused
from support.models import ints, parse, random, single_node

ML = {"domain": "ai.onnx.ml"}
X = random(4, 3, low=-3, high=3)
WORDS = np.array([["b", "z"], ["", "a"]], object)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_scaler_rounds_as_onnx_runtime_does(dtype):
    check_node("Scaler", [X.astype(dtype)], offset=[0.1, 0.2, 0.3], scale=[3.0, 0.7, -1.1], rtol=0, atol=0, **ML)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer_leaves_a_row_of_zeros(norm):
    x = X * np.float32([[1], [0], [1], [1]])
    check_node("Normalizer", [x], norm=norm, **ML)
    check_node("Normalizer", [x[0].astype(np.int64)], norm=norm, **ML)


def test_imputer():
    x = np.float32([[np.nan, 0, 1], [0, np.nan, np.nan]])
    check_node("Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan, **ML)
    check_node("Imputer", [x], imputed_value_floats=[7.0], replaced_value_float=0.0, **ML)
    check_node("Imputer", [ints(2**60, 2**60 + 1)], imputed_value_int64s=[2**61 + 1], replaced_value_int64=2**60, **ML)


def test_binarizer_keeps_a_fractional_threshold_for_integers():
    check_node("Binarizer", [np.int32([-1, 0, 1])], np.int32([0, 1, 1]), threshold=-0.5, **ML)


@pytest.mark.parametrize("x", [X[0], random(2, 2, 3), WORDS])
def test_array_feature_extractor(x):
    check_node("ArrayFeatureExtractor", [x, ints(1, 0, 1, 1).reshape(2, 2)], **ML)


def test_feature_vectorizer_cuts_and_fills_rows():
    check_node("FeatureVectorizer", [X, X + 1, X + 2], inputdimensions=[2, 3, 5], **ML)
    check_node("FeatureVectorizer", [ints(1, 2), ints(3)], inputdimensions=[2, 1], **ML)


@pytest.mark.parametrize("x", [WORDS, ints(1, -1, 0, 9)])
def test_tables_that_work_both_ways(x):
    check_node("LabelEncoder", [x], classes_strings=["a", "b"], opset={"ai.onnx.ml": 1}, **ML)
    table = {"cats_strings": ["a", "b"], "cats_int64s": [9, 1], "default_int64": 4, "default_string": "?"}
    check_node("CategoryMapper", [x], **ML, **table)


def test_label_encoder_matches_nan_and_whole_int64_keys():
    table = {"keys_floats": [1.5, np.nan], "values_int64s": [5, 6]}
    check_node("LabelEncoder", [np.float32([np.nan, 1.5, 2])], ints(6, 5, -1), **ML, **table)
    check_node("LabelEncoder", [ints(2**60, 2**60 + 1)], keys_int64s=[2**60 + 1], values_floats=[0.5], **ML)


def test_label_encoder_takes_the_last_of_repeated_keys():
    table = {"keys_tensor": numpy_helper.from_array(np.int16([1, 1])), "values_int64s": [5, 6]}
    check_node("LabelEncoder", [np.int16([1, 2])], ints(6, -1), opset={"ai.onnx.ml": 4}, **ML, **table)


def test_one_hot_encoder():
    check_node("OneHotEncoder", [WORDS], cats_strings=["a", "b", "c"], **ML)
    check_node("OneHotEncoder", [np.float32([1.9, -1.9, 0, np.nan, 7])], cats_int64s=[0, 1, -1], **ML)


@pytest.mark.parametrize(
    ("key", "labels"),
    [("int64", "classlabels_int64s = [1, 2, 5]"), ("string", 'classlabels_strings = ["a", "b", "c"]')],
)
def test_zip_map(key, labels):
    model = parse(f"(float[N, 3] x) => (seq(map({key}, float)) y) {{ n = Neg(x) y = ai.onnx.ml.ZipMap<{labels}>(n) }}")
    check(model, [{"x": X}, {"x": X[:1]}, {"x": X + 1}])


def test_dict_vectorizer_drops_unknown_keys():
    node = 'ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "c", "b"]>'
    model = parse(f"(map(string, float) x) => (y) {{ y = {node}(x) }}")
    check(model, {"x": {"b": np.float32(2), "z": np.float32(3), "a": np.float32(1)}}, np.float32([[1, 0, 2]]))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('cast_to = "TO_FLOAT"', np.float32([[-2.5, 1.5]])),
        ('cast_to = "TO_INT64", map_form = "SPARSE", max_map = 4', ints(0, -2, 0, 1)[None]),
        ('cast_to = "TO_STRING"', np.array([["-2.500000", "1.500000"]], object)),
    ],
)
def test_cast_map_orders_by_key(attributes, expected):
    model = parse(f"(map(int64, float) x) => (y) {{ y = ai.onnx.ml.CastMap<{attributes}>(x) }}")
    check(model, {"x": {3: np.float32(1.5), 1: np.float32(-2.5)}}, expected)


def test_cast_map_refuses_a_key_past_the_end():
    model = parse('(map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 3>(x) }')
    check_refused(model, {"x": {3: np.float32(1)}}, "key 3")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Scaler", [X[:, :1]], {"scale": [1.0, 2.0]}, "'scale' has 2 values"),
        ("Imputer", [X], {"imputed_value_int64s": [1]}, "imputed_value_int64s"),
        ("ArrayFeatureExtractor", [X, ints(3)], {}, "index 3"),
        ("FeatureVectorizer", [X, X[:2]], {"inputdimensions": [3, 3]}, "2 rows"),
        ("LabelEncoder", [WORDS], {"keys_int64s": [1], "values_int64s": [1]}, "keys_int64s"),
        ("LabelEncoder", [WORDS], {"keys_strings": ["a", "b"], "values_int64s": [1]}, "values_int64s"),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"], "zeros": 0}, "'z'"),
        ("ZipMap", [X], {"classlabels_int64s": [1, 2]}, "3 columns"),
    ],
)
def test_refusals(op, inputs, attributes, words):
    check_refused(*single_node(op, inputs, **ML, **attributes), words)
