"""atan2, which PyTorch spells with Atan(y / x), is zero at the origin, as it is in PyTorch.

Taken literally the spelling gives NaN there, and the spectrum of silence has such points.
"""

import dataclasses
import math

from pyweb.frontend.graph import Node, private_name
from pyweb.frontend.passes.patterns import Match, Op, Var, rewrite
from pyweb.ir import dtypes

x, y = Var("x"), Var("y")
angle = Op("Atan", y / x).called("angle")
turned = Op("Where", Op("Greater", y, 0), angle + math.pi, Op("Sub", angle, math.pi))


@rewrite(Op("Where", Op("Less", x, 0), turned, angle).called("whole"))
def atan2(match: Match, output: str) -> list[Node]:
    literal, off_x, off_y, off = (private_name(f"{output}/{part}") for part in range(4))
    to_bool = {"to": dtypes.BOOL.code}
    return [
        dataclasses.replace(match.node("whole"), outputs=(literal,)),
        Node("Cast", (match["x"],), (off_x,), to_bool, version=13),
        Node("Cast", (match["y"],), (off_y,), to_bool, version=13),
        Node("Or", (off_x, off_y), (off,), version=7),
        Node("Where", (off, literal, match["y"]), (output,), version=16),
    ]
