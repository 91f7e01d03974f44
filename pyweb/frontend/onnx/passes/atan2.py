"""Makes atan2 zero at the origin. PyTorch exports it as Atan(y / x) with a correction.

Zero is its value in PyTorch itself. The exported form gives NaN there, and the spectrum of silence
has such points.
"""

import dataclasses
import math

from pyweb.frontend.onnx.graph import Node, private_name
from pyweb.frontend.onnx.passes.patterns import Match, Op, Var, rewrite
from pyweb.ir import dtypes

x, y = Var("x"), Var("y")
angle = Op("Atan", y / x).called("angle")
opposite = Op("Where", Op("Greater", y, 0), angle + math.pi, Op("Sub", angle, math.pi))


@rewrite(Op("Where", Op("Less", x, 0), opposite, angle).called("whole"))
def atan2(match: Match, output: str) -> list[Node]:
    """Keeps the exported result where x or y is nonzero, and elsewhere takes y, which is zero."""
    exported, x_nonzero, y_nonzero, off_origin = (private_name(f"{output}/{i}") for i in range(4))
    to_bool = {"to": dtypes.BOOL.code}
    return [
        dataclasses.replace(match.node("whole"), outputs=(exported,)),
        Node("Cast", (match["x"],), (x_nonzero,), attributes=to_bool, version=13),
        Node("Cast", (match["y"],), (y_nonzero,), attributes=to_bool, version=13),
        Node("Or", (x_nonzero, y_nonzero), (off_origin,), version=7),
        Node("Where", (off_origin, exported, match["y"]), (output,), version=16),
    ]
