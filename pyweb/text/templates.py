"""Renders a chat template in a sandbox, with the settings and functions that transformers has.

MiniJinja has no access to files or modules. A template gets only a copy of its inputs as JSON, and
a limited number of instructions.
"""

import datetime
import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import minijinja

from pyweb.errors import InputError, ModelError

_MOST_INSTRUCTIONS = 5_000_000
_TRAINING_MARK = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {message}")


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Writes JSON for a template.

    Unlike Jinja's own filter, it keeps the order of keys, and escapes no HTML.
    """
    options = {"ensure_ascii": ensure_ascii, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, indent=indent, **options)


def _plain(value: Any) -> Any:
    """Returns what JSON can hold of an object of pydantic's, such as OpenAI's messages."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} is no JSON")


def as_json(value: Any, what: str) -> Any:
    """Returns a copy that has only JSON's types."""
    try:
        text = json.dumps(value, default=_plain, ensure_ascii=False)
        return json.loads(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} must be valid JSON and Unicode: {error}.") from None


def render(template: str, variables: Mapping[str, Any]) -> str:
    environment = minijinja.Environment(
        filters={"tojson": _to_json},
        globals={
            "raise_exception": _refuse,
            "strftime_now": lambda pattern: datetime.datetime.now().strftime(pattern),
        },
        fuel=_MOST_INSTRUCTIONS,
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,
    )
    template = re.sub(r"\r\n?", "\n", template)  # as Jinja does
    template = _TRAINING_MARK.sub(lambda x: f"{x[1]}{'endif' if x[2] else 'if 1'}{x[3]}", template)
    given = as_json(variables, "messages, tools and a template's variables")
    try:
        return environment.render_str(template, "the chat template", **given)
    except InputError:
        raise
    except Exception as error:  # the template's own, or that of a method which it called
        raise ModelError(f"the model's chat template fails: {error}.") from None
