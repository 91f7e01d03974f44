"""Writes a key's fused expressions as WGSL functions, which the templates call.

An operand `x` that is a plain view gets `x_at0(i)`, `x_at1(i)` and so on, the offsets of its
leading axes, and `x_one(base, i)` and `x_four(base, i)`, which read along the last axis from their
sum. Every operand gets `x_quad(i0, i1, ...)`, or if it is a block `x_block(i0, i1, ...)`. The
epilogue becomes `store(i0, i1, ..., result)`.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pyweb.ir import dtypes
from pyweb.ir.dtypes import DType
from pyweb.kernels.codegen.key import Address, Digits, Epilogue, Formula, Instruction, Term, Uniform

_WRAPPING = frozenset({"add", "sub", "mul", "div", "pow", "neg", "abs", "not", "shl", "cast"})
_EXACT = frozenset({"where", "min", "max", "neg", "abs"})  # which never need rounding
_HUGE = 1e30


def register(dtype: DType) -> str:
    """Returns the WGSL type that holds a value while it is computed with."""
    if dtype.bits == 64:
        return dtype.name
    return {"float": "f32", "int": "i32", "uint": "u32", "bool": "bool"}[dtype.kind]


def quad(dtype: DType) -> str:
    """Returns the WGSL type that holds four values."""
    return f"array<{dtype.name}, 4>" if dtype.bits == 64 else f"vec4<{register(dtype)}>"


def term(value: Term) -> str:
    return f"u.s{value.index}" if isinstance(value, Uniform) else f"{value}u"


def literal(data: bytes, dtype: DType) -> str:
    """Returns WGSL for one element. A float that is tiny, huge or not finite comes from bits."""
    value = dtype.decode(np.frombuffer(data, dtype.numpy))[0].item()
    if dtype.is_float:
        if 1e-37 < abs(value) < _HUGE or str(value) == "0.0":
            return f"{value!r}f"
        return f"from_opaque_bits({np.float32(value).view(np.uint32):#x}u)"
    if dtype.bits == 64:
        return f"{dtype.name}({value % 2**32}u, {(value >> 32) % 2**32}u)"
    return str(value).lower() if dtype is dtypes.BOOL else f"{register(dtype)}({value})"


def _sum(parts: Sequence[str]) -> str:
    return " + ".join(part for part in parts if part != "0u") or "0u"


def _offset(digits: Digits, index: str) -> str:
    """Returns WGSL for the offset of a coordinate, split over an axis's modes."""
    parts = []
    for position, (size, stride) in reversed(list(enumerate(digits))):
        digit = f"{index} % {term(size)}" if position else index
        if stride != 0:
            parts.append(digit if stride == 1 else f"{digit} * {term(stride)}")
        index = f"{index} / {term(size)}"
    return _sum(parts[::-1])


class _Body:
    """Collects a WGSL function's statements, and reuses common subexpressions across lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = range(lanes)
        self.hoisted: dict[Instruction, str] = {}  # loads that variables already hold
        self._names: dict[str, str] = {}
        self._fault = ""  # the least fault code of the indices so far

    def let(self, text: str) -> str:
        return self._names.setdefault(text, f"t{len(self._names)}")

    def function(self, signature: str, *ending: str) -> str:
        lines = [f"let {name} = {text};" for text, name in self._names.items()]
        lines += [f"report_fault({self._fault});", *ending] if self._fault else ending
        return f"fn {signature} {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"

    def along(self, address: Address, base: str, index: str) -> list[str]:
        """Returns each lane's address, from the leading axes' offset and the last coordinate."""
        last = address.axes[-1]
        if address.access == "scattered":
            return [self.let(_sum([base, _offset(last, f"({index} + {j}u)")])) for j in self.lanes]
        addresses = [self.let(_sum([base, _offset(last, index)]))]
        stride = term(last[-1][1]) if last else "0u"
        for _ in self.lanes[1:]:
            addresses.append(addresses[0] if stride == "0u" else f"{addresses[-1]} + {stride}")
        return addresses

    def addresses(self, address: Address) -> list[str]:
        leading = [_offset(digits, f"i{axis}") for axis, digits in enumerate(address.axes[:-1])]
        base = self.let(_sum([term(address.offset), *leading]))
        return self.along(address, base, f"i{len(leading)}")

    def read(self, load: Instruction, addresses: Sequence[str]) -> list[str]:
        if load.address and load.address.access == "vector" and len(self.lanes) == 4:
            vector = self.let(f"read{load.binding}_quad({addresses[0]})")
            return [f"{vector}[{j}]" for j in self.lanes]
        return [self.let(f"read{load.binding}({address})") for address in addresses]

    def evaluate(self, formula: Formula) -> list[str]:
        values: list[list[str]] = []
        for instruction in formula.instructions:
            args = [(values[i], formula.instructions[i].dtype) for i in instruction.args]
            values.append(self._lanes(instruction, args, formula))
        return values[-1]

    def _lanes(
        self, instruction: Instruction, args: list[tuple[list[str], DType]], formula: Formula
    ) -> list[str]:
        op, dtype = instruction.op, instruction.dtype
        if op == "result":
            return [f"result[{j}]" for j in self.lanes] if len(self.lanes) > 1 else ["result"]
        if self.hoisted and instruction in self.hoisted:
            return [self.hoisted[instruction]]
        if op == "total":
            return [f"total{instruction.literal.decode()}"]
        if op == "block":
            return [value for (value,), _ in args]
        if op == "literal":
            return [literal(instruction.literal, dtype) for _ in self.lanes]
        if op == "size":
            words = ", ".join(map(term, instruction.size))
            return [f"{register(dtype)}({words})" for _ in self.lanes]
        if instruction.address is None:
            operands = [
                [f"opaque_f32({x})" for x in values]
                if _could_be_reordered(formula, instruction, i)
                else values
                for i, (values, _) in zip(instruction.args, args, strict=True)
            ]
            lanes = zip(*operands, strict=True)
            return [self.let(_call(op, lane, args[-1][1], dtype)) for lane in lanes]
        addresses = self.addresses(instruction.address)
        if op == "position":
            return [self.let(f"i32({address})") for address in addresses]
        for (size, digits, code), (indices, kind) in zip(instruction.picks, args, strict=True):
            for j, index in enumerate(indices):
                if code is None:
                    coordinate = self.let(f"clamp_{register(kind)}({index}, {term(size)})")
                else:
                    used = _within(formula.extents, indices.index(index))
                    call = f"pick_{register(kind)}({index}, {term(size)}, {used}, {term(code)})"
                    coordinate, before = f"{self.let(call)}.x", self._fault
                    self._fault = f"{self.let(call)}.y"
                    if before:
                        self._fault = self.let(f"min({before}, {self._fault})")
                addresses[j] = _sum([addresses[j], _offset(digits, coordinate)])
        return self.read(instruction, addresses)


def _is_a_float_sum(instruction: Instruction) -> bool:
    return instruction.op in ("add", "sub") and instruction.dtype.is_float


def _could_be_reordered(formula: Formula, reader: Instruction, index: int) -> bool:
    """Returns whether fast math could reassociate the sum `reader` with a sum in its argument."""
    if not _is_a_float_sum(reader):
        return False
    terms = {index}
    for at in reversed(range(index + 1)):
        if at in terms and formula.instructions[at].op in ("where", "cast", "mul"):
            terms.update(formula.instructions[at].args)
    return any(_is_a_float_sum(formula.instructions[at]) for at in terms)


def _within(extents: Sequence[Term], lane: int) -> str:
    """Returns WGSL for whether a lane lies within the tensor. Only then can its index be bad."""
    coordinates = [f"i{axis}" for axis in range(len(extents))]
    coordinates[-1] += f" + {lane}u"
    return " & ".join(f"({i} < {term(n)})" for i, n in zip(coordinates, extents, strict=True))


def _call(op: str, args: Sequence[str], source: DType, result: DType) -> str:
    """Returns WGSL that applies a scalar function, from `shaders/wgsl/math`."""
    if op == "bitcast":
        bits = f"bits_of_{source.name}({args[0]})"
        return args[0] if source.bits == 64 else f"{result.name}_of_bits({bits})"
    if op != "cast":
        text = f"{op}_{register(source)}({', '.join(args)})"
    elif register(source) == register(result):
        text = args[0]
    elif source.is_float and result.kind == "uint" and result.bits < 32:
        text = f"u32(i32({args[0]}))"
    else:
        text = f"{register(result)}_from_{register(source)}({args[0]})"
    # A narrow type wraps or rounds after every operation, so that fusion does not change results.
    narrows = op in _WRAPPING if result.is_integer else result.is_float and op not in _EXACT
    return f"as_{result.name}({text})" if narrows and result.bits < 32 else text


def _coordinates(formula: Formula) -> list[str]:
    return [f"i{axis}: u32" for axis in range(formula.rank)]


def operand_functions(name: str, formula: Formula) -> str:
    """Returns the WGSL functions through which a template reads an operand."""
    last = formula.instructions[-1]
    if last.op == "block":
        return _block_functions(name, formula)
    vector = quad(last.dtype)
    body = _Body(4)
    ending = f"return {vector}({', '.join(body.evaluate(formula))});"
    functions = [
        body.function(f"{name}_quad({', '.join(_coordinates(formula))}) -> {vector}", ending)
    ]
    if last.op == "load" and last.address and not last.picks:
        for axis, digits in enumerate(last.address.axes[:-1]):
            offset = _sum([term(0 if axis else last.address.offset), _offset(digits, "i")])
            functions.append(f"fn {name}_at{axis}(i: u32) -> u32 {{ return {offset}; }}\n")
        for suffix, lanes, kind in (("one", 1, register(last.dtype)), ("four", 4, vector)):
            body = _Body(lanes)
            values = ", ".join(body.read(last, body.along(last.address, "base", "i")))
            signature = f"{name}_{suffix}(base: u32, i: u32) -> {kind}"
            functions.append(body.function(signature, f"return {kind}({values});"))
    return "".join(functions)


def _block_functions(name: str, formula: Formula) -> str:
    """Returns WGSL for `x_block`, and for `x_start`, which hoists the loop-invariant loads."""
    start, body = _Body(1), _Body(1)
    variables, assignments = [], []
    for index, x in enumerate(formula.instructions):
        last_axis = x.address.axes[-1] if x.op == "load" and x.address else ()
        if x.address and last_axis and all(stride == 0 for _, stride in last_axis):
            variable = body.hoisted[x] = f"{name}_fixed{index}"
            variables.append(f"var<private> {variable}: {register(x.dtype)};\n")
            assignments.append(f"{variable} = {start.read(x, start.addresses(x.address))[0]};")
    last, coordinates = formula.instructions[-1], ", ".join(_coordinates(formula))
    block = f"array<{register(last.dtype)}, {len(last.args)}>"
    ending = f"return {block}({', '.join(body.evaluate(formula))});"
    return "".join(
        [
            *variables,
            start.function(f"{name}_start({coordinates})", *assignments),
            body.function(f"{name}_block({coordinates}) -> {block}", ending),
        ]
    )


def store_function(store: Epilogue, others: Mapping[int, Epilogue]) -> str:
    """Returns the WGSL of `store`, which applies the epilogue to a result and writes it.

    `others` maps the number of an input to the epilogue that updates the same quad of it.
    """
    formula, body = store.formula, _Body(store.lanes)
    values, addresses = body.evaluate(formula), body.addresses(store.address)
    parameters = _coordinates(formula)
    for result in (x.dtype for x in formula.instructions if x.op == "result"):
        parameters.append(f"result: {quad(result) if store.lanes == 4 else register(result)}")
    if store.address.access == "vector":
        vector = quad(formula.instructions[-1].dtype)
        writes = [f"write_quad({addresses[0]}, {vector}({', '.join(values)}));"]
    else:
        writes = [
            f"write_one({address}, {x});" for address, x in zip(addresses, values, strict=True)
        ]
    if store.limit is not None:
        for j in body.lanes[1:]:
            writes[j] = f"if (i{formula.rank - 1} + {j}u < {term(store.limit)}) {{ {writes[j]} }}"
    for binding, other in others.items():
        vector, values = quad(other.formula.instructions[-1].dtype), body.evaluate(other.formula)
        writes.append(f"input{binding}[i0 >> 2u] = {vector}({', '.join(values)});")
    return body.function(f"store({', '.join(parameters)})", *writes)
