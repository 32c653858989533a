import numpy as np
import pytest

import typedgrad as tg
from tests import targets
from tests.cpu.compare import assert_close, assert_same, draw, scrambled
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.windows import Window

# Batch, channels, filters, input, kernel, stride, padding, dilation, groups.
CASES = {
    "winograd": (5, 32, 32, (16, 16), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    "winograd ragged": (3, 70, 83, (13, 18), (3, 3), (1, 1), (0, 1), (1, 1), 1),
    "winograd one image": (1, 17, 130, (23, 21), (3, 3), (1, 1), (3, 2), (1, 1), 1),
    "pointwise": (3, 40, 24, (7, 9), (1, 1), (1, 1), (0, 0), (1, 1), 1),
    "pointwise strided": (3, 40, 24, (8, 9), (1, 1), (2, 2), (0, 0), (1, 1), 1),
    "first layer": (9, 3, 32, (32, 32), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    "stem": (1, 3, 20, (65, 61), (7, 7), (2, 2), (3, 3), (1, 1), 1),
    "few pixels": (1, 96, 200, (5, 5), (3, 3), (1, 1), (1, 1), (1, 1), 1),
    "one row": (1, 64, 64, (1, 300), (1, 5), (1, 1), (0, 2), (1, 1), 1),
    "grouped": (4, 24, 36, (14, 15), (3, 2), (1, 2), (2, 0), (2, 3), 3),
    "depthwise": (3, 115, 115, (14, 13), (3, 3), (1, 1), (1, 1), (1, 1), 115),
    "depthwise strided": (2, 32, 32, (17, 20), (5, 5), (2, 3), (2, 4), (2, 2), 32),
    "depthwise 7x7": (2, 19, 19, (21, 35), (7, 7), (1, 2), (3, 3), (1, 1), 19),
    "depthwise 5x5": (2, 40, 40, (9, 4), (5, 5), (1, 1), (5, 6), (2, 1), 40),
    "thin groups": (2, 48, 24, (9, 11), (3, 3), (1, 2), (1, 1), (1, 1), 12),
    "patches": (2, 3, 40, (35, 50), (16, 16), (16, 16), (0, 0), (1, 1), 1),
    "stride beyond kernel": (2, 2, 9, (17, 13), (2, 1), (3, 4), (3, 0), (1, 1), 1),
    "many taps": (3, 70, 50, (9, 12), (5, 5), (1, 2), (2, 1), (1, 1), 1),
    "many pixels": (9, 6, 16, (40, 40), (5, 5), (1, 1), (0, 2), (1, 1), 1),
    "multiplier": (2, 5, 10, (9, 9), (3, 3), (1, 1), (1, 1), (1, 1), 5),
}


def window_of(size, kernel, stride, padding, dilation, groups=1):
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    output = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
    return Window(size, output, kernel, stride, padding, dilation, groups)


def check(tuned, reference, rng, batch, channels, filters, window):
    x = draw(rng, (batch, channels, *window.input))
    weight = draw(rng, (filters, channels // window.groups, *window.kernel))
    gy = draw(rng, (batch, filters, *window.output))
    calls = {
        "conv2d": (x, weight, draw(rng, (filters,))),
        "conv2d_data_grad": (gy, weight),
        "conv2d_filter_grad": (gy, x),
    }
    for name, values in calls.items():
        exact = getattr(reference, name)(*(adopt(one.astype(np.float64)) for one in values), window)
        arrays = [scrambled(rng, one) for one in values]
        actual = getattr(tuned, name)(*arrays, window)
        assert_close(actual, as_numpy(exact), 4e-5)
        assert_same(getattr(tuned, name)(*arrays, window), actual)


@pytest.mark.parametrize("name", CASES)
def test_each_method_matches_float64_and_repeats_its_bits(tuned, reference, rng, name):
    check(tuned, reference, rng, *CASES[name][:3], window_of(*CASES[name][3:]))


def test_random_geometries(tuned, reference, rng):
    def pair(low, high):
        return tuple(map(int, rng.integers(low, high + 1, 2)))

    for _ in range(120):
        groups = int(rng.choice([1, 1, 2, 19]))
        channels, filters = (groups * n for n in pair(1, 1 if groups == 19 else 40))
        window = window_of(pair(1, 24), pair(1, 4), pair(1, 3), pair(0, 3), pair(1, 2), groups)
        # The far end may be padded by more or less than the near end.
        output = tuple(max(1, size + int(rng.integers(-1, 2))) for size in window.output)
        check(
            tuned, reference, rng, pair(1, 3)[0], channels, filters, window._replace(output=output)
        )


def test_a_huge_stride_takes_no_memory(tuned, reference, rng):
    window = window_of((5, 5), (3, 3), (10**7, 10**7), (0, 0), (1, 1))
    check(tuned, reference, rng, 2, 1, 2, window)


def test_long_signals_keep_their_digits(tuned):
    length = 300_000
    x = tuned.full((1, 2, 1, length), 0.1, "f32")
    each = window_of((1, length), (1, 1), (1, 1), (0, 0), (1, 1), 2)
    assert_close(tuned.conv2d_filter_grad(x, x, each), np.full((2, 1, 1, 1), 0.01 * length))
    whole = window_of((1, length), (1, length), (1, 1), (0, 0), (1, 1))
    pooled = tuned.avg_pool2d(x, whole)
    assert_close(pooled.outputs[0], np.full((1, 2, 1, 1), 0.1))
    np.testing.assert_allclose(
        as_numpy(pooled.backward(pooled.outputs, [True])[0]), 0.1 / length, 2e-5
    )


def test_without_winograd_a_masked_weight_hides_its_pixels_exactly():
    weight = tg.randn((16, 16, 3, 3)).at[:, :, 2].set(0)  # No pixel sees the row below it.
    x = tg.randn((4, 16, 16, 16))

    def leaks(x):
        x = x.detach()
        x.requires_grad = True
        seen, changed = (tg.conv2d(one, weight, padding=1) for one in (x, x.at[:, :, 6:].add(1)))
        (gx,) = tg.grad(seen[:, :, :6].sum(), x)
        return (seen != changed)[:, :, :6].any() | (gx[:, :, 6:] != 0).any()

    jitted = tg.jit(leaks)
    with targets.using("c"):
        assert leaks(x) and jitted(x) and jitted(x)
        tg.set_winograd(False)
        try:
            assert not leaks(x) and not jitted(x) and not jitted(x)
        finally:
            tg.set_winograd(True)
    with pytest.raises(TypeError, match="True or False"):
        tg.set_winograd("off")
