"""Single operators and layers under `torch.compile`, beside PyTorch's values and gradients."""

import pytest
import torch

from tests.graphs import assert_close

pytestmark = pytest.mark.models

# x and y are floats of [2, 4, 6, 6], and `at` has integers below 4 in that shape.
EXPRESSIONS = """
x.abs() + x.neg().exp() + x.erf() + x.sigmoid() + x.tanh() + x.sin() * x.cos() + x.atan()
(x / 9).acos() + (x / 9).asin() + (x / 9).atanh() + x.asinh() + (2 + x * x).acosh()
x.sinh() + x.cosh() + (x / 4).tan() + x.expm1() + (x * x).log1p() + (1 + x * x).rsqrt()
(1 + x * x).log2() + (1 + x * x).log10() + (1 + x * x).sqrt().reciprocal() + 2**x + x**3
x * (x.ceil() + x.floor() + x.round() + x.trunc() + x.sign())
torch.add(x, y, alpha=2) - torch.sub(x, y, alpha=3) + (1 - x) / (1 + y * y)
x % 0.7 + x.fmod(0.6) + x.div(0.3, rounding_mode="floor") + (at - 2) // 2 + at / 2
torch.maximum(x, y) + torch.minimum(x, y * 2) + x.clamp(-0.5, 0.5) + x.clamp(min=y)
torch.where((x > 0) & (y <= 0) | ~(at != 1), x, 2.0) + x.masked_fill(x.isnan() | x.isinf(), 1)
x * torch.logical_or(torch.logical_and(x < y, at), torch.logical_not(at >= 2)) + (at == 0)
F.relu(x) + F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) + F.leaky_relu(x, 0.2)
F.elu(x) + F.selu(x) + F.relu6(5 * x) + F.hardswish(x) + F.softplus(x) + F.mish(y)
F.glu(x) + F.logsigmoid(y[..., :3]) + F.prelu(x[..., 3:], y[0, :, 0, 0])
x + torch.arange(6) + torch.arange(0.5, 3.5, 0.5) + torch.full((6,), 2) + torch.ones_like(x)
x.permute(3, 0, -2, 1).flip(0, 2).reshape(6, -1).unsqueeze(1).expand(-1, 2, -1).squeeze()
x[1, 1:, ::2, -4:-1] + x[-1, :3, 3:, 0:3]
torch.cat([x, y], 1).split([3, 5], 1)[1].repeat(2, 1, 1, 1, 2) + torch.stack(x.unbind(1)).sum()
x.roll(2, -1).tril() + y.triu(1) + torch.cat(x.chunk(2, 2)[::-1], 2)
F.pad(x, (1, 2, 0, -1), value=3) + F.pad(y[:, :, 1:], (2, 1, 0, 0), mode="reflect")
F.pad(x, (1, 2, 3, 0), mode="replicate")
x @ y + F.linear(x, y[0, 0], y[0, 1, 0]) + torch.einsum("abij,abkj->abik", x, y)
torch.addmm(x[0, 0], x[0, 1], y[0, 0], beta=0.5, alpha=2)
x.softmax(1) + y.log_softmax(-1) + x.cumsum(2) + x.logsumexp(1, keepdim=True)
x.sum((0, -1)) + x.mean((0, 2)) + x.amax((0, 3)) + x.amin((0, 2)) + x[0].prod(1) + x.max()
x.max(1).values + x.min(1).indices + y.argmax(1) + y.argmin() + (x > 2).any(1)
x.var(1) + x.std(1, correction=0) + x.norm(dim=1) + F.normalize(y, dim=1)[:, 0]
x.topk(3).values + x.sort(-1).values[..., :3] + x.topk(3, largest=False).indices
F.embedding(at, x[0, :, 0]) + x.index_select(1, at[0, 0, 0])[0, 0, 0]
x.gather(1, at) + x.scatter_add(2, at, y) + x.scatter(1, at[:, :1], 2.0)
x[:, at[0, 0, 0]] + x[at[0, 0, 0] // 2, :, at[0, 0, 1]].sum() + x[:, :, at[0, 0], at[0, 1]][:, :1]
x.index_put((at[0, 0, 0] // 2,), y[0], accumulate=True) + x.index_put((x > 0,), torch.tensor(2.0))
F.conv2d(x, y[:, :2, :3, :2], y[0, 0, 0, :2], stride=(2, 1), padding=1, groups=2)
F.conv_transpose2d(x[:, :2], y[..., :3, :3], stride=2, padding=1, output_padding=1)
F.conv1d(x[0], y[0, :3, :, :2], dilation=2)
F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(y, 2) + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
F.adaptive_avg_pool2d(x, (4, 3)) + F.adaptive_avg_pool2d(y, 1) + F.max_pool1d(x[0], 2)[:, :4]
F.interpolate(x, scale_factor=2) + F.interpolate(y, (12, 12), mode="bilinear")
F.layer_norm(x, [6], y[0, 0, 0], y[0, 0, 1]) + F.group_norm(x, 2) + F.rms_norm(y, [6, 6])
F.batch_norm(x, None, None, y[0, :, 0, 0], training=True) + F.instance_norm(y)
F.scaled_dot_product_attention(x, y, x * y, is_causal=True)
F.cross_entropy(x, at[:, 0], ignore_index=1, label_smoothing=0.1) + F.mse_loss(x, y)
F.binary_cross_entropy_with_logits(x, (at > 1).float()) + F.smooth_l1_loss(x, y)
""".strip().splitlines()


@pytest.mark.filterwarnings("error:pyweb leaves")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients(expression):
    torch.compiler.reset()
    function = eval(f"lambda x, y, at: {expression}", {"torch": torch, "F": torch.nn.functional})
    results = []
    for each in (torch.compile(function, backend="pyweb", fullgraph=True), function):
        torch.manual_seed(0)
        x, y = (torch.randn(2, 4, 6, 6, requires_grad=True) for _ in range(2))
        result = each(x, y, torch.randint(4, x.shape))
        weights = torch.randn(result.shape)
        gradients = torch.autograd.grad(result, [x, y], weights, materialize_grads=True)
        results.append([z.detach().numpy() for z in (result, *gradients)])
    assert_close(*results, 1e-4)
