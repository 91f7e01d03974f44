"""`generate` in the npm package. An export's is in test_export.py."""

import pytest

import pyweb
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.encoder_decoders import SOURCE, START, decoder_of_embeddings, files, on_onnxruntime
from tests.graphs import session_of

pytestmark = pytest.mark.xdist_group("npm")


def test_tokens_stream_and_can_be_stopped(app_page):
    script = """async prompt => {
        const session = await pyweb.InferenceSession.create("decoder.onnx");
        const all = await Array.fromAsync(session.generate(prompt, { maxTokens: 8 }));
        const [controller, some] = [new AbortController(), []];
        const stream = session.generate(prompt, { signal: controller.signal });
        for await (const token of stream) if (some.push(token) == 2) controller.abort();
        const refused = await session.generate([]).next().catch(error => error.name);
        return [all, some, stream.finishReason, refused];
    }"""
    wanted = greedy_tokens(decoder(bits=4), 8)
    assert app_page.evaluate(script, PROMPT) == [wanted, wanted[:2], "cancelled", "InputError"]


def test_candidates_from_the_gpu_give_pythons_tokens(app_page):
    script = """async prompt => {
        const session = await pyweb.InferenceSession.create("decoder.onnx");
        const options = { temperature: 2, topK: 5, seed: 4, repetitionPenalty: 1.5, maxTokens: 12 };
        const sizes = [], { mapAsync } = GPUBuffer.prototype;
        GPUBuffer.prototype.mapAsync = function (mode, offset, size) {
            return sizes.push(size), mapAsync.call(this, mode, offset, size);
        };
        const tokens = await Array.fromAsync(session.generate(prompt, options));
        GPUBuffer.prototype.mapAsync = mapAsync;
        return [tokens, Math.max(...sizes)];
    }"""
    options = {"temperature": 2, "top_k": 5, "seed": 4, "repetition_penalty": 1.5, "max_tokens": 12}
    tokens, most_read = app_page.evaluate(script, PROMPT[:1])
    assert tokens == list(pyweb.generate(session_of(decoder(bits=4)), PROMPT[:1], **options))
    assert most_read <= 5 * 8 + 8


def test_merged_and_split_encoder_decoders(app_page):
    script = """async ([source, start, names]) => {
        const open = (name) => pyweb.InferenceSession.create(`${name}.onnx`);
        const [encoder, first, withPast, merged] = await Promise.all(names.map(open));
        const feeds = { input_ids: new pyweb.Tensor("int64", source, [1, source.length]) };
        const options = { encoder, feeds, maxTokens: 9 };
        return [
            await Array.fromAsync(merged.generate(start, options)),
            await Array.fromAsync(first.generate(start, { ...options, withPast })),
            await caught(() => withPast.generate(start, options).next()),
            await caught(() => merged.generate(start).next()),
        ];
    }"""
    *tokens, later, lacking = app_page.evaluate(script, [SOURCE, START, list(files())])
    assert tokens == [on_onnxruntime(9)] * 2
    assert later.startswith("InputError: this decoder cannot take the first step")
    assert lacking.startswith("InputError: generate needs [encoder_hidden_states]")


def test_embeddings_stand_for_a_prompt(app_page):
    script = """async (row) => {
        const open = (name) => pyweb.InferenceSession.create(`${name}.onnx`);
        const [session, embedder] = [await open("embedded"), await open("embedder")];
        const feeds = { inputs_embeds: new pyweb.Tensor("float32", row, [1, 1, row.length]) };
        return Array.fromAsync(session.generate([], { feeds, embedder, maxTokens: 6 }));
    }"""
    *_, table = decoder_of_embeddings()
    assert app_page.evaluate(script, table[5].tolist()) == greedy_tokens(decoder(), 6, [5])
