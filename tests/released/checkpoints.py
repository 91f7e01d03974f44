"""Short runs of training, of which each release keeps a checkpoint and the weights that follow."""

import numpy as np
import onnx
import safetensors.numpy

from pyweb.training import SGD, AdamW, LoRA, Trainer

SAVED, LATER = 3, 6  # steps
RUNS = {
    "adamw": lambda: {"train": ["w*"], "optimizer": AdamW(0.05), "accumulate": 2, "clip": 0.5},
    "lora": lambda: {"lora": LoRA(rank=2), "optimizer": SGD(0.05, momentum=0.5), "seed": 4},
    "with-a-constant": lambda: {"train": "*", "optimizer": AdamW(0.05)},
}
MODEL = """<ir_version: 10, opset_import: ["": 21]> g (float[n, 4] x) => (float[n, 3] y) {
    a = MatMul(x, w1) b = Dropout(a) c = Mul(b, half) y = MatMul(c, w2) }"""


def _wave(*shape, phase):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 1.7 + phase).reshape(shape)


def trainer_for(folder, name):
    return Trainer(folder / "model.onnx", device="cpu", **RUNS[name]())


def train_until(trainer, steps):
    for step in range(trainer.steps, steps):
        trainer.step({"x": _wave(5, 4, phase=step)}, np.arange(step, step + 5) % 3)
    return trainer


def write_checkpoints(folder):
    folder.mkdir()
    model = onnx.parser.parse_model(MODEL)
    weights = {"w1": _wave(4, 6, phase=1), "w2": _wave(6, 3, phase=2), "half": np.float32(0.5)}
    for name, x in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
    onnx.save(model, folder / "model.onnx")
    for name in RUNS:
        trainer = train_until(trainer_for(folder, name), SAVED)
        trainer.save(folder / f"{name}.safetensors")
        later = train_until(trainer, LATER).weights()
        safetensors.numpy.save_file(later, folder / f"{name}-later.safetensors")
