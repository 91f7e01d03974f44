"""Changes to other modules that can be undone."""

from contextlib import ExitStack


def replace_attribute(owner: object, name: str, value: object, changes: ExitStack) -> None:
    """Replaces an attribute of a module or a class, until `changes` is closed."""
    changes.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, value)
