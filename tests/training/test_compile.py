"""`torch.compile(backend="pyweb")` beside eager: memory, types, errors and what it lacks."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pyweb.executor import transfer

pytestmark = [pytest.mark.xdist_group("torch"), pytest.mark.filterwarnings("error:pyweb leaves")]


def compiled(function, device="webgpu", **settings):
    torch.compiler.reset()
    return torch.compile(function, backend="pyweb", options={"device": device}, **settings)


def test_accumulated_gradients_share_no_memory():
    p, q, r = (torch.ones(2, 2, requires_grad=True) for _ in range(3))
    loss = compiled(lambda p, q, r: (p + q + r.t()).square().sum())
    for _ in range(2):
        loss(p, q, r).backward()
    assert [x.grad.tolist() for x in (p, q, r)] == [[[12, 12], [12, 12]]] * 3


@pytest.mark.parametrize("device", ["webgpu", "cpu"])
def test_results_share_the_memory_that_eagers_do(device):
    def function(x):
        y = x + 1
        return x.clone(), y, y.clone(), y[1:], x[:1], torch.tensor([5.0]), x.contiguous() * 1

    run, outcomes = compiled(function, device), []
    for each in (run, run, function):
        results = each(x := torch.ones(2))
        for number, y in enumerate(results):
            y.add_(2**number)
        outcomes.append([y.tolist() for y in (x, *results)])
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_saved_tensors_are_real_to_hooks_and_to_whoever_asks():
    x, run = torch.ones(2, requires_grad=True), compiled(lambda x: (x * 3).sin().sum())
    with torch.autograd.graph.saved_tensors_hooks(lambda y: y.numpy().copy(), torch.from_numpy):
        loss = run(x)
    loss.backward()
    loss = run(x)
    assert [(y + 0).tolist() for y in loss.grad_fn.saved_tensors] == [[3, 3]]
    loss.backward()
    torch.testing.assert_close(x.grad, 6 * (x * 3).cos())


def test_integers_stay_exact_and_types_promote_as_in_eager():
    def function(large, flag, half, byte):
        shifted = torch.zeros_like(large)
        shifted[1:] = large[:-1]
        mixed = byte + byte.to(torch.int8).abs()
        return shifted, large.relu(), large // -7, flag / 4, half / 100000, mixed, byte == -56

    given = torch.tensor([2**53 + 1, 1700000001, 0]), torch.tensor([True])
    given += torch.tensor([100.0]).half(), torch.tensor([200], dtype=torch.uint8)
    torch.testing.assert_close(compiled(function)(*given), function(*given), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "device"),
    [
        (functional.cross_entropy, "webgpu"),
        (lambda x, at: functional.embedding(at, x), "cpu"),
        (lambda x, at: x.index_select(0, at), "cpu"),
        (lambda x, at: x.scatter(0, at[None], 1.0), "cpu"),
        (lambda x, at: x.index_put((at + 2,), x, accumulate=True), "cpu"),
        (lambda x, at: 5 // at, "cpu"),
    ],
)
def test_what_eager_refuses_is_refused(function, device):
    given = torch.eye(3), torch.tensor([-1, 0, 1])
    with pytest.raises((IndexError, RuntimeError)) as eagers:
        function(*given)
    with pytest.raises(eagers.type, match="out of range"):
        compiled(function, device)(*given)


def test_a_linspace_of_integers_truncates_its_ends():
    def spaced(x):
        return x + torch.linspace(4.3, -3, 50, dtype=torch.int16)

    x = torch.arange(50)
    with pytest.warns(UserWarning, match="linspace.* to eager"):
        assert torch.equal(compiled(spaced)(x), spaced(x))


def test_as_strided_and_channels_last():
    net = nn.Sequential(nn.Conv2d(2, 3, 1), nn.AdaptiveAvgPool2d(1))

    def function(x):
        return net(x), (x * 2).as_strided((3, 3), (1, 2), 1) + 1, x[1].as_strided((2,), (3,)) + 1

    x = torch.randn(2, 2, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    outcomes = []
    for each in (compiled(function, "cpu"), function):
        results = each(x)
        outcomes.append((results, torch.autograd.grad(sum(y.square().sum() for y in results), x)))
    torch.testing.assert_close(*outcomes)
    assert [y.stride() for y in outcomes[0][0][1:]] == [y.stride() for y in outcomes[1][0][1:]]


def test_a_missing_operator_runs_in_eager_with_one_notice():
    def function(x):
        return (torch.digamma(x.exp()) * x).sum() + torch.fft.fft(x * 2).real.sum()

    x, run = torch.tensor([1.0, 2, 3], requires_grad=True), compiled(function, fullgraph=True)
    with pytest.warns(UserWarning, match="to eager") as notices:
        outcomes = [(y := each(x), torch.autograd.grad(y, x)) for each in (run, run, function)]
    torch.testing.assert_close(outcomes[1], outcomes[2])
    assert sum("aten.digamma" in str(x.message) for x in notices) == 1


def test_a_weight_is_uploaded_only_when_it_has_changed(monkeypatch):
    net, x, uploads, assign = nn.Linear(3, 2), torch.ones(1, 3), [], transfer.assign
    monkeypatch.setattr(transfer, "assign", lambda a, b: uploads.append(b.shape) or assign(a, b))
    run = compiled(net)
    with torch.no_grad():
        for change in (None, None, lambda: net.bias.add_(1), lambda: net.weight.data.mul_(2), None):
            change and change()
            torch.testing.assert_close(run(x), net(x))
    assert uploads == [(2, 3), (2,), (2,), (2, 3)]


def test_sizes_vary_and_dropout_follows_pytorchs_seed():
    run = compiled(lambda x: functional.dropout(x.view(-1, 2), 0.25).flatten(), dynamic=True)
    for size in (4000, 3000):
        x = torch.ones(size, requires_grad=True)
        first, second = ((torch.manual_seed(1), run(x))[1] for _ in range(2))
        first.sum().backward()
        assert first.equal(second) and first.equal(x.grad) and not first.equal(run(x))
        assert abs((first == 0).float().mean() - 0.25) < 0.03
