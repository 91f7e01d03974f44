"""Finds the function for a node, and calls it.

An operator's signature is its schema. Positional parameters are its inputs and keyword-only ones
its attributes. An attribute that a later opset made an input is a positional parameter of the
attribute's name. A keyword named `outputs` receives the number of outputs that the node has.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pyweb.errors import Error, ModelError, UnsupportedError
from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.ops.context import Body
from pyweb.frontend.onnx.ops.refusals import way_out
from pyweb.ir.function import LeftOut
from pyweb.ir.tensor import MAX_RANK, OperandError, Tensor
from pyweb.ir.values import Value
from pyweb.library.elementary import wide as wide

Builder = Callable[..., Value | Sequence[Value]]
F = TypeVar("F", bound=Builder)

NEWEST_OPSET = 29


@dataclass(frozen=True)
class Operator:
    """An operator's implementation, from the opset `since` on."""

    function: Builder
    signature: inspect.Signature
    since: int
    outputs: int | None
    gaps: bool  # whether an input before a required one may be omitted
    on_host: str  # why, if it never runs on the GPU
    keeps_types: bool  # whether it is given float16 as it is


# By domain and name, the newest first. It is one table for the process, because `custom_op`
# promises its operators to all sessions.
OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)


def op(
    name: str,
    *,
    since: int = 1,
    domain: str = "",
    outputs: int | None = 1,
    gaps: bool = False,
    on_host: str = "",
    keeps_types: bool = False,
) -> Callable[[F], F]:
    """Registers a function as an operator's implementation, from the opset `since` on.

    It yields at most `outputs` values, or any number with None. With `gaps`, an input before a
    required one may be omitted. `on_host` gives the reason if it never runs on the GPU. It is
    given float16 as float32, unless it `keeps_types`: it hands values on, or reads their bits.
    """

    def register(function: F) -> F:
        versions = OPERATORS[domain, name]
        signature = inspect.signature(function)
        operator = Operator(
            function,
            signature,
            since=since,
            outputs=outputs,
            gaps=gaps,
            on_host=on_host,
            keeps_types=keeps_types,
        )
        versions.append(operator)
        versions.sort(key=lambda operator: -operator.since)
        return function

    return register


def like(other: Callable[..., Any]) -> Callable[[F], F]:
    """Declares that an operator's `**` parameter takes the attributes of another."""

    def declare(function: F) -> F:
        own = [
            x for x in inspect.signature(function).parameters.values() if x.kind != x.VAR_KEYWORD
        ]
        more = [x for x in inspect.signature(other).parameters.values() if x.kind == x.KEYWORD_ONLY]
        vars(function)["__signature__"] = inspect.Signature([*own, *more])
        return function

    return declare


def one_of(attribute: str, value: object, *supported: object) -> None:
    """Refuses an attribute or input whose value is none of the supported ones."""
    if value not in supported:
        raise UnsupportedError(f"{attribute}={value!r} is not supported")


def _find(node: Node) -> Operator | None:
    versions = OPERATORS.get((node.domain, node.op_type), ())
    return next((operator for operator in versions if operator.since <= node.version), None)


def lacking(node: Node) -> str | None:
    """Returns what about this node is not supported, or None."""
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    if (node.domain, node.op_type) not in OPERATORS:
        advice = way_out(node.domain, node.op_type)
        return f"{name}, so {advice}" if advice else name
    operator = _find(node)
    if operator is None or (not node.domain and node.version > NEWEST_OPSET):
        return f"{name} of opset {node.version}"
    for attribute in node.attributes:
        if attribute not in operator.signature.parameters:
            return f"{name} with attribute {attribute!r}"
    if operator.outputs is not None and any(node.outputs[operator.outputs :]):
        return f"{name} with {len(node.outputs)} outputs"
    return None


def host_reason(node: Node) -> str:
    """Returns why the node's operator never runs on the GPU, or "" if it can."""
    operator = _find(node)
    return operator.on_host if operator else ""


def keeps_types(node: Node) -> bool:
    """Returns whether the node's operator is given float16 as it is."""
    operator = _find(node)
    return operator is not None and operator.keeps_types


def unsupported(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """Returns the nodes that are not supported, grouped by what is lacking."""
    found = defaultdict(list)
    for node in nodes:
        if what := lacking(node):
            found[what].append(node)
    return dict(found)


def build(node: Node, inputs: Sequence[Value | None]) -> dict[str, Value]:
    """Returns a supported node's outputs by name. Operands that do not fit raise `OperandError`."""
    operator = _find(node)
    assert operator is not None
    try:
        arguments = _arguments(operator, node, inputs)
        result = operator.function(*arguments.args, **arguments.kwargs)
    except LeftOut:
        raise
    except (OperandError, Error) as error:
        if node.op_type in ("Traced", "MaskedUpdate"):  # the nodes within have named themselves
            raise
        raise type(error)(f"{node.originals[-1]}: {str(error).rstrip('.')}.") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        given = ", ".join(
            map(str, [*inputs, *(f"{k}={v!r:.60}" for k, v in node.attributes.items())])
        )
        raise OperandError(f"{node.originals[-1]} cannot take {given}: {error}.") from error
    tensors = [result] if isinstance(result, Value) else result
    if any(isinstance(x, Tensor) and x.rank > MAX_RANK for x in tensors):
        raise OperandError(f"{node} yields a tensor of more than {MAX_RANK} axes.")
    if any(node.outputs[len(tensors) :]):
        raise ModelError(f"{node} has {len(node.outputs)} outputs, but yields {len(tensors)}.")
    return {name: tensor for name, tensor in zip(node.outputs, tensors, strict=False) if name}


def _arguments(
    operator: Operator, node: Node, inputs: Sequence[Value | None]
) -> inspect.BoundArguments:
    """Binds a node's inputs, attributes and subgraphs to the parameters of its operator."""
    signature, given = operator.signature, list(inputs[: len(inputs) - node.captured])
    captured = tuple(x for x in inputs[len(given) :] if x is not None)
    bodies = {name: Body(graph, captured) for name, graph in node.subgraphs.items()}
    while given and given[-1] is None:
        given.pop()
    counted = {"outputs": len(node.outputs)} if "outputs" in signature.parameters else {}
    try:
        bound = signature.bind(*given, **(node.attributes | bodies | counted))
    except TypeError as error:
        raise ModelError(str(error)) from None
    for name, value in bound.arguments.items():
        default = signature.parameters[name].default
        if value is None and default is not inspect.Parameter.empty:
            bound.arguments[name] = default
        elif operator.gaps:
            continue
        elif value is None or (isinstance(value, tuple) and any(x is None for x in value)):
            raise ModelError(f"its input {name!r} is missing")
    return bound
