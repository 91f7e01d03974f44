"""Finds the function for a node, and calls it.

An operator's signature is its schema. Positional parameters are its inputs and keyword-only ones
its attributes. An attribute that a later opset made an input is a positional parameter of the
attribute's name. A keyword named `outputs` receives the number of outputs that the node has.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pyweb.errors import Error, ModelError, UnsupportedError
from pyweb.model.graph import Node
from pyweb.tensor.lazy import OperandError, Tensor

Builder = Callable[..., Tensor | Sequence[Tensor]]
F = TypeVar("F", bound=Builder)

NEWEST_OPSET = 29


@dataclass(frozen=True)
class Operator:
    function: Builder
    signature: inspect.Signature
    since: int
    outputs: int | None


OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def op(name: str, *, since: int = 1, domain: str = "", outputs: int | None = 1) -> Callable[[F], F]:
    """Register an operator's meaning from one opset on. It yields at most `outputs` tensors."""

    def register(function: F) -> F:
        versions = OPERATORS[domain, name]
        versions.append(Operator(function, inspect.signature(function), since, outputs))
        versions.sort(key=lambda operator: -operator.since)
        return function

    return register


def one_of(attribute: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise UnsupportedError(f"{attribute}={value!r} is not supported")


def _find(node: Node) -> Operator | None:
    versions = OPERATORS.get((node.domain, node.op_type), ())
    return next((operator for operator in versions if operator.since <= node.version), None)


def lacking(node: Node) -> str | None:
    """What about this node is not supported, if anything."""
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    if (node.domain, node.op_type) not in OPERATORS:
        return name
    operator = _find(node)
    if operator is None or (not node.domain and node.version > NEWEST_OPSET):
        return f"{name} of opset {node.version}"
    for attribute in node.attributes:
        if attribute not in operator.signature.parameters:
            return f"{name} with attribute {attribute!r}"
    if operator.outputs is not None and any(node.outputs[operator.outputs :]):
        return f"{name} with {len(node.outputs)} outputs"
    return None


def unsupported(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        if what := lacking(node):
            found[what].append(node)
    return dict(found)


def build(node: Node, inputs: Sequence[Tensor | None]) -> dict[str, Tensor]:
    """A supported node's outputs by name. Operands that do not fit raise `OperandError`."""
    operator = _find(node)
    assert operator is not None
    try:
        arguments = _arguments(operator.signature, node, inputs)
        result = operator.function(*arguments.args, **arguments.kwargs)
    except OperandError as error:
        raise OperandError(f"{node.originals[-1]}: {error}.") from None
    except Error as error:
        raise type(error)(f"{node.originals[-1]}: {error}.") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        given = ", ".join(map(str, [*inputs, *(f"{k}={v!r}" for k, v in node.attributes.items())]))
        raise OperandError(f"{node.originals[-1]} cannot take {given}: {error}.") from error
    tensors = [result] if isinstance(result, Tensor) else result
    if any(node.outputs[len(tensors) :]):
        raise ModelError(f"{node} has {len(node.outputs)} outputs, but yields {len(tensors)}.")
    return {name: tensor for name, tensor in zip(node.outputs, tensors, strict=False) if name}


def _arguments(
    signature: inspect.Signature, node: Node, inputs: Sequence[Tensor | None]
) -> inspect.BoundArguments:
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    counted = {"outputs": len(node.outputs)} if "outputs" in signature.parameters else {}
    try:
        bound = signature.bind(*given, **(node.attributes | counted))
    except TypeError as error:
        raise ModelError(str(error)) from None
    for name, value in bound.arguments.items():
        default = signature.parameters[name].default
        if value is None and default is not inspect.Parameter.empty:
            bound.arguments[name] = default
        elif value is None or (isinstance(value, tuple) and None in value):
            raise ModelError(f"its input {name!r} is missing")
    return bound
