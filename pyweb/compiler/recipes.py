"""Encodes work for NumPy as data: how a weight is packed, and what a host stage computes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyweb.compiler.partition import Part
from pyweb.ir import dtypes
from pyweb.ir import primitives as p
from pyweb.ir.evaluate import fingerprint
from pyweb.ir.quantized import Format
from pyweb.ir.tensor import Tensor
from pyweb.ir.traversal import walk
from pyweb.plan.schema import HostStage, Instruction, Json, Weight


def weight_of(constant: Tensor, *, packed: bool, name: str | None = None) -> Weight:
    """Returns a constant as a weight. With `packed`, elements narrower than a byte share one."""
    dtype, name = constant.dtype, name or fingerprint(constant)
    bits = dtype.packed if packed and dtype.packed else dtype.bits
    return Weight(
        name=f"{name}/{bits}",
        size=-(-int(constant.size) * bits // 8),
        bits=bits,
        recipe=_instructions(walk([constant]), describe=None),
    )


def host_stage(part: Part, describe: Callable[[Tensor], str]) -> HostStage:
    """Returns the stage for a part whose shapes are static. `describe` names a tensor's node."""
    order = walk(x.tensor for x in part.outputs)
    indices = {x: index for index, x in enumerate(order)}
    results = tuple((x.array, indices[x.tensor]) for x in part.outputs)
    return HostStage(_instructions(order, describe), results)


def _instructions(
    order: Sequence[Tensor], describe: Callable[[Tensor], str] | None
) -> tuple[Instruction, ...]:
    indices = {x: index for index, x in enumerate(order)}
    return tuple(
        Instruction(
            primitive="Constant" if isinstance(x.op, p.Deferred) else type(x.op).__name__,
            attributes=_attributes(x.op),
            inputs=tuple(indices[y] for y in x.inputs),
            dtype=x.dtype,
            shape=tuple(map(int, x.shape)),
            data=_data(x.op),
            node=describe(x) if describe and isinstance(x.op, p.Gather) else None,
        )
        for x in order
    )


def _data(op: p.Primitive) -> bytes | None:
    return dtypes.to_bytes(op.array) if isinstance(op, p.Constant) and op.name is None else None


def _attributes(op: Any) -> dict[str, Json]:
    if isinstance(op, p.Constant | p.Deferred):
        return {"name": op.name}
    return {field.name: _json(getattr(op, field.name)) for field in dataclasses.fields(op)}


def _json(value: Any) -> Json:
    if isinstance(value, p.Window | Format):
        return _attributes(value)
    if isinstance(value, tuple | list):
        return tuple(map(_json, value))
    plain: Json = value.item() if isinstance(value, np.generic) else value
    return plain
