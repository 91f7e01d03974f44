"""Operators that turn text into features: tokens, hashes and embeddings of characters."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.microsoft.fused import microsoft
from pyweb.frontend.onnx.ops.re2 import Pattern, compile_pattern
from pyweb.frontend.onnx.ops.standard.text import NO_STRINGS
from pyweb.frontend.onnx.ops.standard.windows import conv
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import gather, iota, reduce, where
from pyweb.ir.tensor import OperandError, Tensor, apply

_HASHES_BYTES = "it hashes bytes, mostly those of strings"


def _matches(text: str, pattern: Pattern, *, shortest: int) -> Iterator[str]:
    """Yields the matches of at least `shortest` characters."""
    index = 0
    while index < len(text) and (span := pattern.longest(text, index)):
        start, end = span
        if end - start >= shortest:
            yield text[start:end]
            index = end
        else:
            index = start + 1


def _between_matches(text: str, separator: Pattern) -> Iterator[str]:
    index = 0
    while index < len(text) and (span := separator.longest(text, index)):
        start, end = span
        yield text[index:start]
        index = max(end, start + 1)
    yield text[index:]


@microsoft("Tokenizer", on_host=NO_STRINGS)
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Tensor:
    """Splits each string at one separator after another, or into the matches of `tokenexp`."""
    if mincharnum < 1 or not (separators or tokenexp):
        raise OperandError("it needs a positive mincharnum, and either separators or tokenexp")
    patterns = [compile_pattern(pattern) for pattern in separators or [tokenexp]]
    by_character = list(separators) == [""] if separators else tokenexp == "."

    def tokens_of(text: str) -> list[str]:
        if by_character:
            return list(text)
        if not separators:
            return list(_matches(text, patterns[0], shortest=mincharnum))
        tokens = [text]
        for separator in patterns:
            parts = (part for token in tokens for part in _between_matches(token, separator))
            tokens = [part for part in parts if len(part) >= mincharnum]
        return tokens

    def tokenize(texts: Array) -> list[Array]:
        rows = [tokens_of(text) for text in texts.flat]
        if mark and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        width = max(map(len, rows), default=0)
        filled = np.array([row + [pad_value] * (width - len(row)) for row in rows], object)
        return [filled.reshape(*texts.shape, width)]

    return on_host(tokenize, x)[0]


def _murmur(data: bytes, seed: int) -> int:
    """Returns the 32-bit MurmurHash3 of some bytes."""

    def rotated(word: int, bits: int) -> int:
        word %= 2**32
        return (word << bits | word >> (32 - bits)) % 2**32

    def scrambled(word: int) -> int:
        return rotated(word * 0xCC9E2D51, 15) * 0x1B873593 % 2**32

    state, whole = seed % 2**32, len(data) // 4 * 4
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        state = (rotated(state ^ scrambled(word), 13) * 5 + 0xE6546B64) % 2**32
    state ^= scrambled(int.from_bytes(data[whole:], "little")) ^ len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % 2**32
    return state


@microsoft("MurmurHash3", on_host=_HASHES_BYTES)
def murmur_hash3(x: Tensor, *, positive: int = 1, seed: int = 0) -> Tensor:
    def hash_all(keys: Array) -> list[Array]:
        encoded = (key.encode() if isinstance(key, str) else key.tobytes() for key in keys.flat)
        hashes = np.array([_murmur(data, seed) for data in encoded], np.uint32).reshape(keys.shape)
        return [hashes if positive else hashes.view(np.int32)]

    return on_host(hash_all, x, reason=_HASHES_BYTES)[0]


@microsoft("WordConvEmbedding")
def word_conv_embedding(
    words: Tensor,
    w: Tensor,
    bias: Tensor,
    characters: Tensor,
    *,
    char_embedding_size: int = -1,
    conv_window_size: int = -1,
    embedding_size: int = -1,
) -> Tensor:
    """Convolves the embedded characters of each word, and keeps each filter's largest result.

    `words` is [count, characters], padded with zeros. A word that starts with one yields zeros.
    """
    stated = (embedding_size, 1, conv_window_size, char_embedding_size)
    if any(size not in (-1, actual) for size, actual in zip(stated, w.shape, strict=True)):
        raise OperandError(f"the weights {w} do not have the sizes that its attributes state")
    filtered = conv(gather(characters, words).unsqueeze(1), w, bias).entry(3, 0)
    lengths = reduce("add", (words > 0).cast(dtypes.INT32), [1]).unsqueeze(2)
    within = iota(filtered.shape[2], live=True) <= apply("max", lengths - w.shape[2], 0)
    largest = reduce("max", where(within, apply("tanh", filtered), -1), [2]).entry(2, 0)
    return where(words.narrow(1, 0, 1) > 0, largest, 0)
