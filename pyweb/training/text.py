"""Turns lines of text and chats into tokens, with the labels that a language model learns."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyweb.errors import InputError
from pyweb.ir.dtypes import Array
from pyweb.text.messages import checked_messages
from pyweb.text.tokenizer import Tokenizer
from pyweb.training.losses import IGNORED

Chat = Sequence[Mapping[str, Any]]


class _Row(NamedTuple):
    tokens: list[int]
    labels: list[int]  # the same tokens, or IGNORED for those that are not learned


def is_example(x: Any) -> bool:
    """Returns whether something is one line of text, or one chat."""
    is_listed = isinstance(x, list | tuple) and bool(x)
    return isinstance(x, str) or (
        is_listed and all(isinstance(y, Mapping) and "role" in y for y in x)
    )


def _row_of_line(line: str, tokenizer: Tokenizer) -> _Row:
    tokens = tokenizer.encode(line)
    if not tokens or tokens[-1] not in tokenizer.end_tokens:
        tokens += tokenizer.end_tokens[:1]
    return _Row(tokens, tokens)


def _common_start(a: str, b: str) -> str:
    return "".join(
        x for x, _ in itertools.takewhile(lambda x: x[0] == x[1], zip(a, b, strict=False))
    )


def _rows_of_chat(chat: Chat, tokenizer: Tokenizer) -> list[_Row]:
    """Returns a chat's rows. Each answer follows the same tokens as it would in generation.

    Answers share a row, unless the template writes an earlier one differently once another follows.
    """
    rows, chat = list[_Row](), checked_messages(chat)
    encode = functools.partial(tokenizer.encode, add_special_tokens=False)
    for index in (i for i, message in enumerate(chat) if i and message["role"] == "assistant"):
        whole = tokenizer.render(chat[: index + 1], add_generation_prompt=False)
        asked = _common_start(tokenizer.render(chat[:index]), whole)
        prompt, answer = encode(asked), encode(whole[len(asked) :])
        is_continued = rows and prompt[: len(rows[-1].tokens)] == rows[-1].tokens
        labels = rows.pop().labels if is_continued else []
        rows.append(
            _Row(prompt + answer, labels + [IGNORED] * (len(prompt) - len(labels)) + answer)
        )
    if not rows:
        raise InputError('a chat needs an answer to learn: a message whose role is "assistant".')
    return rows


def tokens_and_labels(given: Any, tokenizer: Tokenizer) -> tuple[Array, Array]:
    """Returns an example, or a list of them, as rows that are padded at their ends."""
    examples = [given] if is_example(given) else given
    if not (isinstance(examples, list | tuple) and examples and all(map(is_example, examples))):
        raise InputError(
            'pass a line of text, a chat, a list of those, or {"input_ids": ...} with labels.'
        )
    rows = []
    for x in examples:
        rows += [_row_of_line(x, tokenizer)] if isinstance(x, str) else _rows_of_chat(x, tokenizer)
    if (length := max(len(row.tokens) for row in rows) - 1) < 1:
        raise InputError("these lines are empty, and have nothing to learn.")
    tokens = np.zeros((len(rows), length), np.int64)
    labels = np.full(tokens.shape, IGNORED, np.int64)
    for index, row in enumerate(rows):
        count = max(len(row.tokens) - 1, 0)
        tokens[index, :count], labels[index, :count] = row.tokens[:-1], row.labels[1:]
    return tokens, labels
