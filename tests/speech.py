"""What the tests of speech models share."""

import numpy as np
import onnx

from tests.installing import run

SAID = "the weather is very nice this morning"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def record(path):
    """Writes a WAV file of `SAID`, at 16 kHz."""
    run("flite", "-voice", "rms", "-t", SAID, "-o", path)
    return str(path)


def log_mel(audio, size=1024, bands=80):
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), size)[:: size // 4]
    power = abs(np.fft.rfft(frames * np.hanning(size))) ** 2
    mels = np.log1p(np.fft.rfftfreq(size, 1 / 24000) / 700)
    centres, step = np.linspace(0, mels[-1], bands + 2, retstep=True)
    return np.log(power @ np.maximum(1 - abs(mels[:, None] - centres[1:-1]) / step, 0) + 1e-5)


def with_exact_zeros(path):
    """A real signal's first and last frequency have no imaginary part. onnxruntime leaves rounding
    noise there, whose sign Kokoro turns into a phase of plus or minus pi. pyweb leaves zero."""
    model = onnx.load(path)
    index, stft = next(x for x in enumerate(model.graph.node) if x[1].op_type == "STFT")
    inexact = np.ones((11, 2), bool)
    inexact[[0, -1], 1] = False
    for name, array in [("inexact", inexact), ("nought", np.float32(0))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    zeroing = onnx.helper.make_node("Where", ["inexact", "noisy", "nought"], list(stft.output))
    stft.output[0] = "noisy"
    model.graph.node.insert(index + 1, zeroing)
    return model.SerializeToString()
