"""Tokens, hashes, regular expressions and the case of letters."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import pyweb
from tests.graphs import assert_close, check, model_of, noise, ort, session_of

TEXTS = np.array(
    [["New York, new-yorker's  café 42", ""], ["a ab abc\nnaïve; [b]\n", "東京 x"]], object
)


def node_model(name, x, *, domain="", **attributes):
    model = model_of("y = Identity(x)", {"x": x})
    model.graph.node[0].CopyFrom(onnx.helper.make_node(name, "x", "y", domain=domain, **attributes))
    return model


def assert_as_onnxruntime(name, x, **attributes):
    model = node_model(name, x, **attributes)
    assert_close(session_of(model).run(None, {"x": x}), ort(model, {"x": x}))


@pytest.mark.parametrize(
    "attributes",
    [
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 3, "mark": 1},
        {"tokenexp": "."},
        {"tokenexp": "a|ab|abc|(?i:new|new york)"},
        {"tokenexp": "[a-z]+?"},
        {"tokenexp": "(?i)[[:upper:]]+|[][]"},
        {"tokenexp": r"\pL+|[\p{Nd}\x{2d}]"},
        {"tokenexp": r"\P{L}$|\Q[b]\E"},
        {"tokenexp": "nothing", "mark": 1},
        {"separators": [""], "mark": 1},
        {"separators": [" ", "[,;]|, n", "-"], "mincharnum": 2},
    ],
    ids=str,
)
def test_tokenizer(attributes):
    defaults = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    assert_as_onnxruntime("Tokenizer", TEXTS, domain="com.microsoft", **defaults | attributes)


@pytest.mark.parametrize(
    "pattern", [r"[\pL ]*", "[[:alpha:][:punct:] é]+[[:digit:]]+", r"(?s).*\]$"]
)
def test_full_matches_read_re2s_syntax(pattern):
    assert_as_onnxruntime("RegexFullMatch", TEXTS, pattern=pattern)


@pytest.mark.parametrize(("pattern", "cause"), [(r"\p{Greek}", "Greek"), ("a)(b", "not valid")])
def test_patterns_that_cannot_be_read_are_named(pattern, cause):
    with pytest.raises(pyweb.Error, match=cause):
        session_of(node_model("RegexFullMatch", TEXTS, pattern=pattern)).run(None, {"x": TEXTS})


@pytest.mark.parametrize(
    "keys", [TEXTS, np.int32([0, -1, 7]), np.int64([-(2**40), 3]), noise(2, 2)]
)
def test_murmur_hash(keys):
    assert_as_onnxruntime("MurmurHash3", keys, domain="com.microsoft")
    assert_as_onnxruntime("MurmurHash3", keys, domain="com.microsoft", positive=0, seed=42)


def test_word_conv_embedding():
    words = np.int32([[1, 2, 3, 4, 5], [6, 0, 0, 0, 0], [3, 3, 7, 0, 0]])
    constants = {"w": noise(6, 1, 2, 4) / 3, "b": noise(6), "c": noise(8, 4)}
    check("y = com.microsoft.WordConvEmbedding(x, w, b, c)", {"x": words}, constants, oracle=ort)


# The expected strings follow Unicode's SpecialCasing.txt.
@pytest.mark.parametrize(
    ("locale", "action", "text", "expected"),
    [
        ("tr_TR.UTF-8", "LOWER", "I\u0130I\u0307I\u0323\u0307", "\u0131iii\u0323"),
        ("az", "UPPER", "i\u0131", "\u0130I"),
        (
            "lt_LT",
            "LOWER",
            "\u00ccIJ\u0301\u012e\u0323\u0303",
            "i\u0307\u0300ij\u0307\u0301\u012f\u0307\u0323\u0303",
        ),
        ("lt-LT", "UPPER", "i\u0307\u0300e\u0307", "I\u0300E\u0307"),
        ("trv_TW", "LOWER", "I", "i"),
    ],
)
def test_languages_with_their_own_case_rules(locale, action, text, expected):
    x = np.array([text], object)
    model = node_model("StringNormalizer", x, locale=locale, case_change_action=action)
    assert session_of(model).run(None, {"x": x})[0].tolist() == [expected]


def test_stop_words_are_compared_in_the_locale():
    x = np.array(["ILIK", "\u0130L\u0130K"], object)
    model = node_model("StringNormalizer", x, locale="tr_TR", stopwords=["ilik"])
    assert session_of(model).run(None, {"x": x})[0].tolist() == ["ILIK"]


def test_a_text_classifier_from_scikit_learn():
    texts = ["The cat sat", "Dogs bark at night", "A cat and the other cat", "Night dogs run"]
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    pipeline.fit(texts, [0, 1, 0, 1])
    types, options = [("x", StringTensorType([None, 1]))], {LogisticRegression: {"zipmap": False}}
    model = to_onnx(pipeline, initial_types=types, options=options)
    unseen = ["the cat runs at night", "DOGS bark!"]
    _, found = session_of(model).run(None, {"x": np.array(unseen, object)[:, None]})
    assert_close([found], [pipeline.predict_proba(unseen).astype(np.float32)])


def test_hashed_features_from_scikit_learn():
    rows = np.array([["red", "round"], ["green", "long"], ["red", "red"]], object)
    hasher = FeatureHasher(n_features=8, input_type="string", dtype=np.float32).fit(rows)
    model = to_onnx(hasher, initial_types=[("x", StringTensorType([None, 2]))])
    assert_close(session_of(model).run(None, {"x": rows}), [hasher.transform(rows).toarray()])
