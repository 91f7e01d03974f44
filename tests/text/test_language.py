"""`LanguageModel`, `pyweb chat` and `pyweb generate`, against transformers."""

import asyncio
import io
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from pyweb.host.cli import main

import pyweb
from pyweb.generation.stepper import Stepper
from pyweb.text.files import Files
from pyweb.text.gguf import tokenizer_files
from pyweb.text.stops import StopFinder
from pyweb.text.tokenizer import Tokenizer
from pyweb.text.tools import CallFormat, call_format
from tests.models.seeded import greedy_tokens
from tests.text.helpers import (
    CONTEXT,
    QUESTION,
    SCHEMA,
    TOOLS,
    eventually,
    greedy_answer,
    saying,
    write_chat_gguf,
)
from tests.text.vocabularies import byte_pairs, keys_of


@pytest.fixture
def batch_sizes(monkeypatch):
    """The rows of each step."""
    sizes, submit = [], Stepper.submit

    def counting(self, cache, *arguments):
        sizes.append(len(cache.lengths))
        return submit(self, cache, *arguments)

    monkeypatch.setattr(Stepper, "submit", counting)
    return sizes


def test_a_chat_is_transformers_and_keeps_its_cache(model, llama):
    model.clear()
    first = model.chat(QUESTION, max_tokens=8)
    assert "".join(first) == first.text == greedy_answer(llama, QUESTION, 8)
    assert (first.finish_reason, first.answer_tokens, first.cached_tokens) == ("max_tokens", 8, 0)
    longer = [*QUESTION, {"role": "assistant", "content": first.text}, *QUESTION]
    second = model.chat(longer, max_tokens=8)
    assert second.read() == greedy_answer(llama, longer, 8)
    assert second.cached_tokens >= first.prompt_tokens


def test_a_text_is_continued_up_to_a_stop_string(model, llama):
    _, original, tokenizer = llama
    tokens = greedy_tokens(original, tokenizer.encode("Hello,"), 12)
    whole = model.complete("Hello,", max_tokens=12).read()
    assert whole == tokenizer.decode(tokens, skip_special_tokens=True)
    stop = whole[len(whole) // 2 :][:5]
    answer = model.complete("Hello,", max_tokens=12, stop=["never said", stop])
    assert (answer.read(), answer.finish_reason) == (whole[: whole.index(stop)], "stop")


def test_stop_strings_are_found_across_any_pieces():
    chance = random.Random(0)
    for _ in range(500):
        stop, *pieces = ("".join(chance.choices("ab", k=chance.randint(1, 4))) for _ in range(6))
        finder = StopFinder([stop])
        assert "".join(map(finder.add, pieces)) + finder.rest() == "".join(pieces).split(stop)[0]


def test_an_answer_may_fill_the_context(model):
    answer = model.complete([7] * (CONTEXT - 3), min_new_tokens=9)
    answer.read()
    assert (answer.answer_tokens, answer.finish_reason) == (4, "context")


def test_answers_follow_a_schema(model):
    for seed in range(2):
        answer = model.chat(QUESTION, json_schema=SCHEMA, temperature=1, seed=seed)
        jsonschema.validate(json.loads(answer.read()), SCHEMA)
        assert answer.finish_reason == "stop"


def test_a_model_calls_tools_when_it_chooses_or_must(model):
    call = (
        '<tool_call>\n{"name": "weather", "arguments": {"city": "}\\"é", "days": 7}}\n</tool_call>'
    )
    other = '<tool_call>\n{"name": "time", "arguments": {}}\n</tool_call>'
    calls = [("weather", {"city": '}"é', "days": 7}), ("time", {})]
    for said, options, text, wanted in [
        (f"a <tool{call}\n{other}", {}, "a <tool", calls),
        (f"{call}\n{other}", {"parallel_tool_calls": False}, "", calls[:1]),
        (other, {"json_schema": SCHEMA}, "", calls[1:]),
        ("7", {"json_schema": {"const": 7}}, "7", []),
        ("no <tool", {}, "no <tool", []),
        (other, {"tool_choice": "none"}, other, []),
        (other, {"max_tokens": 1}, "<tool_call>", []),
        ("no", {"tool_choice": TOOLS[1], "parallel_tool_calls": False}, "", calls[1:]),
    ]:
        answer = model.chat("Hi", tools=TOOLS, process_logits=saying(model, said), **options)
        assert (answer.read(), answer.tool_calls) == (text, wanted)


def test_calls_without_tags(model, monkeypatch):
    monkeypatch.setattr(model, "_call_format", CallFormat(True, False, "parameters"))
    hook = saying(model, '{"name": "time", "parameters": {}}')
    answer = model.chat("Hi", tools=TOOLS, process_logits=hook)
    assert (answer.read(), answer.tool_calls) == ("", [("time", {})])


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        ("<tool_call>\n{{ c | tojson }}\n</tool_call>", CallFormat(True, True, "arguments")),
        (
            '\n\n\n{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}',
            CallFormat(True, False, "parameters"),
        ),
        ("<function={{ c.name }}>", CallFormat()),
    ],
)
def test_a_templates_own_form_of_calls_is_found(call, wanted):
    template = "{{ tools | tojson }}{% set c = messages[-1].tool_calls[0].function %}" + call
    keys = keys_of(byte_pairs(), "smollm", template)
    assert call_format(Tokenizer(Files(tokenizer_files(keys, "")))) == wanted


def test_answers_share_steps_and_stay_as_they_are_alone(model, batch_sizes):
    requests = [
        ("one", {"max_tokens": 9}),
        ("the second is longer", {"max_tokens": 14, "temperature": 1, "seed": 1}),
        ("3", {"max_tokens": 5, "json_schema": SCHEMA}),
        ("four", {"max_tokens": 12}),
    ]
    alone = [model.chat(text, **options).read() for text, options in requests]
    batch_sizes.clear()
    answers = [model.chat(text, **options) for text, options in requests[:3]]
    next(answers[1]), next(answers[1])
    answers.append(model.chat(requests[3][0], **requests[3][1]))  # it joins later
    with ThreadPoolExecutor(2) as threads:
        reading = threads.map(pyweb.Answer.read, answers[:2])

        async def read_the_others():
            return await asyncio.gather(*(x.read_async() for x in answers[2:]))

        assert [*asyncio.run(read_the_others()), *reading] == [*alone[2:], *alone[:2]]
    assert len(batch_sizes) <= 20
    assert max(batch_sizes) >= 3
    again = model.chat(requests[1][0], **requests[1][1])  # whose cache may have left a batch
    assert again.read() == alone[1]


@pytest.mark.parametrize("refused", ["shared", "streams"])
def test_answers_without_room_wait_or_part(model, monkeypatch, batch_sizes, refused):
    def check(engine, layout, positions, **options):
        if len(positions) > 1 and (refused == "shared" or len(batch_sizes) > 5):
            raise pyweb.OutOfMemoryError

    alone = [model.complete(text, max_tokens=9).read() for text in ("one", "and two")]
    monkeypatch.setattr(f"pyweb.generation.{refused}.check_caches_fit", check)
    batch_sizes.clear()
    answers = [model.complete(text, max_tokens=9) for text in ("one", "and two")]
    assert [x.read() for x in reversed(answers)] == alone[::-1]
    assert (max(batch_sizes), batch_sizes[-1]) == (1 if refused == "shared" else 2, 1)


def test_one_answers_failure_or_end_spares_the_others(model):
    def failing(tokens, logits):
        if len(tokens) > 3:
            raise ZeroDivisionError

    wanted = model.complete("good", max_tokens=8).read()
    good, bad = model.complete("good", max_tokens=8), model.complete([5], process_logits=failing)
    beyond, left = model.complete([10**6]), model.complete("left")
    next(left)
    left.cancel()
    assert good.read() == wanted
    for answer, error in (bad, ZeroDivisionError), (beyond, pyweb.Error):
        with pytest.raises(error):
            answer.read()
        assert answer.finish_reason == "error"
    assert (list(left), left.finish_reason) == ([], "cancelled")
    eventually(lambda: not left._row.cache.is_alive)


@pytest.mark.parametrize(
    ("messages", "options", "problem"),
    [
        ([], {}, "at least one message"),
        ([{"role": "user"}], {}, "must have text"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "only text"),
        ("\ud800", {}, "Unicode"),
        ("é" * 9999, {}, "context is 1024"),
        ("Hi", {"stop": [2]}, "stop must be a string"),
        ("Hi", {"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ("Hi", {"tools": [{"name": "x"}]}, "tools must be"),
        ("Hi", {"tool_choice": "required"}, "tool_choice"),
    ],
    ids=range(9),
)
def test_bad_requests_are_refused_at_once(model, messages, options, problem):
    with pytest.raises(pyweb.InputError, match=problem):
        model.chat(messages, **options)


def test_generate_takes_a_gguf_without_pytorch(llama, tmp_path):
    path = write_chat_gguf(tmp_path / "model.gguf", llama[1])
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, jinja2=None)\n"
        "from pyweb.host.cli import main; sys.exit(main())"
    )
    command = "generate", path, QUESTION[0]["content"], "--max-tokens=6", "--device=cpu"
    printed = subprocess.check_output([sys.executable, "-c", script, *command])
    assert printed.decode() == greedy_answer(llama, QUESTION, 6) + "\n"


def test_chat_keeps_a_history_and_ctrl_c_stops_only_the_answer(llama, monkeypatch, capsys):
    asked, chat, submit, steps = [], pyweb.LanguageModel.chat, Stepper.submit, []

    def noting(self, messages, **options):
        asked.append([x["content"] for x in messages])
        return chat(self, messages, **options)

    def interrupted(*arguments):
        steps.append(None)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return submit(*arguments)

    monkeypatch.setattr(pyweb.LanguageModel, "chat", noting)
    monkeypatch.setattr(Stepper, "submit", interrupted)
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\n\ntwo\n/clear\nthree\n"))
    assert main(["chat", str(llama[0]), "--max-tokens=9", "--system=S", "--device=cpu"]) == 0
    assert asked == [["S", "one"], ["S", "one", stopped := asked[1][2], "two"], ["S", "three"]]
    roles = "system", "user", "assistant", "user"
    chats = [[{"role": r, "content": x} for r, x in zip(roles, c, strict=False)] for c in asked]
    whole, *later = (greedy_answer(llama, messages, 9) for messages in chats)
    assert whole.startswith(stopped)
    assert whole != stopped
    assert capsys.readouterr().out == "\n".join([stopped, *later, ""])
