"""From a segment and one set of values to a plan that serves all that its guards admit."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pyweb.compiler.gpu_stage import Edges, TooLarge, gpu_stage
from pyweb.compiler.splitting import split
from pyweb.errors import OutOfMemoryError
from pyweb.frontend.ops.context import HostCall, Loop
from pyweb.frontend.ops.registry import host_reason
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.tensor import Tensor, walk
from pyweb.kernels.choice import Preferences
from pyweb.runtime.plan import HostNode, HostStage, Plan, SizesStage, Stage
from pyweb.runtime.routine import Repeat, Routine
from pyweb.runtime.tape import TapeWriter
from pyweb.runtime.trace import Trace, tensors_in
from pyweb.runtime.values import Known, signature

_TOO_LARGE = "it is cut or joined, being larger than one binding"


def build_plan(
    routine: Routine, start: int, values: Mapping[str, Any], gpu: Preferences | None, widen: bool
) -> Plan:
    """Without `gpu`, everything runs on the host. Work there is planned for its exact shapes."""
    trace = functools.partial(Trace, routine, start, values, widen=widen)
    traced = trace(symbolic=gpu is not None)
    if gpu and any(_host_reason(x, gpu) for x in _work(_wanted(traced))):
        traced = trace(symbolic=False)
    is_whole = routine.is_model and not start and traced.end is None
    try:
        return _plan(traced, values, gpu, is_whole, set())
    except TooLarge:
        assert gpu
        traced = trace(symbolic=False)
    try:
        return _plan(traced, values, gpu, is_whole, split(_wanted(traced), gpu.max_binding))
    except TooLarge as error:
        raise OutOfMemoryError(str(error)) from None


def _plan(
    traced: Trace,
    values: Mapping[str, Any],
    gpu: Preferences | None,
    is_whole: bool,
    too_large: Collection[Tensor],
) -> Plan:
    request, tape = traced.request, TapeWriter(traced.scope)
    read = set(tensors_in(list(request.read)))
    arrays = {x: number for number, x in enumerate(traced.inputs)}
    numbers = iter(range(len(arrays), 2**31))
    stages: list[Stage] = []
    computed = []
    for x in _wanted(traced):
        if isinstance(x.op, p.Input):
            computed += [x] if x in read and not x.op.on_host else []
        elif x.is_empty or isinstance(x.op, p.Sizes):
            elements = tape.registers(list(x.op.array.flat) if isinstance(x.op, p.Sizes) else [])
            arrays[x] = next(numbers)
            stages.append(SizesStage(arrays[x], x.dtype, tape.registers(x.shape), elements))
        else:
            computed.append(x)

    reasons = {x: reason for x in _work(computed) if (reason := _host_reason(x, gpu))}
    reasons |= {x: _TOO_LARGE for x in _work(computed) if x in too_large}
    levels, crossing = _levels(computed, reasons)
    resident = {x for x in traced.inputs if not _is_on_host(x)}
    nodes = tuple(traced.nodes)
    for level, results in sorted(levels.items()):
        given = {x: number for x, number in arrays.items() if not isinstance(x.op, p.Sizes)}
        numbered = {x: next(numbers) for x in results}
        if gpu and level % 2:
            edges = Edges(given, resident, numbered, read | crossing, is_whole and len(levels) == 1)
            stages.append(gpu_stage(edges, tape, gpu, nodes))
            resident = {
                x for x in resident | set(results) if x not in results or x not in read | crossing
            }
        else:
            stages.append(HostStage(given, numbered, nodes))
        arrays |= numbered

    def written(value: Any, as_constant: bool) -> Any:
        if isinstance(value, list | tuple):
            return [written(item, as_constant) for item in value]
        if not isinstance(value, Tensor):
            return None
        return Known(value) if as_constant and value.is_constant else arrays[value]

    writes = {name: written(value, True) for name, value in traced.live.items()}
    writes[traced.answer] = written([*request.read, *request.kept], False) + written(
        request.captured, True
    )
    hosted = [(nodes[x.origin], reason) for x, reason in reasons.items() if x.origin is not None]
    if isinstance(request.action, HostCall) and request.action.node:
        hosted.append(
            (request.action.node, host_reason(request.action.node) or request.action.reason)
        )
    host_nodes = [HostNode(x.name, x.op_type, why) for node, why in hosted for x in node.originals]
    return Plan(
        tuple(traced.reads),
        signature([values[name] for name in traced.reads]),
        tuple(traced.symbols),
        tape.finish(),
        traced.pinned,
        tuple(stages),
        writes,
        _repeat(request.action) if isinstance(request.action, Loop) else request.action,
        traced.end,
        tuple(dict.fromkeys(host_nodes)),
    )


def _repeat(loop: Loop) -> Repeat:
    outputs = [value.name for value in loop.body.outputs][not loop.conditional :]
    return Repeat(Routine(loop.body, outputs, read=loop.conditional), loop.states, loop.conditional)


def _wanted(traced: Trace) -> list[Tensor]:
    """What the segment must leave as arrays."""
    request = traced.request
    passed_on = tensors_in([*traced.live.values(), *request.captured])
    asked = tensors_in([*request.read, *request.kept])
    return list(dict.fromkeys([*asked, *(x for x in passed_on if not x.is_constant)]))


def _is_on_host(tensor: Tensor) -> bool:
    return isinstance(tensor.op, p.Input) and tensor.op.on_host


def _work(outputs: Sequence[Tensor]) -> list[Tensor]:
    """What is computed anew in every run, and the inputs that are on the GPU."""
    tensors = walk(outputs, stop=lambda x: x.is_constant)
    return [x for x in tensors if not x.is_constant and not _is_on_host(x)]


def _host_reason(tensor: Tensor, gpu: Preferences | None) -> str | None:
    if gpu is None:
        return 'the device is "cpu"'
    for x in (tensor, *tensor.inputs):
        if x.dtype in dtypes.ON_HOST:
            return f"WebGPU has no {x.dtype}"
    return None


def _levels(
    outputs: Sequence[Tensor], on_host: Collection[Tensor]
) -> tuple[dict[int, list[Tensor]], set[Tensor]]:
    """What each stage hands on, and which of that the host reads. Odd stages run on the GPU."""
    levels: dict[Tensor, int] = {}
    handed = dict.fromkeys(outputs)
    crossing: set[Tensor] = set()
    for tensor in _work(outputs):
        level = max((levels.get(x, 0) for x in tensor.inputs), default=0)
        levels[tensor] = level = level + (level % 2 == (tensor in on_host))
        earlier = [x for x in tensor.inputs if levels.get(x, level) != level]
        handed |= dict.fromkeys(earlier)
        crossing.update(earlier if tensor in on_host else ())
    stages = defaultdict(list)
    for tensor in handed:
        stages[levels.get(tensor, 0)].append(tensor)
    return stages, crossing
