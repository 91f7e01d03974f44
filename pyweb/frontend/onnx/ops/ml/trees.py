"""Tree ensembles of ai.onnx.ml. All rows descend all trees at once, one level in each dispatch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyweb.frontend.onnx.ops.ml.features import as_rows, first_given, ml
from pyweb.frontend.onnx.ops.ml.linear import TRANSFORMS, best_label, transform_scores
from pyweb.frontend.onnx.ops.registry import like, one_of
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import concat, eq, gather, iota, reduce, stored, where
from pyweb.ir.tensor import OperandError, Tensor, apply, constant

Ints = Sequence[int]
Floats = Sequence[float]

_MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")] + ["LEAF"]
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(len(_MODES))
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclass
class _Forest:
    """The nodes of all trees. Every array but `roots` has an entry for each node."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    children: Array  # the next node if the test fails, and if it holds; a leaf leads to itself
    missing: Array  # whether NaN takes the true branch
    members: dict[int, Array] = field(default_factory=dict)  # the set of each BRANCH_MEMBER node

    def depth(self) -> int:
        """Returns the number of branches on the longest way from a root to a leaf."""
        level, depth = self.roots, 0
        while (branches := level[self.modes[level] != _LEAF]).size:
            level, depth = np.unique(self.children[branches]), depth + 1
            if depth > len(self.modes):
                raise OperandError("its trees have a cycle")
        return depth

    def _thresholds(self, dtype: np.dtype[Any]) -> Array:
        """Returns the splits in `dtype`, each rounded so that no comparison with it changes."""
        nearest = self.splits.astype(dtype)
        downward = np.isin(self.modes, (_LEQ, _GT))
        is_ordered = np.isin(self.modes, (_LEQ, _LT, _GTE, _GT))
        wrong_way = is_ordered & np.where(downward, nearest > self.splits, nearest < self.splits)
        toward = np.where(downward, -np.inf, np.inf).astype(dtype)
        return np.where(wrong_way, np.nextafter(nearest, toward), nearest)

    def _member_table(self, dtype: np.dtype[Any]) -> Array:
        """Returns each node's set as a row, padded with NaN, which equals nothing."""
        width = max(map(len, self.members.values()), default=0)
        table = np.full((len(self.splits), width), np.nan, dtype)
        for index, values in self.members.items():
            table[index, : len(values)] = values
        return table

    def leaves(self, x: Tensor) -> Tensor:
        """Returns the leaf that each row of `x` reaches in each tree, as [rows, trees]."""
        x = as_rows(x) if x.dtype is dtypes.FLOAT64 else as_rows(x).cast(dtypes.FLOAT32)
        if self.features.min() < 0 or self.features.max() >= x.shape[1]:
            raise OperandError(f"its trees use feature {self.features.max()}, which {x} lacks")
        thresholds = constant(self._thresholds(x.dtype.numpy))
        members = constant(self._member_table(x.dtype.numpy))
        columns = [self.children, self.features, self.modes, self.missing]
        table = constant(np.column_stack(columns).astype(np.int32))
        used_modes = sorted(set(self.modes.tolist()) - {_LEAF})

        rows = iota(x.shape[0], live=True).unsqueeze(1)
        node = constant(self.roots.astype(np.int32)).expand(x.shape[0], len(self.roots))
        for _ in range(self.depth()):
            no, yes, feature, mode, missing = (
                gather(table.entry(1, i), node, clamped=True) for i in range(5)
            )
            value = gather(x, rows, feature, clamped=True)
            split = gather(thresholds, node, clamped=True)
            tests = [  # by mode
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
            holds = tests[used_modes[0]]
            for other in used_modes[1:]:
                holds = where(eq(mode, other), tests[other], holds)
            node = stored(where(holds | (apply("isnan", value) & (missing > 0)), yes, no))
        return node

    def scores(
        self, x: Tensor, *, leaves: Any, targets: Any, weights: Any, count: int, aggregate: str
    ) -> Tensor:
        """Returns the scores [rows, count] of the leaves that `x` reaches, aggregated over trees.

        The node `leaves[i]` gives the target `targets[i]` the score `weights[i]`.
        """
        one_of("aggregate_function", aggregate, *_AGGREGATES)
        fold = {"MIN": "min", "MAX": "max"}.get(aggregate, "add")
        identity = {"min": np.inf, "max": -np.inf}.get(fold, 0.0)
        ufunc = {"min": np.minimum, "max": np.maximum, "add": np.add}[fold]
        table = np.full((len(self.modes), count), identity)
        ufunc.at(table, (leaves, np.array(targets)), weights)
        dtype = np.float64 if x.dtype is dtypes.FLOAT64 else np.float32
        by_tree = gather(constant(table.astype(dtype)), self.leaves(x), clamped=True)
        total = reduce(fold, by_tree, [1]).entry(1, 0)
        if fold != "add":
            return where(eq(total, identity), 0, total)
        return total / len(self.roots) if aggregate == "AVERAGE" else total


def _parse_forest(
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
    """Returns the forest, and the index in it of each (tree id, node id). Hit rates are ignored."""
    for mode in set(nodes_modes):
        one_of("nodes_modes", mode, *_MODES[:_MEMBER], "LEAF")
    indices = {
        key: index for index, key in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))
    }
    modes = np.array(list(map(_MODES.index, nodes_modes)))
    children = [
        (index, index) if mode == "LEAF" else (indices[tree, no], indices[tree, yes])
        for index, (mode, tree, no, yes) in enumerate(
            zip(nodes_modes, nodes_treeids, nodes_falsenodeids, nodes_truenodeids, strict=True)
        )
    ]
    forest = _Forest(
        roots=np.unique(nodes_treeids, return_index=True)[1],
        modes=modes,
        features=np.where(modes == _LEAF, 0, nodes_featureids),
        splits=first_given((nodes_values, np.float64), (nodes_values_as_tensor, np.float64)),
        children=np.array(children),
        missing=np.array(nodes_missing_value_tracks_true or [0] * len(modes)),
    )
    return forest, indices


def _base_values(scores: Tensor, values: Floats, tensor: Array | None) -> Tensor:
    """Returns what is added to the scores, in their type. It is zero if neither form is given."""
    base = first_given((values, np.float64), (tensor, np.float64), ([0], np.float64))
    return constant(base).cast(scores.dtype)


@ml("TreeEnsembleRegressor")
@like(_parse_forest)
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
    forest, indices = _parse_forest(**nodes)
    leaves = [indices[key] for key in zip(target_treeids, target_nodeids, strict=True)]
    weights = first_given((target_weights, np.float64), (target_weights_as_tensor, np.float64))
    scores = forest.scores(
        x,
        leaves=leaves,
        targets=target_ids,
        weights=weights,
        count=n_targets,
        aggregate=aggregate_function,
    )
    scores = scores + _base_values(scores, base_values, base_values_as_tensor)
    return transform_scores(scores, post_transform).cast(dtypes.FLOAT32)


@ml("TreeEnsembleClassifier", outputs=2)
@like(_parse_forest)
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
    forest, indices = _parse_forest(**nodes)
    labels = first_given((classlabels_int64s, np.int64), (classlabels_strings, object))
    leaves = [indices[key] for key in zip(class_treeids, class_nodeids, strict=True)]
    weights = first_given((class_weights, np.float64), (class_weights_as_tensor, np.float64))
    # Converters give two classes one score: a probability, or else a margin, for the second.
    has_one_score = len(labels) == 2 and len(set(class_ids)) == 1
    ids = [0] * len(leaves) if has_one_score else class_ids
    count = 1 if has_one_score else len(labels)
    scores = forest.scores(
        x, leaves=leaves, targets=ids, weights=weights, count=count, aggregate="SUM"
    )
    base = _base_values(scores, base_values, base_values_as_tensor)
    scores = scores + (base.entry(0, base.size - 1) if has_one_score else base)
    if has_one_score:
        is_probability = weights.min() >= 0 and post_transform in ("NONE", "PROBIT")
        total = 1 if is_probability else 0
        scores = concat([total - scores, scores], 1)
    return [
        best_label(scores, labels),
        transform_scores(scores, post_transform).cast(dtypes.FLOAT32),
    ]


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
    branches, count = len(nodes_featureids), len(leaf_targetids)
    # This operator numbers its leaves apart from its branches. In the forest they follow them.
    leaves = branches + np.arange(count)
    child_is_leaf = np.transpose([nodes_falseleafs, nodes_trueleafs])
    children = np.transpose([nodes_falsenodeids, nodes_truenodeids]) + branches * child_is_leaf
    modes = np.pad(nodes_modes, (0, count), constant_values=_LEAF)
    forest = _Forest(
        roots=np.array(tree_roots),
        modes=modes,
        features=np.pad(nodes_featureids, (0, count)),
        splits=np.pad(nodes_splits, (0, count)),
        children=np.vstack([children, np.c_[leaves, leaves]]),
        missing=np.pad(nodes_missing_value_tracks_true or [0] * branches, (0, count)),
    )
    if membership_values is not None:  # a NaN ends each set
        sets = np.split(membership_values, np.flatnonzero(np.isnan(membership_values)) + 1)
        forest.members = dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False))
    scores = forest.scores(
        x,
        leaves=leaves,
        targets=leaf_targetids,
        weights=leaf_weights,
        count=n_targets or max(leaf_targetids) + 1,
        aggregate=_AGGREGATES[aggregate_function],
    )
    return transform_scores(scores, TRANSFORMS[post_transform]).cast(x.dtype)
