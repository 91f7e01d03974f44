"""Small inputs of the kinds that have gone wrong, with their right values. Both hosts run them.

Each module here has a function `cases()` that yields some. Keep them small: the browser's adapter
is slow, and compiles each program for about a second.
"""

import importlib
import pkgutil

import numpy as np
from pyweb.host.conformance.cases import Case

from tests.graphs import model_of, ort


def hard_case(name, body, runs, constants=None, *, expected=ort, variants="", **options):
    """Returns a case whose `runs`, a list of feeds, go through one session in order.

    `expected` is an oracle of the model and the feeds, or a list with each run's outputs. Floats
    may differ by a share of the largest finite value. `options` are those of `model_of`.
    """
    model = model_of(body, runs[0], constants, **options)
    outputs = [expected(model, feeds) for feeds in runs] if callable(expected) else expected
    floats = [
        x for run in outputs for x in run if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    ]
    share = 2e-3 if any(x.dtype == np.float16 for x in floats) else 1e-5
    largest = max((float(abs(x[np.isfinite(x)]).max(initial=0)) for x in floats), default=0)
    runs = list(zip(runs, outputs, strict=True))
    return Case(name, model, runs, rtol=0, atol=share * largest, variants=variants)


FAMILIES = [module.name for module in pkgutil.iter_modules(__path__)]


def cases_of(family):
    return list(importlib.import_module(f"{__name__}.{family}").cases())
