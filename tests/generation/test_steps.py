"""What happens within a step, and around it: running ahead, LongRoPE, and bans."""

import json

import numpy as np
import onnx
import pytest
from pyweb.host.cli import main

import pyweb
from tests.decoders import (
    CONTEXT,
    PROMPT,
    decoder,
    empty_pasts,
    greedy_tokens,
    on_ort,
    step_feeds,
    write_folder,
)
from tests.graphs import session_of

LONG_FROM = 10


@pytest.fixture(scope="module")
def session():
    return session_of(decoder())


def without_a_cache(model, prompt, count, change=lambda tokens, logits: None):
    """Returns onnxruntime's greedy tokens, each from a run over the whole sequence."""
    oracle, tokens = on_ort(model), list(prompt)
    for _ in range(count):
        logits = oracle.run(["logits"], step_feeds(tokens, empty_pasts()))[0][0, -1]
        change(tokens, logits)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


def test_the_next_token_is_submitted_before_this_one_is_read(session, monkeypatch):
    gpu, events = session.device._gpu, []
    read, submit = gpu.read, gpu.submit_for_reading
    monkeypatch.setattr(gpu, "read", lambda *x: events.append("r") or read(*x))
    monkeypatch.setattr(gpu, "submit_for_reading", lambda *x: events.append("s") or submit(*x))
    assert list(pyweb.generate(session, PROMPT, max_tokens=5)) == greedy_tokens(decoder(), 5)
    assert "".join(events) == "sr" + "ssr" + "sr" + "sr" + "r"


@pytest.mark.parametrize("ending", ["stop", "cancel"])
def test_a_step_ahead_that_is_dropped_leaves_the_conversation_exact(session, ending):
    wanted, conversation = greedy_tokens(decoder(), 5), pyweb.Conversation()
    stop = {wanted[4]} - {*wanted[:4]} if ending == "stop" else ()
    tokens = pyweb.generate(session, PROMPT, stop=stop, conversation=conversation)
    assert [next(tokens) for _ in range(4)] == wanted[:4]
    assert ending == "cancel" or list(tokens) == []
    edited = [*PROMPT, *wanted[:4], 11, 12]
    resumed = pyweb.generate(session, edited, max_tokens=5, conversation=conversation)
    assert list(resumed) == greedy_tokens(decoder(), 5, edited)
    assert resumed.cached_tokens == len(PROMPT) + (4 if ending == "stop" else 3)


def with_long_rope():
    """Returns a decoder that picks its rotary tables by its length, as genai builds Phi-3."""
    model = decoder()
    arms = {}
    for arm, stride in [("then_branch", 3), ("else_branch", 1)]:
        tables = [x for x in model.graph.initializer if x.name in ("cos", "sin")]
        arrays = {f"{x.name} {arm}": onnx.numpy_helper.to_array(x)[::stride] for x in tables}
        outputs = [onnx.helper.make_tensor_value_info(x, 1, None) for x in arrays]
        nodes = [
            onnx.helper.make_node("Constant", [], [k], value=onnx.numpy_helper.from_array(x))
            for k, x in arrays.items()
        ]
        arms[arm] = onnx.helper.make_graph(nodes, arm, [], outputs)
    for table in tables:
        model.graph.initializer.remove(table)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(LONG_FROM), "limit"))
    first = next(i for i, x in enumerate(model.graph.node) if "cos" in x.input)
    model.graph.node.insert(first, onnx.helper.make_node("If", ["long"], ["cos", "sin"], **arms))
    model.graph.node.insert(first, onnx.helper.make_node("Greater", ["length", "limit"], ["long"]))
    return model


def test_long_rope_depends_on_no_chunk_batch_or_conversation():
    model, conversation = with_long_rope(), pyweb.Conversation()
    session, prompts = session_of(model), [PROMPT, PROMPT * 2, PROMPT[:2]]
    wanted = [without_a_cache(model, x, 8) for x in prompts]
    assert wanted[0] != greedy_tokens(model, 8)  # which keeps a stale cache
    assert pyweb.generate_batch(session, prompts, max_tokens=8, chunk=4).collect() == wanted
    for index in (2, 1, 0):
        tokens = pyweb.generate(session, prompts[index], max_tokens=8, conversation=conversation)
        assert list(tokens) == wanted[index]


def banning(name, value, stop):
    """Returns a function that applies one of transformers' rules, written the slow way."""

    def change(tokens, logits):
        for token in range(len(logits)):
            sequence, is_first = [*tokens, token], len(tokens) == len(PROMPT)
            if name == "no_repeat_ngram_size":
                grams = [tokens[i : i + value] for i in range(len(tokens))]
                is_banned = sequence[-value:] in grams
            elif name == "bad_words_ids":
                is_banned = any(sequence[-len(x) :] == x for x in value)
            elif name == "min_new_tokens":
                is_banned = token in stop and len(tokens) - len(PROMPT) < value
            else:
                is_banned = token in value and (is_first or name == "suppress_tokens")
            logits[token] = -np.inf if is_banned else logits[token]

    return change


def test_bans_on_the_gpu_and_on_the_host(session):
    plain = greedy_tokens(decoder(), 30)
    for name, value in [
        ("suppress_tokens", plain[2:5]),
        ("begin_suppress_tokens", plain[:3]),
        ("bad_words_ids", [plain[1:3], plain[6:7]]),
        ("no_repeat_ngram_size", 1),
        ("no_repeat_ngram_size", 2),
        ("min_new_tokens", 30),
    ]:
        stop = plain[3:4] if name == "min_new_tokens" else []
        wanted = without_a_cache(decoder(), PROMPT, 30, banning(name, value, stop))
        assert wanted != plain
        for hook in (None, lambda *_: None):
            options = {name: value, "stop": stop, "process_logits": hook, "max_tokens": 30}
            assert list(pyweb.generate(session, PROMPT, **options)) == wanted


def test_stop_takes_ids_in_any_collection_and_nothing_else(session):
    wanted = greedy_tokens(decoder(), 2)
    for stop in (np.array(wanted[1]), np.array([wanted[1:]]), iter(wanted[1:]), {wanted[1]}):
        assert list(pyweb.generate(session, PROMPT, stop=stop)) == wanted[:1]
    for stop in ("w3", ["w3"], 1.5, [-1]):
        with pytest.raises(pyweb.InputError, match="stop"):
            pyweb.generate(session, PROMPT, stop=stop)


def test_logits_that_are_not_finite_are_an_error(session):
    with pytest.raises(pyweb.Error, match="not finite"):
        next(pyweb.generate(session, PROMPT, suppress_tokens=range(CONTEXT)))


def test_a_batch_whose_caches_cannot_fit_is_refused_before_any_work():
    limited = [("WebGpuExecutionProvider", {"gpu_mem_limit": 10**6})]
    session = pyweb.InferenceSession(decoder(), providers=limited)
    with pytest.raises(pyweb.OutOfMemoryError, match="fewer or shorter prompts"):
        pyweb.generate_batch(session, [[1, 2, 3]] * 40, max_tokens=100)
    assert session.stats.dispatches == 0


def test_the_command_follows_the_generation_config(tmp_path, capsys):
    question, words = write_folder(tmp_path)
    config = {"begin_suppress_tokens": [int(words[0][1:])], "num_beams": 4}
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    assert main(["generate", str(tmp_path), question, "--max-tokens", "1"]) == 0
    change = banning("begin_suppress_tokens", config["begin_suppress_tokens"], [])
    printed = capsys.readouterr()
    assert printed.out.split() == [f"w{x}" for x in without_a_cache(decoder(), PROMPT, 1, change)]
    assert "num_beams" in printed.err
    assert main(["generate", str(tmp_path), question, "--raw", "--system", "w1"])
    assert "--system needs" in capsys.readouterr().err
