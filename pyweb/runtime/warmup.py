"""Prepares for inputs of which only the shapes are known."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from pyweb.errors import InputError
from pyweb.ir import dtypes
from pyweb.runtime.engine import Engine
from pyweb.runtime.feeds import public_dtype
from pyweb.runtime.interpreter import Controls, Stopped


async def warm_up(engine: Engine, shapes: Mapping[str, Sequence[int]]) -> None:
    """Runs on zeros, since some drivers finish compiling only at a program's first dispatch.

    It stops where data would decide what follows.
    """
    feeds = {}
    for name in shapes:
        engine.interface.input(name)
    for x in engine.graph.inputs:
        shape = shapes.get(x.name, x.shape)
        if x.name in engine.graph.constants and x.name not in shapes:
            continue
        if x.containers or x.dtype is None:
            raise InputError(f"input {x.name!r} is no tensor. Warm the session with a real run.")
        if shape is None or not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
            raise InputError(f"warmup needs the shape of input {x.name!r} ({x}).")
        dtype = public_dtype(x.dtype) if x.dtype.is_foreign else x.dtype.numpy
        feeds[x.name] = np.zeros(
            [int(n or 0) for n in shape], str if x.dtype is dtypes.STRING else dtype
        )
    outputs, feeds = engine.interface.outputs(None), engine.interface.feeds(feeds)
    routine = engine.routine(outputs, len(outputs))
    await engine.first_plan(routine, feeds)  # shapes that the model cannot take are an error
    run = await engine.start(Controls(stopped=lambda: bool(run.plans)))
    with contextlib.suppress(InputError, Stopped):  # zeros need not be valid indices
        await run.routine(routine, feeds)
