"""Merges a layer norm or an RMS norm that is spelled out in elementary nodes into one node.

Exporters spell a layer norm in seven nodes before opset 17, and an RMS norm in five. The scale and
bias that follow need no rule: they are fused as any elementwise work is.
"""

from pyweb.frontend.onnx.graph import INTERNAL, Node
from pyweb.frontend.onnx.passes.patterns import Match, Op, Pattern, Var, rewrite

x = Var("x")


def _divided_by_rms(y: Pattern) -> Pattern:
    root = Op("Sqrt", Op("ReduceMean", Op("Pow", y, 2) | y * y).called("square") + Var("epsilon"))
    return y / root | y * (Op("Reciprocal", root) | Op("Div", 1, root))


def _normalize(match: Match, output: str, *, centre: bool) -> list[Node]:
    axes, epsilon = match.kept_axes("square"), match.scalar("epsilon")
    if not axes or epsilon is None or (centre and axes != match.kept_axes("mean")):
        return []
    attributes = {"axes": axes, "epsilon": epsilon, "centre": centre}
    return [Node("Normalize", (match["x"],), (output,), attributes=attributes, domain=INTERNAL)]


@rewrite(_divided_by_rms(x - Op("ReduceMean", x).called("mean")))
def layer_norm(match: Match, output: str) -> list[Node]:
    return _normalize(match, output, centre=True)


@rewrite(_divided_by_rms(x))
def rms_norm(match: Match, output: str) -> list[Node]:
    return _normalize(match, output, centre=False)
