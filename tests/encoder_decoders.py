"""A tiny seeded encoder-decoder, in the files that Optimum writes, and a decoder of embeddings."""

import json

import numpy as np
import onnx
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.decoders import WIDTH, WORDS, decoder, on_ort
from tests.graphs import ints, model_of, noise

HEADS, DEPTH = 2, WIDTH // 2
PARTS = [f"0.{side}.{x}" for side in ("decoder", "encoder") for x in ("key", "value")]
PASTS, PRESENTS = ([f"{stem}.{x}" for x in PARTS] for stem in ("past_key_values", "present"))
SOURCE, START = [9, 31, 4, 77, 50, 1], [0, 12]
CONSTANTS = {
    **{f"w{i}": noise(WIDTH, WIDTH, seed=i) / WIDTH**0.5 for i in range(6)},
    "table": noise(WORDS, WIDTH),
    "places": noise(200, WIDTH),
    "head": noise(WIDTH, WORDS),
    "split": ints(0, 0, HEADS, DEPTH),
    "join": ints(0, 0, WIDTH),
    "middle": ints(1, 2),
    "last": ints(1),
    "none": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "open": np.float32(0),
    "shut": np.float32(-1e9),
}
AXES = {name: ["batch", HEADS, name.split(".")[2], DEPTH] for name in PASTS} | {
    "input_ids": ["batch", "new"],
    "attention_mask": ["batch", "new"],
    "encoder_hidden_states": ["batch", "encoder", WIDTH],
    "encoder_attention_mask": ["batch", "encoder"],
}


def _heads(result, x, weight):
    return f"""{result}1 = MatMul({x}, {weight}) {result}2 = Reshape({result}1, split)
        {result} = Transpose <perm = [0, 2, 1, 3]> ({result}2) """


def _attention(y, x, weight, keys, values, seen):
    return f"""{_heads(f"{y}q", x, weight)} {y}t = Transpose <perm = [0, 1, 3, 2]> ({keys})
        {y}s = MatMul({y}q, {y}t) {y}b = Where({seen}, open, shut) {y}m = Add({y}s, {y}b)
        {y}p = Softmax({y}m) {y}h = MatMul({y}p, {values})
        {y}u = Transpose <perm = [0, 2, 1, 3]> ({y}h) {y}j = Reshape({y}u, join)
        {y} = Add({x}, {y}j) """


def _step(p):
    """Returns the nodes of a first step, for the prefix "f", or a later one, and the results."""
    pasts = [f'"{name}"' for name in PASTS]
    text = f"{p}is = Shape(input_ids) {p}n = Gather({p}is, one) "
    if p == "f":
        text += f"{p}past = Identity(none) "
    else:
        text += f"{p}ps = Shape({pasts[0]}) {p}past = Gather({p}ps, two) "
    text += f"""{p}end = Add({p}past, {p}n) {p}at = Range({p}past, {p}end, one)
        {p}e = Gather(table, input_ids) {p}pe = Gather(places, {p}at) {p}x = Add({p}e, {p}pe)
        {p}all = Range(none, {p}end, one) {p}rows = Unsqueeze({p}at, last)
        {p}causal = LessOrEqual({p}all, {p}rows)
        {p}wide = Unsqueeze(encoder_attention_mask, middle) {p}heard = Greater({p}wide, none)
        {_heads(f"{p}k", f"{p}x", "w0")} {_heads(f"{p}v", f"{p}x", "w1")}"""
    if p == "f":
        carried = ["fk", "fv", "fck", "fcv"]
        text += _heads("fck", "encoder_hidden_states", "w2")
        text += _heads("fcv", "encoder_hidden_states", "w3")
    else:
        carried = ["lak", "lav", *pasts[2:]]
        text += (
            f"lak = Concat <axis = 2> ({pasts[0]}, lk) lav = Concat <axis = 2> ({pasts[1]}, lv) "
        )
    text += _attention(f"{p}y", f"{p}x", "w4", *carried[:2], f"{p}causal")
    text += _attention(f"{p}z", f"{p}y", "w5", *carried[2:], f"{p}heard")
    return f"{text} {p}logits = MatMul({p}z, head) ", [f"{p}logits", *carried]


def _model(text, inputs, outputs, constants=CONSTANTS):
    examples = {name: np.zeros(1, np.float32) for name in (*PASTS, "encoder_hidden_states")}
    examples["use_cache_branch"] = np.array([True])
    feeds = {name: examples.get(name, ints(0)) for name in inputs}
    model = model_of(text, feeds, constants, outputs, AXES)
    for output in model.graph.output[1:]:
        shape = ["batch", HEADS, None, DEPTH]
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, shape))
    return model


def _named(text, results, count):
    names = ["logits", *PRESENTS][:count]
    return text + " ".join(f'"{y}" = Identity({x})' for x, y in zip(results, names)), names  # noqa: B905


def files():
    """Returns the four models by Optimum's names."""
    (first, firsts), (later, laters) = _step("f"), _step("l")
    shared = ["encoder_attention_mask", "input_ids"]
    first_text, every = _named(first, firsts, 5)
    later_text, some = _named(later, laters, 3)
    empty = "Constant <value = float[0, 2, 1, 32] {}> ()"
    later_arm = f"{later} ek = {empty} ev = {empty}"
    outputs = ", ".join(f'"{name}"' for name in every)
    merged = f"""{outputs} = If(use_cache_branch) <
        then_branch = l () => ({", ".join([*laters[:3], "ek", "ev"])}) {{ {later_arm} }},
        else_branch = f () => ({", ".join(firsts)}) {{ {first} }}>"""
    encoder = """e = Gather(table, input_ids) m = Cast <to = 1> (attention_mask)
        w = Unsqueeze(m, end) h = MatMul(e, w0) last_hidden_state = Mul(h, w)"""
    return {
        "encoder_model": _model(
            encoder,
            ["input_ids", "attention_mask"],
            ["last_hidden_state"],
            CONSTANTS | {"end": ints(2)},
        ),
        "decoder_model": _model(first_text, [*shared, "encoder_hidden_states"], every),
        "decoder_with_past_model": _model(later_text, [*shared, *PASTS], some),
        "decoder_model_merged": _model(
            merged, [*shared, "encoder_hidden_states", *PASTS, "use_cache_branch"], every
        ),
    }


def on_onnxruntime(count, source=SOURCE, mask=None, start=START):
    """Returns greedy tokens, from the decoder that has no cache."""
    encoder, first = (on_ort(files()[name]) for name in ("encoder_model", "decoder_model"))
    mask, tokens = ints(*mask or [1] * len(source))[None], list(start)
    (state,) = encoder.run(None, {"input_ids": ints(*source)[None], "attention_mask": mask})
    feeds = {"encoder_hidden_states": state, "encoder_attention_mask": mask}
    for _ in range(count):
        (logits,) = first.run(["logits"], feeds | {"input_ids": ints(*tokens)[None]})
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(start) :]


def write_folder(folder):
    folder.mkdir(exist_ok=True)
    for name, model in files().items():
        onnx.save(model, folder / f"{name}.onnx")
    tokenizer = Tokenizer(models.WordPiece({f"w{i}": i for i in range(WORDS)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 0}))


def decoder_of_embeddings():
    """Returns `decoder()` without its first node, a model of that node, and its table."""
    model = decoder()
    lookup = next(x for x in model.graph.node if "input_ids" in x.input)
    table = onnx.numpy_helper.to_array(model.graph.initializer[0])
    lookup.CopyFrom(onnx.helper.make_node("Identity", ["inputs_embeds"], lookup.output))
    embeds = onnx.helper.make_tensor_value_info("inputs_embeds", 1, ["batch", "new", WIDTH])
    model.graph.input[0].CopyFrom(embeds)
    ids = {"input_ids": ints(0)[None]}
    return model, model_of("y = Gather(t, input_ids)", ids, {"t": table}, axes=AXES), table
