"""Exports a function on arrays, as a graph whose inputs are named after its parameters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyweb._waiting import block
from pyweb.api.exporting import Exporter, Range, export_folder
from pyweb.api.options import SessionOptions
from pyweb.errors import InputError
from pyweb.executor import transfer
from pyweb.frontend.graph import FunctionGraph, Signature, ValueInfo
from pyweb.ir import dims, dtypes
from pyweb.ir.inputs import Inputs
from pyweb.ir.tensor import Tensor
from pyweb.loader.feeds import public_dtype
from pyweb.numpy._running import Arguments, Fed, call_traced, name_of
from pyweb.numpy._tracing import Trace
from pyweb.numpy._trees import Branch, named_leaves


def export_function(
    function: Callable[..., Any],
    arguments: Arguments,
    folder: Path,
    *,
    shapes: Mapping[str, Sequence[int | str]],
    ranges: Mapping[str, tuple[int, int | None]],
) -> None:
    names = _input_names(function, arguments.structure)
    values = (
        x if isinstance(x, np.ndarray) else block(transfer.download(x)) for x in arguments.values
    )
    sample = dict(zip(names, values, strict=True))
    graph = _graph(function, arguments.structure, sample, shapes)
    feeds = {
        name: x.view(public_dtype(dtypes.of(x.dtype))) if x.dtype.names else x
        for name, x in sample.items()
    }
    with export_folder(folder) as draft:
        Exporter.open(graph, SessionOptions()).write(
            lambda name, data: (draft / name).write_bytes(data),
            samples=lambda: [feeds],
            ranges={name: Range(*bounds) for name, bounds in ranges.items()},
        )


def _input_names(function: Callable[..., Any], structure: Branch) -> list[str]:
    """Returns the path of each input, such as "weights.bias", in the order of the values."""
    positional = [key for key in structure.keys if isinstance(key, int)]
    bound = inspect.signature(function).bind_partial(*positional).arguments
    roots: dict[int | str, str] = {}
    for name, keys in bound.items():
        roots |= (
            {x: f"{name}.{i}" for i, x in enumerate(keys)}
            if isinstance(keys, tuple)
            else {keys: name}
        )
    return [
        path
        for key, item in zip(structure.keys, structure.items, strict=True)
        for path, leaf in named_leaves(item, roots.get(key, key))
        if isinstance(leaf, Fed)
    ]


def _graph(
    function: Callable[..., Any],
    structure: Branch,
    sample: Mapping[str, dtypes.Array],
    shapes: Mapping[str, Sequence[int | str]],
) -> FunctionGraph:
    for name, shape in shapes.items():
        if name not in sample or len(shape) != sample[name].ndim:
            listed = ", ".join(f"{key!r} {dtypes.describe(x)}" for key, x in sample.items())
            raise InputError(
                f"shapes gives {name!r} as {list(shape)}, but the inputs are {listed}."
            )
    inputs = tuple(
        ValueInfo(name, dtypes.of(x.dtype), tuple(shapes.get(name, [None] * x.ndim)))
        for name, x in sample.items()
    )

    def traced(*tensors: Any) -> tuple[list[Tensor], Any]:
        given = iter(tensors)
        return call_traced(function, structure, Trace(), lambda _: next(given))

    with dims.recording():
        examples = Inputs()
        results, nesting = traced(
            *(examples.add(x.name, sample[x.name], x.declared) for x in inputs)
        )
    paths = named_leaves(nesting, "" if isinstance(nesting, Branch) and nesting.keys else "output")
    outputs = tuple(
        ValueInfo(path, x.dtype, tuple(n if isinstance(n, int) else None for n in x.shape))
        for path, x in zip((path for path, leaf in paths if leaf is None), results, strict=True)
    )

    def flat(*tensors: Tensor) -> list[Tensor]:
        results, own = traced(*tensors)
        if own != nesting:
            raise InputError("the number of results depends on a size. Fix that size in shapes.")
        return results

    signature = Signature(inputs=inputs, outputs=outputs)
    return FunctionGraph(name=name_of(function), signature=signature, function=flat)
