"""Turns a function into a plan. `compile` is the only door; `driver` lists the steps."""

from pyweb.compiler.driver import compile

__all__ = ["compile"]
