"""Checks an ONNX model's feeds, and fills in those that a decoder needs only for generating."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyweb.api.values import OrtValue
from pyweb.errors import UnsupportedError
from pyweb.frontend.decoder import CacheTensor
from pyweb.frontend.onnx.decoder import OnnxDecoder, token_feeds
from pyweb.frontend.onnx.model import Nodes, signature_of
from pyweb.loader.feeds import Interface

_MADE_UP_SIZES = (2, 32)  # of a dynamic first axis, and of any other


class Feeder:
    """Checks and completes feeds. `model` has the inputs as the user knows them."""

    def __init__(self, model: Nodes) -> None:
        self.interface = Interface(signature_of(model))
        self._inputs = model.inputs
        self._decoder: OnnxDecoder | None = None
        with contextlib.suppress(UnsupportedError):
            self._decoder = OnnxDecoder(model)

    def feeds(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(given, Mapping):
            given = {k: x._value if isinstance(x, OrtValue) else x for k, x in given.items()}
            given = self._without_a_past(given) | given
        return self.interface.feeds(given)

    def made_up(self) -> dict[str, Any]:
        """Returns inputs of ones. Only their types and ranks matter."""
        arrays: dict[str, Any] = {}
        for x in self._inputs:
            shape = [
                n if isinstance(n, int) else _MADE_UP_SIZES[bool(i)]
                for i, n in enumerate(x.shape or ())
            ]
            ones = np.ones(shape, x.dtype.numpy if x.dtype else np.float32)
            arrays[x.name] = [ones] if "seq" in x.containers else ones
        return arrays | self._without_a_past(arrays)

    def _without_a_past(self, given: Mapping[str, Any]) -> dict[str, Any]:
        decoder, shape = self._decoder, np.shape(given.get("input_ids", ()))
        if not decoder or not decoder.layout.can_continue or len(shape) != 2 or not all(shape):
            return {}
        feeds = token_feeds(decoder.inputs, np.zeros(shape), past=0)
        feeds.pop("input_ids", None)
        for past, _, x in (x for x in decoder.carried if not x.is_cross):
            if isinstance(x, CacheTensor):
                feeds[past] = np.zeros((shape[0], x.heads, 0, x.width), x.dtype.numpy)
        return feeds
