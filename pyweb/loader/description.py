"""A model's interface as JSON, for executors that do not have the model, and back."""

from typing import Any

from pyweb.frontend.graph import ValueInfo
from pyweb.frontend.onnx.carried import CacheTensor, FixedState
from pyweb.frontend.onnx.decoder import LENGTH, Decoder
from pyweb.ir import dtypes
from pyweb.ir.function import Callee

Json = dict[str, Any]


def of_value(value: ValueInfo) -> Json:
    dtype = value.dtype and value.dtype.name
    return {"name": value.name, "type": dtype, "shape": value.shape, "containers": value.containers}


def to_value(value: Json) -> ValueInfo:
    return ValueInfo(
        value["name"],
        dtype=value["type"] and dtypes.BY_NAME[value["type"]],
        shape=None if value["shape"] is None else tuple(value["shape"]),
        containers=tuple(value["containers"]),
    )


def of_decoder(decoder: Decoder, *, prompt: Callee, token: Callee, chunk: int) -> Json:
    """Describes what `generate` feeds to its entries, for several tokens and for one."""
    return {
        "prompt": prompt.name,
        "token": token.name,
        "chunk": chunk,
        "context": decoder.context,
        "inputs": list(map(of_value, decoder.inputs.values())),
        "length": LENGTH,
        "cache": [
            {
                "name": x.name,
                "past": x.past,
                "type": x.dtype.name,
                "heads": x.heads,
                "width": x.width,
            }
            for x in decoder.cache
        ],
        "states": [
            {"name": x.name, "past": x.past, "type": x.dtype.name, "shape": x.shape}
            for x in decoder.states
        ],
    }


def to_decoder(described: Json) -> Decoder:
    return Decoder(
        model=None,  # type: ignore[arg-type]
        inputs={x["name"]: to_value(x) for x in described["inputs"]},
        cache=tuple(
            CacheTensor(
                x["past"], "", dtypes.BY_NAME[x["type"]], heads=x["heads"], width=x["width"]
            )
            for x in described["cache"]
        ),
        states=tuple(
            FixedState(x["past"], "", dtypes.BY_NAME[x["type"]], shape=tuple(x["shape"]))
            for x in described["states"]
        ),
        context=described["context"],
        most_new=described["chunk"],
    )
