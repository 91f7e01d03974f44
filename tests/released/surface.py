"""Describes the public surface of the installed pyweb, as one line of text for each promise.

Each parameter, flag and choice has a line of its own, so that adding one changes no other line.
Annotations and module names are left out, since callers do not depend on them.
"""

import argparse
import dataclasses
import enum
import inspect
import re
from pathlib import PurePath
from unittest import mock

from pyweb.host.cli import main

import pyweb
import pyweb.backend
import pyweb.training

# The special methods that callers use through syntax or through a library.
PROTOCOLS = [
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__iter__", "__next__", "__aiter__", "__anext__"),
    *("__array__", "_repr_html_", "__float__", "__await__"),
]
# Callers only receive these. Their constructors take private objects, and so are private too.
NOT_CONSTRUCTED = ["BatchGeneration", "Generation", "Installation", "Loss"]


def public_surface():
    """Returns the lines for the Python API, the config entries and the commands."""
    lines = []
    for module in (pyweb, pyweb.backend, pyweb.training):
        for name in sorted(module.__all__):
            lines += describe(f"{module.__name__}.{name}", getattr(module, name))
    return [*lines, *describe_config_entries(), *describe_parser(command_parser())]


def describe(name, value):
    if inspect.isclass(value):
        yield from describe_class(name, value)
    elif callable(value):
        yield from describe_callable(name, value, kind="function")
    else:
        yield f"{name}: constant"


def describe_class(name, cls):
    yield f"{name}: class"
    for base in cls.__mro__[1:-1]:
        if base.__name__ in pyweb.__all__ or base.__module__ == "builtins":
            yield f"{name}: subclass of {base.__name__}"
    if issubclass(cls, enum.Enum):
        for member in cls:
            yield f"{name}.{member.name}: member {member.value!r}"
        return
    if not issubclass(cls, Exception) and cls.__name__ not in NOT_CONSTRUCTED:
        yield from describe_parameters(name, inspect.signature(cls).parameters.values())

    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("pyweb"):
            members |= vars(base)
    if dataclasses.is_dataclass(cls):
        members |= {field.name: field for field in dataclasses.fields(cls)}
    for member_name, member in sorted(members.items()):
        if member_name.startswith("_") and member_name not in PROTOCOLS:
            continue
        full_name = f"{name}.{member_name}"
        if member_name in PROTOCOLS:
            yield f"{full_name}: method"
        elif isinstance(member, classmethod | staticmethod):
            yield from describe_callable(full_name, getattr(cls, member_name), kind="static method")
        elif inspect.isfunction(member):
            yield from describe_callable(full_name, member, kind="method")
        else:
            yield f"{full_name}: attribute"  # a caller cannot tell a field from a property


def describe_callable(name, function, *, kind):
    yield f"{name}: async {kind}" if inspect.iscoroutinefunction(function) else f"{name}: {kind}"
    parameters = list(inspect.signature(function).parameters.values())
    yield from describe_parameters(name, parameters[1:] if kind == "method" else parameters)


def describe_parameters(name, parameters):
    for position, parameter in enumerate(parameters, 1):
        text = parameter.name
        if parameter.default is not parameter.empty:
            text += f"={literal(parameter.default)}"
        kind = parameter.kind.description
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            kind += f", number {position}"
        yield f"{name}({text}): {kind}"


def literal(value):
    if isinstance(value, enum.Enum):
        return value.name
    return repr(value.as_posix() if isinstance(value, PurePath) else value)


def describe_config_entries():
    """Yields the entries that are listed by the error for an unknown one."""
    try:
        pyweb.SessionOptions().add_session_config_entry("pyweb.?", "")
    except pyweb.InputError as error:
        for key in re.findall(r"pyweb\.\w+", str(error)):
            yield f"{key}: config entry"


def command_parser():
    """Returns the parser that `main` builds, by stopping `main` when it starts to parse."""
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=InterruptedError
    )
    with stop as parse_args:
        try:
            main([])
        except InterruptedError:
            return parse_args.call_args.args[0]
    raise AssertionError("the command parsed no arguments")


def describe_parser(parser):
    yield f"$ {parser.prog}: command"
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from describe_parser(subparser)
            continue
        for flag in action.option_strings or [f"<argument {positionals.index(action) + 1}>"]:
            yield f"$ {parser.prog} {flag}: {describe_action(action)}"
            for choice in action.choices or ():
                yield f"$ {parser.prog} {flag} {choice}: choice"


def describe_action(action):
    counts = {
        0: "no value",
        None: "one value",
        "?": "an optional value",
        "*": "any number of values",
        "+": "one or more values",
        argparse.PARSER: "one value, and all that follows it",
    }
    facts = [counts[action.nargs]]
    if isinstance(action, argparse._AppendAction):
        facts.append("repeatable")
    if action.nargs != 0 and action.default not in (None, [], ""):
        facts.append(f"default {literal(action.default)}")
    if action.nargs == "?" and action.const is not None:
        facts.append(f"alone it means {literal(action.const)}")
    if action.option_strings and action.required:
        facts.append("required")
    return ", ".join(facts)
