"""A trainer's state under Ctrl-C, and under calls that overlap."""

import asyncio
import contextlib
import gc
import signal
import threading

import pytest

from pyweb.executor import replay, submissions
from pyweb.training import AdamW
from tests.interrupts import interrupt, lines_of
from tests.training.models import assert_same, batch, noisy, trainer_of


def trainer_for(device="webgpu"):
    return trainer_of(noisy(), accumulate=2, device=device)


def weights_after(trainer, steps):
    while trainer.steps < steps:
        trainer.step(*batch(seed=trainer.steps))
    return trainer.weights()


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_a_run_that_is_interrupted_at_each_line_ends_as_any_other(device, tmp_path):
    trainer = trainer_for(device)
    weights_after(trainer, 2)
    trainer.save(tmp_path / "run")

    def work():
        trainer.step(*batch(seed=trainer.steps))
        trainer.load(tmp_path / "run")
        trainer.step(*batch(seed=trainer.steps))

    wanted, lines = weights_after(trainer, 4), lines_of(work)
    for line in {x: index for index, x in reversed(list(enumerate(lines)))}.values():
        trainer.load(tmp_path / "run")
        assert interrupt(work, line)
        assert_same(weights_after(trainer, 4), wanted)


def test_ctrl_c_between_a_steps_submission_and_its_count(monkeypatch):
    monkeypatch.setattr(submissions, "MOST_WORK", 1)  # each dispatch is then submitted on its own
    trainer, submit, main = trainer_for(), replay.Replayer._submit, threading.get_ident()

    def submit_and_press(*arguments):
        pending = submit(*arguments)
        signal.pthread_kill(main, signal.SIGINT)
        return pending

    for step in range(4):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(replay.Replayer, "_submit", submit_and_press)
            trainer.step(*batch(seed=step))
        assert trainer.steps == step + 1
    assert_same(trainer.weights(), weights_after(trainer_for(), 4))


def test_overlapping_steps_and_saves_take_turns_in_order(tmp_path):
    trainer, loaded, plain = (trainer_for() for _ in range(3))

    async def train():
        calls = [trainer.step_async(*batch(seed=step)) for step in range(8)]
        await asyncio.gather(*calls[:3], trainer.save_async(tmp_path / "run"), *calls[3:])

    asyncio.run(train())
    loaded.load(tmp_path / "run")
    assert loaded.steps == 3
    assert_same(loaded.weights(), weights_after(plain, 3))
    assert_same(trainer.weights(), weights_after(plain, 8))
    assert_same(weights_after(loaded, 8), plain.weights())


def test_a_cancelled_step_is_taken_whole_or_not_at_all():
    trainer = trainer_for()

    async def train():
        for pause in (0, 1e-4, 1e-3, 1e-2):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(trainer.step_async(*batch(seed=trainer.steps)), pause)

    asyncio.run(train())
    assert_same(weights_after(trainer, 6), weights_after(trainer_for(), 6))


def test_a_schedule_may_ask_for_the_steps_and_the_thread_ends_with_the_trainer():
    before, seen = set(threading.enumerate()), []
    trainers = [trainer_of(optimizer=AdamW(lambda _: seen.append(trainers[0].steps) or 0.1))]
    trainers[0].fit([batch()] * 2)
    assert seen == [0, 1]
    thread = trainers.pop()._turns._thread
    gc.collect()
    thread.join(30)
    assert thread not in before and not thread.is_alive()
