"""`Objective`: which loss a trainer takes, of which output, and for what labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyweb.api.values import OrtValue
from pyweb.errors import InputError
from pyweb.executor.arrays import DeviceArray
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import Tensor, apply
from pyweb.loader.feeds import as_array
from pyweb.training.class_axis import before_activation, class_axis
from pyweb.training.losses import NAMED, loss_function

_ACTIVATIONS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}
_TINY = 1e-37  # the least probability whose logarithm is taken


class Labels(NamedTuple):
    arrays: list[Any]
    summing_to_one: tuple[int, ...] = ()  # the axes along which they are probabilities


@dataclass(frozen=True, kw_only=True)
class Objective:
    loss: str | Callable[..., Any]
    output: str | None
    class_axis: int | None

    def __post_init__(self) -> None:
        if not (callable(self.loss) or isinstance(self.loss, str)):
            raise InputError(f"a loss is a name or a function, not {self.loss!r}.")
        if self.class_axis is not None and self.loss != "cross_entropy":
            raise InputError("class_axis is only for the loss cross_entropy.")

    @property
    def _is_an_output(self) -> bool:
        return isinstance(self.loss, str) and self.loss not in NAMED

    def index_among(self, outputs: Sequence[str]) -> int:
        """Returns the index of the output that the loss reads."""
        name = str(self.loss) if self._is_an_output else self.output
        if name is None or name in outputs:
            return 0 if name is None else outputs.index(name)
        if self._is_an_output:
            raise InputError(
                f"{name!r} is none of the losses {list(NAMED)}, and of the outputs {list(outputs)}."
            )
        raise InputError(f"the model has no output {name!r}. Its outputs are {list(outputs)}.")

    def labels(self, given: Any) -> Labels:
        """Checks a caller's labels."""
        listed = [] if given is None else list(given) if isinstance(given, tuple) else [given]
        if isinstance(self.loss, str) and len(listed) != (self.loss in NAMED):
            wanted = "no labels, being an output" if self._is_an_output else "one array of labels"
            raise InputError(f"this loss takes {wanted}.")
        arrays = list(map(_label_array, listed))
        first = arrays[0] if self.loss == "cross_entropy" else None
        if not (isinstance(first, np.ndarray) and first.dtype.kind == "f" and first.ndim > 2):
            return Labels(arrays)
        axes = (1, first.ndim - 1)
        return Labels(arrays, tuple(x for x in axes if np.allclose(first.sum(x), 1, atol=1e-2)))

    def value(
        self,
        labels: Sequence[Tensor],
        summing_to_one: Sequence[int],
        output: Tensor,
        *,
        stand_in: Tensor | None = None,
    ) -> Tensor:
        """Returns the loss as a float32 scalar. See `trainable.LossOf`."""
        if not isinstance(output, Tensor):
            raise InputError("the output that the loss reads is no tensor.")
        read = output if stand_in is None else stand_in
        activation = _ACTIVATIONS.get(self.loss) if isinstance(self.loss, str) else None
        if activation and (logits := before_activation(output, activation)) is not None:
            read = logits if stand_in is None else _logits_of(stand_in, activation)
        if self.loss == "cross_entropy":
            (first,), given = labels, self.class_axis
            axis = class_axis(output, first, given=given, summing_to_one=summing_to_one)
            read = read.move(axis, -1)
            labels = [first.move(axis, -1) if first.rank == read.rank else first]
        value = loss_function(self.loss)(f.widened(read), *labels)
        return value.reshape().cast(dtypes.FLOAT32)


def _logits_of(probabilities: Tensor, activation: str) -> Tensor:
    logits = apply("log", apply("max", probabilities, _TINY))
    if activation == "softmax":
        return logits
    return logits - apply("log", apply("max", 1 - probabilities, _TINY))


def _label_array(given: Any) -> Any:
    value = given._value if isinstance(given, OrtValue) else given
    if isinstance(value, DeviceArray):
        return value
    array = as_array("the labels", value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"the labels are {array.dtype}. Pass numbers.")
    return array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
