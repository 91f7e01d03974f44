"""TypeScript's types for plans and manifests are Python's. Run this module to rewrite them."""

import ast
import inspect
import json

import pytest

from pyweb.plan import manifest, wire
from tests.installing import ROOT

PATHS = {wire: ROOT / "web/src/executor/wire.ts", manifest: ROOT / "web/src/models/wire.ts"}
NAMES = {"int": "number", "str": "string", "bool": "boolean", "object": "unknown"}


def items_of(node):
    return node.elts if isinstance(node, ast.Tuple) else [node]


def type_of(node):
    match node:
        case ast.Name(name):
            return NAMES.get(name, name)
        case ast.Constant(quoted):
            return "null" if quoted is None else type_of(ast.parse(quoted, mode="eval").body)
        case ast.BinOp(left, ast.BitOr(), right):
            return f"{type_of(left)} | {type_of(right)}"
        case ast.Starred(ast.Subscript(ast.Name("tuple"), ast.Tuple([item, _]))):
            return f"...Array<{type_of(item)}>"
        case ast.Subscript(ast.Name("Literal"), values):
            return " | ".join(json.dumps(x.value) for x in items_of(values))
        case ast.Subscript(ast.Name("tuple"), items):
            return f"[{', '.join(map(type_of, items_of(items)))}]"
        case ast.Subscript(ast.Name("Mapping"), ast.Tuple([key, item])):
            return f"Record<{type_of(key)}, {type_of(item)}>"
        case ast.Subscript(ast.Name("Sequence"), item):
            return f"Array<{type_of(item)}>"
    raise NotImplementedError(ast.unparse(node))


def member_of(field):
    match field.annotation:
        case ast.Subscript(ast.Name("NotRequired"), inner):
            return f"  {field.target.id}?: {type_of(inner)};"
    return f"  {field.target.id}: {type_of(field.annotation)};"


def comment_of(node):
    lines = (ast.get_docstring(node) or "").splitlines()
    if len(lines) > 1:
        return ["/**", *(f" * {line}".rstrip() for line in lines), " */"]
    return [f"/** {line} */" for line in lines]


def typescript(module):
    source = module.__name__.replace(".", "/")
    lines = [f"// Generated from {source}.py by `python -m tests.plan.test_wire`.", ""]
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.AnnAssign):
            lines.append(f"export type {node.target.id} = {type_of(node.value)};")
        elif isinstance(node, ast.ClassDef):
            bases = "".join(f" extends {x.id}" for x in node.bases if x.id != "TypedDict")
            members = [member_of(x) for x in node.body if isinstance(x, ast.AnnAssign)]
            lines += [*comment_of(node), f"export interface {node.name}{bases} {{", *members, "}"]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("module", PATHS)
def test_the_types_in_typescript_are_current(module):
    assert PATHS[module].read_text() == typescript(module), "run python -m tests.plan.test_wire"


if __name__ == "__main__":
    for module, path in PATHS.items():
        path.write_text(typescript(module))
