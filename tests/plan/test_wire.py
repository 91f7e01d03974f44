"""TypeScript's types for plans and manifests are Python's. Run this module to rewrite them."""

import ast
import inspect
import json

import pytest

from pyweb.plan import manifest, wire
from tests.installing import ROOT

PATHS = {wire: ROOT / "web/src/executor/wire.ts", manifest: ROOT / "web/src/models/wire.ts"}
NAMES = {"int": "number", "str": "string", "bool": "boolean", "object": "unknown"}
HELPERS = """
const isObject = (x: any) => typeof x === "object" && x !== null && !Array.isArray(x);
const isList = (x: any, isItem: (item: any) => boolean) => Array.isArray(x) && x.every(isItem);"""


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


def check_of(node, value):
    """Returns an expression that tells whether a value has a type."""
    match node:
        case ast.Name("int"):
            return f"Number.isInteger({value})"
        case ast.Name("object"):
            return "true"
        case ast.Name(name):
            return f'typeof {value} === "{NAMES[name]}"' if name in NAMES else f"is{name}({value})"
        case ast.Constant(None):
            return f"{value} === null"
        case ast.BinOp(left, ast.BitOr(), right):
            return f"({check_of(left, value)} || {check_of(right, value)})"
        case ast.Subscript(ast.Name("NotRequired"), inner):
            return f"({value} === undefined || {check_of(inner, value)})"
        case ast.Subscript(ast.Name("Literal"), values):
            return f"{json.dumps([x.value for x in items_of(values)])}.includes({value})"
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)):
            checks = [check_of(x, f"{value}[{index}]") for index, x in enumerate(items)]
            return " && ".join([f"{value}?.length === {len(items)}", *checks])
        case ast.Subscript(ast.Name("Sequence"), item):
            return f"isList({value}, (x) => {check_of(item, 'x')})"
        case ast.Subscript(ast.Name("Mapping"), ast.Tuple([_, ast.Name("object")])):
            return f"isObject({value})"
        case ast.Subscript(ast.Name("Mapping"), ast.Tuple([_, item])):
            items = f"isList(Object.values({value}), (x) => {check_of(item, 'x')})"
            return f"isObject({value}) && {items}"
    raise NotImplementedError(ast.unparse(node))


def predicate_of(node):
    bases = [f"is{x.id}(x)" for x in node.bases if x.id != "TypedDict"] or ["isObject(x)"]
    fields = [check_of(x.annotation, f"x.{x.target.id}") for x in fields_of(node)]
    checks = " &&\n  ".join([*bases, *fields])
    return f"export const is{node.name} = (x: any): boolean =>\n  {checks};"


def fields_of(node):
    return [x for x in node.body if isinstance(x, ast.AnnAssign)]


def comment_of(node):
    lines = (ast.get_docstring(node) or "").splitlines()
    if len(lines) > 1:
        return ["/**", *(f" * {line}".rstrip() for line in lines), " */"]
    return [f"/** {line} */" for line in lines]


def typescript(module):
    source = module.__name__.replace(".", "/")
    lines = [f"// Generated from {source}.py by `python -m tests.plan.test_wire`.", ""]
    nodes = ast.parse(inspect.getsource(module)).body
    for node in nodes:
        if isinstance(node, ast.AnnAssign):
            lines.append(f"export type {node.target.id} = {type_of(node.value)};")
        elif isinstance(node, ast.ClassDef):
            bases = "".join(f" extends {x.id}" for x in node.bases if x.id != "TypedDict")
            members = map(member_of, fields_of(node))
            lines += [*comment_of(node), f"export interface {node.name}{bases} {{", *members, "}"]
    if module is manifest:  # plans have hashes, but a manifest of version 1 has none
        lines += [HELPERS, *(predicate_of(x) for x in nodes if isinstance(x, ast.ClassDef))]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("module", PATHS)
def test_the_types_in_typescript_are_current(module):
    assert PATHS[module].read_text() == typescript(module), "run python -m tests.plan.test_wire"


if __name__ == "__main__":
    for module, path in PATHS.items():
        path.write_text(typescript(module))
