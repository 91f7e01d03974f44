"""Transcribes 30 seconds of English with Whisper-tiny: python examples/whisper.py AUDIO

The encoder's output, and the keys and values that the decoder makes of it, stay on the GPU.
"""

import sys

import miniaudio
import numpy as np
from transformers import AutoProcessor

import pyweb

NAME, RATE = "Xenova/whisper-tiny.en", 16000
processor = AutoProcessor.from_pretrained(NAME)
sound = miniaudio.decode_file(
    sys.argv[1], miniaudio.SampleFormat.FLOAT32, nchannels=1, sample_rate=RATE
)
mel = processor(np.array(sound.samples), sampling_rate=RATE, return_tensors="np").input_features
start = processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|notimestamps|>"])

encoder = pyweb.InferenceSession(f"hf:{NAME}/onnx/encoder_model.onnx", device="webgpu")
decoder = pyweb.InferenceSession(f"hf:{NAME}/onnx/decoder_model_merged.onnx", device="webgpu")
stop = processor.tokenizer.eos_token_id
tokens = pyweb.generate(decoder, start, encoder=encoder, feeds={"input_features": mel}, stop=stop)
print(processor.decode(list(tokens)).strip())
