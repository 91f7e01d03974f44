"""Converts plans to the JSON that executors read, and back. `docs/export-format.md` describes it.

What only serves diagnostics is left out, and so is how a weight is packed. Plans that are stored
together share one list of programs.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from pyweb.errors import UnsupportedError
from pyweb.ir import dtypes
from pyweb.plan import schema, wire
from pyweb.plan.schema import Place, Plan, Program, Reference, Weight
from pyweb.plan.sizes import Guard, Line, SizeProgram, Symbol, Term

_LARGEST_EXACT = 2**53 - 1  # JavaScript reads a JSON number as a double


def _refuse_host_stage(stage: schema.HostStage) -> int:
    raise UnsupportedError("a stored plan cannot do work that needs NumPy.")


@dataclass(kw_only=True)
class Encoder:
    """Encodes plans, and collects their programs.

    `constants` has the bytes of each `ConstantStage`'s weight, by name. `number_host_stage` returns
    the number under which an executor can ask Python to compute a stage. With `describes`, each
    dispatch names its kernel and its nodes.
    """

    constants: Mapping[str, bytes]
    number_host_stage: Callable[[schema.HostStage], int] = _refuse_host_stage
    describes: bool = False
    _programs: dict[Program, int] = field(default_factory=dict)

    def programs(self) -> list[wire.Program]:
        return [
            {
                "wgsl": x.wgsl,
                "inputs": x.inputs,
                "updated": x.updated,
                "reportsFaults": x.reports_faults,
                "features": x.features,
            }
            for x in self._programs
        ]

    def plan(self, plan: Plan) -> wire.StoredPlan:
        sizes = plan.sizes
        return {
            "name": plan.name,
            "inputs": [(name, _encode_type(kind)) for name, kind in plan.inputs.items()],
            "pinned": [(array, _base64(content)) for array, content in plan.pinned],
            "symbols": sizes.symbols,
            "lines": list(map(_encode_line, sizes.lines)),
            "guards": sizes.guards,
            "stages": list(map(self._stage, plan.stages)),
            "exit": _encode_exit(plan.exit),
            "live": [(name, _encode_reference(x)) for name, x in plan.live.items()],
            "passedOn": plan.passed_on,
        }

    def _stage(self, stage: schema.Stage) -> wire.Stage:
        match stage:
            case schema.GpuStage():
                return self._gpu_stage(stage)
            case schema.SizesStage():
                return wire.SizesStage(
                    kind="sizes",
                    array=stage.array,
                    type=stage.dtype.name,
                    shape=stage.shape,
                    elements=stage.elements,
                )
            case schema.ConstantStage():
                result = stage.weight.recipe[-1]
                return wire.ConstantStage(
                    kind="constant",
                    array=stage.array,
                    type=result.dtype.name,
                    shape=result.shape,
                    data=_base64(self.constants[stage.weight.name]),
                )
            case schema.EntropyStage():
                return {"kind": "entropy", "array": stage.array}
            case schema.HostStage():
                return {
                    "kind": "host",
                    "number": self.number_host_stage(stage),
                    "inputs": stage.inputs,
                    "results": [array for array, _ in stage.results],
                }

    def _dispatch(self, dispatch: schema.Dispatch, program: int) -> wire.Dispatch:
        encoded: wire.Dispatch = {
            "program": program,
            "buffers": list(map(_encode_place, dispatch.buffers)),
            "uniforms": dispatch.uniforms,
            "workgroups": dispatch.workgroups,
            "passes": dispatch.passes,
            "operations": dispatch.operations,
            "traffic": dispatch.traffic,
        }
        if self.describes:
            encoded["kernel"] = f"{dispatch.kernel}/{dispatch.variant}"
            encoded["nodes"] = dispatch.nodes
        return encoded

    def _gpu_stage(self, stage: schema.GpuStage) -> wire.GpuStage:
        programs = [self._programs.setdefault(x, len(self._programs)) for x in stage.programs]
        dispatches = [self._dispatch(x, programs[x.program]) for x in stage.dispatches]
        results: list[wire.Result] = [
            {
                "array": x.array,
                "place": _encode_place(x.place),
                "type": x.dtype.name,
                "shape": x.shape,
                "isRead": x.is_read,
            }
            for x in stage.results
        ]
        return {
            "kind": "gpu",
            "weights": [(x.name, x.size) for x in stage.weights],
            "slots": stage.slots,
            "uploads": [(array, _encode_place(place)) for array, place in stage.uploads],
            "residents": stage.residents,
            "allocations": stage.allocations,
            "dispatches": dispatches,
            "results": results,
            "faults": stage.faults,
        }


def _encode_place(place: Place) -> wire.Place:
    return cast(wire.Place, place)  # whose key is a name exactly if it is a weight


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _encode_integer(value: int) -> int | str:
    return value if abs(value) <= _LARGEST_EXACT else str(value)


def _encode_line(line: Line) -> wire.Line:
    if line.op == "sum":
        terms: list[wire.Term] = [(_encode_integer(x.coefficient), *x.factors) for x in line.terms]
        return cast(wire.Line, ("sum", *terms))
    if line.op == "constant":
        return "constant", _encode_integer(line.args[0])
    if line.op == "symbol":
        return "symbol", line.args[0]
    return line.op, line.args[0], line.args[1]


def _encode_type(kind: schema.ValueType) -> wire.ValueType:
    match kind:
        case schema.ArrayType(array, dtype, rank, on_host):
            return {"array": array, "type": dtype.name, "rank": rank, "onHost": on_host}
        case schema.ListType(array):
            return {"list": array}
    return None if kind is None else list(map(_encode_type, kind))


def _encode_reference(reference: Reference) -> wire.Reference:
    if isinstance(reference, schema.Extended):
        return {"list": reference.array, "items": reference.items}
    return list(map(_encode_reference, reference)) if isinstance(reference, tuple) else reference


def _encode_exit(exit: schema.Exit) -> wire.Exit:
    def encoded(references: Sequence[Reference]) -> list[wire.Reference]:
        return list(map(_encode_reference, references))

    match exit:
        case schema.Return():
            return wire.Return(
                kind="return", outputs=encoded(exit.outputs), read=exit.read, state=exit.state
            )
        case schema.Branch():
            return wire.Branch(
                kind="branch", condition=exit.condition, ifTrue=exit.then, ifFalse=exit.otherwise
            )
        case schema.Jump():
            return wire.Jump(
                kind="jump",
                operation=exit.operation,
                values=encoded(exit.values),
                node=exit.node,
                result=exit.result,
                next=exit.next,
            )
        case schema.HostCall():
            return wire.HostCall(
                kind="call",
                work=exit.work,
                values=encoded(exit.arguments),
                node=exit.node,
                result=exit.result,
                next=exit.next,
            )
    return wire.Loop(
        kind="loop",
        count=exit.count,
        condition=exit.condition,
        carried=encoded(exit.carried),
        captured=encoded(exit.captured),
        names=exit.names,
        stacks=exit.stacks,
        body=exit.body,
        stack=exit.stack,
        result=exit.result,
        next=exit.next,
    )


def decode_program(program: wire.Program) -> Program:
    return Program(
        wgsl=program["wgsl"],
        inputs=program["inputs"],
        updated=program["updated"],
        reports_faults=program["reportsFaults"],
        features=tuple(program["features"]),
    )


def decode_plan(plan: wire.StoredPlan, programs: Sequence[Program]) -> Plan:
    """Reverses `Encoder.plan`, for a plan that needs no Python. Its diagnostics are blank."""
    _check_kinds(plan)
    return Plan(
        name=plan["name"],
        inputs={name: _decode_type(kind) for name, kind in plan["inputs"]},
        pinned=tuple((array, base64.b64decode(content)) for array, content in plan["pinned"]),
        sizes=SizeProgram(
            symbols=tuple(Symbol(*x) for x in plan["symbols"]),
            lines=tuple(_decode_line(*x) for x in plan["lines"]),
            guards=tuple(Guard(*x) for x in plan["guards"]),
        ),
        stages=tuple(_decode_stage(x, programs) for x in plan["stages"]),
        exit=_decode_exit(plan["exit"]),
        live={name: _tuples(x) for name, x in plan["live"]},
        passed_on=tuple(plan["passedOn"]),
        host_nodes=(),
        pins=(),
        readback=None,
    )


def _check_kinds(plan: wire.StoredPlan) -> None:
    """Refuses a plan that has a part of a kind that no export has."""

    def check(part: str, found: Iterable[str], *known: str) -> None:
        for kind in found:
            if kind not in known:
                raise ValueError(f"{part} is of the unknown kind {kind!r}")

    exit = plan["exit"]
    check("a stage", [x["kind"] for x in plan["stages"]], "gpu", "sizes", "constant", "entropy")
    check("an exit", [exit["kind"]], "return", "jump", "branch", "loop")
    check("a jump", [exit["operation"]] if exit["kind"] == "jump" else [], "list", "at", "pack")
    check("a line", [x[0] for x in plan["lines"]], "constant", "symbol", "sum", "div", "min", "max")
    check("a guard", [x[1] for x in plan["guards"]], "zero", "nonzero", "nonnegative")


def _tuples(value: Any) -> Any:
    """Returns references, or any lists of numbers, as a plan holds them."""
    if isinstance(value, dict):
        return schema.Extended(value["list"], tuple(value["items"]))
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _decode_line(op: Any, *args: Any) -> Line:
    if op == "sum":
        return Line(op, terms=tuple(Term(int(term[0]), tuple(term[1:])) for term in args))
    return Line(op, tuple(map(int, args)))


def _decode_type(kind: Any) -> schema.ValueType:
    match kind:
        case {"list": array}:
            return schema.ListType(array)
        case {"array": array, "type": name, "rank": rank, "onHost": on_host}:
            return schema.ArrayType(array, dtypes.BY_NAME[name], rank=rank, on_host=on_host)
    return None if kind is None else tuple(map(_decode_type, kind))


def _decode_stage(stage: wire.Stage, programs: Sequence[Program]) -> schema.Stage:
    if stage["kind"] == "gpu":
        return _decode_gpu_stage(stage, programs)
    if stage["kind"] == "entropy":
        return schema.EntropyStage(stage["array"])
    assert stage["kind"] != "host"
    array, dtype, shape = stage["array"], dtypes.BY_NAME[stage["type"]], tuple(stage["shape"])
    if stage["kind"] == "sizes":
        elements = tuple(stage["elements"])
        return schema.SizesStage(array=array, dtype=dtype, shape=shape, elements=elements)
    data = base64.b64decode(stage["data"])
    constant = schema.Instruction(
        primitive="Constant", attributes={}, inputs=(), dtype=dtype, shape=shape, data=data
    )
    return schema.ConstantStage(array, Weight("", len(data), dtype.bits, recipe=(constant,)))


def _decode_gpu_stage(stage: wire.GpuStage, programs: Sequence[Program]) -> schema.GpuStage:
    used: dict[int, int] = {}
    dispatches = tuple(
        schema.Dispatch(
            program=used.setdefault(x["program"], len(used)),
            buffers=tuple(Place(*place) for place in x["buffers"]),
            uniforms=tuple(x["uniforms"]),
            workgroups=x["workgroups"],
            passes=x["passes"],
            operations=x["operations"],
            traffic=x["traffic"],
            kernel=f"program {x['program']}",
            variant="",
            reason="",
            origins=(),
            first_live=(),
            last_live=(),
            tunable=None,
            is_approximate=False,
        )
        for x in stage["dispatches"]
    )
    results = (
        schema.Result(
            array=x["array"],
            place=Place(*x["place"]),
            dtype=dtypes.BY_NAME[x["type"]],
            shape=tuple(x["shape"]),
            is_read=x["isRead"],
        )
        for x in stage["results"]
    )
    return schema.GpuStage(
        programs=tuple(programs[number] for number in used),
        weights=tuple(Weight(name, size, bits=8, recipe=()) for name, size in stage["weights"]),
        slots=_tuples(stage["slots"]),
        uploads=tuple((array, Place(*place)) for array, place in stage["uploads"]),
        residents=tuple(stage["residents"]),
        allocations=_tuples(stage["allocations"]),
        dispatches=dispatches,
        results=tuple(results),
        faults=tuple(schema.Fault(*x) for x in stage["faults"]),
    )


def _decode_exit(exit: wire.Exit) -> schema.Exit:
    if exit["kind"] == "return":
        outputs, state = _tuples(exit["outputs"]), _tuples(exit["state"])
        return schema.Return(outputs=outputs, read=exit["read"], state=state)
    if exit["kind"] == "branch":
        return schema.Branch(
            condition=exit["condition"], then=exit["ifTrue"], otherwise=exit["ifFalse"]
        )
    if exit["kind"] == "jump":
        return schema.Jump(
            operation=exit["operation"],
            values=_tuples(exit["values"]),
            node=exit["node"],
            result=exit["result"],
            next=exit["next"],
        )
    assert exit["kind"] == "loop"
    return schema.Loop(
        count=exit["count"],
        condition=exit["condition"],
        carried=_tuples(exit["carried"]),
        captured=_tuples(exit["captured"]),
        names=tuple(exit["names"]),
        stacks=exit["stacks"],
        body=exit["body"],
        stack=exit["stack"],
        result=exit["result"],
        next=exit["next"],
    )
