"""Renders a program key: its template, its fused expressions, and the functions that they call."""

import functools
import re
from importlib.resources import files
from typing import Any

import numpy as np
from minijinja import Environment

from pyweb.ir.dtypes import ALL, FLOAT16, FLOAT32
from pyweb.kernels.codegen.formulas import (
    literal,
    operand_functions,
    quad,
    register,
    store_function,
    term,
)
from pyweb.kernels.codegen.key import BufferType, ProgramKey
from pyweb.plan.schema import Program

_FOLDER = files("pyweb.shaders") / "wgsl"
_FUNCTION = re.compile(r"^fn (\w+)\((?:[^\n]*\}$|.*?^\}$)", re.MULTILINE | re.DOTALL)
_DEFINITION = re.compile(r"\bfn (\w+)")
_CALL = re.compile(r"(\w+)\(")

_FORMATS = {dtype.name: dtype.format for dtype in ALL if dtype.format}

_templates = Environment(
    loader=lambda name: (_FOLDER / name).read_text("utf-8"),
    undefined_behavior="strict",
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


# A key is its program's only input, so this cache of the process can never be stale.
@functools.lru_cache(512)
def render(key: ProgramKey) -> Program:
    user = key.user_code
    return Program(
        wgsl=_text(key),
        inputs=len(key.inputs),
        updated=key.caches + len(key.others),
        reports_faults=key.reports_faults,
        features=key.features,
        user_kernel=user.name if user else None,
        user_lines=user.source.count("\n") + 1 if user else 0,
    )


def _text(key: ProgramKey) -> str:
    updated = dict(enumerate(key.others, len(key.inputs) - len(key.others)))
    bindings = _templates.render_template(
        "parts/bindings.wgsl",
        inputs=[_described(x, reads_halves="f16" in key.features) for x in key.inputs],
        output=_described(key.output),
        updated=list(range(len(key.inputs) - len(updated) - key.caches, len(key.inputs))),
        writes_caches=key.caches > 0,
        reads_output=key.reads_output,
        uniforms=key.uniforms,
        reports_faults=key.reports_faults,
    )
    operands = [operand_functions(name, formula) for name, formula in key.operands]
    values = {name: _constant(value) for name, value in key.constants}
    values |= {name: term(size) for name, size in key.sizes}
    values |= {"operands": [name for name, _ in key.operands], "features": key.features}
    values |= {"sizes": [term(size) for _, size in key.sizes]}
    kernel = _templates.render_template(f"{key.template}.wgsl", **values)
    text = "\n".join([bindings, *operands, store_function(key.epilogue, updated), kernel])
    if key.user_code:  # first, so that the compiler's line numbers are the user's
        text = f"{key.user_code.source}\n{text}"
    return "\n\n".join([text, *_called_by(text)])


def standalone(template: str, **values: int) -> str:
    """Returns the WGSL of a template that has no operands and no epilogue."""
    return _templates.render_template(f"{template}.wgsl", **values)


def _constant(value: Any) -> Any:
    return literal(np.float32(value).tobytes(), FLOAT32) if isinstance(value, float) else value


def _described(binding: BufferType, *, reads_halves: bool = False) -> dict[str, Any]:
    dtype = binding.dtype
    types = {"name": dtype.name, "register": register(dtype), "quad": quad(dtype)}
    is_native_half = reads_halves and binding.vector and dtype is FLOAT16
    return types | {
        "bits": binding.bits,
        "vector": binding.vector,
        "is_native_half": is_native_half,
    }


@functools.cache
def _library() -> dict[str, str]:
    """Returns the text of each scalar function, by name."""
    names = [f"math/{file.name}" for file in (_FOLDER / "math").iterdir()]
    text = "\n".join(_templates.render_template(name, formats=_FORMATS) for name in names)
    return {match[1]: match[0] for match in _FUNCTION.finditer(text)}


def _called_by(text: str) -> list[str]:
    """Returns the library functions that a shader calls.

    Including all of them would double its compile time.
    """
    library = _library()
    needed: dict[str, str] = {}
    unread, defined = [text], set(_DEFINITION.findall(text))
    while unread:
        for name in _CALL.findall(unread.pop()):
            if name in library and name not in needed and name not in defined:
                needed[name] = library[name]
                unread.append(library[name])
    return list(needed.values())
