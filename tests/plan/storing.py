"""Gets at a session's plans: as text, and in an executor that has no others."""

from pyweb._waiting import block
from pyweb.executor.executor import Executor
from pyweb.executor.plan_cache import PlanCache


def plans_for(session, feeds):
    return list(block(session._engine.plans_for(feeds)))


def as_text(plans):
    return repr(plans)


def run_with_plans_for(session, planned, feeds):
    """Runs some feeds with only the plans that others go through."""
    plans = plans_for(session, planned)
    programs, supplier = session.device._programs, session._engine.plans.supplier
    executor = Executor(programs, supplier, plans=PlanCache.of(plans))
    return block(executor.run(plans[0].name, feeds))
