"""Dropout and the initialisers."""

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn


def host(x):
    return x.to(tg.CPU()).numpy()


def test_dropout_keeps_the_mean_and_masks_the_gradient(device):
    x = tg.ones((100, 200), device=device, requires_grad=True)
    y = tg.dropout(x, 0.2)
    y.sum().backward()
    assert set(host(y).flat) == {0, 1.25}
    assert (host(y) == 0).mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(host(x.grad), host(y))
    assert (host(tg.dropout(x, 0.2)) != host(y)).any()


def test_one_seed_gives_one_mask_on_every_device_and_in_every_layout(device):
    expected = tg.dropout(tg.ones((5, 7))).numpy()
    tg.seed(0)
    np.testing.assert_array_equal(host(tg.dropout(tg.ones((7, 5), device=device).T)), expected)


def test_dropout2d_drops_whole_channels(device):
    y = host(nn.Dropout2d()(tg.ones((4, 8, 3, 3), device=device))).reshape(32, 9)
    assert {tuple(channel) for channel in y} == {(0,) * 9, (2,) * 9}


def test_attention_drops_weights_only_in_training(device):
    attention = nn.MultiheadAttention(4, 1, dropout=0.5, device=device)
    x = tg.randn((2, 9, 4), device=device)
    assert (host(attention(x, x, x)[1]) == 0).mean() == pytest.approx(0.5, abs=0.15)
    assert host(attention.eval()(x, x, x)[1]).all()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 0.1}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "std": 2, "a": 0, "b": 5}),
        ("constant_", {"val": 0.5}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {}),
    ],
)
def test_an_initialiser_has_the_distribution_of_its_twin(name, options, device):
    parameter = nn.Parameter(tg.zeros((50, 100, 3, 3), device=device))
    assert getattr(nn.init, name)(parameter, **options) is parameter
    twin = getattr(torch.nn.init, name)(torch.empty(parameter.shape), **options).numpy()
    ours, theirs = (np.quantile(x, [0.01, 0.2, 0.5, 0.8, 0.99]) for x in (host(parameter), twin))
    np.testing.assert_allclose(ours, theirs, atol=0.08 * twin.std())


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_and_eye(shape):
    for fill, square in ((lambda x: nn.init.orthogonal_(x, 2), 4), (nn.init.eye_, 1)):
        w = fill(tg.zeros(shape)).numpy()
        np.testing.assert_allclose(min(w @ w.T, w.T @ w, key=len), square * np.eye(3), atol=1e-5)
