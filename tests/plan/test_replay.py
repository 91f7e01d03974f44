"""A plan is JSON plus bytes: stored plans run in a process with no front end and no compiler."""

import json
from itertools import islice

import numpy as np
import pytest
from pyweb.host.bench.models import MODELS, tokens
from pyweb.host.conformance.cases import node_cases
from pyweb.host.conformance.judge import compare, known_reason

import pyweb
from pyweb._waiting import block
from pyweb.plan.folder import read_plans
from pyweb.runtime.executor import Executor
from tests.decoders import PROMPT, by_plain_runs, decoder, on_ort
from tests.graphs import assert_close, model_of, noise, ort, session_of
from tests.plan.storing import as_text, plans_for, replay_elsewhere, store, store_for


def test_every_node_case_that_runs_wholly_on_the_gpu(tmp_path):
    jobs, stored = [], []
    for case in (case for case in node_cases() if not known_reason(case.name)):
        with session_of(case.model) as session:
            runs = store_for(session, [feeds for feeds, _ in case.runs], tmp_path / case.name)
            if not session.stats.host_nodes:
                jobs.append((tmp_path / case.name, runs, {}))
                stored.append((case, session._engine.interface))
    assert len(stored) >= 2045
    for (case, interface), runs in zip(stored, replay_elsewhere(jobs, tmp_path), strict=True):
        got = [list(map(interface.to_public, interface.outputs(None), run)) for run in runs]
        compare(got, [list(outputs) for _, outputs in case.runs], case)


def test_minilm_at_sizes_that_it_was_not_planned_for(tmp_path):
    path = str(MODELS["minilm"].fetch())
    store_for(session_of(path), [tokens(1, 16)], tmp_path / "plans")
    runs = [tokens(1, 16), tokens(3, 41), tokens(1, 2)]
    (results,) = replay_elsewhere([(tmp_path / "plans", runs, {})], tmp_path)
    for got, feeds in zip(results, runs, strict=True):
        assert_close(got, ort(path, feeds))


@pytest.mark.parametrize(("layout", "bits"), [("genai", 4), ("optimum", None)])
def test_a_decoder_whose_cache_is_state(layout, bits, tmp_path):
    model = decoder(layout, bits)
    wanted, session = list(islice(by_plain_runs(on_ort(model)), 12)), session_of(model)
    list(pyweb.generate(session, PROMPT, max_tokens=1, chunk=4))
    store(session, list(session._engine.executor.plans), tmp_path / "plans")
    found = session._stepper.decoder
    cache = {x.name: np.zeros((1, x.heads, 32, x.width), np.float32) for x in found.cache}
    steps = [found.feeds([x], len(PROMPT) + place) for place, x in enumerate(wanted[:-1])]
    job = tmp_path / "plans", [found.feeds(PROMPT, 0), *steps], cache
    (results,) = replay_elsewhere([job], tmp_path)
    assert [token.item() for (token,) in results] == wanted


@pytest.fixture
def folder(tmp_path):
    feeds = {"x": noise(3, 16)}
    body = 'p = MatMul(x, w) ["\\"quoted\\""] y = Add(p, far)'
    model = model_of(body, feeds, {"w": noise(16, 8), "far": np.float32([-np.inf] * 8)})
    session = session_of(model)
    store_for(session, [feeds], tmp_path)
    assert as_text(read_plans(tmp_path).plans) == as_text(plans_for(session, feeds))
    return tmp_path


def test_a_weight_is_a_name_in_the_source_and_a_way_to_pack_it(folder):
    (plan,) = read_plans(folder).plans
    recipes = [[(x.primitive, x.attributes.get("name")) for x in y.recipe] for y in plan.weights]
    assert [recipe[0] for recipe in recipes] == [("Constant", "w"), ("Constant", "far")]
    assert ("Permute", None) in recipes[0]


def test_what_stored_plans_do_not_cover_is_an_error(folder):
    stored = read_plans(folder)
    executor = Executor.of_stored(stored, pyweb.Device()._programs)
    with pytest.raises(
        pyweb.InputError, match=r"none of the stored plans takes 'x' float32 \[4, 16"
    ):
        block(executor.run(stored.entry, {"x": noise(4, 16)}))
    (folder / "plans.bin").write_bytes(b"")
    with pytest.raises(pyweb.ModelError, match="cut off"):
        block(executor.run(stored.entry, {"x": noise(3, 16)}))


def test_another_version_is_refused(folder):
    content = json.loads((folder / "plans.json").read_text())
    assert (content["format"], content["version"]) == ("pyweb-plans", 1)
    (folder / "plans.json").write_text(json.dumps(content | {"version": 2}))
    with pytest.raises(pyweb.ModelError, match="'version': 2"):
        read_plans(folder)
