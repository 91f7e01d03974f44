"""`Module`: a part of a model, which reads the weights under its name as traced arrays."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyweb import nn
from pyweb.errors import ModelError
from pyweb.frontend.checkpoint import Checkpoint, StoredTensor
from pyweb.frontend.graph import named_part
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.tensor import OperandError, Tensor, constant
from pyweb.library import gguf
from pyweb.library.scatter import checked_index
from pyweb.models._config import Config
from pyweb.numpy import Array
from pyweb.numpy._tracing import tensor_of, to_arrays

HEAD = "lm_head"  # the name of the last linear layer, also where it is tied to the table
_LARGEST_SLAB = 120 * 10**6  # bytes, which fit the smallest binding that WebGPU permits


@dataclass(eq=False, kw_only=True)
class Parameters:
    """The weights of one trace. Each becomes one tensor, however often it is read.

    With `bits`, float matrices are quantized as they are uploaded. `adapters` has LoRA's A and B
    for some linear layers, with the scale in B. With `last_only`, only the last position's logits
    are needed.
    """

    checkpoint: Checkpoint
    config: Config
    bits: int | None = None
    adapters: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    last_only: bool = False
    used: set[str] = field(default_factory=set)  # the names that have been read
    projections: dict[str, tuple[int, int]] = field(default_factory=dict)  # outputs and inputs
    _matrices: dict[StoredTensor, list[Tensor]] = field(default_factory=dict)

    def stored(self, name: str) -> StoredTensor:
        if name not in self.checkpoint.tensors:
            raise ModelError(f"{self.checkpoint.source.name} has no tensor for {name!r}.")
        self.used.add(name)
        return self.checkpoint.tensors[name]

    def data(self, name: str) -> Tensor:
        """Returns a tensor's floats or its bytes, with its rows in transformers' order."""
        stored = self.stored(name)
        data = constant(stored.data, stored.name)
        if not (data.dtype.is_float or stored.block_type):
            raise OperandError(f"tensor {stored.name!r} is {data}, and holds no floats")
        if heads := stored.interleaved_heads:
            pairs = data.reshape(heads, data.shape[0] // heads // 2, 2, data.size // data.shape[0])
            data = pairs.permute(0, 2, 1, 3).reshape(*data.shape)
        return data

    def floats(self, name: str) -> Tensor:
        data, stored = self.data(name), self.stored(name)
        if stored.block_type:
            rows = self.as_matrix(data, stored.block_type, bits=None)
            data = rows.reshape(*data.shape[:-1], rows.shape[1])
        data = data.cast(dtypes.FLOAT32)
        return data - stored.offset if stored.offset else data

    def slabs(self, name: str, *, is_table: bool = False) -> list[Tensor]:
        """Returns a matrix [outputs, inputs] in slabs of rows, which stay packed on the GPU.

        Only an embedding table has several. It outgrows a binding even in small models, and the
        compiler would cut it by making a plan for each length. A table keeps at least 8 bits, since
        the logits are computed from it.
        """
        if (stored := self.stored(name)) not in self._matrices:
            if (data := self.data(name)).rank != 2:
                raise OperandError(f"tensor {stored.name!r} is {data}, and no matrix")
            bits, rows = 8 if self.bits and is_table else self.bits, int(data.shape[0])
            step = -(-rows // -(-stored.nbytes // _LARGEST_SLAB))
            step += -step % 32
            parts = [data]
            if is_table and step < rows:
                starts = range(0, rows, step)
                parts = [f.stored(data.narrow(0, x, min(step, rows - x))) for x in starts]
            self._matrices[stored] = [
                self.as_matrix(x, stored.block_type, bits=bits) for x in parts
            ]
        return self._matrices[stored]

    @staticmethod
    def as_matrix(data: Tensor, block_type: str | None, *, bits: int | None) -> Tensor:
        rows = data.reshape(data.size // data.shape[-1], data.shape[-1])
        if block_type:
            return gguf.matrix(rows, block_type, permits_float16=True).move(0, 1)
        if bits and rows.shape[1] % 32 == 0:
            return gguf.quantized(rows, bits).move(0, 1)
        return rows.cast(dtypes.FLOAT32)


class Module:
    """A part of a model. `model["model.norm"]` has the tensors with names like "model.norm.weight".

    The names are transformers', for a GGUF file too. Arrays are float32, whatever the file holds.
    """

    def __init__(self, parameters: Parameters, name: str = "") -> None:
        self.config, self.name = parameters.config, name
        self._parameters = parameters

    def _path(self, name: str | int) -> str:
        return f"{self.name}.{name}" if self.name else str(name)

    def __getitem__(self, name: str | int) -> "Module":
        return Module(self._parameters, self._path(name))

    def __contains__(self, tensor: str) -> bool:
        return self._path(tensor) in self._parameters.checkpoint.tensors

    def layers(self, count: str = "num_hidden_layers") -> Iterator["Module"]:
        """Yields the parts "0", "1" and so on. `count` is the key that says how many there are."""
        return (self[index] for index in range(self.config.size(count)))

    def weight(self, name: str = "weight") -> Array:
        """Returns one of its tensors. For a matrix, use `linear` or `embed`."""
        return _array(self._parameters.floats(self._path(name)))

    def linear(self, x: Array, *, bias: bool = False) -> Array:
        """Returns `x @ weight.T`, plus its tensor "bias" if it has a `bias`."""
        return self._product(x, self._parameters.slabs(self._path("weight")), self.name, bias=bias)

    def embed(self, tokens: Array) -> Array:
        """Returns the rows of its weight that the tokens name."""
        slabs, ids = self._parameters.slabs(self._path("weight"), is_table=True), tensor_of(tokens)
        with named_part("embedding", self.name):
            if len(slabs) == 1:
                return _array(f.gather(slabs[0], ids))
            ids = checked_index(ids, sum(int(x.shape[0]) for x in slabs))
            rows = f.gather(slabs[0], ids, clamped=True)
            for before, slab in itertools.pairwise(slabs):
                ids = ids - before.shape[0]
                rows = f.where(ids.unsqueeze(-1) >= 0, f.gather(slab, ids, clamped=True), rows)
            return _array(rows)

    def logits(self, x: Array) -> Array:
        """Returns `linear(x)` for a weight that has a row for each token."""
        slabs = self._parameters.slabs(self._path("weight"), is_table=True)
        if self._parameters.last_only and len(slabs) > 1 and x.ndim == 3:
            x = x[:, -1:]  # which the step itself finds out only for a single product
        return self._product(x, slabs, HEAD, bias=False)

    def _product(self, x: Array, slabs: list[Tensor], name: str, *, bias: bool) -> Array:
        outputs, inputs = sum(int(slab.shape[0]) for slab in slabs), int(slabs[0].shape[1])
        if x.shape[-1] != inputs:
            raise OperandError(f"{self.name} takes {inputs} channels, but gets {x.shape[-1]}")
        self._parameters.projections[name] = outputs, inputs
        with named_part("linear", self.name):
            y = _array(f.concat([tensor_of(nn.linear(x, _array(slab))) for slab in slabs], -1))
            if bias:
                y = y + self.weight("bias")
            if name in self._parameters.adapters:
                down, up = map(_array, self._parameters.adapters[name])
                y = y + nn.linear(nn.linear(x, down), up)
            return y

    def experts(self, name: str, x: Array, chosen: Array, *, count: int) -> Array:
        """Multiplies each row of `x` [..., inputs] by the matrix of the expert `chosen` [...].

        The `count` matrices are "0.NAME.weight", "1.NAME.weight" and so on, or one "NAME.weight"
        or "NAME" of three axes. Only the chosen ones are read.
        """
        parameters, whole = self._parameters, [x for x in (f"{name}.weight", name) if x in self]
        if whole:
            path = self._path(whole[0])
            data, block_type = parameters.data(path), parameters.stored(path).block_type
        else:
            each = [parameters.data(self._path(f"{i}.{name}.weight")) for i in range(count)]
            data, block_type = f.stack(each, 0), None
        if data.rank != 3 or data.shape[0] != count:
            raise OperandError(f"{self._path(name)} is {data}, and not {count} matrices")
        matrices = parameters.as_matrix(data, block_type, bits=parameters.bits).move(0, 1)
        with named_part("experts", self._path(name)):
            return _array(f.expert_matmul(tensor_of(x), matrices, tensor_of(chosen), experts=count))


def _array(tensor: Tensor) -> Array:
    array: Array = to_arrays(tensor)
    return array
