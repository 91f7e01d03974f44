"""Language models: `generate`, and a cache that stays on the GPU."""

import asyncio
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from pyweb.host.cli import main

import pyweb
from tests import decoders
from tests.decoders import (
    PASTS,
    PRESENTS,
    PROMPT,
    by_plain_runs,
    decoder,
    greedy_tokens,
    on_ort,
    step_feeds,
)
from tests.graphs import FAMILIES, assert_close, model_of, noise, session_of

MODELS = [("genai", None), ("genai", 4), ("optimum", None)]


@pytest.fixture(scope="module")
def session():
    return session_of(decoder())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("layout", "bits"), MODELS)
def test_greedy_tokens_are_onnxruntimes(layout, bits, family):
    model = decoder(layout, bits)
    wanted, session = greedy_tokens(model, 140), session_of(model, family)
    assert len(set(wanted)) > 5
    assert list(pyweb.generate(session, PROMPT, max_tokens=140)) == wanted
    assert list(pyweb.generate(session, PROMPT, max_tokens=9, chunk=3)) == wanted[:9]
    assert list(islice(by_plain_runs(session), 9)) == wanted[:9]
    assert session.stats.host_nodes == ()


def test_on_the_cpu():
    tokens = pyweb.generate(session_of(decoder(), device="cpu"), PROMPT, max_tokens=9)
    assert list(tokens) == greedy_tokens(decoder(), 9)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_later_tokens_build_nothing(layout, plain):
    session = session_of(decoder(layout))
    tokens = by_plain_runs(session) if plain else pyweb.generate(session, PROMPT, max_tokens=600)
    assert len(list(islice(tokens, 4))) == 4
    before = session.stats
    assert len(list(islice(tokens, 500))) == 500
    after = session.stats
    assert after.programs_compiled == before.programs_compiled
    assert after.plans_built == before.plans_built
    assert after.readbacks - before.readbacks == 500


def test_a_prompts_first_chunk_and_its_later_ones_share_a_plan():
    session = session_of(decoder("genai"))
    assert len(list(pyweb.generate(session, PROMPT[:6] * 2, max_tokens=1, chunk=3))) == 1
    assert session.stats.plans_built == 1


def test_conversations_leave_memory_flat(session):
    held = []
    for length in range(20):
        list(pyweb.generate(session, PROMPT[: 7 - length % 5], max_tokens=3 + length))
        held.append(session.stats.gpu_bytes)
    assert len(set(held[5:])) == 1


def test_stopping_cancelling_and_awaiting(session):
    wanted = greedy_tokens(decoder(), 30)
    end = wanted.index(wanted[6])
    assert list(pyweb.generate(session, PROMPT, stop=wanted[6])) == wanted[:end]
    tokens = pyweb.generate(session, np.array([PROMPT]))
    assert next(tokens) == wanted[0]
    tokens.cancel()
    assert list(tokens) == []

    async def answer(prompt):
        return [token async for token in pyweb.generate(session, prompt, max_tokens=30)]

    async def both():
        return await asyncio.gather(answer(PROMPT), answer(PROMPT[:3]))

    assert asyncio.run(both()) == [wanted, greedy_tokens(decoder(), 30, PROMPT[:3])]


def test_sampling_follows_the_logits(session):
    logits = on_ort(decoder()).run(["logits"], step_feeds(PROMPT, decoders.empty_pasts()))[0][0, -1]
    order = np.argsort(-logits)
    chances = np.exp(logits[order] / 0.5) / np.exp(logits / 0.5).sum()

    def drawn(count, **options):
        streams = (
            pyweb.generate(session, PROMPT, temperature=0.5, seed=seed, **options)
            for seed in range(count)
        )
        return Counter(map(next, streams))

    counts = drawn(300, top_k=3)
    assert set(counts) == set(order[:3])
    assert abs(counts[order[0]] / 300 - chances[0] / chances[:3].sum()) < 0.1
    assert set(drawn(60, top_p=chances[0] + chances[1] / 2)) == set(order[:2])
    once, twice = (
        pyweb.generate(session, PROMPT, temperature=1, seed=7, max_tokens=9) for _ in "ab"
    )
    assert list(once) == list(twice)


def test_what_cannot_work_is_refused_before_any_work():
    limited = [("WebGpuExecutionProvider", {"gpu_mem_limit": 500_000})]
    session = pyweb.InferenceSession(decoder(), providers=limited)
    with pytest.raises(pyweb.InputError, match="701 tokens, but the model's context is 700"):
        pyweb.generate(session, [1] * 701)
    with pytest.raises(pyweb.OutOfMemoryError, match=r"cache for 506 tokens.*500,000"):
        pyweb.generate(session, PROMPT, max_tokens=500)
    for prompt in ([], "text", [[1], [2]], [-1]):
        with pytest.raises(pyweb.InputError):
            pyweb.generate(session, prompt)
    assert session.stats.dispatches == 0
    with pytest.raises(pyweb.UnsupportedError, match="needs a decoder"):
        pyweb.generate(session_of(model_of("y = Relu(x)", {"x": noise(1)})), PROMPT)


def test_the_stream_ends_with_the_context(session):
    assert len(list(pyweb.generate(session, PROMPT, context=10))) == 4


@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_one_past_has_two_continuations(layout):
    model, positions = decoder(layout), layout == "optimum"
    session, oracle = session_of(model), on_ort(model)
    first = step_feeds(PROMPT, decoders.empty_pasts(), positions)
    _, *held = session.run_with_ort_values(None, first)
    _, *pasts = oracle.run(None, first)
    for token in (9, 30):
        feeds = step_feeds([token], pasts, positions)
        outputs = session.run_with_ort_values(None, feeds | dict(zip(PASTS, held, strict=True)))
        assert_close([x.numpy() for x in outputs], oracle.run(None, feeds))
    assert_close([x.numpy() for x in held], pasts)


def test_a_past_bound_to_its_present_is_appended_to_in_place():
    session, tokens = session_of(decoder()), list(PROMPT)
    binding = session.io_binding()
    binding.bind_output("logits")
    for past, present in zip(PASTS, PRESENTS, strict=True):
        shape = [1, decoders.SHARED, 32, decoders.DEPTH]
        value = pyweb.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, "webgpu")
        binding.bind_ortvalue_input(past, value)
        binding.bind_ortvalue_output(present, value)
    for step in range(12):
        binding.bind_cpu_input("input_ids", [tokens[-1:] if step else tokens])
        binding.bind_cpu_input("attention_mask", np.ones((1, len(tokens)), np.int64))
        session.run_with_iobinding(binding)
        tokens.append(int(binding.get_outputs()[0].numpy()[0, -1].argmax()))
    assert tokens == PROMPT + greedy_tokens(decoder(), 12)


def test_the_command_uses_the_folders_template_and_stop_tokens(tmp_path, capsys):
    question, words = decoders.write_folder(tmp_path)
    assert main(["generate", str(tmp_path), question]) == 0
    assert capsys.readouterr().out.split() == words


@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_the_cache_is_state_that_is_written_in_place(layout):
    session = session_of(decoder(layout))
    list(pyweb.generate(session, PROMPT, max_tokens=3, chunk=4))
    for plan in session._engine.executor.plans:
        (stage,) = plan.gpu_stages
        assert len(plan.exit.state) - len(PASTS) in (0, 1)  # a step for one token keeps that too
        updates = [x.kernel for x in stage.dispatches].count("update")
        written_by_attention = sum(stage.programs[x.program].updated for x in stage.dispatches)
        assert updates + written_by_attention == len(PASTS)
        assert stage.allocations == ()


@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_a_float32_model_can_keep_its_cache_in_float16(layout):
    options = pyweb.SessionOptions()
    options.add_session_config_entry("pyweb.float16_cache", "1")
    session = pyweb.InferenceSession(model := decoder(layout), options, device="webgpu")
    assert list(pyweb.generate(session, PROMPT, max_tokens=9)) == greedy_tokens(model, 9)
    for plan in session._engine.executor.plans:
        (stage,) = plan.gpu_stages
        assert [x.dtype.name for x in plan.inputs.values() if x.rank == 4] == ["float16"] * 4
        assert stage.allocations == ()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_a_token_takes_five_dispatches_a_layer(layout, family):
    session = session_of(model := decoder(layout, bits=4), family)
    tokens = list(pyweb.generate(session, PROMPT, max_tokens=5))
    assert tokens == greedy_tokens(model, 5)
    *_, plan = session._engine.executor.plans
    kernels = [f"{x.kernel}/{x.variant}" for x in plan.gpu_stages[0].dispatches]
    first, second = (index for index, name in enumerate(kernels) if name == "attention/split")
    assert kernels[first + 1 : second] == ["matmul/gemv"] * 4
