"""JavaScript's executor on the cases that `tests/export/test_stored_cases.py` gives the other."""

import re
from contextlib import closing

from pyweb.host.serve import serving

from pyweb.export.site import script_files
from tests.export.stored_cases import CASES

RUN = """async (count) => {
    const { InferenceSession, Tensor } = await import("./pyweb.js");
    const results = [];
    for (let number = 0; number < count; number++) {
        try {
            const session = await InferenceSession.create(`${number}/model.json`);
            const { y } = await session.run({ x: new Tensor("float32", new Float32Array(7), [7]) });
            results.push(`${y.data[0]}`);
        } catch (error) {
            results.push(`${error.name}: ${error.message}`);
        }
    }
    return [results, performance.getEntriesByType("resource").map(({ name }) => name)];
}"""


def test_the_cases(browser, tmp_path):
    (tmp_path / "pyweb.js").write_bytes(script_files([], [])["pyweb.js"])
    (tmp_path / "index.html").write_text("<!doctype html>")
    for number, (write, _) in enumerate(CASES.values()):
        write(tmp_path / str(number))
    with serving(tmp_path) as url, closing(browser.new_page()) as page:
        page.goto(url)
        results, fetched = page.evaluate(RUN, len(CASES))
    pairs = zip(CASES.items(), results, strict=True)
    assert {name: got for (name, (_, wanted)), got in pairs if not re.match(wanted, got)} == {}
    assert [x.rpartition("/")[2] for x in fetched if x.endswith(".js")] == ["pyweb.js"]
