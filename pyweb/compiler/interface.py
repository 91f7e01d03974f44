"""Translates a function's inputs and exit into a plan's: tensors to numbers, callees to names."""

from collections.abc import Mapping, Sequence

from pyweb.ir import function as ir
from pyweb.ir import primitives as p
from pyweb.ir.function import Function, Origin
from pyweb.ir.tensor import Tensor
from pyweb.ir.values import OpenItems, Slices, Value
from pyweb.plan import schema


def describe(origins: Sequence[Origin], origin: int | None) -> str:
    """Returns how an error names the node that a tensor belongs to."""
    if origin is None:
        return "the model"
    op_type, name = origins[origin].nodes[-1]
    return f"{op_type} node {name!r}"


def type_of(value: Value) -> schema.ValueType:
    """Returns the type of an input. A constant that the function captured is no array: None."""
    if isinstance(value, list):
        return tuple(map(type_of, value))
    if isinstance(value, OpenItems):
        return schema.ListType(value.number)
    if isinstance(value, Slices):
        return type_of(value.tensor)
    if isinstance(value, Tensor) and isinstance(value.op, p.Input):
        number, on_host = value.op.number, value.op.on_host
        return schema.ArrayType(number, value.dtype, rank=value.rank, on_host=on_host)
    return None


def reference(value: Value, arrays: Mapping[Tensor, int]) -> schema.Reference:
    if isinstance(value, list):
        return tuple(reference(item, arrays) for item in value)
    if isinstance(value, OpenItems):
        return schema.Extended(value.number, tuple(arrays[item] for item in value.appended))
    return arrays[value] if isinstance(value, Tensor) else None


def exit_of(function: Function, arrays: Mapping[Tensor, int]) -> schema.Exit:
    def references(*values: Value) -> tuple[schema.Reference, ...]:
        return tuple(reference(value, arrays) for value in values)

    exit = function.exit
    match exit:
        case ir.Return():
            state = tuple((x.before.input_number, arrays[x.after]) for x in function.state)
            return schema.Return(
                references(*exit.on_host, *exit.on_device), read=len(exit.on_host), state=state
            )
        case ir.Readback():
            values = references(exit.value, *exit.others)
            return schema.Jump(values=values, result=exit.result, next=exit.next.name)
        case ir.SequenceAccess():
            return schema.Jump(
                values=references(exit.sequence, *exit.arguments),
                operation=exit.operation,
                node=describe(function.origins, exit.origin),
                result=exit.result,
                next=exit.next.name,
            )
        case ir.Branch():
            then, otherwise = exit.then.name, exit.otherwise.name
            return schema.Branch(condition=arrays[exit.condition], then=then, otherwise=otherwise)
        case ir.HostCall():
            return schema.HostCall(
                work=exit.work.name,
                node=describe(function.origins, exit.work.origin),
                arguments=references(*exit.arguments),
                result=exit.result,
                next=exit.next.name,
            )
    assert isinstance(exit, ir.Loop)
    return schema.Loop(
        count=None if exit.count is None else arrays[exit.count],
        condition=None if exit.condition is None else arrays[exit.condition],
        carried=references(*exit.carried),
        captured=references(*exit.captured),
        names=exit.names,
        stacks=exit.stacks,
        body=exit.body.name,
        stack=exit.stack.name,
        result=exit.result,
        next=exit.next.name,
    )
