"""Random graphs beside `onnx.reference`, each through one session at several shapes.

Some runs are first tried with an interrupt at a random line.

PYWEB_GRAPHS=3000 asks for a longer search, with new graphs each time. Give it `--timeout 0`.
"""

import functools
import os

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from pyweb.kernels.catalog import VARIANTS
from tests.graphs import FAMILIES, session_of
from tests.interrupts import interrupt
from tests.random_graphs import TYPES, RandomGraph

WANTED = int(os.environ.get("PYWEB_GRAPHS", 0))
LENGTHS = st.sampled_from([3, 1, 2, 4, 5, 7, 8, 9, 17, 33, 0])
FORCED = [f"{kernel}={name}" for kernel, names in VARIANTS.items() for name in names]
RECIPES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**32),
        "steps": st.integers(1, 8),
        "dtype": st.sampled_from(["float32"] * 5 + TYPES),
        "sizes": st.lists(st.tuples(LENGTHS, LENGTHS), min_size=2, max_size=3),
        "width": st.sampled_from([4, 1, 3, 8]),
        "dynamic": st.sampled_from([True, True, True, False]),
    }
)
CHOICES = st.tuples(
    st.sampled_from(FAMILIES), st.sampled_from(["", "portable"]), st.sampled_from(["", *FORCED])
).map(",".join)
LINES = st.none() | st.integers(0, 150).map(lambda n: int(2 ** (n / 10)))


def assert_right(graph, outputs, values):
    for got, name in zip(outputs, graph.outputs, strict=True):
        if name in graph.rounded:
            np.testing.assert_allclose(got, values[name], 1e-4, 1e-4, strict=True)
        else:
            np.testing.assert_array_equal(got, values[name], strict=True)


def assert_agrees(graph, variants, interrupted_at=None):
    with session_of(graph.model, variants) as session:
        for feeds, values in zip(graph.feeds, graph.values, strict=True):
            if interrupted_at is not None:
                interrupt(functools.partial(session.run, None, feeds), interrupted_at)
            assert_right(graph, session.run(None, feeds), values)
        assert session.stats.host_nodes == ()


@pytest.mark.slow
@settings(
    max_examples=WANTED or 100,
    derandomize=not WANTED,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(RECIPES, CHOICES, LINES)
def test_random_graphs(recipe, variants, interrupted_at):
    graph = RandomGraph(**recipe)
    note(onnx.printer.to_text(graph.model))
    assert_agrees(graph, variants, interrupted_at)
