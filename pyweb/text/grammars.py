"""Keeps an answer within a grammar, such as a JSON schema's, by llguidance's masks."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.errors import Error, InputError, UnsupportedError
from pyweb.ir.dtypes import Array
from pyweb.text.templates import as_json
from pyweb.text.tokenizer import Tokenizer

# With free white space, a small model may write nothing else until its tokens run out.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Where only one text can follow, the model still chooses its tokens, since it knows its own tags.
_OPTIONS = '%llguidance {"no_forcing": true}\n'
_TAG = re.compile(r"<[!-~]+>")


def json_rule(schema: Any) -> str:
    """Returns the right side of a Lark rule for the JSON that a schema allows."""
    if not isinstance(schema, Mapping):
        raise InputError(f"a JSON schema must be a dict, not a {type(schema).__name__}.")
    return f"%json {json.dumps(as_json(schema, 'a schema') | {'x-guidance': _LAYOUT})}"


class Grammars:
    """Holds the index of a vocabulary, which takes a while to build."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        import llguidance

        if not tokenizer.end_tokens:
            raise UnsupportedError("a schema or a tool needs a model with an eos_token.")
        # llguidance takes any added token like <think> for a special one, which no text matches.
        content = json.loads(tokenizer.to_json())
        vocabulary = content["model"]["vocab"]
        for x in list(content["added_tokens"]) if isinstance(vocabulary, dict) else []:
            vocabulary.setdefault(x["content"], x["id"])
            if x["id"] not in tokenizer.special_tokens and _TAG.fullmatch(x["content"]):
                content["added_tokens"].remove(x)
        try:
            ends = list(tokenizer.end_tokens)
            self._index = llguidance.LLTokenizer(json.dumps(content), eos_token=ends)
        except ValueError as error:
            raise UnsupportedError(
                f"a schema or a tool needs a tokenizer that can spell any byte: {error!s:.200}."
            ) from None

    def constraint(self, lark: str, prompt_length: int) -> "Constraint":
        import llguidance

        matcher = llguidance.LLMatcher(self._index, _OPTIONS + lark, log_level=0)
        if matcher.is_error():
            raise InputError(f"the schema cannot be followed: {_problem(matcher)}")
        return Constraint(matcher, prompt_length)


class Constraint:
    """A hook on the logits of one answer, which bans the tokens that would leave the grammar."""

    def __init__(self, matcher: Any, prompt_length: int) -> None:
        self._matcher, self._read = matcher, prompt_length

    def __call__(self, tokens: list[int], logits: Array) -> None:
        self._matcher.consume_tokens(tokens[self._read :])
        self._read = len(tokens)
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        if self._matcher.is_error():
            raise Error(f"the schema cannot be followed: {_problem(self._matcher)}")
        logits[: len(allowed)][allowed == 0] = -np.inf
        logits[len(allowed) :] = -np.inf


def _problem(matcher: Any) -> str:
    return f"{str(matcher.get_error()).splitlines()[0].rstrip('.'):.300}."
