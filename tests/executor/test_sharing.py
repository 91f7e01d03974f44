"""Work that sessions and overlapping runs share, and what a run never waits for."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyweb
from pyweb.loader.supplier import GraphSupplier
from tests.graphs import assert_close, model_of, noise, session_of

FEEDS = {"x": noise(3, 2048)}
W = noise(2048, 2048) / 45
MODEL = model_of("p = MatMul(x, w) y = Softmax(p)", FEEDS, {"w": W})


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def in_tasks(sessions):
    async def together():
        return await asyncio.gather(*(session.run_async(None, FEEDS) for session in sessions))

    return asyncio.run(together())


def in_threads(sessions):
    with ThreadPoolExecutor(len(sessions)) as pool:
        return list(pool.map(lambda session: session.run(None, FEEDS), sessions))


def blocking_beside_tasks(sessions):
    async def together():
        tasks = [asyncio.create_task(session.run_async(None, FEEDS)) for session in sessions[1:]]
        await asyncio.sleep(0)
        return [sessions[0].run(None, FEEDS), *await asyncio.gather(*tasks)]

    return asyncio.run(together())


WAYS = [in_tasks, in_threads, blocking_beside_tasks]


def test_a_second_session_compiles_nothing():
    device = pyweb.Device()
    with session_of(MODEL, device=device) as first:
        first.run(None, FEEDS)
    second = session_of(MODEL, device=device)
    assert_close(second.run(None, FEEDS), [softmax(FEEDS["x"] @ W)])
    assert (first.stats.programs_compiled, second.stats.programs_compiled) == (2, 0)


@pytest.mark.parametrize("together", WAYS)
def test_first_runs_share_one_plan_one_upload_and_one_compilation(together, monkeypatch):
    uploads, pieces = [], GraphSupplier.pieces
    monkeypatch.setattr(GraphSupplier, "pieces", lambda *x: uploads.append(x) or pieces(*x))
    limited = [("WebGpuExecutionProvider", {"gpu_mem_limit": W.nbytes * 3 // 2})]
    session = pyweb.InferenceSession(MODEL, providers=limited, device=pyweb.Device())
    for outputs in together([session] * 8):
        assert_close(outputs, [softmax(FEEDS["x"] @ W)])
    assert (session.stats.plans_built, session.stats.programs_compiled, len(uploads)) == (1, 2, 1)


@pytest.mark.parametrize("together", WAYS)
def test_first_runs_of_several_sessions_share_one_compilation(together):
    device = pyweb.Device()
    sessions = [session_of(MODEL, device=device) for _ in range(3)]
    together(sessions)
    assert sum(session.stats.programs_compiled for session in sessions) == 2


def test_planning_stalls_neither_warm_runs_nor_the_event_loop():
    planning, may_finish = threading.Event(), threading.Event()

    @pyweb.custom_op("org.sharing", "Slow")
    def slow(op, x):
        if x.ndim == 2:
            planning.set()
            assert may_finish.wait(60)
        return op.Neg(x)

    warm, cold = {"x": noise(3)}, {"x": noise(3, 3)}
    model = model_of("y = org.sharing.Slow(x)", warm, axes={"x": None})
    model.opset_import.add(domain="org.sharing", version=1)
    session = session_of(model)
    session.run(None, warm)

    async def meanwhile():
        # They are more than the loop's own pool has threads.
        waiting = [asyncio.create_task(session.run_async(None, cold)) for _ in range(40)]
        while not planning.is_set():
            await asyncio.sleep(0.001)
        assert_close(await session.run_async(None, warm), [-warm["x"]])
        assert_close(session.run(None, warm), [-warm["x"]])
        assert not any(task.done() for task in waiting)
        may_finish.set()
        return await asyncio.gather(*waiting)

    for outputs in asyncio.run(meanwhile()):
        assert_close(outputs, [-cold["x"]])
    assert session.stats.plans_built == 2
