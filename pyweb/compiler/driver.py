"""`compile` turns a function into a plan that serves every input that passes its guards.

Each step builds new tensors, and leaves the function as it was:

1. `specialize` fixes all sizes, if NumPy has work to do or a tensor must be split.
2. `state` turns updates of state into writes in place.
3. `splitting` computes in tiles what is larger than one binding.
4. `partition` divides the work between the GPU and NumPy.
5. `gpu_stage` and `recipes` compile each part.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from pyweb.compiler import partition
from pyweb.compiler.causes import pins_of
from pyweb.compiler.gpu_stage import TooLarge, gpu_stage
from pyweb.compiler.interface import describe, exit_of, reference, type_of
from pyweb.compiler.recipes import host_stage, weight_of
from pyweb.compiler.size_writer import SizeWriter
from pyweb.compiler.specialize import specialize
from pyweb.compiler.splitting import split
from pyweb.compiler.state import write_in_place
from pyweb.errors import OutOfMemoryError
from pyweb.ir import dims, dtypes
from pyweb.ir import primitives as p
from pyweb.ir.function import Function, HostCall
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import rewrite
from pyweb.ir.values import tensors_in
from pyweb.kernels.core.target import Target
from pyweb.plan import schema
from pyweb.plan.schema import HostNode, Plan, Stage

_TOO_LARGE = "it is cut or joined, being larger than one binding"


def compile(function: Function, target: Target) -> Plan:
    """Returns the plan for a function. The same function and target always give the same plan."""
    try:
        return _compile(function, target, must_split=False)
    except TooLarge as error:
        if not target.may_split:
            raise OutOfMemoryError(str(error)) from None
    try:
        return _compile(function, target, must_split=True)
    except TooLarge as error:
        raise OutOfMemoryError(str(error)) from None


def _compile(function: Function, target: Target, *, must_split: bool) -> Plan:
    with dims.recording(function.guards) as guards:
        results = function.results
        lowered, on_host = _lower(function, results, target, must_split=must_split)
        wanted_on_host = set(tensors_in(function.exit.read))
        read = {new for old, new in zip(results, lowered, strict=True) if old in wanted_on_host}
        sizes = SizeWriter()
        numbers = itertools.count(function.input_count)
        stages, arrays = _stages(
            function, lowered, target, read=read, on_host=on_host, sizes=sizes, numbers=numbers
        )
        array_of = {old: arrays[new] for old, new in zip(results, lowered, strict=True)}
        return Plan(
            name=function.name,
            inputs={name: type_of(value) for name, value in function.inputs.items()},
            pinned=tuple(
                (number, dtypes.to_bytes(x.content)) for number, x in function.pinned.items()
            ),
            stages=(*_implicit_inputs(function), *stages),
            exit=exit_of(function, array_of),
            live={name: reference(value, array_of) for name, value in function.live.items()},
            passed_on=function.passed_on,
            host_nodes=_host_nodes(function, on_host),
            pins=pins_of(function, guards.values()),
            readback=_readback(function, stages),
            # Last, so that every guard is recorded.
            sizes=sizes.finish(function.symbols, guards.values()),
        )


def _lower(
    function: Function, results: list[Tensor], target: Target, *, must_split: bool
) -> tuple[list[Tensor], dict[Tensor, str]]:
    """Returns the rewritten results, and the tensors that NumPy must compute, with the reasons."""
    on_host = partition.host_work(results, target)
    lowered = specialize(results) if must_split or on_host else results
    if target.has_gpu:
        lowered = write_in_place(lowered, _overwritable(function, results))
    too_large: Collection[Tensor] = ()
    if must_split:
        lowered = rewrite(lowered, _unordered)
        on_host = partition.host_work(lowered, target)
        lowered, too_large = split(lowered, target.max_binding, on_host=on_host)
    if must_split or on_host:
        on_host = partition.host_work(lowered, target)
        on_host |= {x: _TOO_LARGE for x in partition.work(lowered) if x in too_large}
    return lowered, on_host


def _unordered(x: Tensor) -> Tensor | None:
    """Drops a `Store`'s ordering inputs, since splitting orders the tiles itself."""
    return x.inputs[0] if isinstance(x.op, p.Store) and len(x.inputs) > 1 else None


def _overwritable(function: Function, results: list[Tensor]) -> dict[int, int]:
    """Maps the index of each result that updates state to the number of the input it overwrites.

    It leaves out a state whose old content is a result too.
    """
    indices = {x: index for index, x in enumerate(results)}
    free = (x for x in function.state if not x.may_be_aliased and x.before not in indices)
    return {indices[x.after]: x.before.input_number for x in free}


def _implicit_inputs(function: Function) -> Iterator[Stage]:
    """Yields the stages for the inputs that the executor supplies, not the caller."""
    if function.entropy is not None:
        yield schema.EntropyStage(function.entropy.input_number)


def _stages(
    function: Function,
    results: Sequence[Tensor],
    target: Target,
    *,
    read: Collection[Tensor],
    on_host: Collection[Tensor],
    sizes: SizeWriter,
    numbers: Iterator[int],
) -> tuple[list[Stage], dict[Tensor, int]]:
    """Returns the stages that compute the results, and the number of each result's array."""
    stages: list[Stage] = []
    arrays: dict[Tensor, int] = {}
    computed = []
    for x in dict.fromkeys(results):
        if isinstance(x.op, p.Input) and (x.op.on_host or x not in read):
            arrays[x] = x.op.number
        elif x.is_empty or isinstance(x.op, p.Sizes):
            arrays[x] = next(numbers)
            elements = list(x.op.array.flat) if isinstance(x.op, p.Sizes) else []
            shape, listed = sizes.registers(x.shape), sizes.registers(elements)
            stages.append(
                schema.SizesStage(array=arrays[x], dtype=x.dtype, shape=shape, elements=listed)
            )
        elif x.is_constant:
            arrays[x] = next(numbers)
            stages.append(schema.ConstantStage(arrays[x], weight_of(x, packed=False)))
        else:
            computed.append(x)
    parts, handed = partition.divide(computed, on_host=on_host, read=read, numbers=numbers)
    indices = _overwritable(function, function.results) if len(parts) == 1 else {}
    on_gpu = {
        x.before.input_number for x in function.state if not partition.is_host_input(x.before)
    }
    state = {results[index]: number for index, number in indices.items() if number in on_gpu}
    for part in parts:
        if part.on_gpu:
            stages.append(
                gpu_stage(part, target, sizes=sizes, origins=function.origins, state=state)
            )
        else:
            stages.append(host_stage(part, lambda x: describe(function.origins, x.origin)))
    return stages, arrays | handed


def _readback(function: Function, stages: Sequence[Stage]) -> schema.Cause | None:
    results = (y for x in stages if isinstance(x, schema.GpuStage) for y in x.results)
    if function.waits_for and any(result.is_read for result in results):
        return schema.Cause(*function.waits_for)
    return None


def _host_nodes(function: Function, on_host: Mapping[Tensor, str]) -> tuple[HostNode, ...]:
    hosted = [(x.origin, reason) for x, reason in on_host.items() if x.origin is not None]
    if isinstance(function.exit, HostCall):
        hosted.append((function.exit.work.origin, function.exit.work.reason))
    nodes = (
        HostNode(name, op_type, reason)
        for origin, reason in hosted
        for op_type, name in function.origins[origin].nodes
    )
    return tuple(dict.fromkeys(nodes))
