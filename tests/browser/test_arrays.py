"""Arrays, `jit` and `grad` in Pyodide, and an exported function without Python."""

import textwrap
from contextlib import closing

import numpy as np
import pytest
from pyweb.host.bench.arrays.programs import PROGRAMS
from pyweb.host.browsers import python_page

import pyweb
from tests.graphs import noise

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

AWAITING = """
    jitted, points, queries = pyweb.jit(nearest), noise(40, 3), noise(7, 3)
    found = await jitted.run_async(points, queries)
    assert (await found == nearest(points, queries, np)).all()
    doubled = await pyweb.jit(lambda x: 2 * x).run_async(found)
    assert (await doubled == 2 * await found).all()
"""

IN_A_PAGE = """async (values) => {
    const { InferenceSession, Tensor } = await import("./pyweb.js");
    const session = await InferenceSession.create("model.json");
    const image = new Tensor("float32", values, [23, 17, 3]);
    const { output } = await session.run({ image, gain: new Tensor("float32", [2], []) });
    return Array.from(output.data);
}"""


@pytest.mark.parametrize("stack_switching", [False, True])
def test_arrays_under_pyodide(browser, runtime_site, stack_switching):
    code = textwrap.dedent(PRELUDE + (BLOCKING if stack_switching else AWAITING))
    with closing(python_page(browser, runtime_site, stack_switching=stack_switching)) as page:
        page.evaluate("code => pyodide.runPythonAsync(code)", code)


def test_an_exported_function_runs_in_a_page(browser, tmp_path, server):
    program, image = PROGRAMS["blur"], noise(23, 17, 3)
    blur = pyweb.jit(lambda image, gain: program.function(image)[0] * gain)
    sizes = {"height": (5, 64), "width": (5, 64)}
    blur.export(tmp_path, noise(9, 8, 3), 1.0, shapes={"image": (*sizes, 3)}, ranges=sizes)
    with closing(browser.new_page()) as page:
        page.goto(f"{server}/model.json")
        got = page.evaluate(IN_A_PAGE, image.ravel().tolist())
    np.testing.assert_allclose(got, 2 * program.function(image)[0].ravel(), atol=1e-5)
