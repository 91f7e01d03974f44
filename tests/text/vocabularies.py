"""Small tokenizers, trained as the originals were, and their keys as llama.cpp writes them."""

import functools
import io
import json
import random

import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers

AWKWARD = [
    "",
    " ",
    "Hello, world! It's 12345 o'clock; I'M here, they'RE not.",
    "  two before,   three within, and two after  ",
    "tabs\tand\r\nCRLF\n\n\n    indented\n",
    "naïve café, cafe\u0301, ﬁ, Ａ１, ½, İstanbul ǅ",  # noqa: RUF001
    "日本語のテキスト、한국어, ελληνικά, العربية, हिन्दी",
    "👩‍👩‍👧 🇫🇷 \u200b\u00a0\u3000\ufeff\x00\x7f\ufffd",
    "camelCaseHTTPServer a/b//c\n/ 3.14159 1,000,000 x=y+=z",
    "a<|im_start|>user\nhi <|im_end|> b<|im_end <tool_call>{}",
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# As the tokenizer.json of each model has them.
_END = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_START = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_PATTERNS = {
    "llama-bpe": _START + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _END,
    "qwen2": _START + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _END,
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _END,
}
RULES = ["gpt-2", "smollm", *_PATTERNS]


def mixed_texts(count=200):
    """Returns `AWKWARD`, and random pieces of it side by side."""
    chance, whole = random.Random(0), "".join(AWKWARD)

    def piece():
        start = chance.randrange(len(whole))
        return whole[start : start + chance.randrange(12)]

    return AWKWARD + ["".join(piece() for _ in range(6)) for _ in range(count)]


@functools.cache
def byte_pairs(rule="smollm", size=600):
    """Its merges are learned without splitting, so that a wrong split gives other tokens."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=rule in _WHOLE_WORDS))
    tokenizer.pre_tokenizer = unsplit = pre_tokenizers.ByteLevel(False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size - 1,
        special_tokens=SPECIAL,
        initial_alphabet=unsplit.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(mixed_texts(), trainer)
    tokenizer.add_tokens([tokenizers.AddedToken("<tool_call>", normalized=False)])
    if rule in _PATTERNS:
        steps = [pre_tokenizers.Split(Regex(_PATTERNS[rule]), "isolated"), unsplit]
    else:
        steps = [pre_tokenizers.Digits(True)] * (rule == "smollm")
        steps.append(pre_tokenizers.ByteLevel(False))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.Sequence(steps),
        decoders.ByteLevel(),
    )
    if rule == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


_WHOLE_WORDS = "llama-bpe", "tekken"


def keys_of(tokenizer, rule, template=CHATML):
    """Returns a GGUF's metadata for a tokenizer of byte pairs."""
    vocabulary, added = tokenizer.get_vocab(), tokenizer.get_added_tokens_decoder()
    types = {index: 3 if x.special else 4 for index, x in added.items()}
    keys = {
        "model": "gpt2",
        "pre": rule,
        "tokens": sorted(vocabulary, key=vocabulary.get),
        "token_type": [types.get(index, 1) for index in range(len(vocabulary))],
        "merges": [" ".join(x) for x in json.loads(tokenizer.to_str())["model"]["merges"]],
        "eos_token_id": 0,
    }
    return _prefixed(keys) | {"tokenizer.chat_template": template}


@functools.cache
def sentence_pieces(adds_space):
    """Returns a SentencePiece model with the settings of Llama 2 or Gemma, and its metadata."""
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(mixed_texts(60)),
        model_writer=saved,
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        character_coverage=0.98,
        add_dummy_prefix=adds_space,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
    ids = range(model.vocab_size())
    kinds = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
    keys = {
        "model": "llama",
        "tokens": [model.id_to_piece(x) for x in ids],
        "scores": [model.get_score(x) for x in ids],
        "token_type": [next((k for k, test in kinds.items() if test(x)), 1) for x in ids],
        "bos_token_id": model.bos_id(),
        "eos_token_id": model.eos_id(),
        "add_space_prefix": adds_space,
    }
    return model, _prefixed(keys)


def _prefixed(keys):
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
