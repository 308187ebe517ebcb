import numpy as np
import pytest
from support.checks import check_node, check_refused
from support.models import ints, random, single_node

BIGRAMS = {
    "pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 1],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [0, 1, 2, 3, 4],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "mode": "TF",
}


def strings(*values):
    return np.array(values, object)


def test_split_treats_all_whitespace_alike():
    expected = [strings(["a", "b  c"], ["", ""], ["d", ""]), ints(2, 0, 1)]
    check_node("StringSplit", [strings("\ta\nb  c ", " ", "d")], expected, maxsplit=1)


def test_split_of_a_scalar_on_a_long_delimiter():
    check_node("StringSplit", [np.array("→·a→·→·b", object)], outputs=2, delimiter="→·")


def test_regex_matches_characters_and_whole_strings():
    check_node("RegexFullMatch", [strings("é", "éa", "")], pattern=".")


def test_normalizer_changes_case_beyond_ascii():
    words = strings("Éte", "ПРИВЕТ", "Größe", "Ⱥ")
    options = {"stopwords": ["привет"], "case_change_action": "LOWER", "locale": "de_DE"}
    check_node("StringNormalizer", [words], strings("éte", "größe", "ⱥ"), **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tfidf_weights(mode):
    tokens = random(3, 14, dtype=np.int32, low=0, high=4)
    check_node("TfIdfVectorizer", [tokens], **BIGRAMS | {"mode": mode, "weights": [0.5, 2, 3, 4, 5]})


def test_tfidf_of_strings_and_of_nothing():
    options = BIGRAMS | {"pool_int64s": None, "pool_strings": list("acabbbcab"), "ngram_indexes": [6, 0, 3, 2, 1]}
    check_node("TfIdfVectorizer", [strings(*"cabxbbac")], **options)
    check_node("TfIdfVectorizer", [ints().reshape(2, 0)], np.zeros((2, 5), np.float32), **BIGRAMS)


@pytest.mark.parametrize(
    "options",
    [
        {"tokenexp": "[a-zé]+", "mincharnum": 2},
        {"tokenexp": "a|ab", "mark": 1},
        {"separators": [" ", ",+"], "mincharnum": 2, "mark": 1},
        {"separators": [""]},
    ],
)
def test_tokenizer(options):
    texts = strings(["é ab,,été  c", ""], ["abab", ", xy,"])
    check_node("Tokenizer", [texts], domain="com.microsoft", **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | options)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "words"),
    [
        ("RegexFullMatch", strings("a"), {"pattern": "(a"}, "(a"),
        ("StringNormalizer", strings(["a"], ["b"]), {}, "[2, 1]"),
        ("StringNormalizer", strings("a"), {"locale": "tr_TR"}, "tr_TR"),
        ("StringNormalizer", strings(b"a\xc3"), {"case_change_action": "UPPER"}, "UTF-8"),
        ("TfIdfVectorizer", ints(1), BIGRAMS | {"ngram_counts": [0, 2, 12]}, "ngram_counts"),
        ("TfIdfVectorizer", ints(1), BIGRAMS | {"ngram_indexes": [0]}, "1 indexes"),
        ("TfIdfVectorizer", strings("a"), BIGRAMS, "pool_int64s"),
    ],
)
def test_refusals(op, x, attributes, words):
    check_refused(*single_node(op, [x], **attributes), words)
