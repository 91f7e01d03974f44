"""Tree ensembles of ai.onnx.ml. Every row descends every tree at once, a level a dispatch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb.frontend.ops.ml.features import listed, ml, rows_of
from pyweb.frontend.ops.ml.linear import TRANSFORMS, best_label, transformed
from pyweb.frontend.ops.registry import like, one_of
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.functions import concat, eq, gather, iota, reduce, stored, where
from pyweb.ir.tensor import OperandError, Tensor, apply, constant

Ints = Sequence[int]
Floats = Sequence[float]

_MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")] + ["LEAF"]
_MEMBER, _LEAF = 6, 7
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass
class _Forest:
    """By node. `ways` has the next node if the test fails, and if it holds. A leaf is its own."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    ways: Array
    missing: Array  # whether NaN takes the true branch
    members: dict[int, Array] = field(default_factory=dict)

    def depth(self) -> int:
        level, depth = self.roots, 0
        while (branches := level[self.modes[level] != _LEAF]).size:
            level, depth = np.unique(self.ways[branches]), depth + 1
            if depth > len(self.modes):
                raise OperandError("its trees have a cycle")
        return depth

    def leaves(self, x: Tensor) -> Tensor:
        """[rows, trees]."""
        x = rows_of(x) if x.dtype is dtypes.FLOAT64 else rows_of(x).cast(dtypes.FLOAT32)
        if self.features.min() < 0 or self.features.max() >= x.shape[1]:
            raise OperandError(f"its trees use feature {self.features.max()}, which {x} lacks")
        splits = self.splits.astype(x.dtype.numpy)
        # A float64 threshold is rounded to the side that leaves every comparison as it is.
        downward = np.isin(self.modes, (0, 3))
        crossed = np.where(downward, splits > self.splits, splits < self.splits) & (self.modes < 4)
        splits = np.where(
            crossed,
            np.nextafter(splits, np.where(downward, -np.inf, np.inf).astype(splits.dtype)),
            splits,
        )
        table = constant(
            np.column_stack([self.ways, self.features, self.modes, self.missing]).astype(np.int32)
        )
        sets = np.full(
            (len(splits), max(map(len, self.members.values()), default=0)), np.nan, splits.dtype
        )
        for place, values in self.members.items():
            sets[place, : len(values)] = values
        thresholds, members, used = (
            constant(splits),
            constant(sets),
            sorted(set(self.modes.tolist()) - {_LEAF}),
        )
        rows = iota(x.shape[0], live=True).unsqueeze(1)
        node = constant(self.roots.astype(np.int32)).expand(x.shape[0], len(self.roots))
        for _ in range(self.depth()):
            no, yes, feature, mode, missing = (
                gather(table.entry(1, i), node, clamped=True) for i in range(5)
            )
            value, split = (
                gather(x, rows, feature, clamped=True),
                gather(thresholds, node, clamped=True),
            )
            tests = [
                value <= split,
                value < split,
                value >= split,
                value > split,
                eq(value, split),
                ~eq(value, split),
            ]
            if self.members:
                matches = eq(gather(members, node, clamped=True), value.unsqueeze(2))
                tests.append(reduce("max", matches, [2]).entry(2, 0))
            holds = functools.reduce(
                lambda so_far, m: where(eq(mode, m), tests[m], so_far), used[1:], tests[used[0]]
            )
            node = stored(where(holds | (apply("isnan", value) & (missing > 0)), yes, no))
        return node

    def scores(
        self, x: Tensor, nodes: Any, targets: Any, weights: Any, count: int, how: str
    ) -> Tensor:
        one_of("aggregate_function", how, *_AGGREGATES)
        fold = {"MIN": "min", "MAX": "max"}.get(how, "add")
        blank = {"min": np.inf, "max": -np.inf}.get(fold, 0.0)
        table = np.full((len(self.modes), count), blank)
        {"min": np.minimum, "max": np.maximum, "add": np.add}[fold].at(
            table, (nodes, np.array(targets)), weights
        )
        dtype = np.float64 if x.dtype is dtypes.FLOAT64 else np.float32
        total = reduce(
            fold, gather(constant(table.astype(dtype)), self.leaves(x), clamped=True), [1]
        ).entry(1, 0)
        if fold != "add":
            return where(eq(total, blank), 0, total)
        return total / len(self.roots) if how == "AVERAGE" else total


def _forest(
    *,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Sequence[str],
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_hitrates: object = None,
    nodes_hitrates_as_tensor: object = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
) -> tuple[_Forest, dict[tuple[int, int], int]]:
    """Also the place of each (tree, node). Hit rates are a hint."""
    for mode in set(nodes_modes):
        one_of("nodes_modes", mode, *_MODES[:_MEMBER], "LEAF")
    places = {
        key: place for place, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))
    }
    modes = np.array(list(map(_MODES.index, nodes_modes)))
    ways = [
        (place, place) if mode == "LEAF" else (places[tree, no], places[tree, yes])
        for place, (mode, tree, no, yes) in enumerate(
            zip(nodes_modes, nodes_treeids, nodes_falsenodeids, nodes_truenodeids, strict=True)
        )
    ]
    forest = _Forest(
        np.unique(nodes_treeids, return_index=True)[1],
        modes,
        np.where(modes == _LEAF, 0, nodes_featureids),
        listed((nodes_values, np.float64), (nodes_values_as_tensor, np.float64)),
        np.array(ways),
        np.array(nodes_missing_value_tracks_true or [0] * len(modes)),
    )
    return forest, places


def _base(scores: Tensor, values: Floats, tensor: Array | None) -> Tensor:
    return constant(listed((values, np.float64), (tensor, np.float64), ([0], np.float64))).cast(
        scores.dtype
    )


@ml("TreeEnsembleRegressor")
@like(_forest)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int,
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    aggregate_function: str = "SUM",
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    **nodes: Any,
) -> Tensor:
    forest, places = _forest(**nodes)
    leaves = [places[key] for key in zip(target_treeids, target_nodeids, strict=True)]
    weights = listed((target_weights, np.float64), (target_weights_as_tensor, np.float64))
    scores = forest.scores(x, leaves, target_ids, weights, n_targets, aggregate_function)
    return transformed(
        scores + _base(scores, base_values, base_values_as_tensor), post_transform
    ).cast(dtypes.FLOAT32)


@ml("TreeEnsembleClassifier", outputs=2)
@like(_forest)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Tensor]:
    forest, places = _forest(**nodes)
    labels = listed((classlabels_int64s, np.int64), (classlabels_strings, object))
    leaves = [places[key] for key in zip(class_treeids, class_nodeids, strict=True)]
    weights = listed((class_weights, np.float64), (class_weights_as_tensor, np.float64))
    # Converters give two classes one score: a probability, or else a margin, for the second.
    single = len(labels) == 2 and len(set(class_ids)) == 1
    ids = [0] * len(leaves) if single else class_ids
    scores = forest.scores(x, leaves, ids, weights, 1 if single else len(labels), "SUM")
    base = _base(scores, base_values, base_values_as_tensor)
    scores = scores + (base.entry(0, base.size - 1) if single else base)
    if single:
        is_probability = weights.min() >= 0 and post_transform in ("NONE", "PROBIT")
        scores = concat([int(is_probability) - scores, scores], 1)
    return [best_label(scores, labels), transformed(scores, post_transform).cast(dtypes.FLOAT32)]


@ml("TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Ints,
    leaf_weights: Array,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    n_targets: int = 0,
    nodes_hitrates: object = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Tensor:
    """Leaves are listed apart, and are put after the branches here."""
    branches, count = len(nodes_featureids), len(leaf_targetids)
    leaves = branches + np.arange(count)
    ways = np.transpose([nodes_falsenodeids, nodes_truenodeids]) + branches * np.transpose(
        [nodes_falseleafs, nodes_trueleafs]
    )
    missing = nodes_missing_value_tracks_true or [0] * branches
    features, splits, tracks = (
        np.pad(values, (0, count)) for values in (nodes_featureids, nodes_splits, missing)
    )
    modes = np.pad(nodes_modes, (0, count), constant_values=_LEAF)
    forest = _Forest(
        np.array(tree_roots),
        modes,
        features,
        splits,
        np.vstack([ways, np.c_[leaves, leaves]]),
        tracks,
    )
    if membership_values is not None:
        sets = np.split(membership_values, np.flatnonzero(np.isnan(membership_values)) + 1)
        forest.members = dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False))
    targets = n_targets or max(leaf_targetids) + 1
    scores = forest.scores(
        x, leaves, leaf_targetids, leaf_weights, targets, _AGGREGATES[aggregate_function]
    )
    return transformed(scores, TRANSFORMS[post_transform]).cast(x.dtype)
