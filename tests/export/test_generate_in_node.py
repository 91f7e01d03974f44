"""An export's script generates: its draws, conversations, batches, LongRoPE and version 1."""

import pytest

import pyweb
from tests.decoders import PROMPT, decoder, greedy_tokens
from tests.export.exporting import export
from tests.generation.test_steps import with_long_rope, without_a_cache
from tests.graphs import session_of
from tests.released.test_exports import FOLDER, TOKENS

pytestmark = pytest.mark.xdist_group("generate in Node")
GENERATE = """async ([path, prompt, options, conversation]) => {
    const session = globalThis[path] ??= await pyweb.InferenceSession.create(path);
    if (conversation) options.conversation = globalThis.conversation ??= new pyweb.Conversation();
    const [stream, tokens, readbacks] = [session.generate(prompt, options), [], []];
    const before = session.stats.readbacks;
    for await (const token of stream) {
        tokens.push(token);
        readbacks.push(session.stats.readbacks - before);
    }
    return { tokens, readbacks, cached: stream.cachedTokens };
}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(export(decoder(bits=4), tmp_path_factory.mktemp("decoder"), past=(0, 400)))


def test_a_version_1_export_generates(node):
    path = str(FOLDER / "model.json")
    for name, options in [("greedy", {}), ("sampled", {"temperature": 1.5, "topK": 20, "seed": 1})]:
        found = node.evaluate(GENERATE, [path, TOKENS["prompt"], {"maxTokens": 12, **options}])
        assert found["tokens"] == TOKENS[name]


def test_steps_run_ahead_and_a_long_sequence_is_read_again(node, tmp_path):
    model, prompt = with_long_rope(), PROMPT[:4]
    path = str(export(model, tmp_path, batch=(1, 1), new=(1, 16), past=(0, 24)))
    wanted = without_a_cache(model, prompt, 12)
    stopped = node.evaluate(GENERATE, [path, prompt, {"stop": wanted[3:4]}, True])
    assert stopped == {"tokens": wanted[:3], "readbacks": [1, 3, 4], "cached": 0}
    resumed = node.evaluate(GENERATE, [path, prompt + wanted[:4], {"maxTokens": 8}, True])
    assert (resumed["tokens"], resumed["cached"]) == (wanted[4:], 7)


def test_generate_gives_pythons_tokens_greedy_and_with_a_seed(node, path):
    script = """async ([path, prompt, options]) => {
        const session = await pyweb.InferenceSession.create(path);
        return collect(session.generate(prompt, { maxTokens: 6, ...options }));
    }"""
    for prompt in (PROMPT, PROMPT * 18, PROMPT * 40):
        wanted = greedy_tokens(decoder(bits=4), 6, prompt)
        assert node.evaluate(script, [path, prompt, {}]) == wanted
    session = session_of(decoder(bits=4))
    for top_k, top_p, seed in [(0, 1, 0), (9, 1, 7), (0, 0.8, 2**40 + 5)]:
        options = {"temperature": 1.5, "top_k": top_k, "top_p": top_p, "seed": seed}
        wanted = list(pyweb.generate(session, PROMPT, max_tokens=6, **options))
        options = {"temperature": 1.5, "topK": top_k, "topP": top_p, "seed": seed}
        assert node.evaluate(script, [path, PROMPT, options]) == wanted


def test_conversations_batches_penalties_and_hooks(node, path):
    script = """async ([path, prompt]) => {
        const session = await pyweb.InferenceSession.create(path);
        const conversation = new pyweb.Conversation();
        async function answer(tokens, options) {
            const stream = session.generate(tokens, { maxTokens: 4, ...options });
            return [await collect(stream), stream.cachedTokens, stream.finishReason];
        }
        const first = await answer(prompt, { conversation });
        const batch = session.generateBatch([prompt, prompt.slice(3)], { maxTokens: 2 });
        const processLogits = (tokens, logits) => void (logits[tokens.at(-1) + 1] = 1e4);
        return [
            first,
            await answer([...prompt, ...first[0], 7], { conversation }),
            await answer(prompt.with(3, 9), { conversation, context: 8 }),
            await answer(prompt, { repetitionPenalty: 9 }),
            await answer([4], { processLogits, stop: [7] }),
            [await collect(batch), batch.finishReasons],
        ];
    }"""
    model, edited = decoder(bits=4), [*PROMPT[:3], 9, *PROMPT[4:]]
    first, other = greedy_tokens(model, 4), greedy_tokens(model, 2, PROMPT[3:])
    penalized = pyweb.generate(session_of(model), PROMPT, repetition_penalty=9, max_tokens=4)
    assert node.evaluate(script, [path, PROMPT]) == [
        [first, 0, "maxTokens"],
        [greedy_tokens(model, 4, [*PROMPT, *first, 7]), 10, "maxTokens"],
        [greedy_tokens(model, 2, edited), 3, "context"],
        [list(penalized), 0, "maxTokens"],
        [[5, 6], 0, "stop"],
        [[[0, first[0]], [1, other[0]], [0, first[1]], [1, other[1]]], ["maxTokens"] * 2],
    ]
