"""Draws are even over their whole range, and stay inside it, in every dtype."""

import math

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import distributions, f16, f32, f64, nn

COUNT = 100_000


def values(x):
    return x.detach().to(tg.CPU()).numpy()


def drawn(low, high, dtype, device):
    return tg.uniform(low, high, (COUNT,), dtype, device=device)


def filled(low, high, dtype, device):
    return nn.init.uniform_(tg.zeros((COUNT,), dtype, device=device), low, high)


@pytest.mark.parametrize("make", [drawn, filled])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1, f16), (-0.1, 0.1, f16), (0.7, 0.9, f16), (-65504, 65504, f16), (1e4, 1e4 + 1, f32),
        (-3e38, 3e38, f32), (-1.7e308, 1.7e308, f64), (1e12, 1e12 + 1, f64),
    ],
)  # fmt: skip
def test_uniform_stays_inside_and_fills_the_range(make, low, high, dtype, device):
    x = values(make(low, high, dtype, device))
    assert low <= float(x.min()) and float(x.max()) < high and x.max() < dtype(high)
    shares = (x.astype(f64) / 2 - low / 2) / (high / 2 - low / 2)
    np.testing.assert_allclose(np.histogram(shares, 4, (0, 1))[0], COUNT / 4, 0.03)


@pytest.mark.parametrize("make", [drawn, filled])
@pytest.mark.parametrize(
    ("low", "high", "dtype", "count"),
    [
        (1000, 1004, f16, 8),
        (1024, 1028, f16, 4),
        (1000.1, 1003.9, f16, 7),
        (-1e7 - 4, -1e7, f32, 4),
    ],
)
def test_each_of_a_few_values_is_as_likely(make, low, high, dtype, count, device):
    counts = np.unique(values(make(low, high, dtype, device)), return_counts=True)[1]
    np.testing.assert_allclose(counts, [COUNT / count] * count, 0.04)


@pytest.mark.parametrize("width", [3 * 2**61, 2**62 + 2**60 + 1, 2**63 - 1, 10**18])
def test_wide_integers_are_even(width, device):
    low = -(2**62) - 1
    x = values(tg.randint(low, low + width, (COUNT,), device=device))
    assert low <= int(x.min()) and int(x.max()) < low + width
    np.testing.assert_allclose(np.histogram((x - low) / width, 6, (0, 1))[0], COUNT / 6, 0.03)
    assert np.mean(x % 2) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.randint(0, 5000, (1,), f16), "only up to 2048"),
        (lambda: tg.randperm(2050, f16), "only up to 2048"),
        (lambda: tg.uniform(0, 1e5, (1,), f16), "ends at 65504"),
        (lambda: tg.uniform(0, math.inf, (1,)), "ends at"),
        (lambda: tg.uniform(1000.1, 1000.2, (1,), f16), "finds no value"),
    ],
)
def test_a_range_that_the_dtype_lacks_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", [f16, f64])
@pytest.mark.parametrize(
    ("std", "a", "b"), [(1, -0.3, 0.3), (1, 6, 7), (1, -math.inf, -4), (1e9, -2, 2), (1, 20, 21)]
)
def test_a_truncated_normal_is_right_far_out_too(std, a, b, dtype, device):
    x = values(nn.init.trunc_normal_(tg.zeros((COUNT,), dtype, device=device), 0, std, a, b))
    assert a <= float(x.min()) and float(x.max()) <= b
    grid = np.linspace(max(a, -9), b, 100_001)
    density = np.exp(-((grid / std) ** 2) / 2)
    mean = np.average(grid, weights=density)
    deviation = np.average((grid - mean) ** 2, weights=density) ** 0.5
    assert (x.mean(dtype=f64), x.std(dtype=f64)) == pytest.approx(
        (mean, deviation), abs=deviation / 50
    )


def test_a_draw_of_zero_does_not_pick_an_unlikely_class(device):
    weights = tg.variable([1.0] + [1e-30] * 4095, device=device)
    tg.seed(20524)
    assert tg.rand((4096,), device=device)[1:].min().item() == 0
    tg.seed(20524)
    assert tg.multinomial(weights, 1).item() == 0


@pytest.mark.parametrize(("weight", "dtype"), [(3e38, f32), (1e308, f64), (6e4, f16)])
def test_weights_whose_sum_overflows(weight, dtype, device):
    weights = tg.full((3,), weight, dtype, device=device)
    classes = values(tg.multinomial(weights, COUNT, replacement=True))
    np.testing.assert_allclose(np.bincount(classes), [COUNT / 3] * 3, 0.03)


def test_distributions_in_f16():
    rare = distributions.Bernoulli(logits=tg.variable(9.0, dtype=f16)).sample((10 * COUNT,))
    assert rare.dtype is f16 and 80 < (values(rare) == 0).sum() < 170
    classes = distributions.Categorical(tg.full((2,), 6e4, f16)).sample((COUNT,))
    assert values(classes).mean() == pytest.approx(0.5, abs=0.01)
