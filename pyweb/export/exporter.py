"""`export`: from an engine and samples of its inputs to the files of a `pyweb-model`."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyweb._about import __version__
from pyweb.errors import InputError, UnsupportedError
from pyweb.export.cover import LARGEST_BINDING, Cover, HostWorkFound
from pyweb.export.exploring import Explored, explore
from pyweb.export.files import Write, gpu_weights, write_plans, write_shards
from pyweb.export.site import PAGE, script_files
from pyweb.export.space import Range, Space, Variable, decoder_space, space_of, step_space
from pyweb.export.variants import Variant, variants_of
from pyweb.export.walker import Walker
from pyweb.frontend.decoder import Decoder, StepKind
from pyweb.frontend.graph import Mode
from pyweb.ir import dtypes
from pyweb.ir.dims import MAX_SIZE
from pyweb.ir.function import Callee
from pyweb.kernels.core.target import Target
from pyweb.loader import description
from pyweb.loader.engine import Engine
from pyweb.plan.manifest import Family, FixedValue, Manifest, StoredDecoder, StoredStep
from pyweb.plan.manifest import Range as StatedRange
from pyweb.plan.schema import Plan, Weight
from pyweb.plan.stored import FORMAT, MANIFEST, VERSION, sealed, to_json

Feeds = Mapping[str, Any]

_FAMILIES: tuple[Family, ...] = ("hardware", "software")

# Each kind repeats the model's plans. For any other way to choose, the host reads the logits.
_STEPS = (
    StepKind(one_token=False, gives_logits=True),
    StepKind(one_token=True, gives_logits=True),
    StepKind(one_token=True, candidates=64),
)


@dataclass(frozen=True, kw_only=True)
class Exported:
    """What an export takes, and feeds of several sizes to try it with.

    `narrowed` has the reasons why its ranges are narrower than what the model takes.
    """

    manifest: Manifest
    plans: int
    trials: list[Feeds]
    narrowed: list[str]


@dataclass(frozen=True, kw_only=True)
class _Family:
    """The plans for hardware, or for software adapters."""

    variants: list[Variant]
    usual: Collection[Plan]
    steps: list[Explored]
    runs: list[Explored]  # of the plain entry, for each sample


async def export(
    engine: Engine,
    write: Write,
    *,
    samples: Callable[[], Sequence[Feeds]],
    ranges: Mapping[str, Range],
    tunings: Mapping[str, Mapping[str, str]],
    report: Callable[[], object],
) -> Exported:
    """Writes all files, `model.json` last. The engine must trace ahead of time.

    A language model needs no `samples`. `report` is called for each plan that is compiled.
    """
    model, decoder = engine.signature, _decoder_of(engine)
    if decoder:
        spaces = [decoder_space(decoder, model.inputs, ranges)]
    else:
        checked = map(engine.interface.feeds, samples())
        spaces = [space_of(model.inputs, sample, ranges) for sample in checked]
    _check_names(ranges, spaces)
    entry = engine.entry({x.name: x for x in model.inputs}, engine.interface.outputs(None))
    steps, described = _steps(decoder, spaces[0]) if decoder else ({}, None)
    families: dict[Family, _Family] = {
        name: _family(
            engine,
            [(entry, space) for space in spaces],
            steps,
            software=name == "software",
            tunings=tunings,
            report=report,
        )
        for name in _FAMILIES
    }
    supplier, runs = engine.compiler.supplier, families["hardware"].runs
    explored = [x for family in families.values() for x in (*family.steps, *family.runs)]
    scripts = script_files(model.inputs, model.outputs)
    manifest: Manifest = {
        "format": FORMAT,
        "version": VERSION,
        "producer": f"pyweb {__version__}",
        "inputs": list(map(description.of_value, model.inputs)),
        "outputs": list(map(description.of_value, model.outputs)),
        "metadata": dict(model.metadata),
        "ranges": _ranges(families.values()),
        "leftOut": list(dict.fromkeys(x for run in explored for x in run.left_out)),
        "fixed": [(name, _listed(x)) for run in runs for name, x in run.fixed.items()],
        "sequences": [
            (name, [item.shape for item in items])
            for name, items in spaces[0].contents.items()
            if isinstance(items, list)
        ],
        "entry": entry.name,
        "decoder": described,
        "plans": {
            name: await write_plans(write, x.variants, usual=x.usual, supplier=supplier)
            for name, x in families.items()
        },
        "shards": await write_shards(write, _weight_groups(families.values()), supplier),
        "page": {name: hashlib.sha256(scripts[name]).hexdigest() for name in PAGE},
    }
    for name, content in scripts.items():
        write(name, content)
    write(MANIFEST, to_json(sealed(manifest)))
    count = sum(len(x.variants) for x in families.values())
    return Exported(
        manifest=manifest,
        plans=count,
        trials=list(map(runs[0].space.feeds, runs[0].trials)),
        narrowed=list(dict.fromkeys(x for run in explored for x in run.narrowed)),
    )


def _decoder_of(engine: Engine) -> Decoder | None:
    with contextlib.suppress(UnsupportedError):
        decoder = engine.compiler.decoder()
        names = [x.name for x in engine.signature.inputs]
        if decoder.layout.stands_alone and "num_logits_to_keep" not in names:
            return decoder
    return None


def _check_names(ranges: Mapping[str, Range], spaces: Sequence[Space]) -> None:
    known = [x.name for space in spaces for x in space.variables if x.places]
    for name in ranges:
        if name not in known:
            known += spaces[0].scalars("iu")
            raise InputError(f"the model has no dynamic axis {name!r}. It has {known}.")


def _steps(decoder: Decoder, space: Space) -> tuple[dict[Callee, Space], StoredDecoder]:
    """Returns the entries that `generate` calls, each with its inputs, and their description."""
    _, new, past = (x.range for x in space.variables)
    limits = [decoder.layout.context, None if past.high is None else past.high + 1]
    layout = dataclasses.replace(decoder.layout, context=min(filter(None, limits), default=None))
    chunk = min(new.high or description.LONGEST_CHUNK, description.LONGEST_CHUNK)
    entries = {kind: decoder.entry(kind, Mode(ahead_of_time=True)) for kind in _STEPS}
    spaces = {
        entry: step_space(layout, kind, most_new=1 if kind.one_token else chunk)
        for kind, entry in entries.items()
    }
    steps: list[StoredStep] = [
        {**description.of_kind(kind), "name": x.name} for kind, x in entries.items()
    ]
    return spaces, {**description.of_layout(layout, chunk=chunk), "steps": steps}


def _family(
    engine: Engine,
    runs: Sequence[tuple[Callee, Space]],
    steps: Mapping[Callee, Space],
    *,
    software: bool,
    tunings: Mapping[str, Mapping[str, str]],
    report: Callable[[], object],
) -> _Family:
    fast_float16 = engine.settings.fast_float16
    target = Target(software=software, max_binding=LARGEST_BINDING, fast_float16=fast_float16)
    entries = [*steps.items(), *runs]
    cover = Cover(target=target, callees={x.name: x for x, _ in entries}, report=report)
    new_walker = functools.partial(
        Walker, cover=cover, evaluate=engine.compiler.supplier.array_at_hand, constants={}
    )
    try:
        explored = [explore(entry.name, space, cover, new_walker) for entry, space in entries]
    except HostWorkFound as found:
        reasons = [f"{x.op_type} node {x.name!r}: {x.reason}" for x in found.nodes]
        listed = "; ".join(dict.fromkeys([*reasons, *engine.compiler.graph.evident_host_work()]))
        raise UnsupportedError(f"an export has no Python, which these need: {listed}.") from found
    for step in explored[: len(steps)]:
        if step.narrowed:  # a step's sizes are no ranges of the manifest, so they cannot narrow
            raise UnsupportedError(
                f"{step.narrowed[0]}. Give a short range for the cache's length."
            )
    return _Family(
        variants=variants_of(cover, {plan for x in explored for plan in x.plans}, tunings),
        usual={plan for x in explored[: len(steps) or None] for plan in x.usual},
        steps=explored[: len(steps)],
        runs=explored[len(steps) :],
    )


def _ranges(families: Collection[_Family]) -> list[StatedRange]:
    """Returns the range of each variable: wide enough for every sample, within every family's."""
    by_name: dict[str, list[list[Variable]]] = {}
    for runs in zip(*(x.runs for x in families), strict=True):
        for forms in zip(*(x.variables for x in runs), strict=True):
            if forms[0].places:
                by_name.setdefault(forms[0].name, []).append(list(forms))
    ranges: list[StatedRange] = []
    for name, samples in by_name.items():
        first = samples[0][0]
        high = max(min(x.range.highest for x in forms) for forms in samples)
        ranges.append(
            {
                "name": name,
                "min": min(max(x.range.low for x in forms) for forms in samples),
                "max": None if high >= MAX_SIZE else high,
                "step": first.range.step if len(samples) == 1 else 1,
                "sample": first.sample,
                "places": first.places,
            }
        )
    return ranges


def _listed(array: Any) -> FixedValue:
    """Returns a fed value for a message and for the page."""
    elements = dtypes.of(array.dtype).decode(array).ravel()
    return {"shape": array.shape, "elements": [str(x).lower() for x in elements]}


def _weight_groups(families: Collection[_Family]) -> list[list[Weight]]:
    """Groups the weights by who needs them, so that no adapter downloads another's."""
    users: dict[str, set[object]] = {}
    weights: dict[str, Weight] = {}
    for number, family in enumerate(families):
        usual = [x for x in family.variants if x.portable in family.usual]
        kinds = {(x.adapter, *x.features) for x in family.variants}
        for variant in [*usual, *family.variants]:
            for name, weight in gpu_weights([variant.plan]).items():
                weights[name], mine = weight, users.setdefault(name, set())
                kind = number, variant.adapter, *variant.features
                if variant in usual:
                    mine.add(kind)
                elif not any((number, *x) in mine for x in kinds):
                    mine.add(variant.plan)
    groups: dict[frozenset[object], list[Weight]] = {}
    for name, weight in weights.items():
        groups.setdefault(frozenset(users[name]), []).append(weight)
    return list(groups.values())
