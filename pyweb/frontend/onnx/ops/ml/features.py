"""The operators of ai.onnx.ml that prepare features and present results."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyweb.frontend.onnx.ops.context import on_host
from pyweb.frontend.onnx.ops.registry import one_of, op
from pyweb.frontend.onnx.ops.standard.text import map_elements
from pyweb.ir import dtypes
from pyweb.ir.dtypes import Array
from pyweb.ir.ops import concat, eq, iota, pad, reduce, take, where
from pyweb.ir.tensor import OperandError, Tensor, apply, constant
from pyweb.library.scatter import checked_index
from pyweb.library.sort import count_at_most

ml = functools.partial(op, domain="ai.onnx.ml")
_NO_MAPS = "WebGPU has no map"


def floats(values: Any) -> Tensor:
    """Returns an attribute's numbers as a float32 constant."""
    return constant(np.array(values, np.float32))


def first_given(*choices: tuple[Any, Any]) -> Array:
    """Returns the first of several alternative attributes that is set, as an array.

    Each choice is an attribute's value and the NumPy type that it is read as.
    """
    for values, dtype in choices:
        if values is not None and np.size(values):
            return np.array(values, dtype)
    raise OperandError("none of its lists is set")


def as_rows(x: Tensor) -> Tensor:
    """Returns `x` as a batch: a vector or a scalar becomes one row."""
    return x if x.rank > 1 else x.reshape(1, x.size)


def _find_keys(x: Tensor, keys: Array) -> Tensor:
    """Returns the index of each element among the keys, or `len(keys)` if it is none of them.

    Numbers are found by binary search on the GPU, and NaN finds NaN. Strings are found on the host.
    """
    if x.dtype is dtypes.STRING:
        indices = {key: index for index, key in enumerate(keys)}

        def find(texts: Array) -> list[Array]:
            return [map_elements(lambda text: indices.get(text, len(keys)), texts, np.int32)]

        return on_host(find, x)[0]
    order = np.argsort(keys, kind="stable").astype(np.int32)
    ascending = constant(keys[order])
    flat = x.cast(ascending.dtype).reshape(x.size)
    nearest = count_at_most(ascending, flat) - 1
    found = take(ascending, nearest, 0, clamped=True)
    hit = eq(found, flat)
    if flat.dtype.is_float:
        hit |= apply("isnan", found) & apply("isnan", flat)
    return where(hit, take(constant(order), nearest, 0, clamped=True), len(keys)).reshape(*x.shape)


def _look_up(x: Tensor, keys: Array, values: Array, *, default: Any) -> Tensor:
    """Maps each element of `x` from `keys` to `values`, or to `default` if it is no key."""
    if len(keys) != len(values):
        raise OperandError(f"it has {len(keys)} keys, but {len(values)} values")
    table = np.concatenate([values, np.array(default, values.dtype).reshape(1)])
    return take(constant(table), _find_keys(x, keys), 0, clamped=True)


@ml("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Tensor:
    kinds = (np.float32, np.int64, object, None)
    keys = first_given(
        *zip((keys_floats, keys_int64s, keys_strings, keys_tensor), kinds, strict=True)
    )
    values = first_given(
        *zip((values_floats, values_int64s, values_strings, values_tensor), kinds, strict=True)
    )
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return _look_up(x, keys, values, default=default if default_tensor is None else default_tensor)


@ml("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, texts = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if x.dtype is dtypes.STRING:
        return _look_up(x, texts, numbers, default=default_int64)
    return _look_up(x, numbers, texts, default=default_string)


@ml("LabelEncoder")
def label_encoder_1(
    x: Tensor,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers = range(len(classes_strings))
    return category_mapper(
        x,
        cats_int64s=numbers,
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@ml("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    keys = first_given((cats_int64s, np.int64), (cats_strings, object))
    indices = _find_keys(x, keys)
    if not zeros:  # an unknown category is an error
        indices = checked_index(indices, len(keys))
    return eq(indices.unsqueeze(-1), iota(len(keys))).cast(dtypes.FLOAT32)


@ml("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return take(as_rows(x), indices.reshape(indices.size), as_rows(x).rank - 1)


@ml("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if x.dtype.is_float else x.cast(dtypes.FLOAT32)) > threshold).cast(x.dtype)


@ml("Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    return (x.cast(dtypes.FLOAT32) - floats(offset)) * floats(scale)


@ml("Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    one_of("norm", norm, "MAX", "L1", "L2")
    x = x.cast(dtypes.FLOAT32)
    size = (
        reduce("max", x, [-1])
        if norm == "MAX"
        else reduce("add", abs(x) if norm == "L1" else x * x, [-1])
    )
    return where(eq(size, 0), x, x / (apply("sqrt", size) if norm == "L2" else size))


@ml("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    fill = constant(
        first_given((imputed_value_floats, x.dtype.numpy), (imputed_value_int64s, x.dtype.numpy))
    )
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    return where(apply("isnan", x) if np.isnan(replaced) else eq(x, replaced), fill, x)


@ml("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    parts = []
    for x, width in zip(map(as_rows, inputs), inputdimensions, strict=True):
        rows = x.cast(dtypes.FLOAT32).reshape(x.shape[0], x.size // x.shape[0])
        missing = max(width - rows.shape[1], 0)
        parts.append(pad(rows, 1, before=0, after=missing, value=0).narrow(1, 0, width))
    return concat(parts, 1)


@ml("ZipMap", on_host=_NO_MAPS)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Tensor:
    labels = classlabels_strings or classlabels_int64s

    def to_maps(rows: Array) -> list[Array]:
        return [np.array([dict(zip(labels, row, strict=True)) for row in rows.tolist()], object)]

    return on_host(to_maps, as_rows(x))[0]


@ml("DictVectorizer", on_host=_NO_MAPS)
def dict_vectorizer(
    x: Tensor, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor:
    vocabulary = string_vocabulary or int64_vocabulary

    def to_row(held: Array) -> list[Array]:
        entries = held.item()  # a fed map, which carries the type of its values
        dtype = entries.dtype.numpy
        blank = "" if dtype.hasobject else 0
        return [np.array([[entries.get(key, blank) for key in vocabulary]], dtype)]

    return on_host(to_row, x)[0]


@ml("CastMap", on_host=_NO_MAPS)
def cast_map(
    x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    kinds: dict[str, Any] = {
        "TO_FLOAT": (np.float32, 0),
        "TO_INT64": (np.int64, 0),
        "TO_STRING": (str, "0"),
    }
    one_of("cast_to", cast_to, *kinds)
    one_of("map_form", map_form, "DENSE", "SPARSE")
    convert, blank = kinds[cast_to]

    def to_row(held: Array) -> list[Array]:
        entries = held.item()
        keys = sorted(entries) if map_form == "DENSE" else range(max_map)
        values = [convert(entries.get(key, blank)) for key in keys]
        return [np.array([values], object if convert is str else convert)]

    return on_host(to_row, x)[0]
