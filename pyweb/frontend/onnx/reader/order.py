"""Checks that nodes form a graph, and puts them in an order that can be run."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from pyweb.errors import ModelError
from pyweb.frontend.onnx.graph import Node


def topological_order(
    nodes: Sequence[Node], given: set[str], outputs: Sequence[str]
) -> tuple[Node, ...]:
    """Sorts nodes so that each follows its producers. Nodes that are in order stay as they are.

    `given` names the values that no node produces. A value that is undefined or defined twice, and
    a cycle, raise `ModelError`.
    """
    defined = set(given)
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in defined:
                raise ModelError(f"{node} writes {name!r}, which is already defined.")
            defined.add(name)
    for name in outputs:
        if name not in defined:
            raise ModelError(f"nothing in the model produces its output {name!r}.")

    # Kahn's algorithm. The heap always yields the earliest node that is ready.
    readers = defaultdict(list)
    waiting = []  # for each node, how many of its inputs are still to be produced
    for position, node in enumerate(nodes):
        needed = [name for name in dict.fromkeys(node.inputs) if name and name not in given]
        for name in needed:
            if name not in defined:
                raise ModelError(f"{node} reads {name!r}, which nothing produces.")
            readers[name].append(position)
        waiting.append(len(needed))

    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        node = nodes[heapq.heappop(ready)]
        order.append(node)
        for name in node.outputs:
            for position in readers[name]:
                waiting[position] -= 1
                if not waiting[position]:
                    heapq.heappush(ready, position)
    if len(order) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise ModelError(f"the graph has a cycle, at or before {stuck}.")
    return tuple(order)
