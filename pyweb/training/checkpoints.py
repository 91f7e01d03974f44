"""`Checkpoint`: one moment of a trainer's state, as a safetensors file."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyweb.errors import InputError, ModelError
from pyweb.ir.dtypes import Array
from pyweb.training import files
from pyweb.training.optimizers import Optimizer
from pyweb.training.programs import COUNTS

_FORMAT, _VERSION = "pyweb-checkpoint", 2
A_FUNCTION = "a function"  # what is stored of a setting that is code


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A saved state.

    Its `settings` must match a trainer's, and its `optimizer` settings replace the trainer's.

    Version 1 has neither. Its weights are `as_stored`: initializers as the model's file has them.
    """

    arrays: Mapping[str, Array]
    model: str
    steps: int
    seed: int
    settings: Mapping[str, Any]
    optimizer: Mapping[str, Any]
    as_stored: bool

    def write(self, path: Path) -> None:
        metadata = {
            "format": _FORMAT,
            "version": str(_VERSION),
            "model": self.model,
            "steps": str(self.steps),
            "seed": str(self.seed),
            "settings": json.dumps(self.settings),
            "optimizer": json.dumps(self.optimizer),
            "as_stored": json.dumps(self.as_stored),
        }
        files.write_safetensors(
            path, self.arrays, metadata | {"sha256": _hash(self.arrays, metadata)}
        )

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        try:
            return _checked(*files.read_safetensors(path))
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
        ) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ModelError(
                f"{str(path)!r} is no checkpoint that pyweb can read: {reason}."
            ) from None

    def differing(self, state: Mapping[str, Any]) -> list[str]:
        """Returns the names of the arrays that a trainer's state does not match."""
        own, other = ({(k, x.shape, x.dtype) for k, x in y.items()} for y in (self.arrays, state))
        return sorted({name for name, *_ in own ^ other})

    def check_settings(self, path: Path, settings: Mapping[str, Any]) -> None:
        for name, value in self.settings.items():
            if settings.get(name) != value:
                raise InputError(
                    f"{str(path)!r} was saved with {value!r} for {name},"
                    f" but this trainer has {settings.get(name)!r}."
                )

    def restored(self, optimizer: Optimizer) -> dict[str, Any]:
        """Returns an optimizer's fields with their saved values. The optimizer is not changed."""
        fields: dict[str, Any] = {
            k: tuple(x) if isinstance(x, list) else x for k, x in self.optimizer.items()
        }
        return vars(dataclasses.replace(optimizer, **fields))


def optimizer_settings(optimizer: Optimizer) -> dict[str, Any]:
    fields = {k: x for k, x in vars(optimizer).items() if not callable(x)}
    return dict(json.loads(json.dumps(fields, default=float)))


def _hash(arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> str:
    return files.hash_of(arrays, json.dumps(metadata, sort_keys=True))


def _checked(arrays: dict[str, Array], metadata: dict[str, str]) -> Checkpoint:
    if metadata.get("format") != _FORMAT:
        raise ValueError(f"its format is not {_FORMAT!r}")
    if not 1 <= (version := int(metadata["version"])) <= _VERSION:
        raise ValueError(f"its version is {version}. Upgrade pyweb")
    if version > 1 and metadata.pop("sha256") != _hash(arrays, metadata):
        raise ValueError("it has been damaged or changed")
    if int(metadata["steps"]) < 0 or (arrays[COUNTS] < 0).any():
        raise ValueError("a count is negative")
    return Checkpoint(
        arrays=arrays,
        model=metadata["model"],
        steps=int(metadata["steps"]),
        seed=int(metadata["seed"]),
        settings=json.loads(metadata.get("settings", "{}")),
        optimizer=json.loads(metadata.get("optimizer", "{}")),
        as_stored=json.loads(metadata.get("as_stored", "true")),
    )
