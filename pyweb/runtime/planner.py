"""From a graph and one set of feeds to a plan that serves every input that its guards admit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pyweb.kernels.choice import Preferences
from pyweb.kernels.expr import Pick, Storage
from pyweb.kernels.key import KeyBuilder
from pyweb.kernels.variants import choose
from pyweb.model.graph import Graph
from pyweb.runtime.fusion import fuse
from pyweb.runtime.legalize import legalize
from pyweb.runtime.memory import assign_slots, lifetimes, nbytes
from pyweb.runtime.plan import (
    Dispatch,
    GpuStage,
    HostNode,
    HostStage,
    Place,
    Plan,
    Result,
    SizesStage,
    Stage,
)
from pyweb.runtime.tape import TapeWriter
from pyweb.runtime.trace import trace
from pyweb.runtime.weights import Weights
from pyweb.tensor import dtypes
from pyweb.tensor import primitives as p
from pyweb.tensor.dtypes import Array
from pyweb.tensor.lazy import Tensor, walk


def build_plan(
    graph: Graph, feeds: Mapping[str, Array], outputs: Sequence[str], gpu: Preferences | None
) -> Plan:
    """Without `gpu`, everything runs on the host."""
    traced = trace(graph, feeds, outputs, symbolic=gpu is not None)
    if gpu and any(_host_reason(x, gpu) for x in _work(traced.outputs)):
        traced = trace(graph, feeds, outputs, symbolic=False)
    tape = TapeWriter(traced.scope)
    arrays = {tensor: number for number, tensor in enumerate(traced.inputs)}
    stages: list[Stage] = []
    for x in traced.outputs:
        if x not in arrays and (x.is_empty or isinstance(x.op, p.Sizes)):
            elements = list(x.op.array.flat) if isinstance(x.op, p.Sizes) else []
            number = arrays[x] = len(arrays)
            stages.append(
                SizesStage(number, x.dtype, tape.registers(x.shape), tape.registers(elements))
            )
    wanted = [x for x in traced.outputs if x not in arrays]
    reasons = {x: reason for x in _work(wanted) if (reason := _host_reason(x, gpu))}
    for level, results in sorted(_levels(wanted, reasons).items()):
        given = {x: number for x, number in arrays.items() if not isinstance(x.op, p.Sizes)}
        arrays |= {x: len(arrays) + i for i, x in enumerate(results)}
        numbered = {x: arrays[x] for x in results}
        if gpu and level % 2:
            stages.append(_gpu_stage(given, numbered, tape, gpu))
        else:
            stages.append(HostStage(given, numbered))
    host_nodes = {
        HostNode(node.name, node.op_type, reason): None
        for x, reason in reasons.items()
        if x.origin is not None
        for node in graph.nodes[x.origin].originals
    }
    numbers = tuple(arrays[x] for x in traced.outputs)
    return Plan(tape.finish(), traced.pinned, tuple(stages), numbers, tuple(host_nodes))


def _work(outputs: Sequence[Tensor]) -> list[Tensor]:
    """What is computed anew in every run."""
    tensors = walk(outputs, stop=lambda x: x.is_constant)
    return [x for x in tensors if not x.is_constant and not isinstance(x.op, p.Input)]


def _host_reason(tensor: Tensor, gpu: Preferences | None) -> str | None:
    if gpu is None:
        return 'the device is "cpu"'
    for x in (tensor, *tensor.inputs):
        if x.dtype in (dtypes.FLOAT64, dtypes.STRING):
            return f"WebGPU has no {x.dtype}"
    return None


def _levels(outputs: Sequence[Tensor], on_host: Mapping[Tensor, str]) -> dict[int, list[Tensor]]:
    """What each stage hands on. Even stages run on the host, odd ones on the GPU."""
    levels: dict[Tensor, int] = {}
    handed = dict.fromkeys(outputs)
    for tensor in _work(outputs):
        level = max((levels.get(x, 0) for x in tensor.inputs), default=0)
        levels[tensor] = level + (level % 2 == (tensor in on_host))
        handed |= {
            x: None for x in tensor.inputs if levels.get(x, levels[tensor]) != levels[tensor]
        }
    stages = defaultdict(list)
    for tensor in handed:
        stages[levels.get(tensor, 0)].append(tensor)
    return stages


def _gpu_stage(
    given: Mapping[Tensor, int], results: Mapping[Tensor, int], tape: TapeWriter, gpu: Preferences
) -> GpuStage:
    legalize(list(results), skip=given)
    weights = Weights()
    fed = {x: Storage(x.dtype, x.size) for x in given}
    steps, stored = fuse(list(results), fed, weights)
    used = {*stored, *(storage for step in steps for storage in step.inputs)}
    fed = {x: storage for x, storage in fed.items() if storage in used}
    alive = lifetimes(list(fed.values()), steps, stored)
    slots = assign_slots(alive)
    slot_of = {storage: slot for slot, held in enumerate(slots) for storage in held}
    named = {storage: name for name, storage in weights.storages.items() if storage in used}
    places: dict[Storage, Place] = {**slot_of, **named}

    faults: list[Pick] = []
    dispatches = []
    for step in steps:
        choice, builder = choose(step, gpu), KeyBuilder(step, faults)
        dispatches.append(
            Dispatch(
                builder.build(choice.template, choice.constants, choice.sizes),
                tuple(places[storage] for storage in (step.output, *builder.inputs)),
                tape.registers(builder.uniforms),
                tape.register(choice.workgroups),
                step.kernel,
                choice.variant,
                choice.reason,
                tuple(sorted(step.nodes)),
            )
        )
    sizes = {storage: tape.register(nbytes(storage)) for storage in alive}
    return GpuStage(
        tuple((given[x], slot_of[storage]) for x, storage in fed.items()),
        tuple(dispatches),
        tuple(
            Result(number, places[storage], x.dtype, tape.registers(x.shape))
            for (x, number), storage in zip(results.items(), stored, strict=True)
        ),
        tuple(tuple({sizes[storage] for storage in held}) for held in slots),
        tuple(tuple(sizes[x] for x in alive if time in alive[x]) for time in range(len(steps))),
        {name: storage.weight for storage, name in named.items() if storage.weight},
        tuple((pick.node, tape.register(pick.size)) for pick in faults),
    )
