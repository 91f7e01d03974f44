"""What the tests of text, of the server and of speech share."""

import io
import time
import wave

import gguf
import numpy as np
import transformers

from tests.models.seeded import greedy_tokens, saved, write_gguf
from tests.text.vocabularies import CHATML, byte_pairs, keys_of

CONTEXT = 1024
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


def write_llama(folder):
    """Saves a tiny model that can chat. Returns its folder, and transformers' two objects."""
    sizes = {"vocab_size": 608, "max_position_embeddings": CONTEXT, "num_hidden_layers": 1}
    original = saved(folder, "llama", sizes)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_pairs(), eos_token="<|im_end|>", chat_template=CHATML
    )
    tokenizer.save_pretrained(folder)
    return folder, original, tokenizer


def write_chat_gguf(path, original):
    def add_tokenizer(writer):
        for key, value in keys_of(byte_pairs(), "smollm").items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    return write_gguf(path, original, change=add_tokenizer)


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
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(whole.tobytes())
    return whole / np.float32(32768), content.getvalue()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
