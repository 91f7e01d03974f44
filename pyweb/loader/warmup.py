"""Prepares for inputs of which only the shapes are known."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from pyweb.errors import InputError
from pyweb.executor.executor import Controls, Stopped
from pyweb.frontend.graph import Call
from pyweb.ir import dtypes
from pyweb.loader.engine import Engine
from pyweb.loader.feeds import public_dtype


async def warm_up(engine: Engine, shapes: Mapping[str, Sequence[int]]) -> None:
    """Runs the model on zeros, as some drivers finish compiling only at the first dispatch.

    It stops where data would decide what follows.
    """
    feeds = {}
    for name in shapes:
        engine.interface.input(name)
    overridden = [x for x in engine.signature.overridable if x.name in shapes]
    for x in (*engine.signature.inputs, *overridden):
        shape = shapes.get(x.name, x.shape)
        if x.containers or x.dtype is None:
            raise InputError(f"input {x.name!r} is no tensor. Warm the session with a real run.")
        if shape is None or not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
            raise InputError(f"warmup needs the shape of input {x.name!r} ({x}).")
        dtype = public_dtype(x.dtype) if x.dtype.is_foreign else x.dtype.numpy
        sizes = [int(size or 0) for size in shape]
        feeds[x.name] = np.zeros(sizes, str if x.dtype is dtypes.STRING else dtype)
    feeds = await engine.plans.accepted(engine.interface.feeds(feeds))
    call = Call(fed=tuple(feeds), on_host=engine.interface.outputs(None))
    entry, _ = engine.plans.entry_for(call)
    await engine.first_plan(entry, feeds)  # shapes that the model cannot take are an error
    controls = Controls(is_rehearsal=True)
    controls.should_stop = lambda: bool(controls.plans)
    with contextlib.suppress(InputError, Stopped):  # zeros need not be valid indices
        await engine.execute(entry, feeds, controls=controls)
