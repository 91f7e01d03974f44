"""`Tokenizer`: a model's vocabulary, its chat template, and the tokens that end an answer."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyweb.errors import InputError, ModelError
from pyweb.text import templates
from pyweb.text.files import Files

Message = Mapping[str, Any]

CALL_TAGS = "<tool_call>", "</tool_call>"
_NAMED_TOKENS = [f"{x}_token" for x in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
_ADDED = "added_tokens_decoder"
_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"


class Tokenizer:
    """A model's tokenizer.

    `end_tokens` end an answer. `special_tokens` are left out of decoded text.
    """

    def __init__(self, files: Files) -> None:
        import tokenizers

        config = {**files["special_tokens_map.json"], **files["tokenizer_config.json"]}
        try:
            self._backend = backend = tokenizers.Tokenizer.from_str(
                json.dumps(files["tokenizer.json"])
            )
            # Tokens that were added later may be in the config alone.
            for _, x in sorted((int(k), x) for k, x in config.get(_ADDED, {}).items()):
                if backend.token_to_id(x["content"]) is None:
                    flags = {flag: x[flag] for flag in _TOKEN_FLAGS if flag in x}
                    backend.add_tokens([tokenizers.AddedToken(x["content"], **flags)])
            named = {name: config[name] for name in _NAMED_TOKENS if config.get(name)}
            self._named = {k: x if isinstance(x, str) else x["content"] for k, x in named.items()}
            self._templates = _templates(files.template or config.get("chat_template"))
        except Exception as error:  # the library raises no narrower kind
            raise ModelError(f"the model's tokenizer is damaged: {error!s:.200}.") from None
        backend.no_truncation()
        backend.no_padding()
        added = backend.get_added_tokens_decoder().items()
        special = {index for index, x in added if x.special or x.content in self._named.values()}
        self.special_tokens = frozenset(special - set(map(self.token_id, CALL_TAGS)))
        ends = [self.token_id(self._named.get("eos_token", ""))]
        for value in (x.get("eos_token_id") for x in files.configs):
            ends += value if isinstance(value, list) else [value]
        self.end_tokens = tuple(dict.fromkeys(x for x in ends if type(x) is int and x >= 0))

    @property
    def has_chat_template(self) -> bool:
        return bool(self._templates)

    def token_id(self, token: str) -> int | None:
        index: int | None = self._backend.token_to_id(token)
        return index

    def token_text(self, token: int) -> str:
        """Returns a token as the vocabulary writes it."""
        return str(self._backend.id_to_token(token))

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Returns a text's tokens. A rendered chat already has its special ones."""
        if not isinstance(text, str):
            raise InputError(f"the text must be a str, not a {type(text).__name__}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the text is not valid Unicode: {error}.") from None
        # Unlike `encode`, this lets other threads run.
        (encoded,) = self._backend.encode_batch([text], add_special_tokens=add_special_tokens)
        return list(encoded.ids)

    def decode(self, tokens: Iterable[int]) -> str:
        shown = [token for token in tokens if token not in self.special_tokens]
        return str(self._backend.decode(shown, skip_special_tokens=False))

    def render(
        self,
        messages: Sequence[Message],
        *,
        add_generation_prompt: bool = True,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Returns a chat as the model's template writes it. It may read further `variables`."""
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise InputError("the model has no chat template. It can only continue plain text.")
        own = {"messages": messages, "tools": tools, "add_generation_prompt": add_generation_prompt}
        given = {"documents": None, **self._named, **(variables or {}), **own}
        return templates.render(self._templates[name], given)

    def to_json(self) -> str:
        """Returns the content of tokenizer.json."""
        return str(self._backend.to_str())


def _templates(given: Any) -> dict[str, str]:
    """Returns chat templates by name, from one or from a list of named ones."""
    if isinstance(given, str):
        return {"default": given}
    return {x["name"]: str(x["template"]) for x in given or ()}


class Detokenizer:
    """Decodes tokens as they come. It holds back the bytes of a character until all are there.

    Most tokenizers drop a space at the start of a text. With `continues`, that space is kept.
    """

    def __init__(self, tokenizer: Tokenizer, *, continues: bool) -> None:
        self._tokenizer = tokenizer
        self._shown = tokenizer.encode("a", add_special_tokens=False) if continues else []
        self._held: list[int] = []

    def add(self, token: int) -> str:
        if token not in self._tokenizer.special_tokens:
            self._held.append(token)
        text = self.rest()
        if not text or text.endswith("\ufffd"):
            return ""
        self._shown, self._held = self._held, []
        return text

    def rest(self) -> str:
        """Returns the text that is held back."""
        decode = self._tokenizer.decode
        return decode(self._shown + self._held)[len(decode(self._shown)) :]
