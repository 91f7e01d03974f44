"""Writes an answer as OpenAI's completion, or as the events of a stream."""

import json
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

import pyweb

from .errors import ApiError

Json = dict[str, Any]


class Reply:
    def __init__(self, answer: pyweb.Answer, *, model: str, is_chat: bool) -> None:
        self._answer, self._is_chat = answer, is_chat
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion" if is_chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self) -> Json:
        text = await self._answer.read_async()
        content: Json = {"text": text}
        if self._is_chat:
            content = {"message": {"role": "assistant", "content": text, "refusal": None}}
            if calls := self._calls():
                content["message"] |= {"content": text or None, "tool_calls": calls}
        return self._head | {"choices": [_choice(content, self._reason())], "usage": self._usage()}

    async def events(self, *, include_usage: bool) -> AsyncIterator[str]:
        head = self._head | ({"object": "chat.completion.chunk"} if self._is_chat else {})

        def event(delta: Json, reason: str | None = None) -> str:
            content = {"delta": delta} if self._is_chat else {"text": delta.get("content", "")}
            return _event(head | {"choices": [_choice(content, reason)]})

        if self._is_chat:
            yield event({"role": "assistant", "content": ""})
        try:
            async for piece in self._answer:
                yield event({"content": piece})
        except Exception as error:
            yield _event(ApiError.of(error).body)
            return
        for index, call in enumerate(self._calls()):
            yield event({"tool_calls": [{"index": index, **call}]})
        yield event({}, self._reason())
        if include_usage:
            yield _event(head | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _calls(self) -> list[Json]:
        return [
            {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for name, arguments in self._answer.tool_calls
        ]

    def _reason(self) -> str:
        if self._answer.finish_reason != "stop":
            return "length"
        return "tool_calls" if self._answer.tool_calls else "stop"

    def _usage(self) -> Json:
        answer = self._answer
        return {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.answer_tokens,
            "total_tokens": answer.prompt_tokens + answer.answer_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        }


def _choice(content: Json, reason: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": reason}


def _event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"
