"""Faults that other frameworks have shipped."""

import numpy as np
import pytest

import typedgrad as tg


def gradient(function, values, device, upstream=None):
    x = tg.variable(values, device=device, requires_grad=True)
    y = function(x)
    y.backward(tg.ones_like(y) if upstream is None else tg.variable(upstream, device=device))
    return x.grad.tolist()


def test_ties_share_the_gradient(device):
    assert gradient(tg.max, [2.0, 2.0, 1.0], device) == [0.5, 0.5, 0]
    assert gradient(lambda x: tg.minimum(x, 1), [0.0, 1.0, 2.0], device) == [1, 0.5, 0]


def test_repeated_indices_add_their_gradients(device):
    assert gradient(lambda x: x[[0, 0]], [1.0], device, [0.2, 0.3]) == [0.5]


def test_sigmoid_is_flat_far_out(device):
    assert gradient(tg.sigmoid, [-201.7, 201.7], device) == [0, 0]


@pytest.mark.parametrize(
    "function",
    [
        *(tg.sigmoid, tg.tanh, tg.silu, tg.softplus, tg.elu, tg.gelu, tg.leaky_relu, tg.erf),
        *(tg.softmax, tg.log_softmax, tg.logsumexp, tg.norm, tg.mean),
        lambda x: tg.gelu(x, "tanh"),
        lambda x: tg.softplus(x, threshold=np.inf),
        lambda x: tg.std(x * 1e-8),
    ],
)
def test_values_and_gradients_are_finite_wherever_the_true_ones_are(function, device):
    values = [-1e30, -1e15, -201.7, -88.0, -1e-30, 0.0, 1e-30, 89.0, 201.7, 1e15, 1e30]
    assert function(tg.variable(values, device=device)).isfinite().all().item()
    assert np.isfinite(gradient(function, values, device)).all()


@pytest.mark.parametrize("shape", [(20_000_000,), (20_000_000, 2), (2, 20_000_000)])
def test_20_million_ones_sum_to_2e7(shape, device):
    ones, axis = tg.ones(shape, device=device), int(np.argmax(shape))
    assert set(ones.sum(axis).flatten().tolist()) == {2e7}
    assert set(ones.mean(axis).flatten().tolist()) == {1}


def test_long_running_sums_and_broadcast_gradients_do_not_saturate(device):
    one = tg.ones((1,), device=device, requires_grad=True)
    many = one.broadcast_to((20_000_000,))
    assert many.cumsum(0)[-1].item() == 2e7
    many.sum().backward()
    assert one.grad.item() == 2e7


def test_half_precision_adds_up_in_single(device):
    assert tg.full((100_000,), 3.0, tg.f16, device=device).mean().item() == 3


def test_variance_does_not_cancel(device):
    values = (1e6 + np.random.default_rng(0).standard_normal(10_000)).astype(np.float32)
    variance = tg.variable(values, device=device).var().item()
    assert variance == pytest.approx(values.astype(np.float64).var(), rel=1e-5)
