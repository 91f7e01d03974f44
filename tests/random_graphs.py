"""Seeded random graphs over two dynamic axes, for finding wrong fusions and missing guards."""

import random

import numpy as np

from tests.graphs import ints, model_of, noise, reference


class RandomGraph:
    """Each step is tried on the reference evaluator at every size, and kept only if it is valid."""

    def __init__(self, seed, steps=12):
        self.random = random.Random(seed)
        self.width = self.random.choice([1, 3, 4, 8])
        sizes = [(self.random.randint(1, 5), self.random.randint(1, 9)) for _ in range(4)]
        self.feeds = [{"x": noise(n, m, self.width, seed=seed)} for n, m in sizes]
        self.values = [dict(feeds) for feeds in self.feeds]
        self.lines, self.constants = [], {}
        while len(self.lines) < steps:
            self._try_a_step()
        names = list(self.values[0])
        self.outputs = list(dict.fromkeys([names[-1], *self.random.sample(names[1:], 2)]))
        axes = {"x": ["n", "m", self.width]} if seed % 4 else None
        self.feeds = self.feeds if axes else self.feeds[:1]
        self.model = model_of(
            " ".join(self.lines), self.feeds[0], self.constants, self.outputs, axes
        )

    def _constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def _try_a_step(self):
        names = list(self.values[0])
        a, b = self.random.choice(names[-3:]), self.random.choice(names)
        y = f"t{len(self.lines)}"
        line = self._line(y, a, b, self.values[0][a].shape)
        try:
            results = [
                reference(model_of(line, fed, self.constants, [y]), fed)[0]
                for fed in ({name: values[name] for name in (a, b)} for values in self.values)
            ]
        except Exception:
            return
        if all(x.ndim and 0 < x.size < 5000 and abs(x).max() < 100 for x in results):
            self.lines.append(line)
            for values, x in zip(self.values, results, strict=True):
                values[y] = x.astype(np.float32)

    def _line(self, y, a, b, shape):
        pick, constant, rank = self.random.choice, self._constant, len(shape)
        axis = self.random.randrange(rank)
        axes = constant(ints(axis))
        start, end, step = pick([(1, 99, 1), (0, -1, 1), (-1, -99, -1), (0, 99, 2), (-2, 99, 1)])
        cut = [constant(ints(start)), constant(ints(end)), axes, constant(ints(step))]
        pads = constant(ints(pick([0, 1, 2]), pick([0, 1, 4])))
        target = constant(ints(*pick([(-1, 2), (0, -1, 1), (3, -1), (-1, 4)])))
        return pick(
            [
                f"{y} = {pick(['Add', 'Mul', 'Max', 'Sub'])}({a}, {b})",
                f"{y} = Add({a}, {constant(noise(shape[-1]))})",
                f"{y} = {pick(['Relu', 'Tanh', 'Neg', 'Sigmoid'])}({a})",
                f"{y} = Transpose <perm = {self.random.sample(range(rank), rank)}> ({a})",
                f"{y} = Transpose <perm = {self.random.sample(range(rank), rank)}> ({a})",
                f"{y} = Flatten <axis = {axis}> ({a})",
                f"{y} = Unsqueeze({a}, {axes})",
                f"{y} = Reshape({a}, {target})",
                f"{y}s = Shape({b}) {y} = {pick(['Reshape', 'Expand'])}({a}, {y}s)",
                f"{y} = Slice({a}, {', '.join(cut)})",
                f"{y} = Concat <axis = {axis}> ({a}, {b}, {a})",
                f'{y} = Pad <mode = "{pick(["constant", "edge"])}"> ({a}, {pads}, , {axes})',
                f"{y} = Tile({a}, {constant(ints(*(pick([1, 1, 2]) for _ in shape)))})",
                f"{y} = Gather <axis = {axis}> ({a}, {constant(ints(0, -1, 0))})",
                f"{y} = Reduce{pick(['Mean', 'Max'])} <keepdims = {pick([0, 1])}> ({a}, {axes})",
                f"{y} = Softmax <axis = {axis}> ({a})",
                f"{y} = MatMul({a}, {constant(noise(shape[-1], pick([1, 4, 5])))})",
                f"{y} = MatMul({a}, {b})",
            ]
        )
