"""What `pyweb export` and the demo's inspector call. It is not public."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyweb._waiting import block
from pyweb.api.options import TUNING_FILE, SessionOptions, settings_of
from pyweb.api.producers import read_graph
from pyweb.api.records import NodeArg
from pyweb.api.session import InferenceSession, node_arg
from pyweb.diagnostics import tuning_file
from pyweb.diagnostics.agreement import distance, tolerance_for
from pyweb.errors import Error, InputError, ModelError
from pyweb.executor.entropy import entropy_source
from pyweb.export.cover import HostWorkFound
from pyweb.export.exporter import Exported, Feeds, export
from pyweb.export.files import Write
from pyweb.export.folder import export_folder
from pyweb.export.space import Range
from pyweb.frontend.graph import Graph, Mode
from pyweb.loader.engine import Engine
from pyweb.loader.stored import is_export, what_it_takes
from pyweb.plan.stored import MANIFEST
from pyweb.sources.locate import ModelLike, source_of
from pyweb.sources.source import Source

__all__ = ["MANIFEST", "Exported", "Exporter", "Range", "export_folder", "what_it_takes"]


def needs_python(error: Exception) -> bool:
    """Returns whether an export was refused for work that only the host can do."""
    return isinstance(error.__cause__, HostWorkFound)


@dataclass(frozen=True)
class Exporter:
    """A model that is open for exporting. It needs no device."""

    _engine: Engine
    _tunings: Mapping[str, Mapping[str, str]]

    @staticmethod
    async def create(model: ModelLike | Source | Graph, options: SessionOptions) -> "Exporter":
        source = model if isinstance(model, Graph) else source_of(model, None)
        if isinstance(source, Source) and await is_export(source):
            raise InputError(f"{source.name} is an export already. Name the ONNX model.")
        location = options._entries.get(TUNING_FILE)
        tunings = await tuning_file.read(location) if location else {}
        if tunings is None:
            raise ModelError(f"the tuning file {location!r} cannot be used.")
        settings = settings_of(options)
        graph = await read_graph(source, settings)
        return Exporter(Engine.of(graph, None, settings, Mode(ahead_of_time=True)), tunings)

    @staticmethod
    def open(model: ModelLike | Graph, options: SessionOptions) -> "Exporter":
        return block(Exporter.create(model, options))

    @property
    def inputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._engine.signature.inputs))

    @property
    def unshaped_inputs(self) -> list[str]:
        """The names of the tensors whose rank the model does not declare."""
        inputs = self._engine.signature.inputs
        return [x.name for x in inputs if x.shape is None and not x.containers]

    @property
    def model_files(self) -> list[Path]:
        source = self._engine.plans.source
        return [file.path for file in source.files()] if source else []

    def write(self, write: Write, **arguments: Any) -> Exported:
        return block(self.write_async(write, **arguments))

    async def write_async(
        self,
        write: Write,
        *,
        samples: Callable[[], Sequence[Feeds]],
        ranges: Mapping[str, Range] | None = None,
        report: Callable[[], object] = lambda: None,
    ) -> Exported:
        """Calls `write` with the name and the content of each file."""
        engine, tunings = self._engine, self._tunings
        exported = await export(
            engine, write, samples=samples, ranges=ranges or {}, tunings=tunings, report=report
        )
        public = engine.interface.to_public
        trials = [{name: public(name, x) for name, x in feeds.items()} for feeds in exported.trials]
        return replace(exported, trials=list(trials))


def compare(stored: InferenceSession, session: InferenceSession, feeds: Feeds) -> bool:
    """Raises unless an export agrees with its model. Returns False if that refuses the feeds."""
    drawn = next(entropy_source())
    for each in (stored, session):
        each._engine.executor.entropy = itertools.repeat(drawn)
    try:
        wanted = session.run(None, feeds)
    except InputError:
        return False
    for value, *outputs in zip(session.get_outputs(), stored.run(None, feeds), wanted, strict=True):
        if not (error := distance(*outputs)) <= tolerance_for(outputs[1]):
            raise Error(f"the export's {value.name!r} differs from the session's, by {error:.2g}.")
    return True
