"""An ONNX model as a `Trainable`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyweb._files import replacing
from pyweb.api.producers import prepare_onnx, read_onnx
from pyweb.frontend.graph import Graph
from pyweb.frontend.onnx.model import Nodes
from pyweb.frontend.onnx.training import writer
from pyweb.frontend.onnx.training.adapters import Adapter, adapter_candidates, scale_of
from pyweb.frontend.onnx.training.modal import ModalGraph, modal_graph
from pyweb.frontend.onnx.training.selection import Selection, select, select_as_stored
from pyweb.frontend.onnx.training.uses import values_of
from pyweb.frontend.patterns import matching
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.tensor import as_tensor
from pyweb.sources.source import Source
from pyweb.training import files
from pyweb.training.feeding import Feeder
from pyweb.training.lora import LoRA
from pyweb.training.trainable import Choices, Forward, Operands, Trainable


class _Forward(Forward):
    def __init__(self, modal: ModalGraph, *, output_index: int, training: bool) -> None:
        self.inputs, self.outputs, self.output_index = modal.inputs, modal.outputs, output_index
        self.updated = tuple(modal.statistics)
        self._modal, self._training = modal, training

    def __call__(self, operands: Operands) -> Sequence[Any]:
        masters = {**operands.weights, **operands.buffers}
        given = [
            masters[name].cast(dtypes.BFLOAT16) if array.dtype.names else masters[name]
            for name, array in {**self._modal.weights, **self._modal.statistics}.items()
        ]
        return operands.model(*operands.feeds, *given, as_tensor(self._training, dtypes.BOOL))


@dataclass(kw_only=True)
class OnnxModel(Trainable):
    graph: Graph
    source: Source
    nodes: Nodes  # as the file has them
    choices: Choices
    selection: Selection
    adapters: Sequence[Adapter]
    modal: ModalGraph

    def __post_init__(self) -> None:
        modal = self.modal
        self.weights, self.buffers = modal.weights, modal.statistics
        self.frozen = self.selection.frozen
        self._feeder = Feeder(dataclasses.replace(self.nodes, inputs=modal.inputs))
        output_index = self.choices.objective.index_among([x.name for x in modal.outputs])
        self._passes = [
            _Forward(modal, output_index=output_index, training=x) for x in (False, True)
        ]
        self._identity: dict[str, str] = {}

    @staticmethod
    async def open(source: Source, choices: Choices) -> "OnnxModel":
        nodes = await read_onnx(source, choices.settings)
        selection = await select(nodes, source, choices.patterns)
        return await OnnxModel._of(source, nodes, choices, selection)

    @staticmethod
    async def _of(
        source: Source, nodes: Nodes, choices: Choices, selection: Selection
    ) -> "OnnxModel":
        adapters = _adapters(selection, choices.lora, seed=choices.seed) if choices.lora else []
        modal = modal_graph(selection, adapters)
        return OnnxModel(
            graph=await prepare_onnx(source, modal.graph, choices.settings),
            source=source,
            nodes=nodes,
            choices=choices,
            selection=selection,
            adapters=adapters,
            modal=modal,
        )

    async def as_stored(self) -> "OnnxModel":
        selection = select_as_stored(self.nodes, self.choices.patterns)
        return await OnnxModel._of(self.source, self.nodes, self.choices, selection)

    def prepare(self, feeds: Any, *, training: bool) -> tuple[Forward, dict[str, Any]]:
        return self._passes[training], self._feeder.feeds(feeds)

    def made_up_feeds(self) -> Mapping[str, Any]:
        return self._feeder.made_up()

    def as_public_outputs(self, outputs: list[Any]) -> list[Any]:
        interface = self._feeder.interface
        return list(map(interface.to_public, interface.outputs(None), outputs))

    async def identity(self) -> dict[str, str]:
        self._identity = self._identity or {
            "model": await files.fingerprint(self.source, self.source.locations),
            "added initializers": files.hash_of(self.choices.settings.initializers),
        }
        return self._identity

    async def export(self, path: Path, values: Mapping[str, Array]) -> None:
        data_path = path.with_name(f"{path.name}.data")
        changes = await self._changes(values)
        model, data = await writer.rewritten(self.source, changes, location=data_path.name)
        with replacing(path) as file:
            await writer.write(file, model)
            if data:
                files.check_is_not_the_model(data_path, self.source)
                with replacing(data_path) as data_file:
                    await writer.write(data_file, data)

    async def _changes(self, values: Mapping[str, Array]) -> writer.Changes:
        """Returns what to change in the file.

        Adapters merge into float weights, or else become nodes.
        """
        selection, modal = self.selection, self.modal
        originals = {**selection.graph.constants, **modal.weights}
        weights, added, scales = dict(values), [], dict[str, Array]()
        for adapter in self.adapters:
            if not adapter.merging:
                added.append(adapter)
                scales |= scale_of(adapter)
                continue
            (down, up), (factor, is_transposed) = map(weights.pop, adapter.weights), adapter.merging
            change = down @ up * np.float32(adapter.scale / factor)
            base = await values_of(weights.get(adapter.weight, originals[adapter.weight]))
            weights[adapter.weight] = base + (change.T if is_transposed else change)
        for name, source in selection.copies.items():
            changing = weights.keys() | selection.transposes.keys()
            if source in changing and name not in changing:
                weights[name] = await values_of(originals[name])
        typed = {name: dtypes.of(originals[name].dtype).encode(x) for name, x in weights.items()}
        typed |= {name: typed[source].T for name, source in selection.transposes.items()}
        recovered = set(selection.transposes.values()) - {*self.nodes.constants, *selection.copies}
        return writer.Changes(
            weights={k: x for k, x in (typed | scales).items() if k not in recovered},
            overrides=self.choices.settings.initializers,
            adapters=added,
        )


def _adapters(selection: Selection, lora: LoRA, *, seed: int) -> list[Adapter]:
    """Returns the adapters, with first weights that leave the model as it is."""
    candidates = adapter_candidates(selection.graph)
    names = [(x.node, x.weight, selection.true_names.get(x.weight, "")) for x in candidates]
    every = dict.fromkeys(name for own in names for name in own if name)
    found, random = set(matching(lora._patterns, every, "product")), np.random.default_rng(seed)
    adapters = []
    for x, own in zip(candidates, names, strict=True):
        if found.intersection(own):
            down, up = lora._first_weights(x.depth, x.width, random)
            weights = {f"{x.result}/lora_A": down, f"{x.result}/lora_B": up}
            typed = {name: x.dtype.encode(array) for name, array in weights.items()}
            adapters.append(dataclasses.replace(x, scale=lora._scale, weights=typed))
    return adapters
