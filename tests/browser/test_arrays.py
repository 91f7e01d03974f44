"""Arrays, `jit` and `grad` in Pyodide."""

import textwrap
from contextlib import closing

import pytest
from pyweb.host.browsers import python_page

PRELUDE = """
    import numpy as np, pyweb, pyweb.numpy as xp
    from pyweb import nn

    def nearest(points, queries, xp=xp):
        return xp.argmin(((queries[:, None] - points) ** 2).sum(axis=-1), axis=1)

    def noise(*shape):
        return np.random.default_rng(shape).random(shape, np.float32)
"""

BLOCKING = """
    jitted = pyweb.jit(nearest)
    for n, m in [(40, 7), (300, 21)]:
        points, queries = noise(n, 3), noise(m, 3)
        found = await jitted(points, queries)
        assert found.dtype == np.int64 and (found == nearest(points, queries, np)).all()
    assert jitted.stats.plans_built == 1 and "argmin" in str(jitted.explain(points, queries))

    x = xp.asarray([[1, 2], [3, 4]])
    assert x.dtype == xp.int64 and x.at[0, [1]].add(5)[::-1].tolist() == [[3, 4], [1, 7]]
    assert (x[x > 1] / 2).tolist() == [1, 1.5, 2]

    slopes = pyweb.grad(lambda w: (nn.relu(w["a"]) ** 2).sum())({"a": xp.asarray([-1.0, 3.0])})
    assert slopes["a"].tolist() == [0, 6]
"""

WITHOUT_BLOCKING = """
    async def main():
        result = await pyweb.jit(lambda x: x * 3 + 1).run_async(np.float32([1, 2]))
        return str((await result).tolist())


    from unittest import mock
    with mock.patch("pyodide.ffi.can_run_sync", lambda: False):
        text = await main()
    text
"""


@pytest.fixture
def python(browser, runtime_site):
    with closing(python_page(browser, runtime_site)) as page:
        yield lambda code: page.evaluate(
            "code => pyodide.runPythonAsync(code)", textwrap.dedent(code)
        )


def test_arrays_under_pyodide(python):
    python(PRELUDE)
    assert python(WITHOUT_BLOCKING) == "[4.0, 7.0]"
    python(BLOCKING)
