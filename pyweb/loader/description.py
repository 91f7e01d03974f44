"""Converts a model's interface to JSON and back, for executors that do not have the model."""

from pyweb.frontend.decoder import CacheTensor, FixedState, Layout, StepKind
from pyweb.frontend.graph import ValueInfo
from pyweb.ir import dtypes
from pyweb.plan import manifest

LONGEST_CHUNK = 256  # of a prompt, in tokens


def of_value(value: ValueInfo) -> manifest.ValueInfo:
    dtype = value.dtype.name if value.dtype else None
    return {"name": value.name, "type": dtype, "shape": value.shape, "containers": value.containers}


def to_value(value: manifest.ValueInfo) -> ValueInfo:
    return ValueInfo(
        value["name"],
        dtype=dtypes.BY_NAME[value["type"]] if value["type"] else None,
        shape=None if value["shape"] is None else tuple(value["shape"]),
        containers=tuple(value["containers"]),
    )


def of_layout(layout: Layout, *, chunk: int = LONGEST_CHUNK) -> manifest.Decoder:
    def of_cache(x: CacheTensor) -> manifest.CacheTensor:
        return {"name": x.name, "type": x.dtype.name, "heads": x.heads, "width": x.width}

    return {
        "chunk": chunk,
        "context": layout.context,
        "longFrom": layout.long_from,
        "cache": list(map(of_cache, layout.cache)),
        "states": [{"name": x.name, "type": x.dtype.name, "shape": x.shape} for x in layout.states],
        "extras": list(map(of_value, layout.extras.values())),
        "cross": list(map(of_cache, layout.cross)),
        "canStart": layout.can_start,
        "canContinue": layout.can_continue,
    }


def to_layout(described: manifest.BaseDecoder) -> Layout:
    """Returns the layout of an export's decoder, which has no encoder or extra inputs."""
    return Layout(
        cache=tuple(
            CacheTensor(x["name"], dtypes.BY_NAME[x["type"]], heads=x["heads"], width=x["width"])
            for x in described["cache"]
        ),
        states=tuple(
            FixedState(x["name"], dtypes.BY_NAME[x["type"]], tuple(x["shape"]))
            for x in described["states"]
        ),
        context=described["context"],
        long_from=described.get("longFrom"),
    )


def of_kind(kind: StepKind) -> manifest.StepKind:
    return {
        "oneToken": kind.one_token,
        "candidates": kind.candidates,
        "givesLogits": kind.gives_logits,
        "givesCross": kind.gives_cross,
    }


def to_kind(described: manifest.StepKind) -> StepKind:
    return StepKind(
        one_token=described["oneToken"],
        candidates=described["candidates"],
        gives_logits=described["givesLogits"],
        gives_cross=described["givesCross"],
    )
