"""Compiles one part for the GPU: fuses it, assigns its buffers, and chooses its kernels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pyweb.compiler.fusion import fuse
from pyweb.compiler.interface import describe
from pyweb.compiler.legalize import legalize
from pyweb.compiler.long_rows import share_out_rows
from pyweb.compiler.memory import assign_slots, lifetimes
from pyweb.compiler.partition import Part, is_host_input
from pyweb.compiler.projections import fuse_projections
from pyweb.compiler.recipes import weight_of
from pyweb.compiler.size_writer import SizeWriter
from pyweb.ir import dims
from pyweb.ir.function import Origin
from pyweb.ir.tensor import Tensor
from pyweb.kernels.codegen.key import ProgramKey, program_key
from pyweb.kernels.codegen.wgsl import render
from pyweb.kernels.core.expr import Pick, Storage
from pyweb.kernels.core.target import Target
from pyweb.plan import schema
from pyweb.plan.schema import Dispatch, Fault, GpuStage, Place, Result


class TooLarge(Exception):
    """A tensor needs more than one binding."""


def gpu_stage(
    part: Part,
    target: Target,
    *,
    sizes: SizeWriter,
    origins: Sequence[Origin],
    state: Mapping[Tensor, int],
) -> GpuStage:
    """Returns the GPU stage for a part.

    `state` maps an output to the number of the input that it may overwrite.
    """
    tensors = legalize(share_out_rows([x.tensor for x in part.outputs], target))
    tensors = fuse_projections(tensors, target.max_binding)
    kept = {k: x.tensor for k, x in enumerate(part.outputs) if not x.is_read}
    fused = fuse(tensors, target, state={k: state[x] for k, x in kept.items() if x in state})
    steps, outputs = fused.steps, list(zip(part.outputs, fused.results, strict=True))
    overwritten = {
        x.output: old
        for step in steps
        for x in (*step.others, step)
        if (old := x.output.overwrites or x.overwrites)
    }
    overwritten |= {x: x.overwrites for step in steps for x in step.caches if x.overwrites}
    used = dict.fromkeys(
        [*fused.results, *overwritten.values(), *(y for x in steps for y in x.inputs)]
    )
    _check_sizes(used, target.max_binding)

    # An input on the GPU, and an output that stays there, has a buffer of its own.
    inputs = {storage: x for x, storage in fused.inputs.items() if storage in used}
    residents = {storage: x.input_number for storage, x in inputs.items() if not is_host_input(x)}
    residents |= {new: residents[old] for new, old in overwritten.items()}
    allocated = {y: x.array for x, y in outputs if not x.is_read and y not in residents}
    weights = {
        storage: weight_of(storage.weight, packed=True, name=name)
        for name, storage in fused.weights.items()
        if storage in used and storage.weight is not None
    }
    places = {storage: Place("array", array) for storage, array in (residents | allocated).items()}
    places |= {storage: Place("weight", weight.name) for storage, weight in weights.items()}
    alive = lifetimes(list(inputs), steps, fused.results)
    slots = assign_slots({x: times for x, times in alive.items() if x not in places})
    places |= {storage: Place("slot", slot) for slot, held in enumerate(slots) for storage in held}

    nbytes = {storage: sizes.register(storage.nbytes) for storage in alive}
    first_live, last_live = _lifetime_ends(alive, nbytes, len(steps))
    named = [schema.Origin(x.nodes, x.outputs) for x in origins]
    faults: list[Pick] = []
    programs: dict[ProgramKey, int] = {}
    dispatches = []
    for time, step in enumerate(steps):
        choice = step.kernel.choose(step, target)
        key, uniforms = program_key(step, choice, faults)
        dispatch = Dispatch(
            program=programs.setdefault(key, len(programs)),
            buffers=tuple(places[storage] for storage in (step.output, *step.inputs)),
            uniforms=sizes.registers(uniforms),
            workgroups=sizes.register(choice.workgroups),
            passes=None if choice.passes is None else sizes.register(choice.passes),
            kernel=step.kernel.name,
            variant=choice.variant,
            reason=choice.reason,
            origins=tuple(named[origin] for origin in sorted(step.origins)),
            operations=sizes.register(step.kernel.operations(step)),
            traffic=sizes.register(step.traffic()),
            first_live=tuple(first_live[time]),
            last_live=tuple(last_live[time]),
            tunable=choice.tunable,
            is_approximate=choice.is_approximate,
        )
        dispatches.append(dispatch)
    results = (
        Result(
            array=x.array,
            place=places[storage],
            dtype=x.tensor.dtype,
            shape=sizes.registers(x.tensor.shape),
            is_read=x.is_read,
        )
        for x, storage in outputs
    )
    return GpuStage(
        programs=tuple(map(render, programs)),
        weights=tuple(weights.values()),
        slots=tuple(tuple(sorted({nbytes[storage] for storage in held})) for held in slots),
        uploads=tuple((x.input_number, places[y]) for y, x in inputs.items() if y not in residents),
        residents=tuple(sorted(set(residents.values()))),
        allocations=tuple((array, nbytes[storage]) for storage, array in allocated.items()),
        dispatches=tuple(dispatches),
        results=tuple(results),
        faults=tuple(
            Fault(describe(origins, x.origin), sizes.register(x.size), x.complaint) for x in faults
        ),
    )


def _check_sizes(storages: Iterable[Storage], limit: int) -> None:
    """Records a guard for each distinct size, so that a larger input gets a plan of its own."""
    for storage in storages:
        if storage.nbytes > limit:
            raise TooLarge(
                f"a tensor takes {dims.value(storage.nbytes):,} bytes, but the device binds at most"
                f" {limit:,}. Use a smaller batch or input."
            )


def _lifetime_ends(
    alive: Mapping[Storage, range], nbytes: Mapping[Storage, int], steps: int
) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    """Returns two maps by step: the sizes of the storages that become live there, and that die."""
    firsts, lasts = defaultdict(list), defaultdict(list)
    for storage, times in alive.items():
        if held := range(max(times.start, 0), min(times.stop, steps)):
            firsts[held[0]].append(nbytes[storage])
            lasts[held[-1]].append(nbytes[storage])
    return firsts, lasts
