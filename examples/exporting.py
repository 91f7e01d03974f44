"""Exports a PyTorch model to ONNX, once, for the examples that have no ready file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def exported(name: str, model: Any, call: Callable[..., Any], **inputs: Any) -> Path:
    """Returns the path of NAME.onnx, after exporting it if it does not exist yet.

    `call` computes the output "y" with the weights of `model`. Each keyword names an input, and
    gives a pair: an example array, and the names of its dynamic axes by their index.
    """

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return call(*tensors)

    path = Path(f"{name}.onnx")
    if not path.exists():
        torch.onnx.export(
            Wrapper().eval(),
            tuple(torch.from_numpy(example) for example, _ in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["y"],
            dynamic_shapes=(tuple(axes for _, axes in inputs.values()),),
            external_data=False,
            verbose=False,
        )
    return path
