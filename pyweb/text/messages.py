"""Checks a chat, and brings it into the form that templates take."""

import json
from typing import Any

from pyweb.errors import InputError
from pyweb.text.templates import as_json


def checked_messages(given: Any) -> list[dict[str, Any]]:
    """Returns a copy in which each content is a str, and each call's arguments are a dict.

    A str stands for one message of the user.
    """
    messages = as_json(
        [{"role": "user", "content": given}] if isinstance(given, str) else given, "messages"
    )
    if not isinstance(messages, list) or not messages:
        raise InputError("messages must be a list with at least one message.")
    return [_checked(message, f"messages[{index}]") for index, message in enumerate(messages)]


def _checked(message: Any, what: str) -> dict[str, Any]:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise InputError(f'{what} must be a dict with a "role" and a "content".')
    message = {key: x for key, x in message.items() if x is not None and x != []}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [_call(x, what) for x in (calls if type(calls) is list else [0])]
    content = message.get("content", "" if message["role"] == "assistant" else None)
    if isinstance(content, list):
        content = "\n".join(_text(part, what) for part in content)
    if not isinstance(content, str):
        raise InputError(f'{what} must have text as its "content".')
    return {**message, "content": content}


def _text(part: Any, what: str) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
    raise InputError(f"{what} has a part that is not text. The model takes only text.")


def _call(call: Any, what: str) -> dict[str, Any]:
    match call:
        case {"function": {"name": str(name), "arguments": arguments}}:
            try:
                parsed = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
            except (ValueError, RecursionError):
                raise InputError(f"{what} has a call whose arguments are not JSON.") from None
            return {"type": "function", **call, "function": {"name": name, "arguments": parsed}}
    raise InputError(f'{what} has a call without a "function" with a "name" and "arguments".')
