"""The errors of array operations. Each is an `InputError`, and also what NumPy would raise."""

from pyweb.errors import InputError


class ArrayValueError(InputError, ValueError):
    """Shapes, axes or settings do not go together."""


class ArrayTypeError(InputError, TypeError):
    """An operand is of the wrong type, or has no value yet."""


class ArrayIndexError(InputError, IndexError):
    """An index does not suit its array."""


class ArrayOverflowError(InputError, OverflowError):
    """A Python integer does not fit an array's type."""
