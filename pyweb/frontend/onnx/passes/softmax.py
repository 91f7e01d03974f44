"""Rewrites exp(x - max x) / sum(exp(x - max x)) as Softmax, and its logarithm as LogSoftmax."""

from pyweb.frontend.onnx.graph import Node
from pyweb.frontend.onnx.passes.patterns import Match, Op, Var, rewrite

x = Var("x")
shifted = (x - Op("ReduceMax", x).called("top")).called("shifted")
terms = Op("Exp", shifted).called("terms")
total = Op("ReduceSum", terms).called("total")


@rewrite(terms / total | shifted - Op("Log", total).called("log"))
def softmax(match: Match, output: str) -> list[Node]:
    axes = match.kept_axes("top")
    if len(axes) != 1 or axes != match.kept_axes("total"):
        return []
    op_type = "LogSoftmax" if match["log"] else "Softmax"
    return [Node(op_type, (match["x"],), (output,), attributes={"axis": axes[0]}, version=13)]
