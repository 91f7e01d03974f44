"""Seeded arguments for every function of `pyweb.numpy`.

A case takes a `Draw`, and returns a call that works on either namespace. NumPy is the oracle.
"""

import math

import numpy as np

FLOATS = ["float32", "float32", "float16", "float64"]
SIGNED, UNSIGNED = ([f"{u}int{bits}" for bits in (8, 16, 32, 64)] for u in ("", "u"))
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS * 2 + INTEGERS
ANY = [*NUMBERS, "bool", "bool"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan, 1000.0]


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.one(False, True)

    def shape(self, least_rank=0, empty=True):
        sizes = [0] * empty + [1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 9]
        return tuple(self.one(*sizes) for _ in range(self.int(least_rank, max(least_rank, 3))))

    def array(self, types=ANY, shape=None, special=False):
        dtype = np.dtype(types if isinstance(types, str) else self.one(*types))
        shape = self.shape() if shape is None else shape
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            values = self.rng.normal(size=shape) * self.one(0.5, 3)
            odd = self.rng.choice(SPECIAL, shape)
        else:
            info = np.iinfo(dtype)
            values = self.rng.integers(max(info.min, -9), 10, shape).astype(dtype)
            odd = self.rng.choice(np.array([info.min + 1, info.max, 0], dtype), shape)
        return np.where(self.rng.random(shape) < 0.3 * special, odd, values).astype(dtype)

    def ranked(self, types=ANY, rank=1, empty=True, special=False):
        return self.array(types, self.shape(rank, empty), special)

    def like(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.one(n, n, 1) for n in shape[self.int(0, len(shape)) // 2 :])

    def pair(self, types, special=True):
        """Operands that broadcast, and that the standard promotes. One may be a Python number."""
        shape, first = self.shape(), self.one(*types)
        alike = [x for x in types if np.dtype(x).kind == np.dtype(first).kind]
        second = self.one(first, first, *alike[:1], *alike[-1:])
        a, b = (self.array(x, self.like(shape), special) for x in (first, second))
        if self.int(0, 3) == 0:
            b = self.array(first, ()).item()
        return self.one((a, b), (b, a))

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def axes(self, x):
        chosen = self.rng.permutation(x.ndim)[: self.int(0, x.ndim)].tolist()
        several = tuple(axis - self.one(0, x.ndim) for axis in chosen)
        return self.one(None, several, self.axis(x) if x.ndim else None)

    def slice(self, size):
        start, stop = (self.one(None, self.int(-size - 2, size + 2)) for _ in range(2))
        return slice(start, stop, self.one(None, None, 1, 2, 3, -1, -2))

    def key(self, shape, arrays):
        """An index: integers, slices, new axes and an ellipsis, and with `arrays` those too."""
        items, picked = [], self.shape(0)[:2]
        for size in shape:
            kind = self.one("slice", "int", *["array"] * 2 * arrays) if size else "slice"
            if kind == "array":
                indices = self.rng.integers(-size, size, self.like(picked))
                items.append(np.asarray(indices, self.one("int8", "int32", "int64")))
            else:
                items.append(self.int(-size, size - 1) if kind == "int" else self.slice(size))
        start = self.int(0, len(items))
        end = self.int(start, len(items))
        items[start:] = self.one(items[start:], items[start:], [], [..., *items[end:]])
        if self.int(0, 3) == 0:
            items.insert(self.int(0, len(items)), None)
        return tuple(items)


CASES = {}


def cases(names):
    """Registers a function `(draw) -> args` or `(draw) -> (args, kwargs)` for these functions."""

    def register(arguments):
        def case_for(name):
            def case(draw):
                args, kwargs = arguments(draw), {}
                if args and isinstance(args[-1], dict):
                    *args, kwargs = args
                return (lambda xp, *a, **k: getattr(xp, name)(*a, **k)), args, kwargs

            return case

        CASES.update({name: case_for(name) for name in names.split()})

    return register


def own_call(name):
    """Registers a function `(draw) -> (call, *args)`, where NumPy's call is spelled otherwise."""

    def register(function):
        def case(draw):
            call, *args = function(draw)
            return call, args, {}

        CASES[name] = case

    return register


cases(
    "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal signbit"
    " sin sinh sqrt tan tanh arccos arccosh arcsin arcsinh arctan arctanh"
)(lambda d: [d.array(FLOATS, special=True)])
cases(
    "abs absolute ceil floor trunc round conj real imag isfinite isinf isnan negative positive"
    " sign square"
)(lambda d: [d.array(NUMBERS, special=True)])
cases("bitwise_invert")(lambda d: [d.array([*INTEGERS, "bool"], special=True)])
cases("logical_not")(lambda d: [d.array(special=True)])
cases("atan2 arctan2 copysign divide hypot logaddexp nextafter")(lambda d: d.pair(FLOATS))
cases("subtract floor_divide remainder mod")(lambda d: d.pair(NUMBERS))
cases(
    "add multiply maximum minimum equal not_equal less less_equal greater greater_equal"
    " logical_and logical_or logical_xor"
)(lambda d: d.pair(ANY))
cases("bitwise_and bitwise_or bitwise_xor")(lambda d: d.pair([*INTEGERS, "bool"]))
cases("where")(lambda d: [d.array("bool", ()), *d.pair(ANY)])


@cases("bitwise_left_shift bitwise_right_shift")
def _(d):
    x = d.array(INTEGERS, special=True)
    return x, d.one(d.int(0, 70), abs(d.array(x.dtype.name, d.like(x.shape))))


@cases("pow power")
def _(d):
    x = d.array(NUMBERS, special=d.flag())
    y = d.array(x.dtype.name, d.like(x.shape))
    return x, d.one(d.int(0, 5), y if x.dtype.kind == "f" else abs(y))


@cases("clip")
def _(d):
    x = d.array(NUMBERS, special=True)
    low, high = (d.one(None, n, d.array(x.dtype.name, d.like(x.shape))) for n in (1, 3))
    return x, {"min": low, "max": high}


@cases("sum prod all any count_nonzero")
def _(d):
    x = d.array()
    return x, {"axis": d.axes(x), "keepdims": d.flag()}


@cases("max min")
def _(d):
    x = d.ranked(rank=0, empty=False, special=True)
    return x, {"axis": d.axes(x), "keepdims": d.flag()}


@cases("mean")
def _(d):
    x = d.array(FLOATS)
    return x, {"axis": d.axes(x), "keepdims": d.flag()}


@cases("var std")
def _(d):
    x = d.array(FLOATS)
    return x, {"axis": d.axes(x), "keepdims": d.flag(), d.one("correction", "ddof"): d.one(0, 1)}


@cases("argmax argmin")
def _(d):
    x = d.ranked(empty=False, special=True)
    return x, {"axis": d.one(None, d.axis(x)), "keepdims": d.flag()}


@cases("cumulative_sum cumulative_prod")
def _(d):
    x = d.ranked()
    return x, {"axis": d.axis(x), "include_initial": d.flag()}


@cases("cumsum")
def _(d):
    x = d.ranked()
    return x, d.one(None, d.axis(x))


@own_call("cumprod")
def _(d):
    def call(xp, x, axis):
        if xp is np and x.dtype == np.float16:  # whose running product stays infinite once it is
            return np.cumprod(x, axis, np.float64).astype(np.float16)
        return xp.cumprod(x, axis)

    x = d.ranked()
    return call, x, d.one(None, d.axis(x))


@cases("diff")
def _(d):
    x = d.ranked()
    return x, {"axis": d.axis(x), "n": d.int(0, 3), **d.one({}, {"prepend": x}, {"append": x})}


@cases("sort argsort")
def _(d):
    x = d.ranked(special=True)
    return x, {"axis": d.axis(x), "stable": True}


@own_call("top_k")
def _(d):
    x = d.ranked(NUMBERS)
    k = d.int(0, x.shape[-1])

    def call(xp, x):
        if xp is not np:
            return xp.top_k(x, k)
        order = np.argsort(-x.astype(float), stable=True)[..., :k]
        return np.take_along_axis(x, order, -1), order

    return call, x


@cases("searchsorted")
def _(d):
    keys = np.sort(d.array(shape=(d.int(0, 9),), special=True))
    return keys, d.array(keys.dtype.name, special=True), {"side": d.one("left", "right")}


@cases("isin")
def _(d):
    x = d.array(special=True)
    return x, d.array(x.dtype.name, special=True), {"invert": d.flag()}


cases("nonzero")(lambda d: [d.ranked(special=True)])
cases("unique_all unique_counts unique_inverse")(lambda d: [d.array()])
own_call("unique_values")(lambda d: (lambda xp, x: xp.sort(xp.unique_values(x)), d.array()))
cases("ravel array asarray from_dlpack")(lambda d: [d.array(special=True)])
cases("matrix_transpose")(lambda d: [d.ranked(rank=2)])
cases("tril triu")(lambda d: [d.ranked(rank=2), {"k": d.int(-3, 3)}])
cases("diagonal trace")(lambda d: [d.ranked(rank=2), d.int(-3, 3), *d.one((0, 1), (-1, 0))])
cases("tile")(lambda d: [d.array(), tuple(d.int(0, 3) for _ in range(d.int(0, 3)))])
cases("broadcast_shapes")(lambda d: [d.like(shape := d.shape()), d.like(shape)])
cases("broadcast_to")(lambda d: [d.array(shape=d.like(shape := d.shape())), shape])
cases("zeros ones")(lambda d: [d.shape(), {"dtype": d.one(*ANY)}])
cases("full")(lambda d: [d.shape(), d.one(0, 7, 2.5, True), {"dtype": d.one(*ANY)}])
cases("zeros_like ones_like")(lambda d: [d.array(), {"dtype": d.one(None, *ANY)}])
cases("full_like")(lambda d: [d.array(), d.one(0, 7, 0.1)])
own_call("empty")(lambda d: (lambda xp, s: xp.zeros_like(xp.empty(s, dtype="int8")), d.shape()))
own_call("empty_like")(lambda d: (lambda xp, x: xp.zeros_like(xp.empty_like(x)), d.array()))
cases("eye")(lambda d: [d.int(0, 5), d.one(None, 3), {"k": d.int(-3, 3), "dtype": d.one(*ANY)}])
cases("result_type")(lambda d: d.pair(ANY))
cases("can_cast")(lambda d: [np.dtype(d.one(*ANY)), np.dtype(d.one(*ANY))])


@cases("isdtype")
def _(d):
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]
    return np.dtype(d.one(*ANY)), d.one(*kinds, (np.float32, "complex floating", "bool"))


own_call("finfo")(lambda d: (lambda xp, t: float(xp.finfo(t).eps), np.dtype(d.one(*FLOATS))))
own_call("iinfo")(lambda d: (lambda xp, t: xp.iinfo(t).bits, np.dtype(d.one(*INTEGERS))))


@cases("astype")
def _(d):
    return np.asarray(abs(d.array())), d.one(*ANY)


@cases("arange")
def _(d):
    step, dtype = d.one((1, "int64"), (3, "int16"), (-2, "float32"), (0.3, "float32"))
    return d.int(-5, 9), d.int(-5, 9), step, {"dtype": dtype}


@cases("linspace")
def _(d):
    ends = d.one(-1, 0.1), d.one(3, -7.3)
    return *ends, d.int(0, 9), {"endpoint": d.flag(), "dtype": d.one(*FLOATS)}


@cases("meshgrid")
def _(d):
    vectors = [d.array("float32", (d.int(0, 4),)) for _ in range(d.int(1, 3))]
    return *vectors, {"indexing": d.one("xy", "ij")}


@cases("broadcast_arrays")
def _(d):
    shape = d.shape()
    return [d.array(shape=d.like(shape)) for _ in range(d.int(1, 3))]


@cases("reshape")
def _(d):
    x = d.array()
    shape = d.rng.permutation([*x.shape, 1]).tolist()
    return x, tuple([-1, *shape[2:]] if x.size and d.flag() else shape)


@cases("permute_dims transpose")
def _(d):
    x = d.array()
    return x, tuple(d.rng.permutation(x.ndim).tolist())


@cases("moveaxis swapaxes")
def _(d):
    x = d.ranked()
    return x, d.axis(x), d.axis(x)


@cases("expand_dims")
def _(d):
    x = d.array()
    return x, {"axis": d.one(d.int(-x.ndim - 1, x.ndim), (0, -1))}


@cases("squeeze")
def _(d):
    return d.array()[None, ..., None], {"axis": d.one(None, 0, -1, (0, -1))}


@cases("flip")
def _(d):
    x = d.array()
    return x, {"axis": d.axes(x)}


@cases("unstack")
def _(d):
    x = d.ranked()
    return x, {"axis": d.axis(x)}


@cases("concat concatenate")
def _(d):
    x = d.ranked()
    axis = d.axis(x)
    shapes = [np.delete(x, slice(d.int(0, 2)), axis).shape for _ in range(d.int(0, 2))]
    return [x, *(d.array(x.dtype.name, s) for s in shapes)], {"axis": d.one(axis, axis, None)}


@cases("stack")
def _(d):
    x = d.array()
    others = [d.array(x.dtype.name, x.shape) for _ in range(d.int(0, 2))]
    return [x, *others], {"axis": d.int(-x.ndim - 1, x.ndim)}


@cases("split")
def _(d):
    return d.array(shape=(6, d.int(0, 3))), d.one(1, 2, 3, [1, 4], [2, 9])


@cases("roll")
def _(d):
    x = d.ranked()
    shift, axis = d.one((d.int(-9, 9), None), (d.int(-9, 9), d.axis(x)), ((1, -2), (0, -1)))
    return x, shift, {"axis": axis}


@cases("repeat")
def _(d):
    x = d.ranked()
    axis = d.one(None, d.axis(x))
    counts = d.rng.integers(0, 3, x.size if axis is None else x.shape[axis])
    return x, d.one(d.int(0, 3), counts), {"axis": axis}


@cases("pad")
def _(d):
    x = d.ranked(empty=False)
    widths = d.one(d.int(0, 6), (1, 2), [(d.int(0, 4), d.int(0, 4)) for _ in x.shape])
    return (
        x,
        widths,
        d.one({"constant_values": 1}, *({"mode": m} for m in ("edge", "reflect", "wrap"))),
    )


@cases("take")
def _(d):
    x = d.ranked(empty=False)
    axis = d.axis(x)
    return x, np.asarray(d.rng.integers(-x.shape[axis], x.shape[axis], d.shape())), {"axis": axis}


@cases("take_along_axis")
def _(d):
    x = d.ranked(empty=False)
    axis = d.axis(x)
    shape = [d.one(n, 1) for n in x.shape]
    shape[axis] = d.int(0, 4)
    return x, d.rng.integers(-x.shape[axis], x.shape[axis], shape), {"axis": axis}


def _factors(d, left, right):
    dtype = d.one(*ANY)
    return d.array(dtype, left), d.array(dtype, right)


@cases("matmul")
def _(d):
    batch, (m, k, n) = d.shape()[:2], d.shape(3)
    left, right = (*d.like(batch), m, k), (*d.like(batch), k, n)
    return _factors(d, d.one(left, left, (k,)), d.one(right, right, (k,)))


@cases("dot")
def _(d):
    m, k, n = d.shape(3)
    return _factors(d, d.one((), (k,), (m, k), (2, m, k)), d.one((k,), (k, n), (2, k, n)))


cases("outer")(lambda d: _factors(d, d.shape(), d.shape()))


@cases("vecdot")
def _(d):
    batch, k = d.shape(), d.int(0, 5)
    return _factors(d, (*d.like(batch), k), (*d.like(batch), k))


@cases("tensordot")
def _(d):
    a, b, c = d.shape(3)
    axes = d.one(0, 1, ((1, 2), (1, 0)), ((-1,), (0,)))
    return *_factors(d, (a, b, c), (c, b, 2)), {"axes": axes}


@cases("einsum")
def _(d):
    equation = d.one("ij,jk", "ii", "ii->i", "bij,bjk->kib", "i,i,ij->j", "...ij,j->...i", "ij->")
    sizes, dtype = dict(zip("ijkb.", (*d.shape(3), 2, 3), strict=True)), d.one(*NUMBERS)
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    return equation, *(d.array(dtype, tuple(sizes[x] for x in term)) for term in terms)


@own_call("x[basic]")
def _(d):
    x = d.array()
    return (lambda xp, x, key: x[key]), x, d.key(x.shape, arrays=False)


@own_call("x[arrays]")
def _(d):
    x = d.ranked()
    return (lambda xp, x, key: x[key]), x, d.key(x.shape, arrays=True)


@own_call("x[mask]")
def _(d):
    x = d.array()
    count = d.int(0, x.ndim)
    trailing = [(..., d.array("bool", x.shape[-count:]))] if count else []
    return (lambda xp, x, key: x[key]), x, d.one(d.array("bool", x.shape[:count]), *trailing)


def _update(method, ufunc):
    def call(xp, x, key, values):
        if xp is not np:
            return getattr(x.at[key], method)(values)
        x = x.copy()
        if ufunc:
            np.asarray(x[key]).size and ufunc.at(x, key, np.broadcast_to(values, np.shape(x[key])))
        else:
            x[key] = values
        return x

    @own_call(f"x.at[...].{method}")
    def _(d):
        x = d.ranked()
        mask = d.array("bool", x.shape[: d.int(1, x.ndim)])
        key = d.one(d.key(x.shape, arrays=False), d.key(x.shape, arrays=True), mask)
        return call, x, key, d.array(x.dtype.name, d.one((), d.like(np.shape(x[key]))))


for _method, _ufunc in {
    "set": None,
    "add": np.add,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}.items():
    _update(_method, _ufunc)
