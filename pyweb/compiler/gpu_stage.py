"""Compiles tensors to a GPU stage: fuses them, places their storage, and chooses their kernels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pyweb.compiler.fusion import fuse
from pyweb.compiler.legalize import legalize
from pyweb.compiler.memory import assign_slots, lifetimes, nbytes
from pyweb.compiler.projections import simplify
from pyweb.compiler.weights import Weights
from pyweb.frontend.graph import Node
from pyweb.ir import dims
from pyweb.ir.tensor import Tensor
from pyweb.kernels.choice import Preferences
from pyweb.kernels.cost import operations, traffic
from pyweb.kernels.expr import Pick, Storage
from pyweb.kernels.key import KeyBuilder
from pyweb.kernels.variants import choose
from pyweb.runtime.buffers import weight_bytes
from pyweb.runtime.plan import Dispatch, GpuStage, Held, Place, Result
from pyweb.runtime.tape import TapeWriter


def describe(nodes: Sequence[Node], origin: int | None) -> str:
    return "the model" if origin is None else str(nodes[origin].originals[-1])


class TooLarge(Exception):
    """A tensor needs more than one binding."""


class Edges(NamedTuple):
    """A stage's tensors, with the numbers of their arrays."""

    given: Mapping[Tensor, int]
    resident: Collection[Tensor]  # of the given, those on the GPU
    results: Mapping[Tensor, int]
    read: Collection[Tensor]  # of the results; the others stay on the GPU
    is_all: bool  # of a run's work, which may then consume its inputs


def _check_sizes(storages: Iterable[Storage], limit: int) -> None:
    """Records a guard for each distinct size, so that a larger input gets a plan of its own."""
    for size in (weight_bytes(x.weight) if x.weight else nbytes(x) for x in storages):
        if size > limit:
            raise TooLarge(
                f"a tensor takes {dims.value(size):,} bytes, but the device binds at most"
                f" {limit:,}. Use a smaller batch or input."
            )


def gpu_stage(edges: Edges, tape: TapeWriter, gpu: Preferences, nodes: Sequence[Node]) -> GpuStage:
    given, resident, results, read, is_all = edges
    simplify(list(results), given, gpu.max_binding)
    legalize(list(results), given, in_place=is_all)
    weights = Weights()
    fed = {x: Storage(x.dtype, x.size) for x in given}
    steps, stored = fuse(list(results), fed, weights, gpu)
    overwritten = {step.output: old for step in steps if (old := step.output.overwrites)}
    used = {*stored, *overwritten.values(), *(x for step in steps for x in step.inputs)}
    _check_sizes(used, gpu.max_binding)
    fed = {x: storage for x, storage in fed.items() if storage in used}
    residents = {storage: Held(given[x]) for x, storage in fed.items() if x in resident}
    residents |= {new: residents[old] for new, old in overwritten.items()}
    leases = {
        storage: Held(number)
        for (x, number), storage in zip(results.items(), stored, strict=True)
        if x not in read and storage not in residents
    }
    alive = lifetimes(list(fed.values()), steps, stored)
    slots = assign_slots(
        {x: times for x, times in alive.items() if x not in residents and x not in leases}
    )
    named = {storage: name for name, storage in weights.storages.items() if storage in used}
    places: dict[Storage, Place] = {**residents, **leases, **named}
    places |= {storage: slot for slot, held in enumerate(slots) for storage in held}

    faults: list[Pick] = []
    dispatches = []
    for step in steps:
        choice = choose(step, gpu)
        builder = KeyBuilder(step, choice, faults)
        dispatches.append(
            Dispatch(
                builder.build(),
                tuple(places[storage] for storage in (step.output, *builder.inputs)),
                tape.registers(builder.uniforms),
                tape.register(choice.workgroups),
                step.kernel,
                choice.variant,
                choice.reason,
                tuple(nodes[origin] for origin in sorted(step.nodes)),
                tape.register(operations(step)),
                tape.register(traffic(step)),
                choice.tunable,
            )
        )
    sizes = {storage: tape.register(nbytes(storage)) for storage in alive}
    live: list[list[int]] = [[] for _ in steps]
    for storage, times in alive.items():
        for held in live[max(times.start, 0) : times.stop]:
            held.append(sizes[storage])
    return GpuStage(
        tuple((given[x], places[storage]) for x, storage in fed.items() if x not in resident),
        tuple(set(residents.values())),
        tuple((held, sizes[storage]) for storage, held in leases.items()),
        tuple(dispatches),
        tuple(
            Result(number, places[storage], x.dtype, tape.registers(x.shape), x in read)
            for (x, number), storage in zip(results.items(), stored, strict=True)
        ),
        tuple(tuple({sizes[storage] for storage in held}) for held in slots),
        tuple(map(tuple, live)),
        {name: storage.weight for storage, name in named.items() if storage.weight},
        tuple((describe(nodes, pick.node), tape.register(pick.size)) for pick in faults),
    )
