"""`Block` is a graph that is prepared for tracing certain outputs: a model, or a loop's body."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pyweb.frontend.onnx.graph import Graph
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray
from pyweb.ir.tensor import Tensor, constant


class WeightNames:
    """Names each constant array of a model once, so that a plan can refer to it.

    Subgraphs may share an array under several names, or reuse a name for another array.
    """

    def __init__(self, arrays: Mapping[str, Array | LazyArray]) -> None:
        self.arrays = arrays
        self._names = {id(array): name for name, array in arrays.items()}

    @staticmethod
    def of(graph: Graph) -> "WeightNames":
        """Names each array after its first name in the graph, adding a number if that is taken."""
        arrays: dict[str, Array | LazyArray] = {}
        seen: set[int] = set()
        uses: Counter[str] = Counter()
        for name, array in _constants_in(graph):
            if id(array) not in seen:
                seen.add(id(array))
                unique = name
                while unique in arrays:
                    uses[name] += 1
                    unique = f"{name}#{uses[name]}"
                arrays[unique] = array
        return WeightNames(arrays)

    def tensor(self, array: Array | LazyArray) -> Tensor:
        return constant(array, self._names[id(array)])


def _constants_in(graph: Graph) -> Iterator[tuple[str, Array | LazyArray]]:
    yield from graph.constants.items()
    for node in graph.nodes:
        for subgraph in node.subgraphs.values():
            yield from _constants_in(subgraph)


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceOptions:
    """Tracing options that apply to all blocks of a model.

    With `for_numpy`, all sizes are fixed and nothing lies on a GPU. With `widen`, float16 values
    are float32 between the model's inputs and its outputs. With `ahead_of_time`, a branch fixes no
    value, and a function that fails ends in a `Refusal`.
    """

    weights: WeightNames
    for_numpy: bool
    widen: bool
    ahead_of_time: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """A graph that holds only the nodes that its results need.

    It returns the values `on_host` and then those `on_device`. `state` maps each input that it
    updates in place to the value that replaces it.
    """

    name: str
    graph: Graph
    options: TraceOptions
    on_host: tuple[str, ...] = ()
    on_device: tuple[str, ...] = ()
    state: Mapping[str, str] = field(default_factory=dict)
    is_model: bool = False
    owner: str = ""  # the node that a body belongs to

    @cached_property
    def last_use(self) -> dict[str, int]:
        """The index of the last node that reads each value.

        The block's return counts as one more.
        """
        nodes = self.graph.nodes
        returned = [*self.on_host, *self.on_device, *self.state, *self.state.values()]
        uses = {name: index for index, node in enumerate(nodes) for name in node.inputs}
        return uses | dict.fromkeys(returned, len(nodes))
