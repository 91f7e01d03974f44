"""A function never changes, and has state, branches and loops."""

import dataclasses

import numpy as np
import pytest

import pyweb
from pyweb._waiting import block
from pyweb.compiler import compile
from pyweb.executor import transfer
from pyweb.frontend.graph import Call, FunctionGraph, Signature, ValueInfo
from pyweb.ir import ops as f
from pyweb.ir.function import Branch, Loop
from pyweb.ir.inputs import OnDevice
from pyweb.ir.traversal import walk
from pyweb.kernels.core.target import NUMPY, Target
from pyweb.loader.engine import Engine
from pyweb.loader.settings import Settings
from tests.decoders import PROMPT, decoder, empty_pasts, step_feeds
from tests.frontend.test_control_flow import BRANCH, COUNTED, SCALARS
from tests.graphs import assert_close, model_of, noise, session_of
from tests.plan.storing import as_text

HARDWARE = Target(software=False, max_binding=2**27)


def traced(model, feeds):
    engine = session_of(model)._engine
    return engine.entry(feeds, engine.interface.outputs(None)).trace(feeds)


def test_compiling_leaves_a_function_as_it_was():
    function = traced(decoder(bits=4), step_feeds(PROMPT[:1], empty_pasts()))

    def snapshot():
        return [(x, x.op, x.inputs, x.origin) for x in walk(function.results)], function.guards

    before, first = snapshot(), as_text([compile(function, HARDWARE)])
    others = [Target(software=True, max_binding=2**27), NUMPY]
    assert len({first, *(as_text([compile(function, target)]) for target in others)}) == 3
    assert as_text([compile(function, HARDWARE)]) == first
    assert snapshot() == before
    for value, field in [(function, "guards"), (function.results[0], "inputs")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, field, ())


def kernels_of(callee, examples):
    plan = compile(callee.trace(examples), HARDWARE)
    return [x.kernel for stage in plan.gpu_stages for x in stage.dispatches]


def test_both_arms_compile_before_anything_has_run():
    feeds = {"x": noise(30, 4)}
    exit = traced(model_of(BRANCH, feeds, SCALARS | {"w": noise(4, 4)}), feeds).exit
    examples = {"r": OnDevice(np.dtype("f4"), (30, 4))}
    assert isinstance(exit, Branch)
    assert kernels_of(exit.then, examples) == ["matmul"]
    assert kernels_of(exit.otherwise, examples) == ["pointwise"]


def test_a_loops_body_compiles_before_anything_has_run():
    feeds = {"x": noise(30, 4), "n": np.array(3)}
    exit = traced(model_of(COUNTED, feeds, {"w": noise(4, 4)}), feeds).exit
    assert isinstance(exit, Loop)
    rows = OnDevice(np.dtype("f4"), (30, 4))
    examples = dict(zip(exit.names, [np.array(1), np.array(True), rows, rows], strict=True))
    assert kernels_of(exit.body, examples)[0] == "matmul"


@pytest.mark.parametrize("on_gpu", [True, False])
def test_state_follows_gradient_descent(on_gpu):
    start, programs = noise(8, 4), pyweb.Device()._programs if on_gpu else None

    def step(x, w, previous):
        y = f.matmul(x, w)
        return y, previous, w - 0.01 * f.matmul(x.move(0, 1), y), w

    signature = Signature(
        inputs=(
            ValueInfo("x", shape=("batch", 8)),
            ValueInfo("w", shape=(8, 4)),
            ValueInfo("previous", shape=(8, 4)),
        ),
        outputs=tuple(map(ValueInfo, ("y", "before", "new w", "old w"))),
    )
    engine = Engine.of(
        FunctionGraph(name="step", signature=signature, function=step), programs, Settings()
    )
    pairs = ("w", "new w"), ("previous", "old w")
    entry = engine.compiler.entry(
        Call(fed=("x", "w", "previous"), on_host=("y", "before"), state=pairs)
    )
    w, previous = start, 0 * start
    state = {"w": transfer.copy(w, engine.gpu), "previous": transfer.copy(previous, engine.gpu)}
    for batch in (5, 9, 6):
        x = noise(batch, 8)
        assert_close(block(engine.execute(entry, {"x": x} | state)), [x @ w, previous])
        w, previous = w - 0.01 * x.T @ (x @ w), w
