"""Draws a benchmark's ratios as a bar chart."""

from collections.abc import Sequence
from importlib.resources import files

from minijinja import Environment

from .outcome import Outcome


def chart(outcomes: Sequence[Outcome], against: str) -> str:
    """Returns the chart as SVG. `against` names the peer and the adapter in its caption."""
    bars = [(x.name, x.ratio) for x in outcomes if x.ratio]
    template = files(__package__).joinpath("chart.svg").read_text("utf-8")
    templates = Environment(templates={"chart.xml": template}, trim_blocks=True)
    longest = max([1, *(ratio for _, ratio in bars)])
    return templates.render_template("chart.xml", bars=bars, unit=440 / longest, against=against)
