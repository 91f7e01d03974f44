"""Compiles the functions of a cover again, for optional features and for tuned adapters."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pyweb.devices.features import FEATURES, LARGEST_SUBGROUP, matrix_features
from pyweb.export.cover import Built, Cover, compile_for_export
from pyweb.kernels.core.target import Target
from pyweb.plan.schema import Plan

_FEATURES = frozenset(FEATURES) - {"matrix", "broadcast"}  # no browser has the latter
# One more family of plans is for the matrix units of NVIDIA's GPUs, and of AMD's from RDNA 3 on.
_WITH_MATRICES = _FEATURES | matrix_features("f16", "f32", (16, 16, 16), LARGEST_SUBGROUP)
_SOFTWARE = re.compile("llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)


class Variant(NamedTuple):
    """A plan, the portable plan that it is a form of, and the only adapter that it is for."""

    plan: Plan
    portable: Plan
    adapter: str | None

    @property
    def features(self) -> list[str]:
        return sorted(_features_of(self.plan))


def _features_of(plan: Plan) -> frozenset[str]:
    return frozenset(z for x in plan.gpu_stages for y in x.programs for z in y.features)


def _work_of(plan: Plan) -> object:
    return [(stage.programs, len(stage.dispatches)) for stage in plan.gpu_stages]


def variants_of(
    cover: Cover, plans: Collection[Plan], tunings: Mapping[str, Mapping[str, str]]
) -> list[Variant]:
    """Returns all forms of some plans, the most specific first. `tunings` are by adapter."""
    adapters = [x for x in tunings if bool(_SOFTWARE.search(x)) == cover.target.software]
    variants = []
    for built in (x for named in cover.built.values() for x in named if x.plan in plans):
        plan = built.plan
        plain = [plan, *_with_features(built, cover.target)]
        variants += [Variant(x, plan, None) for x in plain]
        for adapter in adapters:
            target = dataclasses.replace(cover.target, tuned=tunings[adapter])
            tuned = [compile_for_export(built.function, target), *_with_features(built, target)]
            if list(map(_work_of, tuned)) != list(map(_work_of, plain)):
                variants += [Variant(x, plan, adapter) for x in tuned]
        cover.report()
    return sorted(variants, key=lambda x: (x.adapter is None, -len(x.features)))


def _with_features(built: Built, target: Target) -> Iterator[Plan]:
    """Yields a plan for each set of the optional features that make a difference.

    Matrix units come with all the others, and so add one plan.
    """
    if target.software and not target.tuned:  # its own kernels use none
        return

    def using(features: frozenset[str]) -> Plan:
        return compile_for_export(built.function, dataclasses.replace(target, features=features))

    fullest = using(_WITH_MATRICES)
    if not _features_of(fullest) <= _FEATURES:
        yield fullest
        fullest = using(_FEATURES)
    used = _features_of(fullest)
    if used:
        yield fullest
    for count in range(1, len(used)):
        for some in map(frozenset, itertools.combinations(sorted(used), count)):
            yield using(some)
