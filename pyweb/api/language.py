"""`LanguageModel`: chats and continuations as streams of text."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pyweb._waiting import block
from pyweb.api.text_model import TextModel
from pyweb.errors import InputError
from pyweb.generation.choosing import LogitsHook
from pyweb.generation.request import chooser_for, row_for
from pyweb.generation.shared import SharedStreams
from pyweb.generation.streams import FinishReason, Row
from pyweb.ir.dtypes import Array
from pyweb.text import tools as _tools
from pyweb.text.grammars import Grammars, json_rule
from pyweb.text.messages import checked_messages
from pyweb.text.stops import StopFinder
from pyweb.text.templates import as_json
from pyweb.text.tokenizer import Detokenizer, Message
from pyweb.text.tools import CallFormat, ToolCall

Schema = Mapping[str, Any]

_WITHOUT_A_CONTEXT = 4096  # tokens of an answer, for a model that states no limit
_SAMPLING = "temperature", "top_k", "top_p"


class LanguageModel(TextModel):
    """A language model with its tokenizer and its chat template.

    `model` is a GGUF file, a folder, or an hf: name. `file` chooses among the models in a folder.
    Answers that are under way at once, in any threads or tasks, share their steps.
    """

    @property
    def sampling(self) -> dict[str, Any]:
        """The `temperature`, `top_k` and `top_p` that the model's authors advise, if they do."""
        found = {name: self._files.setting(name) for name in _SAMPLING}
        advised = {name: x for name, x in found.items() if x is not None}
        return {"temperature": 1.0, **advised} if self._files.setting("do_sample") else {}

    @property
    def can_chat(self) -> bool:
        return self.tokenizer.has_chat_template and not self._models.encoder

    def complete(
        self, text: str | Sequence[int], *, json_schema: Schema | None = None, **options: Any
    ) -> "Answer":
        """Returns the text that follows a text, or that an encoder-decoder makes of it.

        `stop` is a string, or several, before which it ends. Without `max_tokens` it may fill the
        context. With a `json_schema` it is JSON of that form. `seed`, `process_logits` and the
        options for sampling, penalties and bans are those of `pyweb.generate`.
        """
        tokens = self.tokenizer.encode(text) if isinstance(text, str) else text
        grammar = None if json_schema is None else f"start: {json_rule(json_schema)}"
        if not self._models.encoder:
            return self._answer(tokens, grammar, continues=grammar is None, **options)
        names = "decoder_start_token_id", "forced_bos_token_id"
        start = [x for x in map(self._files.setting, names) if x is not None]
        return self._answer(start, grammar, feeds={"input_ids": [tokens]}, **options)

    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        json_schema: Schema | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        tool_choice: str | Mapping[str, Any] = "auto",
        parallel_tool_calls: bool = True,
        template_variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "Answer":
        """Returns the assistant's next message. Messages and tools have OpenAI's form.

        The chat template may read `template_variables`, such as `enable_thinking`. The other
        options are those of `complete`.
        """
        if self._models.encoder:
            raise InputError("an encoder-decoder cannot chat. It can only answer plain text.")
        chat, offered = checked_messages(messages), as_json(tools or [], "tools")
        functions = _tools.functions_of(offered)
        allowed = _allowed(functions, tool_choice)
        uses_tools = functions or any(x["role"] == "tool" or "tool_calls" in x for x in chat)
        if uses_tools and not self._call_format.is_native:
            chat, offered = _tools.in_plain_messages(chat, functions), []
        text = self.tokenizer.render(chat, tools=offered or None, variables=template_variables)
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        rule = None if json_schema is None else json_rule(json_schema)
        if not allowed:
            return self._answer(tokens, rule and f"start: {rule}", **options)
        grammar = self._call_format.grammar(
            allowed, required=tool_choice != "auto", parallel=parallel_tool_calls, answer=rule
        )
        return self._answer(tokens, grammar, calls=self._call_format, **options)

    def clear(self) -> None:
        """Frees the cache that is kept from the last answer."""
        block(self._streams.clear())

    @functools.cached_property
    def _call_format(self) -> CallFormat:
        return _tools.call_format(self.tokenizer)

    @functools.cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self.tokenizer)

    def _answer(
        self,
        tokens: Sequence[int],
        grammar: str | None,
        *,
        continues: bool = False,
        calls: CallFormat | None = None,
        feeds: Mapping[str, Any] = {},
        max_tokens: int | None = None,
        stop: str | Iterable[str] = (),
        seed: int | None = None,
        process_logits: LogitsHook | None = None,
        **options: Any,
    ) -> "Answer":
        if self.takes_speech:
            raise InputError("this model takes speech. Use pyweb.SpeechModel, or pyweb transcribe.")
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        if not all(isinstance(x, str) and x for x in stops):
            raise InputError("stop must be a string that is not empty, or several.")
        if not len(tokens):
            raise InputError("the prompt is empty.")
        if min(max_tokens or 0, seed or 0) < 0:
            raise InputError("max_tokens and seed must be at least 0.")
        if grammar:
            constraint = self._grammars.constraint(grammar, len(tokens))
            process_logits = functools.partial(_in_turn, process_logits, constraint)
        options = self._files.generation_options() | options
        ends = self.tokenizer.end_tokens
        row = row_for(
            self._models,
            tokens,
            chooser=chooser_for(self._models, stop=ends, process_logits=process_logits, **options),
            feeds=feeds,
            max_tokens=self._room_after(len(tokens)) if max_tokens is None else max_tokens,
            context=self.context,
            seed=seed,
        )
        if max_tokens is None:
            row.limit = "context"
        decoder = Detokenizer(self.tokenizer, continues=continues)
        answer = Answer(self._streams, row, decoder, StopFinder(stops), calls)
        self._streams.add(row)
        return answer

    def _room_after(self, length: int) -> int:
        """Returns how many tokens the context, and a cache on this device, have room for."""
        count = max(self.context - length + 1, 1) if self.context else _WITHOUT_A_CONTEXT
        while count > 1 and not self._streams.fits([length + count]):
            count = count * 3 // 4
        return count


def _allowed(functions: list[dict[str, Any]], choice: Any) -> list[dict[str, Any]]:
    """Returns the functions that a `tool_choice` lets the model call."""
    match choice:
        case "none":
            return []
        case "auto":
            return functions
        case "required" if functions:
            return functions
        case {"function": {"name": name}} if found := [x for x in functions if x["name"] == name]:
            return found
    raise InputError('tool_choice must be "auto" or "none", or ask for a function in tools.')


def _in_turn(first: LogitsHook | None, then: LogitsHook, tokens: list[int], logits: Array) -> None:
    if first and (changed := first(tokens, logits)) is not None:
        logits[:] = changed
    then(tokens, logits)


class Answer:
    """A stream of pieces of text, for `for` or `async for`. `text` is all of it so far.

    `prompt_tokens` and `answer_tokens` are counts. Once it has ended, `tool_calls` has any calls,
    and `finish_reason` is "stop", "max_tokens", "context", "cancelled" or "error".
    """

    def __init__(
        self,
        streams: SharedStreams,
        row: Row,
        decoder: Detokenizer,
        stops: StopFinder,
        calls: CallFormat | None,
    ) -> None:
        self.text, self.prompt_tokens, self.answer_tokens = "", len(row.tokens), 0
        self.tool_calls: list[ToolCall] = []
        self.finish_reason: FinishReason | None = None
        self._streams, self._row, self._decoder, self._stops = streams, row, decoder, stops
        self._format, self._calls = calls, StopFinder([calls.opening] if calls else [])

    @property
    def cached_tokens(self) -> int:
        """How many tokens of the prompt the cache already had. It is known with the first piece."""
        return self._row.cached_tokens

    def read(self) -> str:
        """Runs to the end, and returns the whole text."""
        for _ in self:
            pass
        return self.text

    async def read_async(self) -> str:
        async for _ in self:
            pass
        return self.text

    def cancel(self) -> None:
        """Ends the answer, from any thread or task, and frees its cache."""
        self.finish_reason = self.finish_reason or "cancelled"
        self._streams.drop(self._row)

    def __del__(self) -> None:
        self._row.finish_reason = self._row.finish_reason or "cancelled"

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if piece := block(self._next(), instead="async for"):
            return piece
        raise StopIteration

    async def __anext__(self) -> str:
        if piece := await self._next():
            return piece
        raise StopAsyncIteration

    async def _next(self) -> str:
        """Returns the next piece, which is empty only at the end."""
        piece = ""
        try:
            while not piece and not self.finish_reason:
                piece = self._piece(await self._streams.token(self._row, self.answer_tokens))
        except BaseException as error:
            self.finish_reason = "error" if isinstance(error, Exception) else "cancelled"
            self.cancel()
            raise
        self.text += piece
        return piece

    def _piece(self, token: int | None) -> str:
        """Returns the text that a token adds. For None, it returns the text that was held back."""
        self.answer_tokens += token is not None
        text = self._stops.add(self._decoder.rest() if token is None else self._decoder.add(token))
        if self._stops.found is not None:
            self.finish_reason = "stop"
            self._row.finish_reason = self._row.finish_reason or "stop"
        elif token is None:
            self.finish_reason = self.finish_reason or self._row.finish_reason
        else:
            return self._calls.add(text)
        text = self._calls.add(text + self._stops.rest())
        if self._format and self._calls.found:
            self.tool_calls = self._format.calls(self._calls.held)
        # What only started like a call, or was cut short, is shown as the text that it is.
        return text if self.tool_calls else text + self._calls.held
