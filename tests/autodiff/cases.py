"""Small graphs for each differentiable operator, with the same function in PyTorch.

Every float input is a variable. `F` is `torch.nn.functional`.
"""

from typing import NamedTuple

import numpy as np

from tests.graphs import ints, model_of, noise


class Case(NamedTuple):
    body: str
    torch: str
    arrays: dict
    opset: int = 21
    is_slope: bool = True  # of a session's result, which it is not at a kink or in training mode

    def model(self):
        """Returns the graph with all arrays as initializers, and a weighted sum as `loss`."""
        body = f"{self.body} terms = Mul(y, weighting) loss = ReduceSum <keepdims = 0> (terms)"
        feeds = {"weighting": noise(1)}
        return model_of(body, feeds, self.arrays, ["loss", "y"], {"weighting": None}, self.opset)

    @property
    def variables(self):
        return [name for name, x in self.arrays.items() if len(name) == 1 and x.dtype.kind == "f"]


def _case(body, torch, opset=21, is_slope=True, **arrays):
    """A tuple stands for noise of that shape. A float of a longer name is no variable."""
    made = {
        name: noise(*x, seed=seed) if isinstance(x, tuple) else np.asarray(x)
        for seed, (name, x) in enumerate(arrays.items())
    }
    return Case(
        body if " = " in body.partition("<")[0] else f"y = {body}", torch, made, opset, is_slope
    )


X, POSITIVE, SMALL = (3, 5), abs(noise(3, 5)) + 0.3, np.tanh(noise(3, 5)) * 0.9
IMAGE = (2, 4, 7, 6)
_UNARY = {
    **{name: f"x.{name.lower()}()" for name in ("Neg", "Abs", "Exp", "Sin", "Cos", "Atan", "Erf")},
    **{
        name: f"x.{name.lower()}()" for name in ("Tanh", "Sigmoid", "Relu", "Sinh", "Cosh", "Asinh")
    },
    **{
        name: f"F.{name.lower()}(x)"
        for name in ("Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish")
    },
    "Gelu": "F.gelu(x)",
    'Gelu <approximate = "tanh">': "F.gelu(x, approximate='tanh')",
    "LeakyRelu": "F.leaky_relu(x)",
    "HardSwish": "F.hardswish(x)",
    "HardSigmoid": "(0.2 * x + 0.5).clamp(0, 1)",
    "ThresholdedRelu": "F.threshold(x, 1, 0)",
    "Shrink": "F.hardshrink(x)",
    "Softmax <axis = 0>": "x.softmax(0)",
    "LogSoftmax": "x.log_softmax(1)",
    "LpNormalization": "F.normalize(x)",
    "Transpose": "x.T",
    "Trilu": "x.triu()",
    "ReduceSum": "x.sum()",
    "ReduceMean": "x.mean()",
    "ReduceMax": "x.max()",
    "ReduceMin": "x.min()",
    "ReduceProd": "x.prod()",
    "ReduceL1": "x.norm(1)",
    "ReduceL2": "x.norm()",
    "ReduceSumSquare": "(x * x).sum()",
    "ReduceLogSumExp": "x.logsumexp((0, 1))",
}
_BINARY = {"Add": "a + b", "Sub": "a - b", "Mul": "a * b", "Div": "a / b", "Pow": "a ** b"}
_BINARY |= {"Max": "a.maximum(b)", "Min": "a.minimum(b)", "Mean": "(a + b) / 2"}
_BINARY |= {"Mod <fmod = 1>": "a.fmod(b)"}
_LAYER = """torch._VF.{}(x, {}, [y for d in range({}) for y in weights(w, r, b, d)],
    True, 1, 0., True, {}, False)[0]"""


def _recurrent(name, gates, directions, attributes=""):
    size, is_both = 5, directions == 2
    direction = "bidirectional" if is_both else "forward"
    state = "(h, c)" if name == "LSTM" else "h"
    body = f"""o = {name} <hidden_size = {size}, direction = "{direction}"{attributes}>
        (x, w, r, b, , {state.strip("()")})
        t = Transpose <perm = [0, 2, 1, 3]> (o) y = Reshape(t, flat)"""
    kernel = {"RNN": "rnn_tanh"}.get(name, name.lower())
    states = dict.fromkeys("hc"[: 1 + (name == "LSTM")], (directions, 3, size))
    return _case(
        body,
        _LAYER.format(kernel, state, directions, is_both),
        x=(6, 3, 4),
        w=(directions, gates * size, 4),
        r=noise(directions, gates * size, size) / 2,
        b=(directions, 2 * gates * size),
        flat=ints(0, 0, -1),
        **states,
    )


CASES = [
    *(_case(f"{op}(x)", torch, x=X) for op, torch in _UNARY.items()),
    *(_case(f"{op}(x)", f"x.{op.lower()}()", x=POSITIVE) for op in ("Log", "Sqrt", "Reciprocal")),
    *(_case(f"{op}(x)", f"x.{op.lower()}()", x=SMALL) for op in ("Asin", "Acos", "Atanh", "Tan")),
    *(_case(f"{op}(a, b)", torch, a=POSITIVE, b=(5,)) for op, torch in _BINARY.items()),
    _case("Acosh(x)", "x.acosh()", x=POSITIVE + 1),
    _case("Softplus(x)", "F.softplus(x)", x=np.float32([0, 200, -200])),
    _case("Elu(x)", "F.elu(x)", x=np.float32([200, -200, 1])),
    _case("Relu(x)", "x.relu()", is_slope=False, x=np.float32([0, 1, -1])),
    _case(
        "ReduceProd(x, one)", "x.prod(1, True)", x=np.float32([[0, 2, 3], [0, 0, 4]]), one=ints(1)
    ),
    _case("PRelu(x, a)", "F.prelu(x, a)", x=X, a=(5,)),
    _case("Clip(x, a, b)", "x.clamp(a, b)", x=X, a=np.float32(-0.4), b=np.float32(0.7)),
    _case("k = Less(a, b) y = Where(k, a, b)", "a.where(a < b, b)", a=X, b=(3, 1)),
    _case("MatMul(a, b)", "a @ b", a=(2, 3, 5), b=(5, 7)),
    _case("MatMul(a, b)", "a @ b", a=(2, 1, 3, 5), b=(4, 5, 2)),
    _case("MatMul(a, b)", "a @ b", a=(5,), b=(2, 5, 3)),
    _case("Gemm <transB = 1, alpha = 2.0> (a, b, c)", "2 * a @ b.T + c", a=X, b=(7, 5), c=(7,)),
    _case(
        'Einsum <equation = "ij,kjl->kil"> (a, b)',
        "torch.einsum('ij,kjl->kil', a, b)",
        a=X,
        b=(2, 5, 4),
    ),
    _case("Det(x)", "x.det()", x=(2, 3, 3)),
    _case("Concat <axis = 1> (a, b, a)", "torch.cat([a, b, a], 1)", a=X, b=(3, 2)),
    _case("y, z = Split <num_outputs = 2> (x)", "x[:2]", x=(4, 3)),
    _case(
        "Slice(x, from, to, one, step)",
        "x.flip(1)[:, 1::2]",
        x=(3, 8),
        **{"from": ints(6)},
        to=ints(-99),
        one=ints(1),
        step=ints(-2),
    ),
    _case("Expand(x, shape)", "x.expand(2, 3, 4)", x=(3, 1), shape=ints(2, 3, 4)),
    _case("Tile(x, times)", "x.repeat(2, 3)", x=X, times=ints(2, 3)),
    _case(
        'Pad <mode = "reflect"> (x, pads)',
        "F.pad(x, (2, 1), 'reflect')",
        x=X,
        pads=ints(0, 2, 0, 1),
    ),
    _case("Gather <axis = 1> (x, at)", "x[:, at]", x=X, at=ints(4, -1, 0, 4)),
    _case("Gather(x, at)", "x[at]", x=(900, 3), at=ints(899, 5, -1, 5)),
    _case("GatherElements(x, at)", "x.gather(0, at)", x=X, at=noise(4, 5, dtype=np.int64) % 3),
    _case("GatherND(x, at)", "x[at[:, 0], at[:, 1]]", x=X, at=np.int64([[2, 1], [0, 4], [2, 1]])),
    _case(
        'ScatterElements <reduction = "add"> (x, at, u)',
        "x.scatter_add(0, at, u)",
        x=X,
        at=noise(4, 5, dtype=np.int64) % 3,
        u=(4, 5),
    ),
    _case(
        "ScatterND(x, at, u)", "x.index_put((at[:, 0],), u)", x=X, at=np.int64([[2], [0]]), u=(2, 5)
    ),
    _case("CumSum(x, one)", "x.cumsum(1)", x=(2, 11), one=np.int64(1)),
    _case("y, i = TopK(x, two)", "x.topk(2)[0]", x=X, two=ints(2)),
    _case(
        "k = Greater(x, zero) f = Flatten <axis = 0> (k) m = Squeeze(f) y = Compress(x, m)",
        "x[x > 0]",
        x=X,
        zero=np.float32(0),
    ),
    _case("DFT(x)", "torch.view_as_real(torch.fft.fft(x[..., 0]))", x=(2, 12, 1)),
    _case("LayerNormalization(x, a, b)", "F.layer_norm(x, (5,), a, b)", x=X, a=(5,), b=(5,)),
    _case("RMSNormalization(x, a)", "F.rms_norm(x, (5,), a, 1e-5)", 23, x=X, a=(5,)),
    _case(
        "InstanceNormalization(x, a, b)",
        "F.instance_norm(x, weight=a, bias=b)",
        x=IMAGE,
        a=(4,),
        b=(4,),
    ),
    _case(
        "GroupNormalization <num_groups = 2> (x, a, b)",
        "F.group_norm(x, 2, a, b)",
        x=IMAGE,
        a=(4,),
        b=(4,),
    ),
    _case(
        "BatchNormalization(x, a, b, mean, spread)",
        "F.batch_norm(x, None, None, a, b, True)",
        is_slope=False,
        x=IMAGE,
        a=(4,),
        b=(4,),
        mean=(4,),
        spread=np.ones(4, "f4"),
    ),
    _case("LRN <size = 3, alpha = 0.5> (x)", "F.local_response_norm(x, 3, 0.5)", x=IMAGE),
    _case(
        "Conv <pads = [1, 1, 1, 1]> (x, w, b)",
        "F.conv2d(x, w, b, padding=1)",
        x=IMAGE,
        w=(5, 4, 3, 3),
        b=(5,),
    ),
    _case(
        "Conv <group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 2, 1, 2]> (x, w)",
        "F.conv2d(x, w, None, (2, 3), (1, 2), (2, 1), 2)",
        x=IMAGE,
        w=(6, 2, 3, 2),
    ),
    _case("Conv <group = 4> (x, w)", "F.conv2d(x, w, groups=4)", x=IMAGE, w=(8, 1, 3, 3)),
    _case("Conv <pads = [3, 3]> (x, w)", "F.conv1d(x, w, padding=3)", x=(2, 3, 4), w=(20, 3, 2)),
    _case("Conv(x, w)", "F.conv3d(x, w)", x=(1, 2, 4, 4, 3), w=(3, 2, 2, 3, 1)),
    _case(
        "ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], group = 2> (x, w, b)",
        "F.conv_transpose2d(x, w, b, 2, 1, groups=2)",
        x=IMAGE,
        w=(4, 3, 3, 3),
        b=(6,),
    ),
    _case("MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)", "F.max_pool2d(x, 2)", x=IMAGE),
    _case(
        "MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)",
        "F.max_pool2d(x, 3, 2, 1)",
        x=IMAGE,
    ),
    _case(
        "AveragePool <kernel_shape = [2, 3], strides = [2, 3]> (x)",
        "F.avg_pool2d(x, (2, 3))",
        x=IMAGE,
    ),
    _case(
        "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)",
        "F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)",
        x=IMAGE,
    ),
    _case("LpPool <kernel_shape = [2, 2]> (x)", "F.lp_pool2d(x, 2, 2, 1)", x=IMAGE),
    _case("GlobalAveragePool(x)", "x.mean((2, 3), True)", x=IMAGE),
    _case("GlobalMaxPool(x)", "x.amax((2, 3), True)", x=IMAGE),
    _case('DepthToSpace <blocksize = 2, mode = "CRD"> (x)', "F.pixel_shuffle(x, 2)", x=IMAGE),
    _case(
        'Resize <mode = "linear"> (x, , , sizes)',
        "F.interpolate(x, (9, 13), mode='bilinear')",
        x=IMAGE,
        sizes=ints(2, 4, 9, 13),
    ),
    _case(
        "GridSample(x, g)",
        "F.grid_sample(x, g, align_corners=False)",
        x=IMAGE,
        g=np.tanh(noise(2, 3, 3, 2)),
    ),
    _case("SoftmaxCrossEntropyLoss(x, at)", "F.cross_entropy(x, at)", x=X, at=ints(4, 0, 2)),
    _case(
        "Attention <is_causal = 1> (q, k, v)",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)",
        23,
        q=(2, 4, 5, 8),
        k=(2, 2, 5, 8),
        v=(2, 2, 5, 8),
    ),
    _case(
        "Attention <softcap = 2.0> (q, k, v, m)",
        "(2 * (q @ k.mT / 4).tanh() + m).softmax(-1) @ v",
        23,
        q=(1, 2, 3, 4),
        k=(1, 2, 6, 4),
        v=(1, 2, 6, 5),
        m=(3, 6),
    ),
    _recurrent("RNN", 1, 1),
    _recurrent("GRU", 3, 2, ", linear_before_reset = 1"),
    _recurrent("LSTM", 4, 2),
    _case(
        """s = ReduceSum <keepdims = 0> (x) k = Greater(s, far) e = Exp(x) y = If(k) <
            then_branch = t () => (u) { u = Neg(e) },
            else_branch = f () => (v) { v = Mul(e, x) }>""",
        "x.exp() * x",
        x=X,
        far=np.float32(99),
    ),
    _case(
        """last, y = Loop(iterations, yes, x) <body = g (int64 i, bool c, float[3, 5] h)
            => (d, n, o) {
            d = Identity(c) m = MatMul(h, w) n = Tanh(m) o = Mul(n, h) }>""",
        "torch.stack([(a := (x @ w).tanh()) * x, (b := (a @ w).tanh()) * a, (b @ w).tanh() * b])",
        x=X,
        w=(5, 5),
        iterations=np.int64(3),
        yes=True,
    ),
    _case(
        """last, y = Scan(h, x) <num_scan_inputs = 1, body = g (float[5] s, float[5] e) => (t, o) {
            t = Mul(s, e) o = Sin(t) }>""",
        "(h * x.cumprod(0)).sin()",
        h=(5,),
        x=X,
    ),
]

# Each keeps the shape [4, 4].
_STEPS = [
    ("Tanh({0})", "{0}.tanh()"),
    ("Gelu({0})", "F.gelu({0})"),
    ("Transpose({0})", "{0}.T"),
    ("Softmax({0})", "{0}.softmax(1)"),
    ("Add({0}, {1})", "{0} + {1}"),
    ("Mul({0}, {1})", "{0} * {1}"),
    ("Sub({0}, v)", "{0} - v"),
    ("MatMul({0}, {1})", "{0} @ {1}"),
    ("Gather({0}, at)", "{0}[at]"),
    ("CumSum({0}, one)", "{0}.cumsum(1)"),
    ("LayerNormalization <epsilon = 0.1> ({0}, v)", "F.layer_norm({0}, (4,), v, eps=0.1)"),
]


def random_case(seed):
    """Returns a graph in which values are used several times, and some not at all."""
    random, names, nodes, lines = np.random.default_rng(seed), ["a", "b"], [], []
    for number in range(random.integers(4, 14)):
        node, line = _STEPS[random.integers(len(_STEPS))]
        operands = names[-1], random.choice(names)
        names.append(f"t{number}")
        nodes.append(f"{names[-1]} = {node.format(*operands)}")
        lines.append(f"{names[-1]} := {line.format(*operands)}")
    return _case(
        f"{' '.join(nodes)} y = Sum({names[-1]}, a, b, v)",
        f"[{', '.join(lines)}][-1] + a + b + v",
        a=noise(4, 4, seed=seed) / 2,
        b=noise(4, 4, seed=seed + 99) / 2,
        v=(4,),
        at=ints(3, 0, 3, 1),
        one=np.int64(1),
    )
