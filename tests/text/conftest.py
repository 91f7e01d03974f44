"""A tiny seeded language model and a tiny seeded Whisper, each with a tokenizer."""

import pytest
import tokenizers
import transformers

import pyweb
from tests.models.seeded import saved
from tests.text.helpers import write_llama

FIRST_TIME = 263
_SPEECH_TOKENS = "endoftext startoftranscript en de translate transcribe notimestamps"


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """Its folder, and transformers' model and tokenizer."""
    return write_llama(tmp_path_factory.mktemp("text") / "llama")


@pytest.fixture(scope="session")
def model(llama):
    return pyweb.LanguageModel(llama[0], device="webgpu")


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    """Its folder, and transformers' model. It hears one second at a time."""
    folder = tmp_path_factory.mktemp("speech") / "whisper"
    ids = {"pad_token_id": 256, "eos_token_id": 256, "decoder_start_token_id": 257}
    sizes = {"vocab_size": FIRST_TIME + 51, "max_source_positions": 50, "decoder_layers": 1}
    original = saved(folder, "whisper", ids | sizes | {"tie_word_embeddings": False})
    original.generation_config = transformers.GenerationConfig(
        **ids,
        is_multilingual=True,
        lang_to_id={"<|en|>": 258, "<|de|>": 259},
        task_to_id={"translate": 260, "transcribe": 261},
        no_timestamps_token_id=FIRST_TIME - 1,
        max_initial_timestamp_index=5,
        max_length=24,
        suppress_tokens=[*range(26, 256), *range(257, 262)],
        begin_suppress_tokens=[256],
    )
    original.generation_config.save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet(), key=lambda x: (x < "a", x))
    vocabulary = {letter: index for index, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPEECH_TOKENS.split()])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, original


@pytest.fixture(scope="session")
def speech_model(whisper):
    return pyweb.SpeechModel(whisper[0], device="webgpu")
