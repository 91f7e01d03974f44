"""Graphs whose tensors exceed a binding of 64 KiB. Each is a body, feeds and constants."""

import numpy as np

from tests.graphs import ints, noise
from tests.kernel_cases import block_weights

LIMIT = 2**16
_PADDED = "pads = [1, 1, 1, 1]"


def _picks(size, *shape):
    return np.random.default_rng(size).integers(-size, size, shape)


def _elementwise_and_views():
    wide, cube = {"x": noise(3, 20001)}, {"x": noise(21, 30, 47)}
    yield "elementwise", "s = Mul(x, w) y = Tanh(s)", wide, {"w": noise(20001)}
    yield "an outer product", "y = Mul(a, b)", {"a": noise(201, 1), "b": noise(1, 190)}, {}
    bytes_ = {"x": noise(7, 10001, dtype=np.int8)}
    yield "narrow types", "c = Cast <to = 10> (x) y = Less(c, w)", bytes_, {"w": np.float16(50)}
    yield "a transpose", "r = Relu(x) y = Transpose <perm = [2, 0, 1]> (r)", cube, {}
    crossed = "r = Relu(x) t = Transpose(r) s = Reshape(t, shape) y = Softmax(s)"
    yield "a reshape across axes", crossed, cube, {"shape": ints(63, 470)}
    walk = {"a": ints(-1, 1), "b": ints(-99, 99), "axes": ints(0, 2), "steps": ints(-2, 3)}
    yield "a strided slice", "r = Relu(x) y = Slice(r, a, b, axes, steps)", cube, walk
    yield "a join", "r = Relu(x) c = Concat <axis = 1> (x, r) y = Neg(c)", cube, {}
    yield "repeats", "y = Tile(x, times)", {"x": noise(30, 47)}, {"times": ints(5, 3)}
    yield "a triangle", "y = Trilu(x)", {"x": noise(150, 160)}, {}


def _gathers():
    table = {"w": noise(3000, 16)}
    yield "a table", "y = Gather(w, i)", {"i": ints(0, 2999, -1, 1500, 700)}, table
    yield "many rows of a table", "y = Gather(w, i)", {"i": _picks(3000, 1500)}, table
    blocks, (codes, scales) = block_weights(128, 3000)
    tied = f"""
        t = Reshape(b, flat) x = com.microsoft.GatherBlockQuantized <block_size = 32> (t, i, s)
        y = com.microsoft.MatMulNBits {blocks} (x, b, s)"""
    weights = {"b": codes, "s": scales, "flat": ints(3000, -1)}
    yield "a quantized table", tied, {"i": ints(0, 2999, 1500)}, weights
    feeds = {"x": noise(130, 170), "i": _picks(170, 130, 90)}
    yield "picked elements", "y = GatherElements <axis = 1> (x, i)", feeds, {}
    feeds = {"x": noise(3000, 9), "i": ints(8, -9, 2000, 8).reshape(4, 1), "u": noise(4, 9)}
    yield "a scatter", 'y = ScatterND <reduction = "add"> (x, i, u)', feeds, {}
    feeds = {"x": noise(1, 2, 100, 90), "grid": noise(1, 20, 30, 2) / 2}
    yield "a warp", "y = GridSample(x, grid)", feeds, {}
    feeds = {"x": noise(2, 40, 20, 30), "boxes": np.float32([[1, 2, 25, 9], [0, 0, 7, 19]])}
    yield "regions", "y = RoiAlign <output_height = 3> (x, boxes, i)", feeds, {"i": ints(1, 0)}


def _rows():
    row, matrix = {"x": noise(40000)}, {"x": noise(150, 170)}
    yield "a long softmax", "y = Softmax(x)", row, {}
    yield "a softmax of columns", "y = LogSoftmax <axis = 0> (x)", matrix, {}
    yield "a long norm", "y = LayerNormalization(x, gain)", row, {"gain": noise(40000, seed=1)}
    yield "a sum of all", "r = Relu(x) y = ReduceSum(r)", matrix, {}
    yield "a maximum of columns", "y = ReduceMax(x, axes)", matrix, {"axes": ints(0)}
    yield "the index of a maximum", "y = ArgMax(x)", row, {}
    yield "a running sum", "y = CumSum(x, axis)", {"x": _picks(9, 10000)}, {"axis": np.int64(0)}
    yield "sorted rows", "v, y = TopK(x, k)", matrix, {"k": ints(170)}
    ties = {"x": noise(17000, dtype=np.int32)}
    yield "a long sorted row", "v, y = TopK(x, k)", ties, {"k": ints(17000)}
    yield "the best of a long row", "v, y = TopK(x, k)", row, {"k": ints(5)}
    yield "nonzero indices", "r = Relu(x) y = NonZero(r)", matrix, {}


def _products():
    product = "y = MatMul(x, w)"
    yield "weights", product, {"x": noise(3, 70)}, {"w": noise(70, 900)}
    yield "rows", product, {"x": noise(900, 70)}, {"w": noise(70, 30)}
    yield "a deep product", product, {"x": noise(2, 20000)}, {"w": noise(20000, 3)}
    yield "batches", product, {"x": noise(9, 1, 40, 50), "w": noise(3, 50, 20)}, {}
    middle = "h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)"
    yield "a large middle", middle, {"x": noise(300, 8)}, {"w": noise(8, 200), "v": noise(200, 8)}
    gram = "r = Relu(x) t = Transpose(r) y = MatMul(r, t)"
    yield "a Gram matrix", gram, {"x": noise(6, 7000)}, {}


def _attentions():
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k) p = MatMul(q, t) s = Mul(p, scale)
              w = Softmax(s) y = MatMul(w, v)"""
    for name, heads, queries, keys, width in [
        ("many heads", 12, 50, 50, 32),
        ("many keys", 1, 3, 1500, 16),
    ]:
        feeds = {
            "q": noise(1, heads, queries, width),
            "k": noise(1, heads, keys, width, seed=1),
            "v": noise(1, heads, keys, width, seed=2),
        }
        yield name, body, feeds, {"scale": np.float32(width**-0.5)}
    yield "grouped wide heads", *grouped_query_attention(heads=2, width=272, tokens=50), {}


def grouped_query_attention(*, heads, width, tokens):
    """Returns the body and the feeds of a prompt, for queries that share one head of keys."""
    body = f"""y, keys, values = com.microsoft.GroupQueryAttention
               <num_heads = {heads}, kv_num_heads = 1> (q, k, v, , , last, total)"""
    return body, {
        "q": noise(1, tokens, heads * width),
        "k": noise(1, tokens, width, seed=1),
        "v": noise(1, tokens, width, seed=2),
        "last": np.array([tokens - 1], np.int32),
        "total": np.array(tokens, np.int32),
    }


def _recurrences():
    feeds = {"x": noise(700, 2, 3), "lengths": np.int32([700, 190]), "h": noise(2, 2, 8)}
    for name, gates in [("LSTM", 4), ("GRU", 3)]:
        body = f"""all, last = {name} <hidden_size = 8, direction = "bidirectional">
                   (x, w, r, , lengths, h) y = Add(all, last)"""
        weights = {"w": noise(2, 8 * gates, 3), "r": noise(2, 8 * gates, 8) / 9}
        yield f"a long {name}", body, feeds, weights
    body = """all, last = com.microsoft.LinearAttention <q_num_heads = 2, kv_num_heads = 2>
              (q, k, v, , decay, beta)
              total = ReduceSum <keepdims = 0> (last) y = Add(all, total)"""
    feeds = {name: noise(2, 601, 32, seed=seed) / 5 for seed, name in enumerate("qkv")}
    feeds |= {"decay": -abs(noise(2, 601, 2)) / 50, "beta": abs(noise(2, 601, 2, seed=1)) / 3}
    yield "long linear attention", body, feeds, {}


def _windows():
    image = {"x": noise(1, 4, 90, 70)}
    body = f"c = Conv <{_PADDED}> (x, w) y = Conv <strides = [2, 2]> (c, v)"
    yield "an image", body, image, {"w": noise(8, 4, 3, 3), "v": noise(2, 8, 3, 3)}
    yield "filters", "y = Conv(x, w)", {"x": noise(1, 32, 4, 4)}, {"w": noise(150, 32, 3, 3)}
    yield "deep filters", "y = Conv(x, w)", {"x": noise(1, 900, 5, 4)}, {"w": noise(3, 900, 3, 3)}
    body = f"y = Conv <group = 2, dilations = [3, 2], {_PADDED}> (x, w)"
    yield "groups", body, image, {"w": noise(6, 2, 3, 3)}
    body, deep = f"y = Conv <group = 300, {_PADDED}> (x, w)", {"x": noise(1, 300, 9, 8)}
    yield "depthwise", body, deep, {"w": noise(300, 1, 3, 3)}
    body = "y = Conv <pads = [9000, 0], strides = [2]> (x, w)"
    yield "tiles of padding", body, {"x": noise(1, 1, 300)}, {"w": noise(8, 1, 3)}
    pool = f"<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, {_PADDED}>"
    yield "an average pool", f"y = AveragePool {pool} (x)", image, {}
    yield "a pool's indices", f"m, y = MaxPool {pool} (x)", image, {}
    body = "y = MaxPool <kernel_shape = [140, 139]> (x)"
    yield "a window beyond a binding", body, {"x": noise(1, 1, 142, 140)}, {}


def style_transfer(height, width):
    """Returns a network of the kind that Johnson et al. use, with one residual block."""
    body = """
        p0 = Pad <mode = "reflect"> (x, rim) c0 = Conv(p0, w0)
        n0 = InstanceNormalization(c0, gain, shift) r0 = Relu(n0)
        p1 = Pad <mode = "reflect"> (r0, rim) c1 = Conv <strides = [2, 2]> (p1, w1)
        p2 = Pad <mode = "reflect"> (c1, rim) c2 = Conv(p2, w2)
        n2 = InstanceNormalization(c2, gain, shift) sum = Add(c1, n2)
        up = Resize <mode = "nearest"> (sum, , twice)
        p3 = Pad <mode = "reflect"> (up, rim) c3 = Conv(p3, w3) y = Tanh(c3)"""
    filters = {"w0": (8, 3), "w1": (8, 8), "w2": (8, 8), "w3": (3, 8)}
    constants = {name: noise(*x, 3, 3, seed=int(name[1])) / 9 for name, x in filters.items()}
    constants |= {"gain": noise(8), "shift": noise(8, seed=1), "rim": ints(0, 0, 1, 1, 0, 0, 1, 1)}
    constants["twice"] = np.float32([1, 1, 2, 2])
    return body, {"x": noise(1, 3, height, width)}, constants


def super_resolution(height, width):
    """Returns a network that doubles an image in three ways, and mixes the results."""
    body = f"""
        c = Conv <{_PADDED}> (x, w0) r = PRelu(c, slope)
        t = ConvTranspose <strides = [2, 2], {_PADDED}> (r, w1)
        s = DepthToSpace <blocksize = 2, mode = "CRD"> (r)
        b = Resize <mode = "linear"> (x, , twice)
        all = Concat <axis = 1> (t, s, b) y = Conv <{_PADDED}> (all, w2)"""
    constants = {"w0": noise(8, 3, 3, 3), "w1": noise(8, 5, 4, 4), "w2": noise(3, 10, 3, 3)}
    constants |= {"slope": noise(8, 1, 1), "twice": np.float32([1, 1, 2, 2])}
    return body, {"x": noise(1, 3, height, width)}, constants


def _images():
    image = {"x": noise(1, 4, 90, 70)}
    yield "style transfer", *style_transfer(64, 50)
    body = f"y = ConvTranspose <strides = [2, 2], {_PADDED}> (x, w)"
    yield "a transposed conv", body, {"x": noise(1, 4, 50, 40)}, {"w": noise(4, 3, 4, 4)}
    yield "depth to space", "r = Relu(x) y = DepthToSpace <blocksize = 2> (r)", image, {}
    body = 'r = Relu(x) y = Pad <mode = "wrap"> (r, rim)'
    yield "wrapped borders", body, image, {"rim": ints(0, 0, 3, 2, 0, 0, 1, 5)}
    body = 'r = Relu(x) y = Resize <mode = "cubic"> (r, , , sizes)'
    yield "a cubic resize", body, image, {"sizes": ints(1, 4, 45, 140)}
    yield "space to depth", "r = Relu(x) y = SpaceToDepth <blocksize = 2> (r)", image, {}
    body = "r = Relu(x) y = GroupNormalization <num_groups = 2> (r, gain, gain)"
    yield "a group norm", body, image, {"gain": noise(4)}
    body = "r = Relu(x) m = GlobalAveragePool(r) y = Mul(r, m)"
    yield "squeeze and excitation", body, image, {}


_FAMILIES = [
    _elementwise_and_views,
    _gathers,
    _rows,
    _products,
    _attentions,
    _recurrences,
    _windows,
    _images,
]
CASES = {name: case for family in _FAMILIES for name, *case in family()}
