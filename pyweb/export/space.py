"""`Space`: all inputs that one entry of an export is for, as a function of a few numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pyweb.errors import InputError
from pyweb.export.sketches import Sketch, example
from pyweb.export.unknowns import Unknowns
from pyweb.frontend.decoder import (
    LONG,
    MARKS,
    MARKS_AT_ONCE,
    MOST_MARKS,
    TOKENS,
    Decoder,
    Layout,
    StepKind,
    step_inputs,
)
from pyweb.frontend.graph import ValueInfo
from pyweb.ir import dims, dtypes
from pyweb.ir.dims import MAX_SIZE, Size


class Range(NamedTuple):
    """The sizes from `low` to `high`. Without `high`, they end where a device's memory does."""

    low: int = 1
    high: int | None = None
    step: int = 1

    @property
    def highest(self) -> int:
        return MAX_SIZE if self.high is None else self.high


class Variable(NamedTuple):
    """A dynamic axis, or a fed scalar. `places` has (input, axis) pairs, with None for a scalar."""

    name: str
    range: Range
    sample: int
    places: tuple[tuple[str, int | None], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Space:
    """The inputs of an entry, as a function of its variables.

    `sketch` returns the inputs, given a size for each variable by its name.
    `contents` has the arrays of the sample, which are fed as they are or repeated.
    """

    variables: tuple[Variable, ...]
    sketch: Callable[[Mapping[str, Size]], dict[str, Any]]
    contents: Mapping[str, Any]

    def feeds(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        """Returns arrays for one point."""
        values = self.sketch(sizes)

        def feed(name: str) -> Any:
            value, made = values[name], example(values[name], dims.value, Unknowns())
            if isinstance(value, Sketch) and value.content is not None and value.content.size:
                return np.resize(value.content, made.shape)
            return np.array(made) if isinstance(value, Sketch) else made

        return {name: feed(name) for name in values}

    def up_to(self, most: int) -> "Space":
        """Returns the space in which no variable exceeds a size, unless its sample does."""
        variables = (
            x._replace(range=Range(x.range.low, min(x.range.highest, max(most, x.sample))))
            for x in self.variables
        )
        return replace(self, variables=tuple(variables))

    def varying(self, name: str, within: Range) -> "Space":
        """Returns the space in which a scalar input varies too."""
        sample = int(self.contents[name].item())
        variable = Variable(name, within, _clamped(sample, within), places=((name, None),))

        def sketch(sizes: Mapping[str, Size]) -> dict[str, Any]:
            values = self.sketch(sizes)
            return values | {name: replace(values[name], content=None, elements=(sizes[name],))}

        return replace(self, variables=(*self.variables, variable), sketch=sketch)

    def scalars(self, kinds: str) -> list[str]:
        """Returns the inputs of one element that do not vary yet, and are of NumPy's `kinds`."""
        varying = {name for x in self.variables for name, _ in x.places}
        return [
            name
            for name, x in self.contents.items()
            if isinstance(x, np.ndarray) and x.size == 1 and x.dtype.kind in kinds
            if name not in varying
        ]


def _clamped(size: int, within: Range) -> int:
    return max(within.low, size if within.high is None else min(size, within.high))


def _range(name: str, sample: int, ranges: Mapping[str, Range]) -> Range:
    within = ranges.get(name, Range(min(sample, 1)))
    if within.low < 0:
        raise InputError(f"the axis {name!r} cannot be negative.")
    return within


def space_of(
    inputs: Sequence[ValueInfo], sample: Mapping[str, Any], ranges: Mapping[str, Range]
) -> Space:
    """Returns the inputs that are like a sample, but for their dynamic axes.

    Axes of one name vary together, unless they differ in the sample. A sequence keeps its shapes.
    """
    found: dict[str, Variable] = {}
    names: dict[tuple[str, int], str] = {}
    for value in inputs:
        array = sample[value.name]
        for axis, size in enumerate(array.shape if isinstance(array, np.ndarray) else ()):
            declared = None if value.shape is None or value.containers else value.shape[axis]
            if isinstance(declared, int):
                continue
            name = declared or f"{value.name}.{axis}"
            if name in found and size != _size_at(sample, found[name].places[0]):
                name = f"{value.name}.{axis}"
            within = _range(name, size, ranges)
            earlier = found.get(name, Variable(name, within, _clamped(size, within)))
            found[name] = earlier._replace(places=(*earlier.places, (value.name, axis)))
            names[value.name, axis] = name

    def sketch(sizes: Mapping[str, Size]) -> dict[str, Any]:
        def of(name: str, value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value and [of("", item) for item in value]
            axes = enumerate(value.shape)
            shape = tuple(sizes[names[name, i]] if (name, i) in names else n for i, n in axes)
            return replace(Sketch.of(value), shape=shape)

        return {name: of(name, value) for name, value in sample.items()}

    space = Space(variables=tuple(found.values()), sketch=sketch, contents=sample)
    for name in space.scalars("b"):
        space = space.varying(name, Range(0, 1))
    for name in (name for name in space.scalars("iu") if name in ranges and name not in found):
        space = space.varying(name, ranges[name])
    return space


def _size_at(sample: Mapping[str, Any], place: tuple[str, int | None]) -> int:
    name, axis = place
    return int(sample[name].shape[axis])


def decoder_space(
    decoder: Decoder, inputs: Sequence[ValueInfo], ranges: Mapping[str, Range]
) -> Space:
    """Returns the inputs of a language model's plain run. All follow from three sizes."""
    declared = {x.name: x for x in inputs}

    def variable(name: str, axis: int, *, low: int, sample: int) -> Variable:
        size = (declared[name].shape or [None] * 3)[axis]
        label = size if isinstance(size, str) else f"{name}.{axis}"
        within = Range(size, size) if isinstance(size, int) else _range(label, low, ranges)
        return Variable(label, within, _clamped(sample, within), places=((name, axis),))

    variables = (
        variable("input_ids", 0, low=1, sample=1),
        variable("input_ids", 1, low=1, sample=8),
        variable(decoder.past_input, 2, low=0, sample=0)
        if decoder.past_input
        else Variable("past", Range(0), 0),
    )

    def sketch(sizes: Mapping[str, Size]) -> dict[str, Any]:
        batch, new, past = (sizes[x.name] for x in variables)
        values = {
            name: Sketch(declared[name].dtype or dtypes.INT64, shape, on_host=True)
            for name, shape in decoder.run_shapes(batch=batch, new=new, past=past).items()
        }
        if flag := values.get("use_cache_branch"):
            values["use_cache_branch"] = replace(flag, elements=(dims.minimum(past, 1),))
        return values

    return Space(variables=variables, sketch=sketch, contents={})


def step_space(layout: Layout, kind: StepKind, *, most_new: int) -> Space:
    """Returns the inputs of a step of `generate`, whose cache is on the GPU with room to spare."""
    most_past = layout.context and layout.context - 1
    variables = [
        Variable("new", Range(1, most_new), min(most_new, 32)),
        Variable("past", Range(0, most_past), 0 if most_new > 1 else min(most_past or 32, 32)),
        Variable("spare", Range(0), 64),
    ]
    if layout.long_from:
        variables.append(Variable(LONG, Range(0, 1), 0))
    if kind.candidates is not None:
        variables.append(Variable(MARKS, Range(1, MOST_MARKS // MARKS_AT_ONCE + 1), 1))
    on_gpu = {x.name for x in layout.cache} | {x.name for x in layout.states}
    on_gpu |= {TOKENS} if kind.one_token else set()

    def sketch(sizes: Mapping[str, Size]) -> dict[str, Any]:
        new, past = sizes["new"], sizes["past"]
        capacity = (past + new + sizes["spare"] + 3) // 4 * 4
        marks = sizes.get(MARKS, 0) * MARKS_AT_ONCE
        named = {**sizes, "past + 1": past + 1, "capacity": capacity, MARKS: marks}
        return {
            x.name: Sketch(
                x.dtype or dtypes.INT32,
                tuple(n if isinstance(n, int) else named[n or x.name] for n in x.shape or ()),
                on_host=x.name not in on_gpu,
            )
            for x in step_inputs(layout, kind)
        }

    return Space(variables=tuple(variables), sketch=sketch, contents={})
