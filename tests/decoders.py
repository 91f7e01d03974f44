"""Tiny seeded language models, in onnxruntime-genai's layout and in Optimum's."""

import json
from itertools import islice

import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.graphs import ints, model_of, noise
from tests.kernel_cases import block_weights

WORDS, WIDTH, HEADS, SHARED, DEPTH, LAYERS, CONTEXT = 96, 64, 4, 2, 16, 2, 700
PASTS = [f"past_key_values.{i}.{x}" for i in range(LAYERS) for x in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]
PROMPT = [5, 17, 3, 88, 41, 2, 60]
# The layout "masked" reads its mask, as a model must for prompts that are padded on the left.
MASKED = """sizes = Shape(input_ids) new = Gather(sizes, unit) past = Sub(length, new)
    places = Range(past, length, unit) query = Unsqueeze(places, one)
    causal = LessOrEqual(key, query) flat = Unsqueeze(attention_mask, one)
    wide = Unsqueeze(flat, one) real = Greater(wide, none) seen = And(causal, real)"""


class _Text:
    def __init__(self, bits):
        self.bits, self.lines, self.constants = bits, [], {}

    def __call__(self, text, *constants):
        """Each `{}` in a node's text is a constant. Returns the name of its result."""
        names = [f"c{len(self.constants) + i}" for i in range(len(constants))]
        self.constants |= zip(names, constants, strict=True)
        self.lines.append(f"t{len(self.lines)} = {text.format(*names)}")
        return f"t{len(self.lines) - 1}"

    def linear(self, x, depth, width):
        seed = len(self.lines)
        if not self.bits:
            return self(f"MatMul({x}, {{}})", noise(depth, width, seed=seed) / depth**0.5)
        attributes, arrays = block_weights(depth, width, self.bits, seed=seed)
        return self(f"com.microsoft.MatMulNBits {attributes} ({x}, {{}}, {{}})", *arrays)

    def norm(self, x):
        gain = 1 + noise(WIDTH, seed=len(self.lines)) / 9
        return self(f"SimplifiedLayerNormalization({x}, {{}})", gain)


def _grouped(g, q, k, v, layer):
    angles = np.arange(CONTEXT)[:, None] * 100.0 ** -np.linspace(0, 1, DEPTH // 2)
    g.constants |= {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    pasts, presents = ('"{}", "{}"'.format(*x[2 * layer :]) for x in (PASTS, PRESENTS))
    g.lines.append(
        f"a{layer}, {presents} = com.microsoft.GroupQueryAttention"
        f" <num_heads = {HEADS}, kv_num_heads = {SHARED}, do_rotary = 1>"
        f" ({q}, {k}, {v}, {pasts}, last, total, cos, sin)"
    )
    return f"a{layer}"


def _spelled_out(g, q, k, v, layer):
    q, k, v = (g(f"Reshape({x}, {{}})", ints(0, 0, -1, DEPTH)) for x in (q, k, v))
    q, k, v = (g(f"Transpose <perm = [0, 2, 1, 3]> ({x})") for x in (q, k, v))
    whole = []
    for x, past, present in zip((k, v), PASTS[2 * layer :], PRESENTS[2 * layer :], strict=False):
        g.lines.append(f'"{present}" = Concat <axis = 2> ("{past}", {x})')
        x = g(f'Unsqueeze("{present}", {{}})', ints(2))
        x = g(f"Expand({x}, {{}})", ints(1, 1, HEADS // SHARED, 1, 1))
        whole.append(g(f"Reshape({x}, {{}})", ints(0, HEADS, -1, DEPTH)))
    scores = g(f"MatMul({q}, {g(f'Transpose <perm = [0, 1, 3, 2]> ({whole[0]})')})")
    scores = g(f"Mul({scores}, {{}})", np.float32(DEPTH**-0.5))
    weights = g(f"Softmax({g(f'Add({scores}, bias)')})")
    mixed = g(f"MatMul({weights}, {whole[1]})")
    return g(f"Reshape({g(f'Transpose <perm = [0, 2, 1, 3]> ({mixed})')}, {{}})", ints(0, 0, -1))


def decoder(layout="genai", bits=None):
    g = _Text(bits)
    x = g("Gather({}, input_ids)", noise(WORDS, WIDTH))
    g.constants |= {"one": ints(1), "unit": np.int64(1), "second": ints(1, 3)}
    if layout == "genai":
        g.lines.append(
            """n = ReduceSum <keepdims = 0> (attention_mask, one) m = Sub(n, one)
            last = Cast <to = 6> (m) shape = Shape(attention_mask) length = Gather(shape, unit)
            total = Cast <to = 6> (length)"""
        )
    else:
        places = g("Gather({}, position_ids)", noise(CONTEXT, WIDTH))
        x = g(f"Add({x}, {places})")
        g.constants |= {
            "none": np.int64(0),
            "open": np.float32(0),
            "shut": np.finfo(np.float32).min,
        }
        g.lines.append(
            """shape = Shape(attention_mask) length = Gather(shape, unit)
            key = Range(none, length, unit)"""
        )
        causal = "query = Unsqueeze(position_ids, second) seen = LessOrEqual(key, query)"
        g.lines.append(f"{MASKED if layout == 'masked' else causal} bias = Where(seen, open, shut)")
    for layer in range(LAYERS):
        unit = g.norm(x)
        q, k, v = (g.linear(unit, WIDTH, n * DEPTH) for n in (HEADS, SHARED, SHARED))
        mixed = (_grouped if layout == "genai" else _spelled_out)(g, q, k, v, layer)
        x = g(f"Add({x}, {g.linear(mixed, WIDTH, WIDTH)})")
        unit = g.norm(x)
        gate, up = g.linear(unit, WIDTH, 96), g.linear(unit, WIDTH, 96)
        gate = g(f"Mul({gate}, {g(f'Sigmoid({gate})')})")
        x = g(f"Add({x}, {g.linear(g(f'Mul({gate}, {up})'), 96, WIDTH)})")
    g.lines.append(f"logits = Identity({g.linear(g.norm(x), WIDTH, WORDS)})")
    axes = {name: ["batch", SHARED, "past", DEPTH] for name in PASTS}
    axes |= {"input_ids": ["batch", "new"], "position_ids": ["batch", "new"]}
    axes |= {"attention_mask": ["batch", "total"]}
    feeds = step_feeds(PROMPT, empty_pasts(), layout != "genai")
    return model_of(" ".join(g.lines), feeds, g.constants, ["logits", *PRESENTS], axes)


def empty_pasts():
    return [np.zeros((1, SHARED, 0, DEPTH), np.float32)] * len(PASTS)


def step_feeds(tokens, pasts, positions=False, names=PASTS):
    past = pasts[0].shape[2]
    feeds = {
        "input_ids": np.array([tokens], np.int64),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64),
        **dict(zip(names, pasts, strict=True)),
    }
    places = np.arange(past, past + len(tokens), dtype=np.int64)[None]
    return feeds | {"position_ids": places} if positions else feeds


def by_plain_runs(session, prompt=PROMPT, pasts=None):
    """Greedy tokens without end, with the cache in NumPy. It takes either runtime's session."""
    inputs = [x.name for x in session.get_inputs()]
    names = [name for name in inputs if name.startswith("past")]
    tokens, pasts = prompt, pasts or empty_pasts()
    while True:
        feeds = step_feeds(tokens, pasts, "position_ids" in inputs, names)
        logits, *pasts = session.run(None, feeds)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def on_ort(model):
    return onnxruntime.InferenceSession(model.SerializeToString())


def greedy_tokens(model, count, prompt=PROMPT):
    return list(islice(by_plain_runs(on_ort(model), prompt), count))


def write_folder(folder):
    """With a tokenizer and a chat template. Returns a question, and the words of its answer."""
    folder.mkdir(exist_ok=True)
    wanted = list(islice(by_plain_runs(on_ort(decoder())), 9))
    onnx.save(decoder(), folder / "model.onnx", save_as_external_data=True, location="model.bin")
    tokenizer = Tokenizer(models.WordPiece({f"w{i}": i for i in range(WORDS)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("w5 w17 {{ messages[0].content }} w60")
    (folder / "genai_config.json").write_text(json.dumps({"model": {"eos_token_id": wanted[-1]}}))
    return "w3 w88 w41 w2", [f"w{token}" for token in wanted[: wanted.index(wanted[-1])]]
