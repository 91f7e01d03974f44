"""Branches and loops."""

import dataclasses
from collections.abc import Sequence

from pyweb.frontend.onnx.graph import INTERNAL, Node, ValueInfo, private_name
from pyweb.frontend.onnx.ops.context import Body, branch, known_size, loop
from pyweb.frontend.onnx.ops.registry import op
from pyweb.frontend.onnx.ops.vectorize import vectorized
from pyweb.ir import dtypes
from pyweb.ir.ops import full, pad, stack
from pyweb.ir.tensor import OperandError, Tensor, as_tensor
from pyweb.ir.values import Nothing, Value


@op("If", outputs=None, keeps_types=True)
def if_(condition: Tensor, *, then_branch: Body, else_branch: Body) -> list[Value]:
    return then_branch() if branch(condition) else else_branch()


def _or_empty(stacked: Tensor | Nothing, declared: ValueInfo) -> Tensor:
    """Returns a loop's stacked entries, or if it never ran, an empty tensor as declared."""
    if isinstance(stacked, Tensor):
        return stacked
    entry = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    return full((0, *entry), 0, declared.dtype or dtypes.FLOAT32)


@op("Loop", outputs=None, keeps_types=True)
def loop_(
    count: Tensor | None = None, condition: Tensor | None = None, *states: Value, body: Body
) -> list[Value]:
    """Runs a Loop. The body's condition is obeyed even if the node is given no initial one.

    The specification would ignore it then, but onnxruntime does not, and onnxscript's `break`
    relies on that.
    """
    condition = as_tensor(True, dtypes.BOOL) if condition is None else condition
    if len(body.graph.inputs) != 2 + len(states) + len(body.captured):
        raise OperandError(f"its body does not take {len(states)} states")
    results = vectorized(body, count, condition, states) or loop(body, count, condition, states)
    declared = body.graph.outputs[1 + len(states) :]
    return [*results[: len(states)], *map(_or_empty, results[len(states) :], declared)]


@op("Entry", domain=INTERNAL)
def entry(x: Tensor, iteration: Tensor, *, axis: int, backwards: bool) -> Tensor:
    """Returns the slice of a scanned input that belongs to one iteration."""
    index = known_size(iteration)
    return x.entry(axis, x.shape[axis] - 1 - index if backwards else index)


@op("Scan", since=9, outputs=None, keeps_types=True)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    """Runs as a loop whose body first takes its entry of each scanned input."""
    graph, states = body.graph, len(inputs) - num_scan_inputs
    scanned, unset = inputs[states:], [0] * (len(inputs) + len(graph.outputs))
    axes = [x.axis(axis) for x, axis in zip(scanned, scan_input_axes or unset, strict=False)]
    count = scanned[0].shape[axes[0]]
    if any(x.shape[axis] != count for x, axis in zip(scanned, axes, strict=True)):
        raise OperandError(f"the scanned inputs {list(scanned)} differ in length")
    iteration, going, *wholes = (
        ValueInfo(private_name(f"scan/{i}")) for i in range(2 + len(scanned))
    )
    takes = [
        Node(
            "Entry",
            (whole.name, iteration.name),
            (part.name,),
            attributes={"axis": axis, "backwards": back},
            domain=INTERNAL,
        )
        for whole, part, axis, back in zip(
            wholes, graph.inputs[states:], axes, scan_input_directions or unset, strict=False
        )
    ]
    looped = dataclasses.replace(
        graph,
        inputs=(iteration, going, *graph.inputs[:states], *wholes, *graph.inputs[len(inputs) :]),
        outputs=(going, *graph.outputs),
        nodes=(*takes, *graph.nodes),
    )
    iterations = as_tensor(count, dtypes.INT64)
    results = loop(Body(looped, (*scanned, *body.captured)), iterations, None, inputs[:states])
    stacks = map(_or_empty, results[states:], graph.outputs[states:])
    placed = zip(stacks, scan_output_axes or unset, scan_output_directions or unset, strict=False)
    return [
        *results[:states],
        *((x.flip(0) if back else x).move(0, axis) for x, axis, back in placed),
    ]


@op("Scan", since=8, outputs=None, keeps_types=True)
def batched_scan(
    lengths: Tensor | None = None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """Scans each row of a batch by itself. Entries beyond a row's length are zero."""
    states, longest, rows = len(inputs) - num_scan_inputs, inputs[-1].shape[1], []
    for row in range(inputs[0].shape[0]):
        length = longest if lengths is None else known_size(lengths.entry(0, row))
        if not 0 <= length <= longest:
            raise OperandError(f"a sequence length of {length} is not between 0 and {longest}")
        results = scan(
            *(x.entry(0, row) for x in inputs[:states]),
            *(x.entry(0, row).narrow(0, 0, length) for x in inputs[states:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        stacks = [pad(x, 0, 0, longest - length, value=0) for x in results[states:]]
        rows.append([*results[:states], *stacks])
    return [stack(parts, 0) for parts in zip(*rows, strict=True)]
