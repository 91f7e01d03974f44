"""Circular and hyperbolic functions."""

from pyweb.frontend.onnx.ops.registry import op
from pyweb.library import elementary

for _name in ("Tan", "Asin", "Acos", "Cosh", "Sinh", "Asinh", "Acosh", "Atanh"):
    op(_name)(getattr(elementary, _name.lower()))
