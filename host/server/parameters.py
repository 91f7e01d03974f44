"""The parameters of OpenAI's requests that the server implements. Any other is refused.

A parameter typed as a single literal is accepted only with that value, which has no effect.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

import pyweb

from .errors import ApiError

Json = dict[str, Any]
Stop = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
TokenId = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}$")]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks a request's parameters. A null stands for the default."""
        try:
            return cls.model_validate({name: x for name, x in given.items() if x is not None})
        except ValidationError as error:
            first = error.errors()[0]
        param, path = str((first["loc"] or [""])[0]), ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            message = f"This server does not implement the parameter {path!r:.100}."
            raise ApiError(400, message, param=param, code="unsupported_parameter")
        raise ApiError(400, f"Invalid {path!r:.100}: {first['msg']}.", param=param)

    @classmethod
    def of_json(cls, body: bytes) -> Self:
        try:
            given = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(given, dict):
            raise ApiError(400, "The body is not a JSON object.")
        return cls.of(given)


class StreamOptions(Parameters):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class TextFormat(Parameters):
    type: Literal["text", "json_object"]


class NamedSchema(Parameters):
    name: str = ""
    description: str | None = None
    strict: bool | None = None  # a schema is always followed
    content: Json = Field(alias="schema")


class SchemaFormat(Parameters):
    type: Literal["json_schema"]
    json_schema: NamedSchema


class Generating(Parameters):
    """What chat completions and plain ones share. `top_k` and `repetition_penalty` are extras."""

    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=0, lt=2**24)
    repetition_penalty: float | None = Field(None, gt=0)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    presence_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] = []
    response_format: TextFormat | SchemaFormat = Field(
        TextFormat(type="text"), discriminator="type"
    )
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Literal[1] = 1
    user: str | None = None  # a label, which asks for nothing

    def options(self, model: pyweb.LanguageModel) -> Json:
        """Returns the options of `chat` and `complete`."""
        names = {"max_tokens", "temperature", "top_p", "top_k", "repetition_penalty", "stop"}
        options = {"temperature": 1.0, **model.sampling}
        options |= self.model_dump(include=names, exclude_none=True)
        if self.top_p == 0:
            options |= {"top_p": 1.0, "top_k": 1}
        if self.seed is not None:
            options["seed"] = self.seed % 2**64
        if isinstance(self.response_format, SchemaFormat):
            options["json_schema"] = self.response_format.json_schema.content
        elif self.response_format.type == "json_object":
            options["json_schema"] = {"type": "object"}
        if self.frequency_penalty or self.presence_penalty or self.logit_bias:
            options["process_logits"] = _Adjustments(self)
        return options


class _Adjustments:
    """A hook that adds the biases, and subtracts the penalties for the tokens of the answer."""

    def __init__(self, request: Generating) -> None:
        self._request, self._start = request, 0
        self._biases = {int(token): x for token, x in request.logit_bias.items()}

    def __call__(self, tokens: list[int], logits: Any) -> None:
        if max(self._biases, default=0) >= len(logits):
            raise pyweb.InputError(f"the tokens of logit_bias must be below {len(logits)}.")
        self._start = self._start or len(tokens)
        seen, counts = np.unique(np.array(tokens[self._start :], np.int64), return_counts=True)
        logits[seen] -= counts * self._request.frequency_penalty + self._request.presence_penalty
        logits[list(self._biases)] += list(self._biases.values())


class Completion(Generating):
    prompt: str | list[int] | Annotated[list[str | list[int]], Field(max_length=1)]
    max_tokens: int | None = Field(16, ge=1)
    best_of: Literal[1] = 1
    echo: Literal[False] = False

    def start(self, model: pyweb.LanguageModel) -> pyweb.Answer:
        prompt: Any = self.prompt
        if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
            (prompt,) = prompt
        return model.complete(prompt, **self.options(model))


class Message(Parameters):
    """A chat message.

    A client may send an answer back as it got it, with the fields that were null.
    """

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    name: str | None = None
    tool_calls: list[Json] | None = None
    tool_call_id: str | None = None
    refusal: None = None
    audio: None = None
    function_call: None = None
    annotations: Annotated[list[Json], Field(max_length=0)] | None = None
    parsed: Any = Field(None, exclude=True)  # the client's own copy of the content


class Chat(Generating):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: list[Json] = Field([], max_length=128)
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: Json = {}
    logprobs: Literal[False] = False
    store: Literal[False] = False

    def start(self, model: pyweb.LanguageModel) -> pyweb.Answer:
        limits = filter(None, [self.max_tokens, self.max_completion_tokens])
        options: Json = {**self.options(model), "max_tokens": min(limits, default=None)}
        return model.chat(
            [
                x.model_dump() | {"role": x.role.replace("developer", "system")}
                for x in self.messages
            ],
            tools=self.tools,
            tool_choice=self.tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            template_variables=self.chat_template_kwargs,
            **options,
        )


class Transcription(Parameters):
    """A form's fields, all of which come as text."""

    model_config = ConfigDict(strict=False)

    file: Any
    model: str | None = None
    language: str | None = None
    response_format: Literal["json", "verbose_json", "text", "srt", "vtt"] = "json"
    granularity: Literal["segment"] = Field("segment", alias="timestamp_granularities[]")
    temperature: float = Field(0, ge=0, le=0)
    prompt: Literal[""] = ""
    stream: Literal["false"] = "false"
