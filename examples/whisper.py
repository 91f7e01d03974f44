"""Transcribes 30 seconds of English with Whisper-tiny: python examples/whisper.py AUDIO

The encoder's output stays on the GPU, where the decoder reads it for every token.
"""

import sys
from typing import Any

import miniaudio
import numpy as np
from exporting import exported
from transformers import AutoProcessor, WhisperForConditionalGeneration

import pyweb

NAME, RATE = "openai/whisper-tiny", 16000
model = WhisperForConditionalGeneration.from_pretrained(NAME)
processor = AutoProcessor.from_pretrained(NAME)
sound = miniaudio.decode_file(
    sys.argv[1], miniaudio.SampleFormat.FLOAT32, nchannels=1, sample_rate=RATE
)
mel = processor(np.array(sound.samples), sampling_rate=RATE, return_tensors="np").input_features
start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
tokens = processor.tokenizer.convert_tokens_to_ids(start)


def encode(mel: Any) -> Any:
    return model.model.encoder(mel)[0]


def next_token(ids: Any, heard: Any) -> Any:
    states = model.model.decoder(ids, encoder_hidden_states=heard, use_cache=False)[0]
    return model.proj_out(states[:, -1]).argmax(1)


encoder_path = exported("whisper-encoder", model, encode, mel=(mel, {}))
decoder_path = exported(
    "whisper-decoder",
    model,
    next_token,
    ids=(np.array([tokens], np.int64), {1: "length"}),
    heard=(np.zeros((1, 1500, model.config.d_model), np.float32), {}),
)

encoder = pyweb.InferenceSession(encoder_path, device="webgpu")
decoder = pyweb.InferenceSession(decoder_path, device="webgpu")
(heard,) = encoder.run_with_ort_values(None, {"mel": mel})
while tokens[-1] != model.config.eos_token_id and len(tokens) < model.config.max_target_positions:
    (token,) = decoder.run(None, {"ids": [tokens], "heard": heard})
    tokens.append(token.item())
print(processor.decode(tokens, skip_special_tokens=True).strip())
print(f"The encoder read back {encoder.stats.readbacks} times.", file=sys.stderr)
