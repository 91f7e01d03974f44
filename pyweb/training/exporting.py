"""Writes a trained model as ONNX."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pyweb._files import replacing
from pyweb.frontend.onnx import writer
from pyweb.frontend.onnx.adapters import scale_of
from pyweb.frontend.onnx.trainable import Trainable
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.primitives import LazyArray
from pyweb.sources.source import Source
from pyweb.training.files import check_is_not_the_model


async def as_float32(array: Array | LazyArray) -> Array:
    """Returns a copy of a model's weight."""
    if isinstance(array, LazyArray):
        data = await array.read(0, int(np.prod(array.shape)) * array.dtype.itemsize)
        array = np.frombuffer(data, array.dtype).reshape(array.shape)
    return np.array(dtypes.of(array.dtype).decode(array), np.float32, order="C")


async def export(
    path: Path, source: Source, trainable: Trainable, masters: Mapping[str, Array]
) -> None:
    """Adapters are merged into weights of floats, and otherwise become nodes."""
    data_path = path.with_name(f"{path.name}.data")
    check_is_not_the_model(path, source)
    originals = {**trainable.graph.constants, **trainable.weights, **trainable.statistics}
    weights, added, scales = dict(masters), [], dict[str, Array]()
    for adapter in trainable.adapters:
        if not adapter.merging:
            added.append(adapter)
            scales |= scale_of(adapter)
            continue
        (down, up), (factor, is_transposed) = map(weights.pop, adapter.weights), adapter.merging
        change = down @ up * np.float32(adapter.scale / factor)
        base = (
            weights[adapter.weight]
            if adapter.weight in weights
            else await as_float32(originals[adapter.weight])
        )
        weights[adapter.weight] = base + (change.T if is_transposed else change)
    typed = {name: dtypes.of(originals[name].dtype).encode(x) for name, x in weights.items()}
    model, data = await writer.rewritten(source, typed | scales, added, location=data_path.name)
    with replacing(path) as file:
        await writer.write(file, model)
        if data:
            check_is_not_the_model(data_path, source)
            with replacing(data_path) as data_file:
                await writer.write(data_file, data)
