"""Fourier transforms and determinants. ONNX has no other op of linear algebra."""

from typing import Any

from typedgrad.io.onnx.builder import Builder, Lacking, Tensor, translates
from typedgrad.io.onnx.sizes import Number
from typedgrad.ops import fourier, solving, stft

_MOST_ROWS = 16  # Up to here a float holds the determinant of rows whose largest element is 1.


def _transform(g: Builder, scale: Number, *parts: Tensor, **options: int) -> list[Tensor]:
    """Of rows. ONNX keeps the real and the imaginary part along a last axis."""
    joined = g.op("Concat", *(g.op("Unsqueeze", part, g.ints(2)) for part in parts), axis=2)
    y = g.op("DFT", joined, None, g.scalar(1), **options)
    y = y if scale == 1 else g.op("Mul", y, scale)
    return [g.op("Gather", y, g.scalar(part), axis=2) for part in (0, 1)]


@translates(fourier.Fourier)
def fft(g: Builder, *parts: Tensor, size: Number, scale: Number) -> list[Tensor]:
    return _transform(g, scale, *parts)


@translates(fourier.RealFourier)
def rfft(g: Builder, x: Tensor, size: Number, scale: Number) -> list[Tensor]:
    return _transform(g, scale, x, onesided=1)


@translates(fourier.HermitianFourier)
def irfft(g: Builder, real: Tensor, imag: Tensor, size: Number, scale: Number) -> Tensor:
    """The transform of the whole conjugate spectrum, whose second half mirrors the first."""
    ahead = g.arange(size)
    behind = g.op("Sub", g.scalar(size), ahead)
    real, imag = (g.op("Gather", x, g.op("Min", ahead, behind), axis=1) for x in (real, imag))
    imag = g.op("Where", g.op("Less", ahead, behind), g.op("Neg", imag), imag)
    return _transform(g, scale, real, imag)[0]


@translates(stft.Frames)
def frames(g: Builder, x: Tensor, size: Any, hop: Any) -> Tensor:
    starts = g.op("Mul", g.arange((x.shape[-1] - size) // hop + 1), hop)
    return g.op("Gather", x, g.op("Add", g.reshape(starts, -1, 1), g.arange(size)), axis=-1)


@translates(solving.Det)
def det(g: Builder, a: Tensor, batch: object) -> Tensor:
    return g.op("Det", a) if a.shape[-1] else g.full(a.shape[:1], 1, a.dtype)


@translates(solving.Slogdet, when=lambda a, batch: a.varies)
def slogdet(g: Builder, a: Tensor, batch: object) -> tuple[Tensor, Tensor]:
    if not isinstance(a.shape[-1], int) or a.shape[-1] > _MOST_ROWS:
        raise Lacking(f"one that is safe from underflow beyond {_MOST_ROWS} rows")
    if not a.shape[-1]:
        return g.full(a.shape[:1], 1, a.dtype), g.full(a.shape[:1], 0, a.dtype)
    scales = g.op("Max", g.op("ReduceMax", g.op("Abs", a), g.ints(2)), 1e-37)
    scaled = g.op("Det", g.op("Div", a, scales))
    logs = g.op("ReduceSum", g.op("Log", scales), g.ints(1, 2), keepdims=0)
    return g.op("Sign", scaled), g.op("Add", g.op("Log", g.op("Abs", scaled)), logs)
