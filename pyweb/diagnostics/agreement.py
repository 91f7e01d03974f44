"""Measures how far apart two results are."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from pyweb.plan.schema import Plan

_APPROXIMATE = 5e-2


def distance(got: Any, wanted: Any) -> float:
    """Returns the largest difference, as a share of the largest finite value that is wanted.

    It is infinite for any difference in shape, in type, or in what is not a finite float.
    """
    if isinstance(wanted, dict) and isinstance(got, dict) and got.keys() == wanted.keys():
        return distance(np.array([got[key] for key in wanted]), np.array(list(wanted.values())))
    if isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
        return max(map(distance, got, wanted), default=0.0)
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        return 0.0 if got is wanted else np.inf
    if got.shape != wanted.shape or (got.dtype != wanted.dtype and got.dtype != object):
        return np.inf
    if "float" not in wanted.dtype.name:
        return 0.0 if np.array_equal(got, wanted) else np.inf
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    got, wanted = got[finite], wanted[finite]
    share = np.abs(got - wanted).max(initial=0) / (np.abs(wanted).max(initial=0) or 1)
    return float(share) if np.isfinite(share) else np.inf


def tolerance_of(plans: Iterable[Plan]) -> float:
    """Returns the `distance` that the plans' int8 activations or float16 sums can explain."""
    dispatches = (x for plan in plans for stage in plan.gpu_stages for x in stage.dispatches)
    return _APPROXIMATE if any(x.is_approximate for x in dispatches) else 0.0


def tolerance_for(wanted: Any) -> float:
    """Returns the `distance` that rounding can explain, by the narrowest type in a result."""
    if isinstance(wanted, list):
        return max(map(tolerance_for, wanted), default=1e-4)
    narrow = isinstance(wanted, np.ndarray) and "float" in wanted.dtype.name and wanted.itemsize < 4
    return 1e-2 if narrow else 1e-4
