"""Linear models and support vector machines of ai.onnx.ml."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pyweb.frontend.onnx.graph import INTERNAL
from pyweb.frontend.onnx.ops.context import recur
from pyweb.frontend.onnx.ops.ml.features import as_rows, first_given, floats, ml
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.frontend.onnx.ops.standard.reductions import arg_extreme
from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import clip, concat, eq, matmul, reduce, softmax, take, where
from pyweb.ir.tensor import Tensor, apply, constant

Floats = Sequence[float]
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def transform_scores(scores: Tensor, how: str) -> Tensor:
    """Applies the `post_transform` named `how` to scores [rows, classes]."""
    one_of("post_transform", how, *TRANSFORMS)
    if how == "LOGISTIC":
        return apply("sigmoid", scores)
    if how == "PROBIT":  # by Winitzki's approximation of the inverse of erf, as in onnx.reference
        log = apply("log", 4 * scores * (1 - scores))
        middle = 2 / (math.pi * 0.147) + log / 2
        size = apply("sqrt", 2 * (apply("sqrt", middle * middle - log / 0.147) - middle))
        return where(scores < 0.5, -size, size)
    if how == "SOFTMAX_ZERO":
        weights = softmax(where(abs(scores) > 1e-7, scores, -math.inf), [1])
        return where(abs(scores) > 1e-7, weights, 0)
    return softmax(scores, [1]) if how == "SOFTMAX" else scores


def best_label(scores: Tensor, labels: Array) -> Tensor:
    """Returns the label of each row's highest score."""
    return take(constant(labels), arg_extreme("max", scores, axis=1, keepdims=0), 0)


def _features(x: Tensor) -> Tensor:
    return as_rows(x).cast(dtypes.FLOAT32)


def _linear(x: Tensor, coefficients: Floats, intercepts: Floats) -> Tensor:
    """Returns x Wᵀ + b, where `coefficients` lists W row by row."""
    weights = np.array(coefficients, np.float32).reshape(-1, int(x.shape[-1]))
    return matmul(_features(x), constant(weights).permute(1, 0)) + floats(intercepts or 0)


@ml("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    y = _linear(x, coefficients, intercepts)
    return transform_scores(y.reshape(y.shape[0], targets), post_transform)


@ml("LinearClassifier", outputs=2)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = first_given((classlabels_ints, np.int64), (classlabels_strings, object))
    scores = _linear(x, coefficients, intercepts)
    if len(labels) == 2 and scores.shape[1] == 1:
        scores = concat([-scores, scores], 1)
    return [best_label(scores, labels), transform_scores(scores, post_transform)]


def _svm_kernel(x: Tensor, vectors: Floats, *, kind: str, parameters: Floats) -> Tensor:
    """Returns the kernel function of each row and each support vector, as [rows, vectors]."""
    one_of("kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, shift, degree = parameters or (0, 0, 0)
    if kind == "RBF":
        gaps = _features(x).unsqueeze(1) - floats(np.reshape(vectors, (-1, int(x.shape[-1]))))
        return apply("exp", -gamma * reduce("add", gaps * gaps, [2]).entry(2, 0))
    dots = _linear(x, vectors, ())
    if kind == "LINEAR":
        return dots
    if kind == "POLY":
        return apply("pow", gamma * dots + shift, degree)
    return apply("tanh", gamma * dots + shift)


@ml("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Tensor:
    if n_supports:
        x = _svm_kernel(x, support_vectors, kind=kernel_type, parameters=kernel_params)
    y = _linear(x, coefficients, rho)
    return where(y > 0, floats(1), -1) if one_class else transform_scores(y, post_transform)


@op("Couple", domain=INTERNAL, outputs=2)
def couple(iteration: Tensor, p: Tensor, q: Tensor) -> list[Tensor]:
    """Runs one sweep of the solver for the probabilities `p` [rows, classes] that minimize pᵀ q p.

    Returns whether any row was still outside libsvm's tolerance, and the new `p`.
    """
    classes = int(p.shape[1])

    def gradient(y: Tensor) -> Tensor:
        product = reduce("add", q * y.unsqueeze(1), [2]).entry(2, 0)
        return product - reduce("add", y * product, [1])

    unsettled, new = reduce("max", abs(gradient(p)), [1]) >= 0.005 / classes, p
    for t in range(classes):
        step = -gradient(new).narrow(1, t, 1) / q.entry(1, t).narrow(1, t, 1)
        new = where(eq(f.iota(classes), t), new + step, new) / (1 + step)
    return [reduce("max", unsettled, [0]).reshape(), where(unsettled, new, p)]


def _pairwise_coupling(wins: Tensor, first: Array, second: Array) -> Tensor:
    """Returns class probabilities from pairwise ones, by the method of Wu, Lin and Weng.

    `wins` [rows, pairs] is the probability that a pair's first class beats its second. `first` and
    `second` [pairs, classes] name those classes, one-hot.
    """
    rows, classes = wins.shape[0], first.shape[1]

    def spread(y: Tensor, a: Array, b: Array) -> Tensor:
        """Sums each pair's `y` into the element (a, b) of a flat classes × classes matrix."""
        return matmul(y, floats((a[:, :, None] * b[:, None]).reshape(len(a), -1)))

    loses = 1 - wins
    q = spread(loses * loses, first, first) + spread(wins * wins, second, second)
    q = q - spread(wins * loses, first, second) - spread(wins * loses, second, first)
    start = f.full((rows, classes), 1 / classes, dtypes.FLOAT32)
    (result,) = recur(
        "Couple",
        max(100, classes),
        states=[start],
        captured=[q.reshape(rows, classes, classes)],
        entries=0,
        stops=True,
    )
    assert isinstance(result, Tensor)
    return result


@ml("SVMClassifier", outputs=2)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> list[Tensor]:
    labels = first_given((classlabels_ints, np.int64), (classlabels_strings, object))
    if not vectors_per_class:
        scores = _linear(x, coefficients, rho[:1])
        return [best_label(scores, labels), transform_scores(scores, post_transform)]
    # One against one: each pair of classes has a margin, and votes for one of the two.
    classes = len(labels)
    owner = np.repeat(np.arange(classes), vectors_per_class)
    dual = np.reshape(coefficients, (classes - 1, -1))
    pairs = list(itertools.combinations(range(classes), 2))
    weights = [dual[j - 1] * (owner == i) + dual[i] * (owner == j) for i, j in pairs]
    kernel = _svm_kernel(x, support_vectors, kind=kernel_type, parameters=kernel_params)
    margins = matmul(kernel, floats(np.transpose(weights))) + floats(rho)
    first, second = np.eye(classes)[np.transpose(pairs)]
    won = (margins > 0).cast(dtypes.FLOAT32)
    label = best_label(matmul(won, floats(first)) + matmul(1 - won, floats(second)), labels)
    if prob_a:
        wins = clip(apply("sigmoid", -(margins * floats(prob_a) + floats(prob_b))), 1e-7, 1 - 1e-7)
        scores = _pairwise_coupling(wins, first, second)
    else:
        scores = concat([-margins, margins], 1) if classes == 2 else margins
    return [label, transform_scores(scores, post_transform)]
