"""Random valid graphs, for finding wrong fusions and missing guards.

Each takes a tensor `x` with two dynamic axes, a small integer `k`, and any integer `far`.
"""

import math
import random

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.graphs import ints, model_of

TYPES = ["float32", "float16", "int32", "int64", "int8", "uint8", "bool"]
_LARGEST = 100
_FAR = [0, 1, 5, -3, 2**31 - 1, 3 * 10**9, 4 * 10**9, -(2**33)]


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class RandomGraph:
    """Each step is tried on the reference evaluator at every size, and kept only if it is valid.

    Values start as small whole numbers, which every type holds exactly. One that has been rounded
    is float32, and never reaches an operator that would turn its rounding into a jump.
    """

    def __init__(self, seed, steps, dtype, sizes, width, dynamic):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        sizes = sizes if dynamic else sizes[:1]
        self.feeds = [{"x": self._whole(dtype, n, m, width)} for n, m in sizes]
        self.values = [dict(feeds) for feeds in self.feeds]
        for feeds in self.feeds:
            feeds |= {"k": ints(self.random.randint(-1, 4)), "far": ints(self.random.choice(_FAR))}
        self.lines, self.constants, self.rounded = [], {}, set()
        for _ in range(30 * steps):
            if len(self.lines) < steps:
                self._try_a_step()
        names = list(self.values[0])
        self.outputs = list(dict.fromkeys([names[-1], self.random.choice(names)]))
        axes = {"x": ["n", "m", width]} if dynamic else None
        body = " ".join(self.lines) or "unused = Identity(x)"
        self.model = model_of(body, self.feeds[0], self.constants, self.outputs, axes)

    def _whole(self, dtype, *shape, most=4):
        least = -most if np.dtype(dtype).kind in "fi" else 0
        return self.numbers.integers(least, most + 1, shape).astype(dtype)

    def _constant(self, array):
        name = f"c{len(self.constants) + len(self._tried)}"
        self._tried[name] = array
        return name

    def _try_a_step(self):
        pick, names = self.random.choice, list(self.values[0])
        a, b, y = pick(names[-3:]), pick(names), f"t{len(self.lines)}"
        x, self._tried = self.values[0][a], {}
        exact = not {a, b} & self.rounded
        families = [self._views, self._views, self._sums, self._windows]
        families += [self._computed_sizes, self._control_flow]
        families += [self._jumps] * exact + [self._roundings] * (x.dtype == np.float32)
        family = pick(families)
        line = pick(family(a, b, x))().replace("$", y)
        fed = [
            feeds | {name: values[name] for name in (a, b)}
            for feeds, values in zip(self.feeds, self.values, strict=True)
        ]
        try:
            results = self._results(line, y, fed)
        except Exception:  # the reference refuses an invalid step in many ways
            return
        if family == self._windows and not all(math.prod(r.shape[2:]) for r in results):
            return  # a window that does not fit is an error
        if all(r.size < 3000 and (abs(r.astype(float)) <= _LARGEST).all() for r in results):
            self.lines.append(line)
            self.constants |= self._tried
            if results[0].dtype == np.float32 and (family == self._roundings or not exact):
                self.rounded.add(y)
            for values, result in zip(self.values, results, strict=True):
                values[y] = result

    def _results(self, line, y, fed):
        """The reference takes some operands that the standard does not, so inference is asked."""
        results = []
        for feeds in fed:
            model = model_of(line, feeds, self._tried, [y])
            inferred = onnx.shape_inference.infer_shapes(model, True, True, True)
            kind = inferred.graph.output[0].type.tensor_type
            with np.errstate(all="ignore"):
                result = np.asarray(ReferenceEvaluator(model).run(None, feeds)[0])
            shape = [x.dim_value if x.HasField("dim_value") else -1 for x in kind.shape.dim]
            if kind.HasField("shape"):
                assert all(n in (-1, m) for n, m in zip(shape, result.shape, strict=True))
            assert result.ndim
            results.append(result.astype(helper.tensor_dtype_to_np_dtype(kind.elem_type)))
        return results

    def _views(self, a, b, x):
        pick, c, rank = self.random.choice, self._constant, x.ndim
        axis, order = self.random.randrange(rank), self.random.sample(range(rank), rank)
        start, end, step = pick([(1, 99, 1), (0, -1, 1), (-1, -99, -1), (0, 99, 2), (-2, 99, 1)])
        pads, mode = ints(pick([0, 1, 2]), pick([0, 1, 4])), pick(["constant", "edge"])
        return [
            lambda: f"$ = Transpose <perm = {order}> ({a})",
            lambda: f"$ = Transpose <perm = {order}> ({a})",
            lambda: f"$ = Flatten <axis = {axis}> ({a})",
            lambda: f"$ = Unsqueeze({a}, {c(ints(axis))})",
            lambda: f"$ = Reshape({a}, {c(ints(*pick([(-1, 2), (0, -1, 1), (3, -1), (-1, 4)])))})",
            lambda: f"$s = Shape({b}) $ = Reshape <allowzero = 1> ({a}, $s)",
            lambda: f"$s = Shape({b}) $ = Expand({a}, $s)",
            lambda: f"$ = Slice({a}, {', '.join(c(ints(n)) for n in (start, end, axis, step))})",
            lambda: f"$ = Concat <axis = {axis}> ({a}, {b}, {a})",
            lambda: f'$ = Pad <mode = "{mode}"> ({a}, {c(pads)}, , {c(ints(axis))})',
            lambda: f"$ = Tile({a}, {c(ints(*(pick([1, 1, 2]) for _ in order)))})",
            lambda: f"$ = Gather <axis = {axis}> ({a}, {c(ints(0, -1, 0))})",
            lambda: f"$ = Trilu <upper = {pick([0, 1])}> ({a})",
        ]

    def _size(self, name, of, depth=2):
        """Returns nodes that compute an int64 [1] from a tensor's shape and the fed integers."""
        pick, c = self.random.choice, self._constant
        if not depth:
            return pick(
                [
                    lambda: f"{name} = Shape <end = 1> ({of}) ",
                    lambda: f"{name} = Shape <start = -1> ({of}) ",
                    lambda: f"{name} = Shape <start = 1, end = 2> (x) ",
                    lambda: f"{name} = Identity({pick(['k', 'k', 'far'])}) ",
                    lambda: f"{name} = Identity({c(ints(pick([1, 2, -1, 10**9])))}) ",
                ]
            )()
        a, b = f"{name}a", f"{name}b"
        operands = "".join(self._size(x, of, self.random.randrange(depth)) for x in (a, b))
        last = [
            lambda: f"{name} = {pick(['Add', 'Sub', 'Mul', 'Min', 'Max'])}({a}, {b}) ",
            lambda: f"{name} = {pick(['Div', 'Mod'])}({a}, {c(ints(pick([2, 3, -2])))}) ",
            lambda: f"{name}c = Less({a}, {b}) {name} = Where({name}c, {b}, k) ",
            lambda: f"{name}c = Cast <to = 6> ({a}) {name} = Cast <to = 7> ({name}c) ",
            lambda: (
                f"{name}c = Cast <to = 1> ({a}) {name}d = Mul({name}c, {c(np.float32(0.5))})"
                f" {name}e = {pick(['Ceil', 'Floor'])}({name}d) {name} = Cast <to = 7> ({name}e) "
            ),
        ]
        return operands + pick(last)()

    def _small_size(self, name, of):
        """Returns nodes that compute a size from 0 to 4."""
        five = self._constant(ints(5))
        return f"{self._size(f'{name}w', of)} {name} = Mod({name}w, {five})"

    def _computed_sizes(self, a, b, x):
        c, axis = self._constant, ints(self.random.randrange(x.ndim))

        def small():
            return self._small_size("$n", b)

        return [
            lambda: f"{self._size('$n', b)} $ = Slice({a}, {c(ints(0))}, $n, {c(axis)})",
            lambda: f"{self._size('$n', b)} $ = Slice({a}, $n, {c(ints(99))}, {c(axis)})",
            lambda: f"{small()} $p = Concat <axis = 0> ($n, $n) $ = Pad({a}, $p, , {c(axis)})",
            lambda: f"{small()} $ = Gather <axis = {axis[0]}> ({a}, $n)",
            lambda: f"{small()} $c = CastLike($n, {a}) $ = Add({a}, $c)",
            lambda: f"{small()} $d = Squeeze($n) $ = Trilu({a}, $d)",
            lambda: (
                f"{small()} $e = Squeeze($n) $r = Range({c(np.int64(0))}, $e, {c(np.int64(1))})"
                f" $ = Gather <axis = {axis[0]}> ({a}, $r)"
            ),
        ]

    def _control_flow(self, a, b, x):
        pick, c = self.random.choice, self._constant

        def arm(y, source=a):
            steps = [*self._views(source, b, x)[7:10], *self._sums(source, b, x)[:4]]
            return pick(steps)().replace("$ =", f"{y} =")

        def branches():
            then, otherwise = (f"g () => ({y}) {{ {arm(y)} }}" for y in ("$t", "$e"))
            return f"$ = If($c) <then_branch = {then}, else_branch = {otherwise}>"

        def loop():
            last_node = pick(["$o = Identity($u)", f"$f = CastLike($i, {a}) $o = Add($u, $f)"])
            nodes = f"$h = Identity($g) {arm('$u', '$s')} {last_node}"
            body = f"g (int64 $i, bool $g, $s) => (bool $h, $o) {{ {nodes} }}"
            return f"$m = Squeeze($n) $ = Loop($m, {c(np.array(True))}, {a}) <body = {body}>"

        by_data = f"$f = Cast <to = 1> ({b}) $r = ReduceSum($f) $c = Less($r, {c(np.float32(0.5))})"
        return [
            lambda: f"{self._size('$p', a)}{self._size('$q', b)} $c = Less($p, $q) {branches()}",
            lambda: f"{self._small_size('$n', b)} {loop()}",
            *[lambda: f"{by_data} {branches()}"] * (b not in self.rounded),
        ]

    def _weights(self, x, *shape):
        return self._constant(self._whole(x.dtype, *shape, most=1))

    def _sums(self, a, b, x):
        pick, c, width = self.random.choice, self._constant, x.shape[-1]
        axis = self.random.randrange(x.ndim)
        fold = f"Reduce{pick(['Sum', 'Max', 'Min'])} <keepdims = {pick([0, 1])}>"

        def product(y="$", columns=4):
            return f"{y} = MatMul({a}, {self._weights(x, width, columns)}) "

        return [
            lambda: f"$ = {pick(['Add', 'Mul', 'Max', 'Sub'])}({a}, {b})",
            lambda: f"$ = {pick(['Add', 'Mul', 'Min', 'Sub'])}({b}, {a})",
            lambda: f"$ = Add({a}, {self._weights(x, width)})",
            lambda: f"$ = {pick(['Relu', 'Neg', 'Abs'])}({a})",
            lambda: f"$ = {fold}({a}, {c(ints(axis))})",
            lambda: f"$ = CumSum <reverse = {pick([0, 1])}> ({a}, {c(np.int64(axis))})",
            lambda: product(columns=pick([1, 4, 5, 33])),
            lambda: "".join(map(product, ["$q", "$k", "$v"])) + "$ = Max($q, $k, $v)",
            lambda: f"$ = MatMul({a}, {b})",
        ]

    def _windows(self, a, b, x):
        pick, spatial = self.random.choice, max(x.ndim - 2, 1)
        channels = max(x.shape[1 % x.ndim], 1)
        kernel, strides = ([pick(among) for _ in range(spatial)] for among in ([1, 3], [1, 2]))
        window = f"strides = {strides}, pads = {[k // 2 for k in kernel] * 2}"

        def conv(source, channels):
            group = pick([1, channels, math.gcd(channels, 2)])
            weights = self._weights(x, group * pick([1, 1, 3, 4]), channels // group, *kernel)
            return f"$ = Conv <group = {group}, {window}> ({source}, {weights})"

        last_first = [0, x.ndim - 1, *range(1, x.ndim - 1)]
        return [
            lambda: conv(a, channels),
            lambda: f"$t = Transpose <perm = {last_first}> ({a}) {conv('$t', x.shape[-1] or 1)}",
            lambda: f"$ = MaxPool <kernel_shape = {kernel}, strides = {[2] * spatial}> ({a})",
        ]

    def _jumps(self, a, b, x):
        pick, axis = self.random.choice, self.random.randrange(x.ndim)
        # The standard leaves open what a negative float becomes as an unsigned integer.
        target = pick([name for name in TYPES if name != "uint8" or x.dtype.kind != "f"])
        return [
            lambda: f"$ = Cast <to = {_code(target)}> ({a})",
            lambda: f"$ = Cast <to = {_code(target)}> ({a})",
            lambda: f"$ = {pick(['Less', 'Equal', 'And', 'Xor'])}({a}, {b})",
            lambda: f"$c = Cast <to = 9> ({b}) $ = Where($c, {a}, {self._weights(x, 1)})",
            lambda: f"$ = ArgMax <axis = {axis}, select_last_index = {pick([0, 1])}> ({a})",
            lambda: f"$, $i = TopK <axis = {axis}> ({a}, {self._constant(ints(pick([1, 2])))})",
            lambda: f"$ = NonZero({a})",
        ]

    def _roundings(self, a, b, x):
        pick, c, axis = self.random.choice, self._constant, self.random.randrange(x.ndim)
        swapped = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
        return [
            lambda: f"$ = {pick(['Tanh', 'Sigmoid', 'Gelu'])}({a})",
            lambda: f"$ = ReduceMean <keepdims = {pick([0, 1])}> ({a}, {c(ints(axis))})",
            lambda: f"$ = Softmax <axis = {axis}> ({a})",
            lambda: (
                f"$ = LayerNormalization <epsilon = 1.0> ({a}, {self._weights(x, x.shape[-1])})"
            ),
            lambda: (
                f"$k = Transpose <perm = {swapped}> ({b}) $p = MatMul({a}, $k)"
                f" $s = Mul($p, {c(np.float32(0.01))}) $w = Softmax($s) $ = MatMul($w, {b})"
            ),
        ]
