import numpy as np
import pytest
import torch

import typedgrad as tg

rng = np.random.default_rng(0)


def assert_matches(parts, want):
    found = [x.to(tg.CPU()).numpy() for x in (parts if isinstance(parts, tuple) else [parts])]
    have = found[0] + 1j * found[1] if len(found) == 2 else found[0]
    assert have.shape == want.shape
    np.testing.assert_allclose(have, want, 0, 3e-6 * abs(want).max(initial=0))


# Each radix, a prime, one that is too long for a matrix, and twice that; and no rows at all.
@pytest.mark.parametrize(
    ("rows", "size"), [(5, 2), (19, 400), (33, 126), (4, 61), (5, 67), (17, 134), (0, 6)]
)
def test_any_length(rows, size, device):
    values = rng.standard_normal((2, rows, size))
    real, imag = tg.variable(values, tg.f32, device=device)
    z = values[0] + 1j * values[1]
    assert_matches(tg.fft.fft((real, imag)), np.fft.fft(z))
    assert_matches(tg.fft.rfft(real), np.fft.rfft(z.real))
    assert_matches(tg.fft.irfft((real, imag), size), np.fft.irfft(z, size))


def test_a_row_does_not_see_the_others(device):
    values = rng.standard_normal((6, 16)) * [[1e20], [1], [np.nan], [1], [1], [1]]
    real, imag = tg.fft.rfft(tg.variable(values, tg.f32, device=device))
    assert_matches((real[1::2], imag[1::2]), np.fft.rfft(values[1::2]))


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows_are_pytorchs(name):
    ours, theirs = (getattr(library, f"{name}_window") for library in (tg, torch))
    for options in [(0,), (1,), (2,), (9,), (8, False)]:
        np.testing.assert_allclose(ours(*options).numpy(), theirs(*options), atol=1e-6, strict=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_a_named_window_on_any_leading_axes(mode):
    x = tg.randn((2, 3, 50))
    twin, window = torch.tensor(x.numpy()).flatten(0, 1), torch.hann_window(11)
    want = torch.stft(twin, 16, 5, 11, window, pad_mode=mode, return_complex=True).unflatten(
        0, (2, 3)
    )
    assert_matches(tg.stft(x, 16, 5, 11, "hann", pad_mode=mode), want.numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tg.fft.fft((x, x[:1])), "parts of one shape"),
        (lambda x: tg.fft.rfft((x, x)), "got a pair"),
        (lambda x: tg.fft.fft(x.astype(tg.i64)), "float dtype"),
        (lambda x: tg.fft.fft(x, 0), "length of at least 1"),
        (lambda x: tg.fft.irfft(x[:, :1]), "length of at least 1"),
        (lambda x: tg.fft.ifft(x, norm="unit"), "^ifft takes norm"),
        (lambda x: tg.fft.fft(x, dim=0), "use axis="),
        (lambda x: tg.fft.fft2(x[0]), "rank 2 or more"),
        (lambda x: tg.fft.fft2(x, axes=(0, 0)), "axis twice"),
        (lambda x: tg.stft(x, 8, return_complex=False), "use tg.stack"),
        (lambda x: tg.hann_window(8, tg.f64), "as in dtype="),
        (lambda x: tg.stft(x, 16), 'use pad_mode="constant"'),
        (lambda x: tg.stft(x, 16, center=False), "16 samples or more"),
        (lambda x: tg.stft(x, 8, window=tg.hann_window(6)), "pass win_length=6"),
        (lambda x: tg.stft(x, 8, window="hanning"), "one of 'hann'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((tg.MismatchError, TypeError), match=message):
        call(tg.ones((2, 8)))
