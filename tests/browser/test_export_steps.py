"""An export's script on a decoder's steps: version 1, running ahead, and LongRoPE."""

import shutil
from contextlib import closing

import pytest
from pyweb.host.serve import serving

from tests.decoders import PROMPT
from tests.export.exporting import export
from tests.generation.test_steps import with_long_rope, without_a_cache
from tests.released.test_exports import FOLDER, TOKENS

pytestmark = pytest.mark.xdist_group("export steps")
GENERATE = """async ([name, prompt, options, conversation]) => {
    const pyweb = await import("./long/pyweb.js");
    const session = globalThis[name] ??= await pyweb.InferenceSession.create(`${name}/model.json`);
    if (conversation) options.conversation = globalThis.conversation ??= new pyweb.Conversation();
    const [stream, tokens, readbacks] = [session.generate(prompt, options), [], []];
    const before = session.stats.readbacks;
    for await (const token of stream) {
        tokens.push(token);
        readbacks.push(session.stats.readbacks - before);
    }
    return { tokens, readbacks, cached: stream.cachedTokens };
}"""


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    root = tmp_path_factory.mktemp("steps")
    shutil.copytree(FOLDER, root / "old")
    export(with_long_rope(), root / "long", batch=(1, 1), new=(1, 16), past=(0, 24))
    (root / "blank.html").write_text("<!doctype html>")
    with serving(root) as url, closing(browser.new_page()) as page:
        page.goto(f"{url}blank.html")
        yield page


def test_a_version_1_export_generates(page):
    for name, options in [("greedy", {}), ("sampled", {"temperature": 1.5, "topK": 20, "seed": 1})]:
        found = page.evaluate(GENERATE, ["old", TOKENS["prompt"], {"maxTokens": 12, **options}])
        assert found["tokens"] == TOKENS[name]


def test_steps_run_ahead_and_a_long_sequence_is_read_again(page):
    model, prompt = with_long_rope(), PROMPT[:4]
    wanted = without_a_cache(model, prompt, 12)
    stopped = page.evaluate(GENERATE, ["long", prompt, {"stop": wanted[3:4]}, True])
    assert stopped == {"tokens": wanted[:3], "readbacks": [1, 3, 4], "cached": 0}
    resumed = page.evaluate(GENERATE, ["long", prompt + wanted[:4], {"maxTokens": 8}, True])
    assert (resumed["tokens"], resumed["cached"]) == (wanted[4:], 7)
