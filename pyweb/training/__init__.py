"""Fine-tunes ONNX models, PyTorch modules and language models. The names below are public."""

from pyweb.training.lora import LoRA
from pyweb.training.loss_value import Loss
from pyweb.training.optimizers import SGD, AdamW
from pyweb.training.trainer import Trainer

__all__ = ["SGD", "AdamW", "LoRA", "Loss", "Trainer"]
