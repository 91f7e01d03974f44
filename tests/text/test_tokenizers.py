"""Tokenizers and chat templates, against tokenizers, SentencePiece and transformers."""

import json

import pytest
import transformers

import pyweb
from pyweb._waiting import block
from pyweb.sources.locate import source_of
from pyweb.text.files import Files, read_files
from pyweb.text.gguf import tokenizer_files
from pyweb.text.tokenizer import Detokenizer, Tokenizer
from tests.text.vocabularies import RULES, byte_pairs, keys_of, mixed_texts, sentence_pieces


def of_keys(keys):
    return Tokenizer(Files(tokenizer_files(keys, "the model")))


def of_folder(folder):
    return Tokenizer(block(read_files(source_of(folder / "tokenizer.json", None), {})))


def streamed(tokenizer, tokens, continues=False):
    stream = Detokenizer(tokenizer, continues=continues)
    return "".join(map(stream.add, tokens)) + stream.rest()


@pytest.mark.parametrize("rule", RULES)
def test_a_ggufs_byte_pairs_are_the_originals(rule):
    original = byte_pairs(rule)
    ours = of_keys(keys_of(original, rule))
    for text in mixed_texts():
        tokens = original.encode(text).ids
        assert ours.encode(text) == tokens
        assert ours.decode(tokens) == streamed(ours, tokens) == original.decode(tokens)
    assert set(ours.end_tokens) == {0, 2}


@pytest.mark.parametrize("adds_space", [True, False])
def test_a_ggufs_sentence_pieces_are_the_originals(adds_space):
    original, keys = sentence_pieces(adds_space)
    ours = of_keys(keys)
    for text in mixed_texts():
        tokens = original.encode(text, add_bos=True)
        assert ours.encode(text) == tokens
        assert ours.decode(tokens) == streamed(ours, tokens) == text
    assert streamed(ours, ours.encode("word"), continues=True) == " " * adds_space + "word"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("pre", "deepseek-v3", "tokenizer.ggml.pre 'deepseek-v3'"),
        ("model", "bert", "tokenizer.ggml.model 'bert'"),
        ("tokens", 3, "no list of str as tokenizer.ggml.tokens"),
        ("token_type", [1], "but 1 types"),
        ("merges", ["not there"], "damaged"),
    ],
)
def test_an_unknown_or_damaged_tokenizer_is_refused(key, value, message):
    with pytest.raises(pyweb.Error, match=message):
        of_keys(keys_of(byte_pairs(), "smollm") | {f"tokenizer.ggml.{key}": value})


# It has the constructs that published templates use.
TEMPLATE = """\
{{- bos_token }}
{%- set state = namespace(last=-1, seen=false) %}
{%- for m in messages[::-1] %}
    {%- if not state.seen and m.role == 'user' and m.content is string %}
        {%- set state.last = messages|length - 1 - loop.index0 %}{% set state.seen = true %}
    {%- endif %}
{%- endfor %}
{% if tools is not none and not enable_thinking is defined %}
    {% for tool in tools %}
{{ tool | tojson }} {{ tool.function | tojson(indent=2) }} {{ tool.function.parameters }}
        {% for name, x in tool.function.items() if name != 'name' %}{{ name + ': ' }}{% endfor %}
        {% for name, x in tool | items %}{{ x is mapping }} {{ x is iterable }}{% endfor %}
    {% endfor %}
{% endif %}
{{ state.last }} {{ state.seen }} {{ none }} {{ missing }} {{ 7 // 2 }} {{ 1 / 2 }} {{ [1, 'a'] }}
{{ {'a': [1, none, 'é<']} | tojson }} {{ messages[1:2] | tojson }} {{ 'a' | tojson }}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='role') | join(',') }}
{% for m in messages %}
    {% if m['role'] == 'system' %}{% continue %}{% endif %}
    {% if 'tool_calls' in m %}{{ m.tool_calls[0].function | tojson }}{% break %}{% endif %}
    {% generation %}
{{ m.content.split('</think>')[-1].lstrip('\\n') | trim }} {{ m.content.startswith('a') }}
    {% endgeneration %}
{{- m.role.title() ~ loop.last ~ m.get('name', '') + m.content[:3] + eos_token }}
{% endfor %}
{{ 'go' if add_generation_prompt }}{{ strftime_now('%Y') }}
"""
TOOLS = [
    {"type": "function", "function": {"name": "z", "parameters": {"b": "<é>", "a": [True, 1.5]}}}
]


def test_a_folders_tokenizer_and_template_are_transformers(tmp_path):
    original = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_pairs(), bos_token="<|endoftext|>", eos_token="<|im_end|>"
    )
    original.chat_template = TEMPLATE
    original.backend_tokenizer.enable_truncation(4)  # which a file keeps from its last use
    original.save_pretrained(tmp_path)
    windows = TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "chat_template.jinja").write_bytes(windows)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 2]}))
    ours = of_folder(tmp_path)
    assert ours.end_tokens == (2, 7)
    call = {"function": {"name": "z", "arguments": {"y": 1, "x": "'"}}}
    for text in mixed_texts(10):
        assert ours.encode(text) == original.encode(text)
        roles = "system", "user", "assistant", "user"
        messages = [{"role": role, "content": f"a</think>\n{text}"} for role in roles]
        messages.append({"role": "assistant", "tool_calls": [call]})
        for tools in (None, TOOLS):
            options = {"tools": tools, "add_generation_prompt": bool(tools)}
            wanted = original.apply_chat_template(messages, tokenize=False, **options)
            assert ours.render(messages, **options) == wanted


@pytest.mark.parametrize(
    "template",
    [
        "{{ raise_exception.__globals__['json'].codecs.open('tokenizer.json').read() }}",
        "{{ messages.__class__.__base__.__subclasses__() }}",
        "{{ '{0.__globals__}'.format(raise_exception).index('json') }}",
        "{% include 'pyproject.toml' %}",
        "{% for a in range(9999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% if %}",
    ],
)
def test_a_template_reaches_nothing_and_ends(template):
    tokenizer = of_keys(keys_of(byte_pairs(), "smollm", template))
    with pytest.raises(pyweb.ModelError, match="chat template fails"):
        tokenizer.render([{"role": "user", "content": "hi"}])


def test_a_template_may_refuse_messages_but_cannot_change_them():
    template = "{{ messages.pop().content }}{{ raise_exception('No system!') }}"
    messages = [{"role": "system", "content": "hi"}]
    with pytest.raises(pyweb.InputError, match="refuses these messages: No system!"):
        of_keys(keys_of(byte_pairs(), "smollm", template)).render(messages)
    assert len(messages) == 1


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "rule"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")],
)
def test_published_tokenizers(name, rule):
    original = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    by_name = Tokenizer(block(read_files(source_of(f"hf:{name}", None), {})))
    for ours in (by_name, of_keys(keys_of(original.backend_tokenizer, rule))):
        for text in mixed_texts():
            assert ours.encode(text) == original.encode(text)
