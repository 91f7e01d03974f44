"""What pyweb's own tools may ask of a trainer beyond its public methods. It is not public."""

from typing import Any

from pyweb._waiting import block
from pyweb.diagnostics.explain import Explanation, explanation_of
from pyweb.training.trainer import Feeds, Trainer


def explain_step(trainer: Trainer, feeds: Feeds, labels: Any) -> Explanation:
    """Returns the dispatches with which an update starts, without running them."""
    runner, batch = trainer._runner, trainer._batch(feeds, labels, training=True)
    call = runner.call("update", batch, numbers=trainer.optimizer._numbers(0))
    match = block(runner.engine.first_plan(*call))
    return explanation_of(runner.engine, {match.plan: match.registers})
