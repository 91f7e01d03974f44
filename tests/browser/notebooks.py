"""Drives the site's JupyterLite."""

import json

_PANEL = "jupyterapp.shell.currentWidget"
_CELLS = f"{_PANEL}.model.toJSON().cells.filter(x => x.cell_type == 'code')"
_RUN_CELL = f"""async (source) => {{
    const {{ content, model }} = {_PANEL};
    model.sharedModel.addCell({{ cell_type: "code", source }});
    content.activeCellIndex = content.widgets.length - 1;
    await jupyterapp.commands.execute("notebook:run-cell");
    return {_CELLS}.at(-1).outputs;
}}"""


def open_notebook(page, site, name):
    page.goto(f"{site}notebooks/lab/index.html?path={name}.ipynb")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.isReady")


def run_all(page):
    """Returns the outputs as JSON, after checking that every cell has run without an error."""
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = page.evaluate(_CELLS)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [output for output in outputs if output["output_type"] == "error"] == []
    assert all(cell["execution_count"] for cell in cells)
    return json.dumps(outputs)


def run_cell(page, source):
    """Adds a cell, runs it, and returns what it has printed and the lines of any traceback."""
    outputs = page.evaluate(_RUN_CELL, source)
    lines = [line for x in outputs for text in x.get("traceback", []) for line in text.split("\n")]
    return "".join("".join(x.get("text", "")) for x in outputs), lines
