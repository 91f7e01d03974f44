"""Evaluates PyTorch's symbolic sizes, for integers or for pyweb's own symbolic ones."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from pyweb.ir import dims, dtypes
from pyweb.ir.dims import Dim
from pyweb.ir.tensor import Tensor, apply, as_tensor

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Symbols = dict[Any, Any]  # the values of SymPy's symbols

_ON_SIZES: Mapping[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": lambda a, b: dims.prod([a] * b),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
}
_ON_FLOATS: Mapping[str, Callable[..., Tensor]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "ToFloat": lambda x: x,
    "FloatTrueDiv": operator.truediv,
    "IntTrueDiv": operator.truediv,
    "FloatPow": functools.partial(apply, "pow"),
    "OpaqueUnaryFn_sqrt": functools.partial(apply, "sqrt"),
}


def symbols_in(example: Any) -> set[Any]:
    """Returns the symbols of a number, or those of a tensor's sizes and strides."""
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        example = [*example.shape, *example.stride()]
    if isinstance(example, list | tuple):
        return set().union(*map(symbols_in, example))
    return set(example.node.expr.free_symbols) if isinstance(example, SYMBOLIC) else set()


def bind(symbols: Symbols, example: Any, value: Any) -> None:
    """Binds the symbols in a number, or in a tensor's sizes and strides, to their real values."""
    if isinstance(example, SYMBOLIC):
        symbols |= {x: value for x in (example.node.expr, example.node._expr) if x.is_Symbol}
    elif isinstance(example, list | tuple):
        for pair in zip(example, value, strict=False):
            bind(symbols, *pair)
    elif isinstance(example, torch.Tensor) and example._has_symbolic_sizes_strides:
        bind(symbols, example.shape, value.shape)
        if isinstance(value, torch.Tensor):
            for own, stride in zip(example.stride(), value.stride(), strict=True):
                if isinstance(own, torch.SymInt) and own.node.expr.is_Symbol:
                    symbols.setdefault(own.node.expr, stride)


def evaluate(example: Any, symbols: Symbols) -> Any:
    """Returns a number's value. A float that depends on a `Dim` is a tensor, and fixes no size."""
    if isinstance(example, torch.SymInt):
        return _size(example.node.expr, symbols)
    if isinstance(example, torch.SymFloat):
        is_lazy = any(isinstance(symbols[x], Dim) for x in symbols_in(example))
        return (_float if is_lazy else _number)(example.node.expr, symbols)
    return _number(example.node.expr, symbols) if isinstance(example, SYMBOLIC) else example


def _size(expression: Any, symbols: Symbols) -> Any:
    if expression.is_Symbol:
        return symbols[expression]
    function = _ON_SIZES.get(type(expression).__name__)
    if function and all(x.is_integer for x in (expression, *expression.args)):
        return functools.reduce(function, (_size(x, symbols) for x in expression.args))
    return int(_number(expression, symbols))


def _float(expression: Any, symbols: Symbols) -> Tensor:
    function = _ON_FLOATS.get(type(expression).__name__)
    if function and not expression.is_integer:
        return function(*(_float(x, symbols) for x in expression.args))
    return as_tensor(
        (_size if expression.is_integer else _number)(expression, symbols), dtypes.FLOAT32
    )


def _number(expression: Any, symbols: Symbols) -> Any:
    """Evaluates by SymPy. That fixes the symbolic sizes in it."""
    known = {x: symbols[x] for x in expression.free_symbols}
    value = expression.subs({k: int(x) if isinstance(x, Dim) else x for k, x in known.items()})
    return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)
