"""Merges softmax(q kᵀ scale + bias) v into one node, so that its scores never reach memory.

The scale and the bias are optional. PyTorch spells scaled_dot_product_attention with q and kᵀ
scaled beforehand, which their producers absorb, and with NaN weights set to zero.
"""

from pyweb.frontend.onnx.graph import INTERNAL, Node
from pyweb.frontend.onnx.passes.patterns import Match, Number, Op, Var, rewrite

product = Var("q") @ Var("kt")
scaled = product * Var("factor") | product / Var("divisor") | product
weights = Op("Softmax", scaled + Var("bias") | scaled).called("weights")
cleaned = Op("Where", Op("IsNaN", weights), Number(0, rank=1), weights).called("cleaned")


@rewrite((cleaned | weights) @ Var("v"))
def attention(match: Match, output: str) -> list[Node]:
    softmax = match.node("weights")
    flatten = softmax.version < 13
    attributes = {
        "divide": bool(match["divisor"]),
        "axis": softmax.attributes.get("axis", 1 if flatten else -1),
        "flatten": flatten,
        "zero_nan": bool(match["cleaned"]),
    }
    scale = match["factor"] or match["divisor"]
    inputs = (match["q"], match["kt"], match["v"], scale, match["bias"])
    return [Node("Attend", inputs, (output,), attributes=attributes, domain=INTERNAL)]
