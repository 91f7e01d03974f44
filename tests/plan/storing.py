"""Gets at a session's plans: as JSON, as a folder, and replayed from that folder."""

import json
import pickle
import sys

from pyweb._waiting import block
from pyweb.plan.codec import to_json
from pyweb.plan.folder import write_plans
from tests.installing import ROOT, run


def plans_for(session, feeds):
    return list(block(session._engine.plans_for(feeds)))


def as_text(plans):
    return json.dumps(to_json(tuple(plans), lambda data: [data.hex(), 0]), allow_nan=False)


def store(session, plans, folder):
    """The first plan is the one that a run starts with."""
    pieces = session._engine.executor.supplier.pieces
    block(write_plans(folder, plans, entry=plans[0].name, pieces=pieces))


def store_for(session, runs, folder):
    """Stores the plans that some feeds go through. Returns the feeds as an executor takes them."""
    plans = dict.fromkeys(plan for feeds in runs for plan in plans_for(session, feeds))
    store(session, list(plans), folder)
    return [session._engine.interface.feeds(feeds) for feeds in runs]


def replay_elsewhere(jobs, folder):
    """Runs `replay_alone`. A job is a folder of plans, its runs, and the inputs that are state."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    run(sys.executable, "-m", "tests.plan.replay_alone", folder, cwd=ROOT)
    return pickle.loads((folder / "results").read_bytes())
