"""Rewrites: a pattern written as arithmetic, and a function that replaces what it matched.

A rewrite replaces only the pattern's last node. The others stay for whoever else reads them, and
are otherwise dead code.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pyweb.frontend.onnx.graph import Graph, Node
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray

_COMMUTATIVE = ("Add", "Mul")


@dataclass(frozen=True)
class Index:
    """What a rewrite may look up about the graph."""

    constants: dict[str, Array | LazyArray]
    positions: dict[Node, int]  # of the nodes before any rewrite
    readers: Counter[str]  # how often each value is read, by nodes or as an output
    producers: dict[str, Node]  # by first output; it grows as the nodes are visited


def _index(graph: Graph) -> Index:
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    readers.update(value.name for value in graph.outputs)
    positions = {node: position for position, node in enumerate(graph.nodes)}
    return Index(constants=graph.fixed(), positions=positions, readers=readers, producers={})


@dataclass(frozen=True)
class Match:
    """The values and nodes that a pattern has matched so far."""

    index: Index
    values: dict[str, str]  # by the labels in the pattern
    nodes: tuple[Node, ...]

    def __getitem__(self, label: str) -> str:
        """Returns the name of a labelled value, or "" for one in a branch that did not match."""
        return self.values.get(label, "")

    def node(self, label: str) -> Node:
        """Returns the node that produces a labelled value."""
        return self.index.producers[self[label]]

    def constant(self, name: str) -> Array | None:
        """Returns the content of the value `name`, if it is a constant that is in memory."""
        array = self.index.constants.get(name)
        return dtypes.of(array.dtype).decode(array) if isinstance(array, np.ndarray) else None

    def kept_axes(self, label: str) -> list[int]:
        """Returns a labelled reduction's axes if they are constant and kept, and else none."""
        node = self.node(label)
        named = self.constant(node.inputs[1]) if node.inputs[1:] else node.attributes.get("axes")
        if named is None or not node.attributes.get("keepdims", 1):
            return []
        return sorted(np.ravel(named).tolist())

    def scalar(self, label: str) -> float | None:
        """Returns a labelled value as a number, if it is a numeric constant without axes."""
        array = self.constant(self[label])
        if array is None or array.ndim or array.dtype == object:
            return None
        return float(array)


class Pattern:
    """A tree of operators to look for. Arithmetic builds `Op`s, and `a | b` matches either."""

    def matches(self, name: str, match: Match) -> Iterator[Match]:
        """Yields `match` extended by each way in which the value `name` fits this pattern."""
        raise NotImplementedError

    def called(self, label: str) -> Pattern:
        """Returns this pattern with a label, under which the match records its value."""
        return Var(label, self)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("Add", self, other)

    def __sub__(self, other: Pattern) -> Pattern:
        return Op("Sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Op("Mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return Op("Div", self, other)

    def __matmul__(self, other: Pattern) -> Pattern:
        return Op("MatMul", self, other)


@dataclass(frozen=True)
class Var(Pattern):
    """Matches any value, or one that fits `pattern`. A label that is used twice means one value."""

    label: str
    pattern: Pattern | None = None

    def matches(self, name: str, match: Match) -> Iterator[Match]:
        if self.label in match.values:
            if match[self.label] == name:
                yield match
        elif name:
            match = Match(match.index, match.values | {self.label: name}, match.nodes)
            if self.pattern is None:
                yield match
            else:
                yield from self.pattern.matches(name, match)


@dataclass(frozen=True)
class Number(Pattern):
    """Matches a constant close to `value`, of at most `rank` axes so that it changes no shape."""

    value: float
    rank: int = 0

    def matches(self, name: str, match: Match) -> Iterator[Match]:
        array = match.constant(name)
        if array is not None and array.size == 1 and array.ndim <= self.rank:
            precision = 5e-4 if array.itemsize == 2 else 1e-6
            if array.dtype != object and math.isclose(array.item(), self.value, rel_tol=precision):
                yield match


@dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def matches(self, name: str, match: Match) -> Iterator[Match]:
        yield from self.first.matches(name, match)
        yield from self.second.matches(name, match)


class Op(Pattern):
    """Matches the output of a standard operator whose first inputs fit the given patterns."""

    def __init__(self, op_type: str, *inputs: Pattern | float) -> None:
        self.op_type = op_type
        self.inputs = [x if isinstance(x, Pattern) else Number(x) for x in inputs]

    def matches(self, name: str, match: Match) -> Iterator[Match]:
        node = match.index.producers.get(name)
        if node is None or node.op_type != self.op_type or node.domain:
            return
        if len(node.inputs) >= len(self.inputs):
            match = Match(match.index, match.values, (node, *match.nodes))
            yield from _match_all(self.inputs, node.inputs, match)
            if self.op_type in _COMMUTATIVE:
                yield from _match_all(self.inputs, node.inputs[::-1], match)


def _match_all(patterns: Sequence[Pattern], names: Sequence[str], match: Match) -> Iterator[Match]:
    """Yields each way in which every pattern fits the value at its position."""
    if not patterns:
        yield match
        return
    for partial in patterns[0].matches(names[0], match):
        yield from _match_all(patterns[1:], names[1:], partial)


# Takes the match and the value to produce. Returns no nodes to decline.
Replace = Callable[[Match, str], Sequence[Node]]


@dataclass(frozen=True)
class Rewrite:
    pattern: Pattern
    replace: Replace


def rewrite(pattern: Pattern) -> Callable[[Replace], Rewrite]:
    """Returns a decorator that makes a `Replace` function the rewrite for `pattern`."""
    return lambda replace: Rewrite(pattern, replace)


def match_in(graph: Graph, pattern: Pattern, name: str) -> Match | None:
    """Returns how one value of a graph fits a pattern, for a rewrite that looks into a subgraph."""
    index = _index(graph)
    index.producers.update({node.outputs[0]: node for node in graph.nodes if node.outputs})
    return next(pattern.matches(name, Match(index, {}, ())), None)


def apply_rewrites(graph: Graph, rewrites: Sequence[Rewrite]) -> Graph:
    """Visits the nodes once, in order. A later pattern sees what earlier rewrites have made."""
    index = _index(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        index.producers.update(dict.fromkeys(node.outputs[:1], node))
        replacement = _rewrite_node(node, index, rewrites)
        index.producers.update(dict.fromkeys(node.outputs[:1], replacement[-1]))
        nodes += replacement
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _rewrite_node(node: Node, index: Index, rewrites: Sequence[Rewrite]) -> list[Node]:
    """Returns the nodes of the first rewrite that matches and accepts, or else the node itself."""
    output = next(iter(node.outputs), "")
    for rule in rewrites:
        for match in rule.pattern.matches(output, Match(index, {}, ())):
            if made := rule.replace(match, output):
                originals = {x for old in match.nodes for x in old.originals}
                merged = tuple(sorted(originals, key=index.positions.__getitem__))
                return [dataclasses.replace(new, name=node.name, replaces=merged) for new in made]
    return [node]
