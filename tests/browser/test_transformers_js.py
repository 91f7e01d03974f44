"""transformers.js with the manual's one alias, beside onnxruntime-web's WebAssembly provider."""

import numpy as np
import pytest
from pyweb.host.serve import serving

from tests.browser.apps import dev_server
from tests.browser.transformers_js import TASKS, build, perform
from tests.speech import SAID

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("transformers"))


@pytest.mark.parametrize("task", TASKS)
def test_the_build_and_the_dev_server_give_onnxruntime_webs_results(browser, folder, task):
    with serving(folder / "peer") as site:
        wanted = perform(browser, site, task, device="wasm")["result"]
    # Without a device, transformers.js asks for "wasm", and gets the GPU all the same.
    for server, device in [(serving(folder / "pyweb"), "webgpu"), (dev_server(folder), None)]:
        with server as site:
            got = perform(browser, site, task, device=device)["result"]
        if task == "embed":
            np.testing.assert_allclose(got, wanted, atol=1e-4)
        else:
            assert got == wanted
    assert task != "transcribe" or SAID in wanted["text"].lower()
