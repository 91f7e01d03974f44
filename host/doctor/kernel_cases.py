"""Small graphs that reach every kernel variant on ragged sizes.

`pyweb doctor` runs them on a user's adapter, and the tests on the desktop and in Chromium.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .case import Case
from .graphs import Array, Axes, ints, noise
from .recurrent_layers import LINEAR_ATTENTION_OPSET, linear_attention, recurrent

# A quantized product: what it is about, its rows, depth and width, and `block_weights`' options.
_Product = tuple[str, int, int, int, dict[str, Any]]


def _matmuls(kernel: str) -> Iterator[Case]:
    plain = "y = MatMul(a, b)"
    fused = "p = MatMul(a, b) s = Add(p, bias) r = Add(s, skip) y = Relu(r)"
    yield Case(
        kernel,
        "ragged weights with an epilogue",
        fused,
        {"a": noise(2, 19, 37), "skip": noise(2, 19, 67)},
        {"b": noise(37, 67), "bias": noise(67)},
    )
    yield Case(kernel, "panels", plain, {"a": noise(3, 72)}, {"b": noise(72, 96)})
    yield Case(kernel, "batches", plain, {"a": noise(2, 1, 5, 9), "b": noise(3, 9, 2)})
    dynamic = {"a": ["m", "k"], "b": ["k", "n"]}
    yield Case(kernel, "dynamic", plain, {"a": noise(7, 6), "b": noise(6, 35)}, axes=dynamic)
    transposed = "y = Gemm <transA = 1, transB = 1> (a, b)"
    yield Case(kernel, "transposed", transposed, {"a": noise(10, 3), "b": noise(13, 10)})
    whole = {"a": noise(5, 1030, dtype=np.uint8) + 150}, {"b": noise(1030, 7, dtype=np.uint8) + 150}
    yield Case(kernel, "integers", "y = MatMulInteger(a, b)", *whole)
    half = {"a": noise(5, 12, dtype=np.float16)}, {"b": noise(12, 7, dtype=np.float16)}
    yield Case(kernel, "float16", plain, *half)


def block_weights(
    depth: int,
    width: int,
    bits: int = 4,
    block: int = 32,
    zeros: str | None = None,
    dtype: DTypeLike = np.float32,
    seed: int = 0,
) -> tuple[str, list[Array]]:
    """Returns MatMulNBits' attributes and constants. `zeros` is None, "packed" or "float"."""
    random, blocks = np.random.default_rng(seed), -(-depth // block)
    arrays = [
        random.integers(0, 256, (width, blocks, block * bits // 8), np.uint8),
        (random.uniform(0.5, 3, (width, blocks)) / 2**bits / depth**0.5).astype(dtype),
    ]
    if zeros == "packed":
        arrays.append(random.integers(0, 256, (width, -(-blocks * bits // 8)), np.uint8))
    elif zeros:
        arrays.append(random.uniform(0, 2**bits, (width, blocks)).astype(dtype))
    return f"<K = {depth}, N = {width}, bits = {bits}, block_size = {block}>", arrays


def of_quantized_weights(case: Case) -> Case:
    """Returns a product of `a` by quantized weights, with what its variant does to an infinity.

    Two variants multiply the codes as they are, and subtract the zero point's share from the sum.
    With an infinity in `a`, that is the difference of two infinities.
    """
    sums_codes = case.kernel in ("matmul/gemv", "matmul/int8")
    return replace(case, nan_for_infinity_in="a") if sums_codes else case


def _quantized(kernel: str) -> Iterator[Case]:
    for bits, block, zeros in [(4, 32, None), (8, 16, "packed"), (2, 64, "packed")]:
        attributes, arrays = block_weights(200, 33, bits, block, zeros)
        constants = dict(zip("bsz", arrays, strict=False))
        body = f"y = com.microsoft.MatMulNBits {attributes} (a, {', '.join(constants)})"
        yield of_quantized_weights(
            Case(kernel, f"{bits} bits", body, {"a": noise(17, 200)}, constants)
        )


def _quantized_case(
    kernel: str, about: str, a: Array, width: int, *, accuracy_level: int = 0, **weights: Any
) -> Case:
    attributes, arrays = block_weights(a.shape[-1], width, dtype=a.dtype, **weights)
    attributes = attributes.replace(">", f", accuracy_level = {accuracy_level}>")
    constants = dict(zip("bsz", arrays, strict=False))
    body = f"y = com.microsoft.MatMulNBits {attributes} (a, {', '.join(constants)})"
    return of_quantized_weights(Case(kernel, about, body, {"a": a}, constants, is_forced=False))


def _on_the_int8_grid(rows: int, depth: int) -> Array:
    """Returns rows that lose nothing when blocks of 32, or of 128, are rounded to int8."""
    random = np.random.default_rng(depth)
    codes = random.integers(-127, 128, (rows, depth))
    codes[:, 5::32] = random.choice([-127, 127], codes[:, 5::32].shape)
    steps = 2.0 ** random.integers(-9, -5, (rows, depth // 128 + 1)).repeat(128, 1)[:, :depth]
    return np.asarray(codes * steps * (np.arange(rows) != 3)[:, None], np.float32)


def _for_hardware() -> Iterator[Case]:
    """Yields cases for the tilings that hardware's rules choose, which cannot be forced."""
    for rows, depth, width in [(19, 131, 37), (70, 1027, 9), (250, 128, 250), (50, 131, 301)]:
        yield Case(
            "matmul/tiled",
            f"{rows} rows, sliced",
            "p = MatMul(a, b) y = Add(p, bias)",
            {"a": noise(rows, depth)},
            {"b": noise(depth, width), "bias": noise(width)},
            reason="slices",
        )
    sliced = _conv("conv/tiled", "sliced", "pads = [1, 1, 1, 1]", (1, 18, 7, 6), (21, 18, 3, 3))
    yield replace(sliced, reason="slices")
    tokens: list[_Product] = [
        ("4 bits", 1, 576, 37, {}),
        ("4 bits, zeros", 1, 200, 2051, {"block": 16, "zeros": "packed"}),
        ("4 bits, float zeros", 1, 96, 12, {"zeros": "float"}),
        ("8 bits", 1, 1536, 12, {"bits": 8, "block": 128}),
    ]
    for about, rows, depth, width, weights in tokens:
        a = noise(rows, depth)
        yield _quantized_case("matmul/gemv", f"{about}, a row", a, width, **weights)
    prompts: list[_Product] = [
        ("4 bits", 19, 576, 37, {}),
        ("4 bits, zeros", 130, 200, 1027, {"block": 64, "zeros": "packed"}),
        ("8 bits", 5, 256, 33, {"bits": 8, "block": 128}),
        ("large tiles", 130, 64, 2755, {}),
    ]
    for about, rows, depth, width, weights in prompts:
        a = _on_the_int8_grid(rows, depth)
        case = _quantized_case("matmul/int8", about, a, width, accuracy_level=4, **weights)
        # The other special values would take a block off the grid.
        yield replace(case, needs="dot4", specials=("NaN", "infinities"))
    body = "p = MatMul(q, kt) b = Add(p, bias) w = Softmax(b) y = MatMul(w, v)"
    finite = ("one huge element", "many zeros")  # a masked key is skipped, even if it is NaN
    for keys, hidden in [(301, 140), (4500, 0)]:
        bias = np.where(np.arange(keys) < hidden, -np.inf, noise(keys)).astype(np.float32)
        feeds = {"q": noise(3, 2, 10), "kt": noise(3, 10, keys), "v": noise(3, keys, 7)}
        feeds["bias"] = bias
        yield Case("attention/merge", f"{keys} keys", body, feeds, is_forced=False, specials=finite)
    distance = np.arange(150)[:, None] - np.arange(150)
    for width, mask in [(16, -np.inf), (36, float(np.finfo(np.float32).min))]:
        bias = np.where((distance >= 0) & (distance < 40), 0, mask).astype(np.float32)
        feeds = {"q": noise(150, width) / 8, "kt": noise(width, 150), "v": noise(150, width)}
        yield Case(
            "attention/tiled",
            f"window, {width} wide",
            body,
            feeds | {"bias": bias},
            specials=finite,
        )
    long = {"x": noise(3, 20_001) + 50}
    for op in ("Softmax(x)", "LayerNormalization(x, one)", "ArgMax <axis = 1> (x)"):
        constants = {"one": np.ones(20_001, np.float32)} if "one" in op else {}
        about = f"long rows, {op.split('(')[0].split()[0]}"
        yield Case("reduce/workgroup", about, f"y = {op}", long, constants, is_forced=False)


def _for_matrix_units() -> Iterator[Case]:
    """Yields each tiling. A cast between float16 and float32 stands for a float16 model's edge."""
    body = "w = Cast <to = 1> (b) p = MatMul(a, w) s = Add(p, bias) y = Relu(s)"
    for rows, depth, width, tile in [
        (641, 37, 1411, "128×64"),
        (130, 40, 2755, "64×64"),
        (70, 67, 2755, "32×64"),
        (70, 64, 1380, "32×32"),
        (19, 70, 37, "16×32"),
        (19, 259, 37, "16×16"),
    ]:
        constants = {"b": noise(depth, width, dtype=np.float16), "bias": noise(width)}
        yield Case("matmul/matrix", tile, body, {"a": noise(rows, depth)}, constants, reason=tile)
    halves = {"a": noise(3, 21, 45, dtype=np.float16), "b": noise(3, 45, 18, dtype=np.float16)}
    yield Case("matmul/matrix", "float16 batches", "y = MatMul(a, b)", halves)
    prompts: list[_Product] = [
        ("4 bits", 70, 96, 2755, {}),
        ("2 bits, zeros", 19, 200, 33, {"bits": 2, "block": 16, "zeros": "packed"}),
        ("8 bits", 5, 256, 33, {"bits": 8, "block": 128}),
    ]
    for about, rows, depth, width, weights in prompts:
        a = noise(rows, depth)
        yield _quantized_case("matmul/matrix", about, a, width, accuracy_level=2, **weights)
    for about, attributes, image, filters in [
        ("image", "pads = [1, 2, 0, 1], strides = [2, 1]", (2, 3, 9, 7), (35, 3, 3, 2)),
        ("groups", "pads = [1, 1, 1, 1], group = 2", (1, 32, 5, 7), (12, 16, 3, 3)),
    ]:
        body = f"f = Cast <to = 1> (w) y = Conv <{attributes}> (x, f)"
        constants = {"w": noise(*filters, dtype=np.float16)}
        yield Case("conv/matrix", about, body, {"x": noise(*image)}, constants)
    body = """
        fk = Cast <to = 1> (k) fv = Cast <to = 1> (v) kt = Transpose <perm = [0, 2, 1]> (fk)
        p = MatMul(q, kt) s = Div(p, root) b = Add(s, bias) w = Softmax(b) h = MatMul(w, fv)
        y = Cast <to = 10> (h)
    """
    for queries, keys, depth, width in [(37, 150, 30, 21), (70, 70, 64, 64), (33, 65, 80, 80)]:
        distance = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
        bias = np.where((distance >= 0) & (distance < 60), noise(keys), -np.inf)
        feeds = {
            "q": noise(2, queries, depth),
            "k": noise(2, keys, depth, dtype=np.float16, seed=1),
            "v": noise(2, keys, width, dtype=np.float16),
            "bias": bias.astype(np.float32),
        }
        finite = ("one huge element", "many zeros")  # a masked key is skipped, even if it is NaN
        root = {"root": np.array(depth**0.5, np.float32)}
        yield Case("attention/matrix", f"{depth} wide", body, feeds, root, specials=finite)


def _conv(
    kernel: str,
    about: str,
    attributes: str,
    image: tuple[int, ...],
    weights: tuple[int, ...],
    dtype: DTypeLike = np.float32,
    axes: Axes | None = None,
) -> Case:
    body = f"c = Conv <{attributes}> (x, w, b) y = Relu(c)"
    constants = {"w": noise(*weights, dtype=dtype), "b": noise(weights[0], dtype=dtype)}
    return Case(kernel, about, body, {"x": noise(*image, dtype=dtype)}, constants, axes)


def _convs(kernel: str) -> Iterator[Case]:
    yield _conv(
        kernel, "image", "pads = [1, 2, 0, 1], strides = [2, 1]", (1, 3, 5, 4), (35, 3, 3, 2)
    )
    yield _conv(kernel, "aligned", "pads = [1, 1, 1, 1]", (2, 12, 5, 7), (8, 12, 3, 3))
    yield _conv(kernel, "odd groups", "group = 2, dilations = [2]", (1, 12, 17), (10, 6, 3))
    yield _conv(kernel, "3-D float16", "group = 1", (1, 2, 3, 4, 5), (4, 2, 2, 2, 3), np.float16)
    same = 'auto_pad = "SAME_LOWER", strides = [2, 2]'
    yield _conv(kernel, "dynamic", same, (2, 8, 8, 8), (5, 8, 3, 3), axes={"x": ["n", 8, "h", "w"]})
    whole = {"x": noise(1, 8, 5, 4, dtype=np.uint8)}, {"w": noise(3, 8, 3, 3, dtype=np.uint8)}
    yield Case(kernel, "integers", "y = ConvInteger <pads = [1, 0, 1, 2]> (x, w)", *whole)
    feeds = {"x": noise(1, 8, 9), "w": noise(6, 4, 2)}
    yield Case(kernel, "fed weights", "y = Conv <group = 2> (x, w)", feeds)


def _transposes(kernel: str) -> Iterator[Case]:
    for shape, perm, dtype in [
        ((37, 70), [1, 0], np.float32),
        ((2, 5, 1, 6, 7), [0, 3, 2, 4, 1], np.int64),
        ((8, 33), [1, 0], bool),
        ((3, 36, 5), [0, 2, 1], np.int8),
    ]:
        feeds = {"x": noise(*shape, dtype=dtype)}
        yield Case(kernel, np.dtype(dtype).name, f"y = Transpose <perm = {perm}> (x)", feeds)


def _attentions(kernel: str) -> Iterator[Case]:
    body = """
        kt = Transpose <perm = [0, 1, 3, 2]> (k) p = MatMul(q, kt) s = Div(p, root)
        b = Add(s, bias) w = Softmax(b) y = MatMul(w, v)
    """
    for about, (queries, keys, depth, width), bias in [
        ("ragged", (67, 21, 6, 5), (2, 1, 67, 21)),
        ("one query", (1, 36, 16, 16), (1, 3, 1, 36)),
    ]:
        feeds = {
            "q": noise(2, 3, queries, depth),
            "k": noise(2, 3, keys, depth, seed=1),
            "v": noise(2, 1, keys, width),
            "bias": noise(*bias),
        }
        # A tile that reaches past the last key reads that key's value again, with a weight of zero.
        yield Case(kernel, about, body, feeds, {"root": np.float32(2.5)}, nan_for_infinity_in="v")


def _rows(variant: str) -> Iterator[Case]:
    x = {"x": noise(3, 301, 5)}
    for op, dtype in [("Sum", np.float32), ("Max", np.int64), ("Min", np.int8)]:
        feeds = {"x": noise(3, 301, 5, dtype=dtype)}
        body = f"y = Reduce{op}(x, axes)"
        yield Case(f"reduce/{variant}", op, body, feeds, {"axes": ints(1)})
    for op in ("Softmax", "LogSoftmax"):
        yield Case(f"softmax/{variant}", op, f"y = {op} <axis = 1> (x)", x)
    affine = {"scale": noise(301, 5), "shift": noise(301, 5, seed=1)}
    body = "y = LayerNormalization <axis = 1> (x, scale, shift)"
    yield Case(f"normalize/{variant}", "layer", body, x, affine)


def _recurrences() -> Iterator[Case]:
    options: dict[str, Any] = {
        "size": 35,
        "steps": 4,
        "batch": 5,
        "direction": "bidirectional",
        "inputs": "blh",
    }
    gru = recurrent("GRU", "linear_before_reset = 1", **options)
    for variant in ("workgroup", "serial", "split"):
        yield Case(f"recurrence/{variant}", "ragged", gru.body, gru.feeds, gru.constants)
    delta = linear_attention("gated_delta", tokens=4, depth=6, width=35, by_key=True)
    for variant in ("registers", "memory"):
        kernel = f"linear_attention/{variant}"
        yield Case(kernel, "ragged", delta.body, delta.feeds, opset=LINEAR_ATTENTION_OPSET)


def _others() -> Iterator[Case]:
    depthwise = "depthwise/direct"
    yield _conv(depthwise, "3x3", "group = 6, pads = [1, 1, 1, 1]", (2, 6, 5, 7), (6, 1, 3, 3))
    yield _conv(depthwise, "multiplier", "group = 4, dilations = [2]", (1, 4, 19), (12, 1, 3))
    strided = "group = 5, pads = [2, 2, 1, 2], strides = [2, 2]"
    yield _conv(depthwise, "5x5, strided", strided, (2, 5, 9, 21), (5, 1, 5, 5))
    dynamic: Axes = {"x": ["n", 6, "h", "w"]}
    yield _conv(depthwise, "dynamic", "group = 6", (2, 6, 5, 5), (6, 1, 3, 3), axes=dynamic)
    for op in ("MaxPool", "AveragePool"):
        body = f"y = {op} <kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]> (x)"
        yield Case("pool/direct", op, body, {"x": noise(2, 5, 8, 7)})
    ties = {"x": noise(3, 77, dtype=np.int64) % 9}
    yield Case("sort/merge", "ties", "v, y = TopK(x, k)", ties, {"k": ints(70)})
    long = {"x": noise(2, 4400, 3, dtype=np.int64) % 9}
    yield Case("scan/levels", "three levels", "y = CumSum(x, axis)", long, {"axis": np.array(1)})
    feeds = {"x": noise(9, 5), "i": ints(8, -9, 3, 8).reshape(4, 1), "u": noise(4, 5)}
    yield Case("search/direct", "scatter", 'y = ScatterND <reduction = "add"> (x, i, u)', feeds)
    feeds = {"x": noise(9, 5), "i": ints(8, -9, 3)}
    yield Case("pointwise/flat", "gather", "g = Gather(x, i) y = Gelu(g)", feeds)


def _detection() -> Iterator[Case]:
    corners = 3 * noise(1, 70, 2)
    boxes = np.concatenate([corners, corners + 3 + abs(noise(1, 70, 2, seed=1))], axis=2)
    feeds = {"boxes": boxes, "scores": noise(1, 2, 70)}
    body = "y = NonMaxSuppression(boxes, scores, most, overlap)"
    constants = {"most": ints(40), "overlap": np.array([0.3], np.float32)}
    yield Case("nms/serial", "two classes", body, feeds, constants, specials=())
    regions = np.array([[0.3, 1.2, 7.6, 6.1], [2.4, 0.7, 4.1, 8.2], [1.1, 1.3, 2.2, 2.9]], "f")
    body = "y = RoiAlign <output_height = 3, output_width = 2> (x, regions, images)"
    constants = {"regions": regions, "images": ints(1, 0, 1)}
    yield Case("roi_align/direct", "average", body, {"x": noise(2, 5, 10, 9)}, constants)


def kernel_cases() -> list[Case]:
    return [
        *(case for v in ("tiled", "gemv", "registers") for case in _matmuls(f"matmul/{v}")),
        *(case for v in ("tiled", "gemv", "registers") for case in _quantized(f"matmul/{v}")),
        Case(
            "matmul/gemv",
            "with a norm",
            "n = SimplifiedLayerNormalization(a, gain) y = com.microsoft.FusedMatMul(n, b)",
            {"a": noise(2, 72)},
            {"gain": noise(72), "b": noise(72, 35)},
        ),
        Case(
            "matmul/gemv",
            "gated",
            """n = SimplifiedLayerNormalization(a, gain) g = MatMul(n, b) u = MatMul(n, up)
        s = Sigmoid(g) w = Mul(s, g) p = Mul(u, w) y = com.microsoft.QuickGelu(p)""",
            {"a": noise(2, 72)},
            {"gain": noise(72), "b": noise(72, 35), "up": noise(72, 35, seed=1)},
        ),
        Case(
            "matmul/tiled",
            "split K",
            "y = MatMul(a, b)",
            {"a": noise(9, 1024)},
            {"b": noise(1024, 35)},
        ),
        Case(
            "matmul/tiled",
            "large tiles",
            "y = MatMul(a, b)",
            {"a": noise(701, 18), "b": noise(18, 771)},
        ),
        *(case for v in ("tiled", "registers") for case in _convs(f"conv/{v}")),
        *(case for v in ("tiled", "registers") for case in _transposes(f"transpose/{v}")),
        *(case for v in ("tiled", "split", "registers") for case in _attentions(f"attention/{v}")),
        *(case for v in ("workgroup", "serial") for case in _rows(v)),
        *_for_hardware(),
        *(
            replace(case, is_forced=False, needs="matrix", rounds_to_float16=True)
            for case in _for_matrix_units()
        ),
        *_recurrences(),
        *_detection(),
        *_others(),
    ]
