"""The C kernels of `tg.linalg` and `tg.fft`, at sizes that cut their tiles and vectors unevenly."""

import numpy as np
import pytest

import typedgrad as tg
from tests import targets
from typedgrad import linalg

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def on_the_c_kernels(tuned):
    with targets.using("c"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("size", "columns"), [(13, 17), (48, 1), (49, 49), (155, 100)])
def test_blocked_kernels_read_one_triangle(size, columns, dtype):
    root, b = rng.standard_normal((2, size, size)), rng.standard_normal((2, size, columns))
    a = root @ root.mT / size + np.eye(size)
    junk, tolerance = np.triu(np.full_like(a, np.nan), 1), 200 * np.finfo(dtype).eps
    want = np.linalg.cholesky(a)
    np.testing.assert_allclose(
        linalg.cholesky(tg.variable(a + junk, dtype)).numpy(), want, 0, tolerance
    )
    factor, given = tg.variable(want + junk, dtype), tg.variable(b, dtype)
    for upper in (False, True):
        x = linalg.solve_triangular(factor.mT if upper else factor, given, upper=upper)
        np.testing.assert_allclose((want.mT if upper else want) @ x.numpy(), b, 0, tolerance)
    a[1, -1, -1] = 0
    with pytest.raises(linalg.LinAlgError, match=r"at \[1\]"):
        linalg.cholesky(tg.variable(a, dtype))


@pytest.mark.parametrize("size", [1, 2, 6, 35, 64, 126, 61 * 4])
def test_each_radix(size):
    real, imag = rng.standard_normal((2, 19, size), np.float32)
    pair, window = (tg.variable(real), tg.variable(imag)), rng.random(size, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(np.tile(real[:2], 20), size, 1)[:, ::3]
    sound = tg.variable(np.tile(real[:2], 20))
    for parts, want in [
        (tg.fft.fft(pair), np.fft.fft(real + 1j * imag)),
        (tg.fft.rfft(pair[0]), np.fft.rfft(real)),
        ((tg.fft.irfft(pair, size), 0 * pair[0]), np.fft.irfft(real + 1j * imag, size)),
        (
            tg.stft(sound, size, 3, size, tg.variable(window), False),
            np.fft.rfft(frames * window).mT,
        ),
    ]:
        found = parts[0].numpy() + 1j * parts[1].numpy()
        np.testing.assert_allclose(found, want, 0, 3e-6 * abs(want).max())
