"""An export's `model.json`. `docs/export-format.md` says what each field means.

Its writer and its reader are type-checked against this, and `web/src/models/wire.ts` is generated
from it by `python -m tests.plan.test_wire`. Python also describes a model to the npm package with
`ValueInfo`, `Decoder` and `StepKind`.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

Family: TypeAlias = Literal["hardware", "software"]


class ValueInfo(TypedDict):
    """The declared type of an input or output.

    An axis is a size, a name, or null if it is unknown. `containers` are what the tensor lies in,
    outermost first: "optional", "seq", or a map.
    """

    name: str
    type: str | None
    shape: Sequence[int | str | None] | None
    containers: Sequence[str]


class Range(TypedDict):
    """The sizes of a dynamic axis, or the values of a fed integer.

    `places` are inputs, each with the axis that has this size, or with null if it is the number.
    """

    name: str
    min: int
    max: int | None
    step: NotRequired[int]
    sample: int
    places: Sequence[tuple[str, int | None]]


class FixedValue(TypedDict):
    """A fed value that decides a shape. Text holds the elements that JSON's numbers cannot."""

    shape: Sequence[int]
    elements: Sequence[str]


class HashedFile(TypedDict):
    file: str
    size: int
    sha256: str


class Shard(HashedFile):
    """Each part is a weight's name, an offset in that weight, and a number of bytes."""

    parts: Sequence[tuple[str, int, int]]


class ExternalData(HashedFile):
    path: str


class FallbackFiles(TypedDict):
    """onnxruntime-web's WebAssembly build, and the ONNX model for it."""

    script: HashedFile
    wasm: HashedFile
    model: HashedFile
    externalData: Sequence[ExternalData]


class CacheTensor(TypedDict):
    name: str
    type: str
    heads: int
    width: int


class FixedState(TypedDict):
    name: str
    type: str
    shape: Sequence[int]


class BaseDecoder(TypedDict):
    """What every version says of a decoder. `pyweb/frontend/decoder.py` explains the fields."""

    chunk: int
    context: int | None
    longFrom: NotRequired[int | None]
    cache: Sequence[CacheTensor]
    states: Sequence[FixedState]


class Decoder(BaseDecoder):
    extras: Sequence[ValueInfo]
    cross: Sequence[CacheTensor]
    canStart: bool
    canContinue: bool


class StepKind(TypedDict):
    """A step takes the likeliest token, or draws among the top `candidates` (0 means all)."""

    oneToken: bool
    candidates: int | None
    givesLogits: bool
    givesCross: bool


class StoredStep(StepKind):
    name: str


class StoredDecoder(Decoder):
    steps: Sequence[StoredStep]


class Version1Decoder(BaseDecoder):
    """Its two steps take the model's own masks and positions, and never draw."""

    prompt: str
    token: str
    inputs: Sequence[ValueInfo]
    length: str


class Manifest(TypedDict):
    format: Literal["pyweb-model"]
    version: Literal[1, 2]
    producer: str
    inputs: Sequence[ValueInfo]
    outputs: Sequence[ValueInfo]
    metadata: Mapping[str, object]
    ranges: Sequence[Range]
    leftOut: NotRequired[Sequence[str]]
    fixed: Sequence[tuple[str, FixedValue]]
    sequences: NotRequired[Sequence[tuple[str, Sequence[Sequence[int]]]]]
    entry: str
    decoder: StoredDecoder | Version1Decoder | None
    plans: Mapping[Family, HashedFile]
    shards: Sequence[Shard]
    fallback: NotRequired[FallbackFiles]
    page: Mapping[str, str]
    sha256: NotRequired[str]
