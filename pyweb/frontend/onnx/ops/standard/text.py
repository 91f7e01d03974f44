"""Operators on strings. They run on the host, since WebGPU has no type for them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyweb.frontend.onnx.ops import casing
from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.re2 import compile_pattern
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import Tensor

NO_STRINGS = "WebGPU has no string"


def map_elements(function: Callable[[Any], Any], x: Array, dtype: Any = object) -> Array:
    """Applies a function to each element of an array."""
    return np.array(list(map(function, x.flat)), dtype).reshape(x.shape)


@op("StringConcat", on_host=NO_STRINGS)
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return on_host(lambda x, y: [np.asarray(x + y, object)], a, b)[0]


@op("RegexFullMatch", on_host=NO_STRINGS)
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    compiled = compile_pattern(pattern).compiled

    def match(texts: Array) -> list[Array]:
        return [map_elements(lambda text: compiled.fullmatch(text) is not None, texts, bool)]

    return on_host(match, x)[0]


@op("StringSplit", outputs=2, on_host=NO_STRINGS)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> list[Tensor]:
    def split(texts: Array) -> list[Array]:
        rows = [text.split(delimiter or None, maxsplit) for text in texts.flat]
        counts = np.array(list(map(len, rows)), np.int64).reshape(texts.shape)
        width = int(counts.max(initial=0))
        filled = np.array([row + [""] * (width - len(row)) for row in rows], object)
        return [filled.reshape(*texts.shape, width), counts]

    return on_host(split, x)


@op("StringNormalizer", on_host=NO_STRINGS)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    one_of("case_change_action", case_change_action, "NONE", "LOWER", "UPPER")
    changes: dict[str, Callable[[str], str]] = {
        "NONE": str,
        "LOWER": functools.partial(casing.lower, locale=locale),
        "UPPER": functools.partial(casing.upper, locale=locale),
    }
    change, fold_case = (
        changes[case_change_action],
        changes["NONE" if is_case_sensitive else "LOWER"],
    )
    stops = set(map(fold_case, stopwords))

    def normalize(words: Array) -> list[Array]:
        kept = [change(word) for word in words.flat if fold_case(word) not in stops]
        return [np.array(kept or [""], object).reshape(*words.shape[:-1], -1)]

    return on_host(normalize, x)[0]


@op("TfIdfVectorizer", on_host="it matches n-grams of tokens")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    one_of("mode", mode, "TF", "IDF", "TFIDF")
    pool = pool_strings or pool_int64s
    # The pool lists all 1-grams, then all 2-grams, and so on. `ngram_counts` has where each starts.
    spans = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
    grams = [tuple(pool[at : at + n]) for n, span in spans for at in range(*span, n)]
    columns = dict(zip(grams, ngram_indexes, strict=True))
    lengths = range(min_gram_length, max_gram_length + 1)
    lengths_and_steps = [
        (n, step) for n in lengths for step in range(1, max_skip_count + 2 if n > 1 else 2)
    ]

    def count(tokens: Array) -> list[Array]:
        rows = np.atleast_2d(tokens).tolist()
        counts = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
        for (index, row), (n, step) in itertools.product(enumerate(rows), lengths_and_steps):
            for gram in zip(*(row[i * step :] for i in range(n)), strict=False):
                if gram in columns:
                    counts[index, columns[gram]] += 1
        found = np.sign(counts) if mode == "IDF" else counts
        found *= np.array(weights if weights and mode != "TF" else 1, np.float32)
        return [found.reshape(*tokens.shape[:-1], counts.shape[1])]

    return on_host(count, x)[0]
