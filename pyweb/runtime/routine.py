"""A graph, prepared to be run for certain outputs: the model's, or the body of a loop."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from pyweb.frontend.graph import Graph, private_name
from pyweb.frontend.passes.dead_code import prune

ENTROPY = private_name("entropy")
RESULT = private_name("result")


class Routine:
    """The host needs the first `read` outputs. The others stay where they are computed."""

    def __init__(
        self, graph: Graph, outputs: Sequence[str], read: int, is_model: bool = False
    ) -> None:
        self.graph = prune(graph, outputs)
        self.outputs = outputs
        self.read = read
        self.declared = {value.name: value.shape for value in graph.inputs if is_model}
        self.types = {value.name: value.dtype for value in graph.outputs if is_model}
        self.is_model = is_model
        nodes = self.graph.nodes
        self.last_use = {name: place for place, node in enumerate(nodes) for name in node.inputs}
        self.last_use |= dict.fromkeys([*outputs, ENTROPY], len(nodes))
        self._seen: dict[Hashable, int | None] = {}

    def declare_dynamic(self, what: Hashable) -> None:
        self._seen[what] = None

    def varies(self, what: Hashable, value: int) -> bool:
        """A size that nothing declares dynamic is static until it has been seen to change."""
        if self._seen.setdefault(what, value) != value:
            self.declare_dynamic(what)
        return self._seen[what] is None


@dataclass(frozen=True)
class Repeat:
    body: Routine
    states: int
    conditional: bool
