"""Reverse-mode differentiation of lazy tensors, with one rule for each primitive.

Every operator is written in primitives, and so has a gradient without a rule of its own. A gradient
is made of primitives too, and is fused and compiled like any other tensor.
"""

from pyweb.autodiff import attention, elementwise, products, recurrences, shapes, windows
from pyweb.autodiff.reverse import NoGradient, variable, vjp, where_it_stops

__all__ = ["NoGradient", "variable", "vjp", "where_it_stops"]

del attention, elementwise, products, recurrences, shapes, windows  # they have registered rules
