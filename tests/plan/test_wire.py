"""TypeScript's types for plans are those of `pyweb.plan.wire`. Run this module to rewrite them."""

import ast
import inspect
import json

from pyweb.plan import wire
from tests.installing import ROOT

PATH = ROOT / "web/src/executor/wire.ts"
NAMES = {"int": "number", "str": "string", "bool": "boolean"}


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
        case ast.Subscript(ast.Name("Sequence"), item):
            return f"Array<{type_of(item)}>"
    raise NotImplementedError(ast.unparse(node))


def member_of(field):
    match field.annotation:
        case ast.Subscript(ast.Name("NotRequired"), inner):
            return f"  {field.target.id}?: {type_of(inner)};"
    return f"  {field.target.id}: {type_of(field.annotation)};"


def typescript():
    lines = ["// Generated from pyweb/plan/wire.py by `python -m tests.plan.test_wire`.", ""]
    for node in ast.parse(inspect.getsource(wire)).body:
        if isinstance(node, ast.AnnAssign):
            lines.append(f"export type {node.target.id} = {type_of(node.value)};")
        elif isinstance(node, ast.ClassDef):
            bases = "".join(f" extends {x.id}" for x in node.bases if x.id != "TypedDict")
            members = [member_of(x) for x in node.body if isinstance(x, ast.AnnAssign)]
            lines += [f"export interface {node.name}{bases} {{", *members, "}"]
    return "\n".join(lines) + "\n"


def test_the_types_in_typescript_are_current():
    assert PATH.read_text() == typescript(), "run python -m tests.plan.test_wire"


if __name__ == "__main__":
    PATH.write_text(typescript())
