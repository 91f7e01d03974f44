"""Rewrites x (1 + erf(x / √2)) / 2, with its factors in any order, as Gelu."""

import math

from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.passes.patterns import Match, Op, Var, rewrite

x = Var("x")
gate = Op("Erf", x / math.sqrt(2) | x * math.sqrt(0.5)) + 1


@rewrite(x * gate * 0.5 | x * 0.5 * gate | x * (gate * 0.5))
def gelu(match: Match, output: str) -> list[Node]:
    return [Node("Gelu", (match["x"],), (output,), version=20)]
