"""Cuts a graph into stages: those for the GPU, and between them the nodes that run in eager.

A view belongs to no stage. It is taken again wherever it is needed, so in PyTorch it has the
strides and shares the memory that it would in eager.
"""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from pyweb.frontend.torch.interpreter import (
    example_of,
    has_operator,
    is_number,
    is_supported,
    is_view,
    name_of,
)


@dataclass(frozen=True, kw_only=True)
class GpuStage:
    inputs: list[Node]
    nodes: list[Node]
    on_host: list[Node]  # the results that PyTorch needs
    on_gpu: list[Node]  # those for a later stage, or for the backward pass


def is_tensor(node: Node) -> bool:
    return isinstance(example_of(node), torch.Tensor)


class Stages:
    """Assigns a graph's nodes to stages: even numbers for the GPU, and odd ones for eager.

    Of the graph's results, those `saved` for the backward pass may stay on the GPU. The `refused`
    nodes run in eager although they have an operator.
    """

    def __init__(
        self,
        graph: torch.fx.Graph,
        *,
        returned: Sequence[Node],
        saved: Sequence[Node],
        refused: Collection[Node],
    ) -> None:
        calls = [
            x
            for x in graph.nodes
            if x.op == "call_function" and name_of(x.target) != "_assert_tensor_metadata.default"
        ]
        self.eager = {x: None for x in calls if not is_number(x) and _is_eager(x, refused)}
        self._free = {x for x in calls if x not in self.eager and (is_number(x) or is_view(x))}
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._number = dict.fromkeys(graph.nodes, 0)
        for node in calls:
            latest = max(map(self._number.__getitem__, node.all_input_nodes), default=0)
            is_switch = node not in self._free and latest % 2 != (node in self.eager)
            self._number[node] = latest + is_switch
        self._on_gpu = [x for x in calls if x not in self.eager and x not in self._free]
        read = [*returned, *(x for node in self.eager for x in node.all_input_nodes)]
        self._read = set(self._bases(read))
        self.kept = [
            x
            for x in dict.fromkeys(saved)
            if x.op == "call_function" and x not in self.eager and is_tensor(x)
        ]

    def _bases(self, nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            while node in self._free and not is_number(node):
                node = node.args[0]
            yield node

    def listed(self) -> list[GpuStage | list[Node]]:
        """Returns the stages in their order. One for eager is a list of nodes."""
        stages: list[GpuStage | list[Node]] = []
        needed = set(self.kept)  # by later stages
        for number in range(max(self._number.values()) + 1, -1, -1):
            if number % 2:
                stages.append([x for x in self.eager if self._number[x] == number])
            elif stage := self._gpu_stage(number, needed):
                stages.append(stage)
                needed.update(stage.inputs)
        return [x for x in reversed(stages) if x]

    def _gpu_stage(self, number: int, needed: set[Node]) -> GpuStage | None:
        own = [x for x in self._on_gpu if self._number[x] == number]
        views = [x for x in self.kept if x in self._free and -(-self._number[x] // 2) * 2 == number]
        on_host, on_gpu = (
            [x for x in own if x in self._read],
            [x for x in own if x in needed] + views,
        )
        nodes, inputs, waiting, mine = set[Node](), set[Node](), on_host + on_gpu, set(own)
        while waiting:
            node = waiting.pop()
            if node in nodes or not isinstance(example_of(node), torch.Tensor | list | tuple):
                continue
            if node in mine or node in self._free:
                nodes.add(node)
                waiting += node.all_input_nodes
            elif node.op != "get_attr":
                inputs.add(node)
        if not nodes:
            return None
        ordered = [sorted(x, key=self._order.__getitem__) for x in (inputs, nodes)]
        return GpuStage(inputs=ordered[0], nodes=ordered[1], on_host=on_host, on_gpu=on_gpu)


def _is_eager(node: Node, refused: Collection[Node]) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return source in refused or not (has_operator(node) and is_supported(example_of(node)))
