"""The files of an export that a browser starts from: the script, its types, and a page."""

import json
import re
from collections.abc import Sequence
from importlib.resources import files

from pyweb.frontend.graph import ValueInfo

PAGE = ("index.html", "page.js", "page.css")

_SCRIPTS = ("pyweb.js", "pyweb.generation.js", "pyweb.fallback.js", "pyweb.d.ts")
_GENERIC_TYPES = re.compile(r"^export type (Inputs|Outputs) = .*;$", re.MULTILINE)
_INPUT = 'Pick<{}, "type" | "dims" | "data">'  # so that the npm package's tensors fit too


def script_files(inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo]) -> dict[str, bytes]:
    """Returns the content of each by its name."""
    folder = files("pyweb.web") / "export"
    found = {name: (folder / name).read_bytes() for name in (*PAGE, *_SCRIPTS)}
    members = {"Inputs": _members(inputs, _INPUT), "Outputs": _members(outputs, "{}")}
    declarations = _GENERIC_TYPES.sub(
        lambda match: f"export type {match[1]} = {{\n{members[match[1]]}}};",
        found["pyweb.d.ts"].decode(),
    )
    return found | {"pyweb.d.ts": declarations.encode()}


def _members(values: Sequence[ValueInfo], form: str) -> str:
    """Returns the members of an object type. `form` wraps the type of each tensor."""
    lines = []
    for value in values:
        shape = json.dumps(str(value))[1:-1].replace("*/", "*\\/")
        is_optional = "optional" in value.containers
        lines.append(f"    /** {shape} */\n")
        lines.append(f"    {json.dumps(value.name)}{'?' * is_optional}: {_type(value, form)};\n")
    return "".join(lines)


def _type(value: ValueInfo, form: str) -> str:
    dtype = value.dtype
    name = dtype and (f"uint{dtype.bits}" if dtype.is_foreign else dtype.name)
    tensor = form.format(f'Tensor<"{name}">' if name else "Tensor")
    return (
        tensor + "[]" * ("seq" in value.containers) + " | null" * ("optional" in value.containers)
    )
