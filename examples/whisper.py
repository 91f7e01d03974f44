"""Transcribes 30 seconds of English with Whisper-tiny: python examples/whisper.py AUDIO

The encoder's output stays on the GPU, where the decoder reads it for every token.
"""

import sys

import miniaudio
import numpy as np
from exporting import exported
from transformers import AutoProcessor, WhisperForConditionalGeneration

import pyweb

NAME, RATE = "openai/whisper-tiny", 16000
model = WhisperForConditionalGeneration.from_pretrained(NAME)
processor, whisper = AutoProcessor.from_pretrained(NAME), model.model
sound = miniaudio.decode_file(sys.argv[1], miniaudio.SampleFormat.FLOAT32, 1, RATE)
mel = processor(np.array(sound.samples), sampling_rate=RATE, return_tensors="np").input_features
start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
tokens = processor.tokenizer.convert_tokens_to_ids(start)

encoding = exported("whisper-encoder", model, lambda x: whisper.encoder(x)[0], mel=(mel, {}))
decoding = exported(
    "whisper-decoder",
    model,
    lambda ids, heard: model.proj_out(
        whisper.decoder(ids, encoder_hidden_states=heard, use_cache=False)[0][:, -1]
    ).argmax(1),
    ids=(np.array([tokens], np.int64), {1: "length"}),
    heard=(np.zeros((1, 1500, model.config.d_model), np.float32), {}),
)

encoder, decoder = (pyweb.InferenceSession(x, device="webgpu") for x in (encoding, decoding))
(heard,) = encoder.run_with_ort_values(None, {"mel": mel})
while tokens[-1] != model.config.eos_token_id and len(tokens) < model.config.max_target_positions:
    tokens.append(decoder.run(None, {"ids": [tokens], "heard": heard})[0].item())
print(processor.decode(tokens, skip_special_tokens=True).strip())
print(f"The encoder read back {encoder.stats.readbacks} times.", file=sys.stderr)
