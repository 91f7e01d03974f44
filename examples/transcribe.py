"""Transcribes English speech with wav2vec2: python examples/transcribe.py AUDIO"""

import sys

import miniaudio
import numpy as np
from exporting import exported
from transformers import AutoProcessor, Wav2Vec2ForCTC

import pyweb

NAME, RATE = "facebook/wav2vec2-base-960h", 16000
model = Wav2Vec2ForCTC.from_pretrained(NAME)
processor = AutoProcessor.from_pretrained(NAME)
sound = miniaudio.decode_file(
    sys.argv[1], miniaudio.SampleFormat.FLOAT32, nchannels=1, sample_rate=RATE
)
audio = processor(np.array(sound.samples), sampling_rate=RATE, return_tensors="np").input_values
path = exported("wav2vec2", model, lambda x: model(x).logits, audio=(audio, {1: "samples"}))

(logits,) = pyweb.InferenceSession(path, device="webgpu").run(None, {"audio": audio})
print(processor.decode(logits[0].argmax(1)))
