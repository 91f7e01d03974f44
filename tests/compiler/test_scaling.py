"""Planning and compiling take work and memory in proportion to a model."""

import tracemalloc

from pyweb.host.bench.stepwise import STEPWISE

from tests.graphs import assert_close, explain, model_of, noise, ort, session_of


def pairs(count):
    feeds = {f"x{i}": noise(3, 8, seed=i) for i in range(count)}
    body = " ".join(f"y{i} = Neg(x{i})" for i in range(count))
    return model_of(body, feeds, outputs=[f"y{i}" for i in range(count)]), feeds


def test_planning_memory_is_linear_in_live_tensors():
    def peak(count):
        model, feeds = pairs(count)
        session = session_of(model)
        tracemalloc.start()
        explain(session, feeds)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    _, small, large = map(peak, (2, 150, 1200))
    assert large < 10 * small


def test_many_live_tensors_still_share_their_slots():
    model, feeds = pairs(300)
    session = session_of(model)
    assert_close(session.run(None, feeds), [-x for x in feeds.values()])
    assert explain(session, feeds).live_bytes == 301 * feeds["x0"].nbytes
    (plan,) = session._engine.executor.plans
    assert len(plan.gpu_stages[0].slots) == 301


def test_many_slices_of_one_gather_share_a_few_short_programs():
    model, feeds = STEPWISE["stepwise adaptive pool, 65×65 to 3×3"]()
    session = session_of(model)
    assert_close(session.run(None, feeds), ort(model, feeds))
    programs = [x for plan in session._engine.executor.plans for x in plan.gpu_stages[0].programs]
    assert sum(len(x.wgsl) for x in programs) < 100_000
