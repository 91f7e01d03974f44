"""Writes the tokenizer in a GGUF file's metadata as the JSON files that a folder would have.

The metadata has the vocabulary, but only names the rule that splits text into words. A rule that is
not listed here would give other tokens than the model was trained on, and so is refused.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pyweb.errors import ModelError, UnsupportedError

Json = dict[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # types of tokens
_SPACE = "▁"  # as SentencePiece writes it
# Converters often name only one of a model's tokens that end a turn.
_TURN_ENDS = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"),
    *("<|endoftext|>", "<|end_of_text|>"),
}

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_WORDS = _CONTRACTION, rf"{_LEAD}\p{{L}}+"


def _split(words: Sequence[str], *, digits: int, after_signs: str = "") -> list[Json]:
    """Returns a rule that splits into words, groups of digits, signs and white space."""
    signs = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*"
    parts = *words, rf"\p{{N}}{{1,{digits}}}", signs, r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"
    pattern = {"Regex": "|".join(parts)}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    return [split, _byte_level(splits=False)]


def _byte_level(*, splits: bool) -> Json:
    """Returns the ByteLevel step. With `splits`, it first splits the text as GPT-2 does."""
    options = {"add_prefix_space": False, "trim_offsets": False, "use_regex": splits}
    return {"type": "ByteLevel", **options}


_LLAMA_3 = ("llama-bpe", "llama3", "llama-v3")
_QWEN = ("qwen2", "deepseek-r1-qwen")
_SPLITS = {
    "gpt-2": [_byte_level(splits=True)],
    **dict.fromkeys(
        ("smollm", "starcoder", "refact"),
        (({"type": "Digits", "individual_digits": True}, _byte_level(splits=True))),
    ),
    **dict.fromkeys((*_LLAMA_3, "dbrx", "smaug-bpe"), _split(_WORDS, digits=3)),
    **dict.fromkeys(_QWEN, _split(_WORDS, digits=1)),
    "tekken": _split(_CASED_WORDS, digits=1, after_signs="/"),
    "gpt-4o": _split([f"{x}{_CONTRACTION}?" for x in _CASED_WORDS], digits=3, after_signs="/"),
}
# These take a word of the vocabulary whole, and start a text with a token unless told otherwise.
_TIKTOKEN = (*_LLAMA_3, "tekken")


def tokenizer_files(metadata: Mapping[str, Any], name: str) -> dict[str, Json]:
    """Returns tokenizer.json, tokenizer_config.json and generation_config.json, by those names."""
    keys = {key.removeprefix("tokenizer.ggml."): x for key, x in metadata.items()}
    tokens = _list(keys, "tokens", str, name)
    types = _list(keys, "token_type", int, name) if "token_type" in keys else [1] * len(tokens)
    if len(types) != len(tokens):
        raise ModelError(f"{name} has {len(tokens)} tokens, but {len(types)} types for them.")
    named = {role: keys.get(f"{role}_token_id") for role in ("bos", "eos", "eot", "eom", "unknown")}
    ids = {role: x for role, x in named.items() if type(x) is int and 0 <= x < len(tokens)}
    vocabulary = {token: index for index, token in reversed(list(enumerate(tokens)))}
    if (kind := keys.get("model")) == "gpt2":
        tokenizer = _byte_pairs(keys, name)
    elif kind == "llama":
        tokenizer = _sentence_pieces(keys, tokens, types, name)
    else:
        raise UnsupportedError(
            f"{name} has the tokenizer.ggml.model {kind!r:.80}. pyweb knows gpt2 and llama."
        )
    tokenizer["model"] |= {"type": "BPE", "vocab": vocabulary}
    # Phi-3's own tokenizer drops the white space after the tokens of its chat template.
    strips = kind == "llama" and metadata.get("general.architecture") == "phi3"
    tokenizer["added_tokens"] = [
        {"id": index, "content": token, "special": types[index] != _USER_DEFINED}
        | {"rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>")}
        | {"lstrip": False, "single_word": False, "normalized": False}
        for index, token in enumerate(tokens)
        if types[index] in (_UNKNOWN, _CONTROL, _USER_DEFINED) and token
    ]
    adds = {"bos": kind == "llama" or keys.get("pre") in _TIKTOKEN, "eos": False}
    added = {x: ids[x] for x in adds if keys.get(f"add_{x}_token", adds[x]) and x in ids}
    tokenizer["post_processor"] = _surrounding(added, tokens)
    config = {f"{role[:3]}_token": tokens[ids[role]] for role in ids.keys() - {"eot", "eom"}}
    config["chat_template"] = [
        {"name": key.removeprefix("tokenizer.chat_template")[1:] or "default", "template": x}
        for key, x in metadata.items()
        if key.startswith("tokenizer.chat_template") and isinstance(x, str)
    ]
    ends = {x["id"] for x in tokenizer["added_tokens"] if x["content"] in _TURN_ENDS}
    ends |= {ids[role] for role in ("eos", "eot", "eom") if role in ids}
    return {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": config,
        "generation_config.json": {"eos_token_id": sorted(ends)},
    }


def _list(keys: Mapping[str, Any], key: str, kind: type, name: str) -> list[Any]:
    values = keys.get(key)
    if not isinstance(values, list) or not all(isinstance(x, kind) for x in values):
        raise ModelError(f"{name} has no list of {kind.__name__} as tokenizer.ggml.{key}.")
    return values


def _byte_pairs(keys: Mapping[str, Any], name: str) -> Json:
    if not isinstance(rule := keys.get("pre"), str) or rule not in _SPLITS:
        raise UnsupportedError(
            f"{name} has the tokenizer.ggml.pre {rule!r:.80}. pyweb knows {', '.join(_SPLITS)}."
        )
    if keys.get("add_space_prefix"):
        raise UnsupportedError(f"{name} sets tokenizer.ggml.add_space_prefix, which pyweb lacks.")
    merges = [merge.split(" ", 1) for merge in _list(keys, "merges", str, name)]
    return {
        "normalizer": {"type": "NFC"} if rule in _QWEN else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(_SPLITS[rule])},
        "model": {"merges": merges, "ignore_merges": rule in _TIKTOKEN},
        "decoder": _byte_level(splits=False),
    }


def _sentence_pieces(
    keys: Mapping[str, Any], tokens: list[str], types: list[int], name: str
) -> Json:
    """Returns a SentencePiece tokenizer as BPE.

    It merges any two neighbours that make a token, the one with the best score first.
    """
    if len(scores := _list(keys, "scores", float, name)) != len(tokens):
        raise ModelError(f"{name} has {len(tokens)} tokens, but {len(scores)} scores for them.")
    pieces = {x: scores[i] for i, x in enumerate(tokens) if types[i] == _NORMAL and len(x) <= 512}
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(pieces, key=lambda x: (-pieces[x], -len(x)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in pieces and token[cut:] in pieces
    ]
    normalizers = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if keys.get("add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = tokens[types.index(_UNKNOWN)] if _UNKNOWN in types else None
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "model": {"merges": merges, "byte_fallback": True, "unk_token": unknown, "fuse_unk": True},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _surrounding(added: Mapping[str, int], tokens: list[str]) -> Json:
    """Returns the step that puts any "bos" token before a text, and any "eos" token after it."""
    before, after = (
        [{"SpecialToken": {"id": tokens[added[role]], "type_id": 0}}] if role in added else []
        for role in ("bos", "eos")
    )
    first, second = ([*before, {"Sequence": {"id": x, "type_id": 0}}, *after] for x in "AB")
    special = {
        tokens[x]: {"id": tokens[x], "ids": [x], "tokens": [tokens[x]]} for x in added.values()
    }
    return {
        "type": "TemplateProcessing",
        "single": first,
        "pair": first + second,
        "special_tokens": special,
    }
