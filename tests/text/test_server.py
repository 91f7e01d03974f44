"""`pyweb serve --model`, through OpenAI's own client."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import jsonschema
import openai
import pytest
from pyweb.host.cli import main
from pyweb.host.server.api import Served, serving
from pyweb.host.server.gate import Policy

from tests.text.helpers import QUESTION, SCHEMA, TOOLS, eventually, greedy_answer, recording

KEY, SITE = "the key", "https://allowed.example"
ASKING = {"model": "tiny", "messages": QUESTION, "temperature": 0}
ENDLESS = ASKING | {"logit_bias": {"70": 100}}


@contextlib.contextmanager
def client_of(served, **policy):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving(served, Policy(key=KEY, **policy), listener) as url,
        openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(model, speech_model):
    served = [Served(["tiny"], model), Served(["ears"], speech_model)]
    with client_of(served, origins=[SITE], hosts=["Named.example"]) as client:
        yield client


def send(client, path="chat/completions", method="POST", headers=None, **options):
    headers = {"Authorization": f"Bearer {KEY}", **(headers or {})}
    url = f"{client.base_url}{path}"
    return httpx2.request(method, url, headers=headers, trust_env=False, timeout=300, **options)


def test_a_chat_whole_and_streamed(client, llama):
    assert [x.id for x in client.models.list()] == ["tiny", "ears"]
    assert client.models.retrieve("ears").id == "ears"
    whole = client.chat.completions.create(**ASKING, max_completion_tokens=8)
    (choice,), usage = whole.choices, whole.usage
    text = greedy_answer(llama, QUESTION, 8)
    assert (choice.message.content, choice.finish_reason) == (text, "length")
    prompt = llama[2].apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    assert (usage.prompt_tokens, usage.total_tokens) == (len(prompt), len(prompt) + 8)
    *chunks, last = client.chat.completions.create(
        **ASKING, max_tokens=8, stop=text[-3:], stream=True, stream_options={"include_usage": True}
    )
    assert "".join(x.choices[0].delta.content or "" for x in chunks) == text.split(text[-3:])[0]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.prompt_tokens_details.cached_tokens == len(prompt) - 1


def test_completions_with_biases_and_penalties(client, model):
    asking = {"model": "tiny", "prompt": ["Hello,"], "temperature": 0}
    wanted = model.complete("Hello,", max_tokens=16).read()
    assert client.completions.create(**asking).choices[0].text == wanted
    chunks = client.completions.create(**asking, stream=True)
    assert "".join(x.choices[0].text for x in chunks) == wanted
    asking["logit_bias"] = {model.tokenizer.token_id(x): 100 for x in "ab"}
    text = client.completions.create(**asking, frequency_penalty=2).choices[0].text
    assert len(text) == 16
    assert 6 <= text.count("a") == 16 - text.count("b") <= 10


def test_json_and_tools(client):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA, "strict": True}}
    answer = client.chat.completions.create(**ASKING, response_format=form)
    jsonschema.validate(json.loads(answer.choices[0].message.content), SCHEMA)
    asking = ASKING | {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False}
    (choice,) = client.chat.completions.create(**asking).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    deltas = [x.choices[0].delta for x in client.chat.completions.create(**asking, stream=True)]
    (streamed,) = (x for delta in deltas for x in delta.tool_calls or ())
    assert streamed.function.arguments == call.function.arguments
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sunny."}
    asking = ASKING | {"messages": [*QUESTION, choice.message, result], "max_tokens": 1}
    assert client.chat.completions.create(**asking).usage.prompt_tokens > 100


def test_transcriptions(client, speech_model):
    asking = {"model": "ears", "file": ("talk.wav", recording(1.5)[1])}
    transcript, create = (
        speech_model.transcribe(asking["file"][1]),
        client.audio.transcriptions.create,
    )
    assert create(**asking).text == transcript.read()
    verbose = create(**asking, response_format="verbose_json", timestamp_granularities=["segment"])
    assert [(x.start, x.end, x.text) for x in verbose.segments] == transcript.segments
    assert create(**asking, response_format="vtt").startswith("WEBVTT\n\n00:00:00.")
    for bad in {"timestamp_granularities": ["word", "segment"]}, {"prompt": "x"}, {"file": b"x"}:
        with pytest.raises(openai.BadRequestError):
            create(**asking | bad)


@pytest.mark.parametrize(
    ("given", "status", "fields"),
    [
        ({"n": 2}, 400, {"param": "n"}),
        ({"logprobs": True}, 400, {"param": "logprobs"}),
        ({"reasoning_effort": "low"}, 400, {"code": "unsupported_parameter"}),
        ({"temperature": "1"}, 400, {"param": "temperature"}),
        ({"logit_bias": {"99999": 1}}, 400, {}),
        (
            {"messages": [{"role": "user", "content": "é" * 9999}]},
            400,
            {"code": "context_length_exceeded"},
        ),
        ({"model": "ears"}, 404, {"code": "model_not_found"}),
        ({"extra_headers": {"Authorization": "Bearer no"}}, 401, {"code": "invalid_api_key"}),
    ],
)
def test_what_cannot_be_done_is_refused(client, given, status, fields):
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**ASKING | given)
    assert (caught.value.status_code, caught.value.type) == (status, "invalid_request_error")
    assert {name: getattr(caught.value, name) for name in fields} == fields


def test_bodies_that_are_no_request(client):
    large = b" " * (4 * 2**20 + 1)
    for status, options in [
        (400, {"content": b"{"}),
        (400, {"content": b"[" * 10**5}),
        (400, {"content": b'{"\\ud800": 1, "messages": [{"role": "user", "content": "\\ud800"}]}'}),
        (413, {"content": large}),
        (413, {"content": iter([large])}),  # which states no length
        (404, {"path": "embeddings"}),
        (405, {"method": "GET"}),
    ]:
        response = send(client, **options)
        assert (response.status_code, list(response.json())) == (status, ["error"])


def test_other_hosts_and_origins_are_refused(client):
    for status, name, values in [
        (200, "Host", ["localhost:1", "[::1]:80", "[::1]", "named.example"]),
        (403, "Host", ["other.example", "localhost.other.example", "192.0.2.1:80"]),
        (403, "Origin", ["https://other.example", "null", "http://localhost:3000"]),
    ]:
        for value in values:
            assert send(client, "models", "GET", {name: value}).status_code == status
    allowed = send(client, "models", "GET", {"Origin": SITE})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, SITE)


def test_concurrent_requests_get_their_own_answers(client, model):
    def ask(text):
        asking = ASKING | {"messages": [{"role": "user", "content": text}], "max_tokens": 12}
        return client.chat.completions.create(**asking).choices[0].message.content

    texts = ["one", "and two", "3", "world", "café", "six, which waits"]
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(ask, texts)) == [model.chat(x, max_tokens=12).read() for x in texts]


@pytest.mark.parametrize("stream", [True, False])
def test_the_queue_is_capped_and_a_client_that_leaves_frees_its_cache(model, stream):
    with client_of([Served(["tiny"], model)], parallel=1, queue=0) as client:
        body = json.dumps(ENDLESS | {"stream": stream})
        head = (
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        )
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(f"{head}\r\nAuthorization: Bearer {KEY}\r\n\r\n{body}".encode())
            eventually(lambda: any(x.answer and not x.finish_reason for x in model._streams.rows))
            (row,) = model._streams.rows
            with pytest.raises(openai.RateLimitError):
                client.chat.completions.create(**ASKING)
        eventually(lambda: not row.cache.is_alive)
        assert row.finish_reason == "cancelled"
        eventually(lambda: send(client, json=ASKING | {"max_tokens": 1}).status_code == 200)


def test_the_command_listens_on_loopback_until_ctrl_c(llama, capsys):
    command = "serve", "--model", llama[0], "--port", "0", "--device", "cpu"
    with subprocess.Popen(
        [sys.executable, "-m", "pyweb.host", *command],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            (url,) = re.findall(r"llama at (http://127\.0\.0\.1:\S+)", process.stdout.readline())
            with openai.OpenAI(base_url=url, api_key="unused") as client:
                answer = client.chat.completions.create(**ASKING | {"model": "llama"}, max_tokens=3)
            assert answer.choices[0].message.content == greedy_answer(llama, QUESTION, 3)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert main(["serve", str(llama[0]), "--api-key", "x"]) == 1
    assert "--api-key needs --model" in capsys.readouterr().err
