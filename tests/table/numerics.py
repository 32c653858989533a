import functools

import numpy as np
import torch

import typedgrad as tg
from tests.table.row import Input, Row, floats, given


class Numerics(Row):
    """A function of `tg.linalg` or `tg.fft`."""

    @property
    def function(self):
        return getattr(tg.linalg, self.name, None) or getattr(tg.fft, self.name)


class OfSymmetric(Numerics):
    """Its gradient is symmetric, and so must be the changes that test it."""

    @property
    def function(self):
        plain = super().function
        return functools.wraps(plain)(lambda a, **options: plain((a + a.mT) / 2, **options))


def regular(*shape, grad=True):
    """Far from singular, and with no large element on the diagonal to spare it the pivoting."""

    def make(rng):
        return rng.uniform(-0.3, 0.3, shape) + 2 * np.eye(*shape[-2:])[:, ::-1]

    return Input(make, grad)


def positive(*shape):
    return Input(lambda rng: rng.uniform(-1, 1, shape) / (1 + shape[-1]) + np.eye(shape[-1]))


def triangular(a, b, **options):
    def reference(a, b):
        axis = -1 if options.get("left", True) else 0
        if b.ndim > 1:
            return torch.linalg.solve_triangular(a, b, **options)
        return torch.linalg.solve_triangular(a, b.unsqueeze(axis), **options).squeeze(
            -1 - (not axis)
        )

    return Numerics("solve_triangular", reference, positive(*a), floats(*b), **options)


def cholesky(*shape, **options):
    def reference(a):
        return torch.linalg.cholesky((a + a.mT) / 2, **options)

    return OfSymmetric("cholesky", reference, positive(*shape), **options)


def cofactor_expansion(a):
    """A determinant whose gradient is right wherever the matrix is singular."""
    if len(a) == 1:
        return a[0, 0]
    minors = (torch.cat([a[1:, :j], a[1:, j + 1 :]], 1) for j in range(len(a)))
    return sum((-1) ** j * a[0, j] * cofactor_expansion(minor) for j, minor in enumerate(minors))


def transform(name, shape, is_complex=True, **options):
    def reference(*parts):
        renamed = {"dim" if key in ("axis", "axes") else key: x for key, x in options.items()}
        y = getattr(torch.fft, name)(torch.complex(*parts) if is_complex else parts[0], **renamed)
        return (y.real, y.imag.resolve_neg()) if y.is_complex() else y

    x = (floats(*shape), floats(*shape)) if is_complex else floats(*shape)
    return Numerics(name, reference, x, **options)


def stft(shape, n_fft, width=None, **options):
    def reference(x, window=None):
        if window is None:
            window = torch.ones(options.get("win_length", n_fft), dtype=x.dtype)
        y = torch.stft(x, n_fft, window=window, return_complex=True, **options)
        return y.real, y.imag

    window = {"window": floats(width)} if width else {}
    return Row("stft", reference, floats(*shape), n_fft, **window, **options)


SINGULAR = [
    [[1.0, 2, 3], [2, 4, 6], [1, 0, 1]],
    [[0.0, 1, 0], [0, 0, 1], [0, 0, 0]],
    [[1.0, 2, 4], [2, 4, 8], [-1, -2, -4]],
    [[0.0]],
]
ROWS = [
    Numerics("solve", torch.linalg.solve, regular(3, 3), floats(3)),
    Numerics("solve", torch.linalg.solve, regular(2, 3, 3), floats(3)),
    Numerics("solve", torch.linalg.solve, regular(2, 1, 3, 3), floats(4, 3, 2)),
    Numerics("solve", torch.linalg.solve, regular(1, 1, grad=False), floats(2, 1, 1)),
    Numerics("solve", torch.linalg.solve, regular(0, 0), floats(0, 2)),
    Numerics("solve", torch.linalg.solve, regular(2, 2), floats(0, 2, 1)),
    triangular((3, 3), (3,), upper=False),
    triangular((2, 3, 3), (3, 2), upper=True),
    triangular((3, 3), (2, 2, 3), upper=True, left=False),
    triangular((2, 3, 3), (3,), upper=False, left=False, unitriangular=True),
    triangular((1, 1), (1, 0), upper=True),
    cholesky(2, 4, 4),
    cholesky(3, 3, upper=True),
    cholesky(1, 1),
    cholesky(2, 0, 0),
    *(
        Numerics(name, getattr(torch.linalg, name), regular(*shape))
        for name in ("inv", "det", "slogdet")
        for shape in [(2, 3, 3), (1, 1), (2, 0, 0)]
    ),
    *(Numerics("det", cofactor_expansion, given(matrix)) for matrix in SINGULAR),
    *(
        Numerics("qr", torch.linalg.qr, regular(*shape))
        for shape in [(2, 3, 3), (4, 2), (1, 1), (3, 0)]
    ),
    Numerics("qr", torch.linalg.qr, floats(2, 4)),
    Numerics("qr", lambda a: torch.linalg.qr(a).R, regular(3, 2), "r"),
    Numerics("qr", lambda a: torch.linalg.qr(a, "complete"), floats(4, 2, grad=False), "complete"),
    transform("fft", (5, 6)),
    transform("fft", (7,), False, n=9, norm="ortho"),
    transform("fft", (1,)),
    transform("ifft", (5, 4), axis=0, n=3, norm="forward"),
    transform("ifft", (4, 15), False),
    transform("rfft", (4, 12), False),
    transform("rfft", (7, 5), False, axis=0, norm="forward"),
    transform("irfft", (4, 5)),
    transform("irfft", (4, 3), n=7, norm="ortho"),
    transform("fft2", (2, 3, 4)),
    transform("ifft2", (3, 2, 4), s=(2, 5), axes=(2, 0)),
    transform("rfft2", (2, 4, 5), False, norm="ortho"),
    transform("irfft2", (2, 4, 3), s=(3, 5)),
    stft((2, 21), 8, 8),
    stft((30,), 7, 4, hop_length=3, win_length=4, pad_mode="constant", normalized=True),
    stft((20,), 6, hop_length=7, win_length=3, center=False, onesided=False),
]
