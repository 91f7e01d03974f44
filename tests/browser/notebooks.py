"""Drives the site's JupyterLite."""

import base64
import json

from tests.installing import ROOT

_PANEL = "jupyterapp.shell.currentWidget"
_CELLS = f"{_PANEL}.model.toJSON().cells.filter(x => x.cell_type == 'code')"
_RUN_CELL = f"""async (source) => {{
    const {{ content, model }} = {_PANEL};
    model.sharedModel.addCell({{ cell_type: "code", source }});
    content.activeCellIndex = content.widgets.length - 1;
    const late = new Promise((_, reject) => setTimeout(reject, 240_000, `${{source}} hangs`));
    await Promise.race([jupyterapp.commands.execute("notebook:run-cell"), late]);
    return {_CELLS}.at(-1).outputs;
}}"""
_UPLOAD = """async ([path, content]) => {
    const { contents } = jupyterapp.serviceManager;
    await contents.save(path, { type: "file", format: "base64", content });
}"""


def open_notebook(page, site, name):
    page.goto(f"{site}notebooks/lab/index.html?path={name}.ipynb")
    # Without a GPU, drawing the kernel's spinner takes more time than Python does.
    page.add_style_tag(content="*, ::before, ::after { animation: none !important }")
    is_ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.isReady"
    page.wait_for_function(is_ready, polling=200)


def upload(page, name, content):
    page.evaluate(_UPLOAD, [name, base64.b64encode(content).decode()])


def run_all(page):
    """Returns the outputs as JSON, after checking that every cell has run without an error."""
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = page.evaluate(_CELLS)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [output for output in outputs if output["output_type"] == "error"] == []
    assert all(cell["execution_count"] for cell in cells)
    return json.dumps(outputs)


def code_of(name):
    """Returns the sources of a notebook's code cells."""
    cells = json.loads((ROOT / f"web/notebooks/{name}.ipynb").read_text("utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def run_cells(page, sources):
    """Adds cells and runs them. Returns the outputs as JSON, after checking for errors."""
    outputs = [output for source in sources for output in page.evaluate(_RUN_CELL, source)]
    assert [line for output in outputs for line in output.get("traceback", [])] == []
    return json.dumps(outputs, ensure_ascii=False)


def run_cell(page, source):
    """Adds a cell, runs it, and returns what it has printed and the lines of any traceback."""
    outputs = page.evaluate(_RUN_CELL, source)
    lines = [line for x in outputs for text in x.get("traceback", []) for line in text.split("\n")]
    return "".join("".join(x.get("text", "")) for x in outputs), lines
