"""Compiles tensors to a GPU stage: fuses them, places their storage, and chooses their kernels."""

from collections.abc import Collection, Mapping, Sequence

from pyweb.kernels.choice import Preferences
from pyweb.kernels.expr import Pick, Storage
from pyweb.kernels.key import KeyBuilder
from pyweb.kernels.variants import choose
from pyweb.model.graph import Node
from pyweb.runtime.fusion import fuse
from pyweb.runtime.legalize import legalize
from pyweb.runtime.memory import assign_slots, lifetimes, nbytes
from pyweb.runtime.plan import Dispatch, GpuStage, Held, Place, Result
from pyweb.runtime.tape import TapeWriter
from pyweb.runtime.weights import Weights
from pyweb.tensor.lazy import Tensor


def describe(nodes: Sequence[Node], origin: int | None) -> str:
    return "the model" if origin is None else str(nodes[origin].originals[-1])


def gpu_stage(
    given: Mapping[Tensor, int],
    resident: Collection[Tensor],
    results: Mapping[Tensor, int],
    read: Collection[Tensor],
    tape: TapeWriter,
    gpu: Preferences,
    nodes: Sequence[Node],
) -> GpuStage:
    """Of the `given`, the `resident` are on the GPU. Results that are not `read` stay there."""
    legalize(list(results), skip=given)
    weights = Weights()
    fed = {x: Storage(x.dtype, x.size) for x in given}
    steps, stored = fuse(list(results), fed, weights)
    used = {*stored, *(storage for step in steps for storage in step.inputs)}
    fed = {x: storage for x, storage in fed.items() if storage in used}
    residents = {storage: Held(given[x]) for x, storage in fed.items() if x in resident}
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
                tuple(nodes[origin] for origin in sorted(step.nodes)),
            )
        )
    sizes = {storage: tape.register(nbytes(storage)) for storage in alive}
    live: list[list[int]] = [[] for _ in steps]
    for storage, times in alive.items():
        for held in live[max(times.start, 0) : times.stop]:
            held.append(sizes[storage])
    return GpuStage(
        tuple((given[x], places[storage]) for x, storage in fed.items() if x not in resident),
        tuple(residents.values()),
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
