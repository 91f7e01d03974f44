"""A model as pyweb holds it: nodes over named values, and constants that view the model's bytes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pyweb.frontend.graph import ValueInfo as ValueInfo
from pyweb.frontend.graph import private_name as private_name
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

INTERNAL = private_name("pyweb")  # the domain of the nodes that passes create


@dataclass(frozen=True)
class Reference:
    """An attribute in a function's body that takes the value of the call's attribute `name`."""

    name: str


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. An omitted input or output is the empty string.

    What its subgraphs read from the graph around them is made explicit: those values are the last
    `captured` inputs of the node, and of each subgraph.
    """

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    version: int = 1  # of the domain's operator set
    name: str = ""
    replaces: tuple["Node", ...] = ()  # the model's own nodes that a pass merged into this one
    captured: int = 0

    @property
    def subgraphs(self) -> dict[str, "Graph"]:
        return {name: x for name, x in self.attributes.items() if isinstance(x, Graph)}

    def with_subgraphs(self, change: Callable[["Graph"], "Graph"]) -> "Node":
        """Returns this node with `change` applied to each of its subgraphs."""
        changed = {name: change(graph) for name, graph in self.subgraphs.items()}
        return replace(self, attributes=self.attributes | changed) if changed else self

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}"

    @property
    def originals(self) -> tuple["Node", ...]:
        """Returns the model's own nodes that this one stands for, which messages name."""
        return self.replaces or (self,)


@dataclass(frozen=True, eq=False)
class LocalFunction:
    """A function that the model defines. `defaults` are those of its attributes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    defaults: dict[str, Any]
    nodes: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """A model or a subgraph, with its `nodes` in topological order.

    An input that has a constant of the same name is optional, and the constant is its default.
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, Array | LazyArray]
    functions: dict[tuple[str, str], LocalFunction] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)  # the model's metadata

    def fixed(self) -> dict[str, Array | LazyArray]:
        """Returns the constants that no feed can replace."""
        fed = {value.name for value in self.inputs}
        return {name: array for name, array in self.constants.items() if name not in fed}

    def all_nodes(self) -> Iterator[Node]:
        """Yields every node, including those of subgraphs."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs.values():
                yield from graph.all_nodes()
