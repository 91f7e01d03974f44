"""What the tests of text, of the server and of speech share."""

import io
import time
import wave

import numpy as np

from tests.models.seeded import greedy_tokens

QUESTION = [{"role": "user", "content": "It's 12 o'clock, world!"}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 4}, "days": {"enum": [1, 7]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "time", "description": "Tells it."}},
]


def greedy_answer(llama, messages, count):
    """Returns the text that transformers answers with."""
    _, original, tokenizer = llama
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens = [*greedy_tokens(original, prompt, count), tokenizer.eos_token_id]
    return tokenizer.decode(tokens[: tokens.index(tokens[-1])], skip_special_tokens=True)


def saying(model, text):
    """Returns a hook under which a model says a text, as far as a grammar lets it."""
    script, lengths = [*model.tokenizer.encode(text), model.tokenizer.end_tokens[0]], []

    def hook(tokens, logits):
        lengths.append(len(tokens))
        logits[script[min(len(tokens) - lengths[0], len(script) - 1)]] += 1000

    return hook


def recording(seconds, seed=0):
    """Returns tones of changing pitch in noise, as samples and as a WAV file."""
    random, count = np.random.default_rng(seed), int(seconds * 16000)
    pitches = np.repeat(random.uniform(0.05, 2, count // 1000 + 1), 1000)[:count]
    whole = np.int16(9000 * np.sin(np.cumsum(pitches)) + random.normal(0, 30, count))
    with wave.open(saved := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(whole.tobytes())
    return whole / np.float32(32768), saved.getvalue()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
