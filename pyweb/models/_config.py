"""`Config`: a model's settings, each checked as it is read."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pyweb.errors import ModelError, UnsupportedError

_LARGEST = 2**31 - 1


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30


class Config(Mapping[str, Any]):
    """The keys of a config.json, over a family's defaults. An error names the key.

    Where a method takes a `default`, it stands for a key that is absent or null.
    """

    def __init__(self, values: Mapping[str, Any], *, model: str, prefix: str = "") -> None:
        self._values, self._model, self._prefix = values, model, prefix

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _value(self, key: str, default: object) -> Any:
        return default if self.get(key) is None else self[key]

    def invalid(self, key: str, wanted: str) -> ModelError:
        found = f"{self.get(key)!r:.80}"
        return ModelError(f"{self._prefix}{key} of {self._model} is {found}, but must be {wanted}.")

    def unsupported(self, key: str, known: Collection[object] = ()) -> UnsupportedError:
        advice = f" It knows {', '.join(map(str, known))}." if known else ""
        setting = f"{self._prefix}{key:.80} to {self.get(key)!r:.80}"
        return UnsupportedError(f"{self._model} sets {setting}, which pyweb lacks.{advice}")

    def size(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self._value(key, default)
        if not (_is_number(value) and value == int(value) and least <= value <= _LARGEST):
            raise self.invalid(key, f"a whole number from {least} on")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        """Returns a positive number."""
        if not (_is_number(value := self._value(key, default)) and value > 0):
            raise self.invalid(key, "a positive number")
        return float(value)

    def numbers(self, key: str, count: int) -> list[float]:
        """Returns a list of `count` positive numbers."""
        values = self.get(key)
        is_list = isinstance(values, list) and len(values) == count
        if not (values and is_list and all(_is_number(x) and 0 < x < math.inf for x in values)):
            raise self.invalid(key, f"a list of {count} positive numbers")
        return list(map(float, values))

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self._value(key, default)) not in (False, True):
            raise self.invalid(key, "true or false")
        return bool(value)

    def choice(self, key: str, known: Collection[str]) -> str:
        if not isinstance(value := self.get(key), str) or value not in known:
            raise self.unsupported(key, known)
        return value

    def section(self, key: str) -> "Config":
        """Returns the settings under a key, which are none if it is absent or null."""
        if not isinstance(values := self._value(key, {}), Mapping):
            raise self.invalid(key, "an object")
        return Config(values, model=self._model, prefix=f"{self._prefix}{key}.")

    def over(self, defaults: Mapping[str, Any]) -> "Config":
        """Returns these settings, with defaults for the keys that are absent."""
        return Config({**defaults, **self}, model=self._model, prefix=self._prefix)

    def replaced(self, **values: Any) -> "Config":
        return Config({**self, **values}, model=self._model, prefix=self._prefix)

    def refuse(self, *keys: str) -> None:
        """Refuses the model if one of these keys is set to anything but null, false, 0 or empty."""
        for key in keys:
            if self.get(key):
                raise self.unsupported(key)
