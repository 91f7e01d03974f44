"""`pyweb.nn` against NumPy, and with more options and its gradients against PyTorch."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyweb
import pyweb.numpy as xp
from pyweb import nn
from tests.arrays.cases import Draw
from tests.arrays.test_namespace import assert_same
from tests.graphs import noise


def windows(x, size, stride, pad, fill):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def test_a_network_serves_any_batch_and_image():
    @pyweb.jit
    def network(x, w, bias):
        x = nn.relu(nn.conv(x, w, bias, padding="same"))
        return nn.layer_norm(nn.avg_pool(nn.max_pool(x, 3, stride=1, padding=1), 2), axis=1)

    w, bias = noise(4, 3, 3, 3), noise(4)
    for shape in [(2, 3, 8, 8), (3, 3, 11, 6)]:
        x = noise(*shape)
        y = np.einsum("nchwij,ocij->nohw", windows(x, 3, 1, 1, 0), w) + bias[:, None, None]
        y = windows(np.maximum(y, 0), 3, 1, 1, -np.inf).max((4, 5))
        y = windows(y, 2, 2, 0, 0).mean((4, 5))
        want = (y - y.mean(1, keepdims=True)) / np.sqrt(y.var(1, keepdims=True) + 1e-5)
        assert_same(network(x, w, bias), want)
    assert network.stats.plans_built == 1


def rotated(x, angles):
    a, b = np.split(x, 2, -1)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def test_decoding_with_a_cache_gives_what_one_pass_does():
    q, k, v = noise(2, 4, 7, 8), noise(2, 2, 7, 8, seed=1), noise(2, 2, 7, 8, seed=2)
    rates = np.float32([1, 0.5, 0.1, 0.01])

    @pyweb.jit
    def step(q, k, v, cache, start):
        angles = (start[:, None] + xp.arange(q.shape[2]))[..., None] * rates
        q, k = (nn.rotary_embedding(x, xp.cos(angles), xp.sin(angles)) for x in (nn.rms_norm(q), k))
        cache = [nn.update_cache(past, x, start) for past, x in zip(cache, (k, v), strict=True)]
        return nn.attention(q, *cache, offset=start, causal=True, window=4, softcap=5.0), cache

    cache, parts = [xp.zeros((2, 2, 9, 8))] * 2, []
    for span in (slice(0, 5), slice(5, 6), slice(6, 7)):
        y, cache = step(*(x[:, :, span] for x in (q, k, v)), cache, np.full(2, span.start))
        parts.append(y)
    angles = np.arange(7, dtype="f4")[:, None] * rates
    queries = rotated(q / np.sqrt((q * q).mean(-1, keepdims=True) + 1e-5), angles)
    scores = 5 * np.tanh(queries @ rotated(k, angles).repeat(2, 1).mT / 8**0.5 / 5)
    weights = np.triu(np.tril(np.exp(scores)), -3)
    assert_same(xp.concat(parts, 2), weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1))
    for start in (9, -1):
        with pytest.raises(pyweb.InputError):
            step(*(x[:, :, :1] for x in (q, k, v)), cache, np.full(2, start))
        with pytest.raises(pyweb.InputError, match="do not fit"):
            nn.update_cache(cache[0], k[:, :, :1], start)


def layer_cases(d, F):
    """Yields a layer, PyTorch's, and the shapes of their arrays."""
    rank, groups, stride = d.int(1, 3), d.one(1, 2), d.int(1, 3)
    image = (d.int(1, 3), 4, *(d.int(5, 9) for _ in range(rank)))
    kernel = tuple(d.int(2, 3) for _ in range(rank))
    options = {"stride": stride, "padding": d.int(0, 1), "dilation": d.int(1, 2), "groups": groups}
    pooling = {"stride": d.one(None, stride), "padding": d.int(0, 1), "ceil_mode": d.flag()}

    def both(name, shapes, *args, theirs=None, **kwargs):
        layers = getattr(nn, name), getattr(F, theirs or name)
        return (*(lambda *x, layer=layer: layer(*x, *args, **kwargs) for layer in layers), shapes)

    filters = (6, 4 // groups, *kernel)
    yield both("conv", [image, filters, (6,)], theirs=f"conv{rank}d", **options)
    yield both("conv", [image, filters], theirs=f"conv{rank}d", padding="same", groups=groups)
    shapes = [image, (4, 3, *kernel), (3 * groups,)]
    options["output_padding"] = stride - 1
    yield both("conv_transpose", shapes, theirs=f"conv_transpose{rank}d", **options)
    yield both("max_pool", [image], kernel, theirs=f"max_pool{rank}d", **pooling)
    pooling["count_include_pad"] = d.flag()
    yield both("avg_pool", [image], kernel, theirs=f"avg_pool{rank}d", **pooling)
    for name in ("relu", "sigmoid", "silu", "softplus"):
        yield both(name, [image])
    yield both("gelu", [image], approximate=d.one("none", "tanh"))
    yield both(d.one("softmax", "log_softmax"), [image], d.int(-1, 1))
    last = image[-1:]
    yield both("linear", [image, (3, *last), (3,)])
    yield nn.layer_norm, lambda x, *rest: F.layer_norm(x, last, *rest), [image, last, last]
    yield nn.rms_norm, lambda x, w: F.rms_norm(x, last, w, 1e-5), [image, last]
    norms = (lambda x, *rest, own=own: own.group_norm(x, 2 * groups, *rest) for own in (nn, F))
    yield *norms, [image, (4,), (4,)]
    mean, variance = noise(4), abs(noise(4)) + 0.5
    yield (
        lambda x, *rest: nn.batch_norm(x, mean, variance, *rest),
        lambda x, *rest: F.batch_norm(x, x.new_tensor(mean), x.new_tensor(variance), *rest),
        [image, (4,), (4,)],
    )
    causal, attend = d.flag(), F.scaled_dot_product_attention
    heads = [(2, 4, 5, 8), (2, groups, 7, 8), (2, groups, 7, 4)]
    yield (
        lambda *x: nn.attention(*x, offset=0, causal=causal),
        lambda *x: attend(*x, is_causal=causal, enable_gqa=True),
        heads,
    )
    yield (
        lambda *x: nn.attention(*x, scale=0.3),
        lambda *x: attend(*x, scale=0.3, enable_gqa=True),
        [*heads, (5, 7)],
    )


@pytest.mark.models
@pytest.mark.parametrize("seed", range(4))
def test_layers_and_their_gradients_are_pytorchs(seed):
    import torch

    for ours, theirs, shapes in layer_cases(Draw(seed), torch.nn.functional):
        arrays = [noise(*shape, seed=i) for i, shape in enumerate(shapes)]
        tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
        y = theirs(*tensors)
        assert_same(ours(*arrays), y.detach().numpy())
        y.sin().sum().backward()
        slopes = pyweb.grad(lambda x, ours=ours: xp.sin(ours(*x)).sum())(arrays)
        for got, want in zip(slopes, tensors, strict=True):
            np.testing.assert_allclose(got, want.grad, rtol=1e-3, atol=1e-3)
