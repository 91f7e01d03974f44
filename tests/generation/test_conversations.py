"""Conversations that keep their cache, batches, and the ways to choose a token."""

import numpy as np
import pytest

import pyweb
from tests.decoders import PROMPT, WORDS, decoder, empty_pasts, greedy_tokens, on_ort, step_feeds
from tests.graphs import FAMILIES, session_of

PROMPTS = [PROMPT, PROMPT[3:4], PROMPT[::-1] * 18, PROMPT[2:]]


@pytest.fixture(scope="module")
def session():
    return session_of(decoder())


@pytest.mark.parametrize("layout", ["genai", "optimum"])
def test_a_follow_up_reads_its_new_tokens_and_an_edit_what_changed(layout):
    model, conversation = decoder(layout), pyweb.Conversation()
    session = session_of(model)

    def answer(prompt, cached):
        before = session.stats.readbacks
        tokens = pyweb.generate(session, prompt, max_tokens=5, chunk=1, conversation=conversation)
        found = list(tokens)
        assert found == greedy_tokens(model, 5, prompt)
        assert tokens.cached_tokens == cached
        assert session.stats.readbacks - before == len(prompt) - cached + 4
        return found

    history = PROMPT + answer(PROMPT, cached=0) + [7, 8]
    longer = history + answer(history, cached=11) + PROMPT * 20
    answer(longer, cached=18)
    answer([*longer[:9], 44, *longer[10:30]], cached=9)
    answer(longer[:9], cached=8)
    answer([1], cached=0)
    held = session.stats.gpu_bytes
    conversation.clear()
    assert session.stats.gpu_bytes < held
    answer([1, 2], cached=0)


def test_a_conversation_survives_an_abandoned_stream_a_failure_and_another_model(session):
    options = {"conversation": pyweb.Conversation(), "max_tokens": 6}
    wanted, abandoned = greedy_tokens(decoder(), 8), pyweb.generate(session, PROMPT, **options)
    assert [next(abandoned), next(abandoned)] == wanted[:2]
    resumed = pyweb.generate(session, PROMPT + wanted[:2], **options)
    assert (list(resumed), resumed.cached_tokens) == (wanted[2:], 8)
    assert (list(abandoned), abandoned.finish_reason) == ([], "cancelled")
    failing = pyweb.generate(session, [*PROMPT, WORDS], **options)
    with pytest.raises(pyweb.InputError, match="index"):
        next(failing)
    assert failing.finish_reason == "error"
    assert list(pyweb.generate(session, PROMPT, **options)) == wanted[:6]
    other = decoder(bits=4)
    assert list(pyweb.generate(session_of(other), PROMPT, **options)) == greedy_tokens(other, 6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("layout", "shared"), [("genai", True), ("masked", True), ("optimum", False)]
)
def test_each_prompt_of_a_batch_gets_its_own_tokens(layout, shared, family):
    model = decoder(layout)
    session, alone = session_of(model, family), [greedy_tokens(model, 20, x) for x in PROMPTS]
    assert pyweb.generate_batch(session, PROMPTS, max_tokens=20).collect() == alone
    assert session.stats.readbacks == (4 + 19 if shared else 4 * 20)
    stop = [alone[0][4], alone[2][9]]
    cut = [x[: min([x.index(token) for token in stop if token in x], default=20)] for x in alone]
    batch = pyweb.generate_batch(session, PROMPTS, max_tokens=20, stop=stop)
    pairs = list(batch)
    assert [[token for row, token in pairs if row == number] for number in range(4)] == cut
    assert batch.finish_reasons == ["stop" if len(x) < 20 else "max_tokens" for x in cut]


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_a_sampled_batch_equals_its_single_runs(device):
    session = session_of(decoder(), device=device)
    options = {"temperature": 2, "top_k": 9, "seed": 3, "repetition_penalty": 1.3, "max_tokens": 9}
    alone = [list(pyweb.generate(session, prompt, **options)) for prompt in PROMPTS]
    assert pyweb.generate_batch(session, PROMPTS, **options).collect() == alone


def test_a_penalty_lowers_the_tokens_so_far(session):
    oracle, tokens = on_ort(decoder()), list(PROMPT)
    for _ in range(30):
        logits = oracle.run(["logits"], step_feeds(tokens, empty_pasts()))[0][0, -1]
        logits[tokens] *= np.where(logits[tokens] > 0, 1 / 1.8, 1.8)
        tokens.append(int(logits.argmax()))
    assert tokens[7:] != greedy_tokens(decoder(), 30)
    for hook in (None, lambda tokens, logits: None):  # on the GPU, and on the host
        options = {"repetition_penalty": 1.8, "process_logits": hook, "max_tokens": 30}
        assert list(pyweb.generate(session, PROMPT, **options)) == tokens[7:]


def test_a_hook_sees_the_tokens_and_changes_the_logits(session):
    def count_up(tokens, logits):
        logits[tokens[-1] + 1] = 1e4

    assert list(pyweb.generate(session, [4], process_logits=count_up, max_tokens=3)) == [5, 6, 7]
    with pytest.raises(pyweb.InputError, match=r"returned the shape \[2\], and not \[96\]"):
        next(pyweb.generate(session, [4], process_logits=lambda tokens, logits: logits[:2]))


@pytest.mark.parametrize("top_k", [0, 2, 500])
def test_a_draw_reads_back_only_its_token(session, bytes_read, top_k):
    options = {"temperature": 3, "top_k": top_k, "seed": 1, "max_tokens": 20}
    options["top_p"] = 0.9 if top_k else 1
    wanted = list(pyweb.generate(session, PROMPT, process_logits=lambda *_: None, **options))
    bytes_read.clear()
    assert list(pyweb.generate(session, PROMPT, **options)) == wanted
    assert len(bytes_read) == 20
    assert max(bytes_read) <= 16


def test_a_stream_tells_why_it_ended(session):
    second = greedy_tokens(decoder(), 2)[1]
    for options, reason in [
        ({"stop": second}, "stop"),
        ({"max_tokens": 2}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"context": 9}, "context"),
    ]:
        tokens = pyweb.generate(session, PROMPT, **options)
        list(tokens)
        assert tokens.finish_reason == reason
    tokens = pyweb.generate(session, PROMPT)
    next(tokens)
    assert tokens.finish_reason is None
    tokens.cancel()
    assert tokens.finish_reason == "cancelled"
