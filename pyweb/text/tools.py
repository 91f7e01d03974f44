"""Offers functions to a model, and reads its calls of them.

A template that writes a call as a JSON object, within <tool_call> tags or bare, is used as it is.
For any other model, the functions and their calls are put into the text of the messages.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyweb.errors import Error, InputError
from pyweb.text.grammars import json_rule
from pyweb.text.tokenizer import CALL_TAGS, Message, Tokenizer

Json = dict[str, Any]

_OPEN, _CLOSE = CALL_TAGS
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
_INSTRUCTION = (
    "You can call these functions:\n{}\n\nTo call one, answer in this form:\n"
    f'{_OPEN}\n{{{{"name": "its name", "arguments": {{{{...}}}}}}}}\n{_CLOSE}'
)


class ToolCall(NamedTuple):
    """A call that a model asks for. `arguments` follow the function's schema."""

    name: str
    arguments: Json


@dataclass(frozen=True)
class CallFormat:
    """How a model writes tool calls.

    `is_native` says whether its template knows them. `key` is the JSON key of their arguments.
    """

    is_native: bool = False
    is_tagged: bool = True
    key: str = "arguments"

    @property
    def opening(self) -> str:
        """The text at which an answer turns into calls."""
        return _OPEN if self.is_tagged else '{"name": "'

    def calls(self, text: str) -> list[ToolCall]:
        """Returns the complete calls in an answer's text from the `opening` on."""
        found, decoder, end = [], json.JSONDecoder(), 0
        while (start := text.find("{", end)) >= 0:
            try:
                call, end = decoder.raw_decode(text, start)
                found.append(ToolCall(call["name"], call[self.key]))
            except (ValueError, KeyError):
                break
        return found

    def grammar(
        self, functions: Sequence[Json], *, required: bool, parallel: bool, answer: str | None
    ) -> str:
        """Returns a grammar of calls. Unless one is `required`, text may come, or an `answer`."""
        rules = {"TEXT": r"/(.|\n)*/"}
        for index, x in enumerate(functions):
            head = f"{json.dumps(x['name'])[1:]}, {json.dumps(self.key)}: "
            rules[f"call_{index}"] = f'{json.dumps(head)} arguments_{index} "}}"'
            schema = {"type": "object", **(x.get("parameters") or _NO_PARAMETERS)}
            rules[f"arguments_{index}"] = json_rule(schema)
        rules["call"] = " | ".join(f"call_{index}" for index in range(len(functions)))
        opening, rules["rest"] = json.dumps(self.opening), "call"
        if self.is_tagged:
            start, end = json.dumps('\n{"name": "'), json.dumps(f"\n{_CLOSE}")
            more = f' ("\\n" {opening} {start} call {end})*' if parallel else ""
            rules["rest"] = f"{start} call {end}{more}"
        if required:
            rules["start"] = f"{opening} rest"
        elif answer:
            rules |= {"start": f"answer | {opening} rest", "answer": answer}
        else:
            rules |= {"start": "TEXT | lead rest", "lead[lazy]": f"TEXT {opening}"}
        return "\n".join(f"{name}: {rule}" for name, rule in rules.items())


def call_format(tokenizer: Tokenizer) -> CallFormat:
    """Finds out how a template writes a call, by letting it write one."""
    function = {"name": "probe", "description": "Offered.", "parameters": _NO_PARAMETERS}
    call = {"name": "probe", "arguments": {"x": 1}}
    messages: list[Message] = [
        {"role": "user", "content": "Hello."},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": call}],
        },
    ]
    try:
        text = tokenizer.render(messages, tools=[{"type": "function", "function": function}])
    except Error:
        return CallFormat()
    pattern = rf'({_OPEN}\s*|\n\n)\{{"name": "probe", "(\w+)": \{{"x": 1\}}\}}'
    if "Offered." not in text or not (found := re.search(pattern, text)):
        return CallFormat()
    return CallFormat(is_native=True, is_tagged=found[1].startswith(_OPEN), key=found[2])


def functions_of(tools: Any) -> list[Json]:
    """Returns the functions of a list of tools in OpenAI's form."""
    functions = []
    for tool in tools if isinstance(tools, list) else [None]:
        match tool:
            case {"type": "function", "function": {"name": str(name)} as function} if (
                name and isinstance(function.get("parameters") or {}, Mapping)
            ):
                functions.append(function)
            case _:
                raise InputError(
                    'tools must be a list of {"type": "function", "function": {"name": ...,'
                    ' "description": ..., "parameters": a JSON schema}}.'
                )
    return functions


def in_plain_messages(messages: Sequence[Json], functions: Sequence[Json]) -> list[Json]:
    """Returns a chat with the functions, their calls and their results as ordinary text."""
    plain: list[Json] = []
    for before, message in zip([{}, *messages], messages, strict=False):
        role, text = message["role"], message.get("content", "")
        calls = [
            json.dumps(x["function"], ensure_ascii=False) for x in message.get("tool_calls", ())
        ]
        text = "\n".join(filter(None, [text, *(f"{_OPEN}\n{x}\n{_CLOSE}" for x in calls)]))
        if role == "tool":
            role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
            if before.get("role") == "tool":  # many templates want the roles to alternate
                text = f"{plain.pop()['content']}\n{text}"
        own = {k: x for k, x in message.items() if k not in ("tool_calls", "tool_call_id")}
        plain.append(own | {"role": role, "content": text})
    if functions:
        offer = _INSTRUCTION.format("\n".join(json.dumps(x, ensure_ascii=False) for x in functions))
        parts = plain[0]["content"], offer
        plain[0]["content"] = "\n\n".join(parts if plain[0]["role"] == "system" else parts[::-1])
    return plain
