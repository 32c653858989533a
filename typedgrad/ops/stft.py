"""The short-time Fourier transform, and its windows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, Axes, FloatOrF32, OrCPU
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device
from typedgrad.backends.formula import ADD
from typedgrad.core.check import check
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.creation import planned, variable
from typedgrad.ops.fourier import Complex, RealFourier, along, transformed
from typedgrad.ops.joining import concat, pad
from typedgrad.ops.shape import flip
from typedgrad.ops.support.matrices import or_zeros
from typedgrad.ops.support.windows import constant
from typedgrad.rules import stft as rules
from typedgrad.rules.spec import Spec

_Shape = Callable[[int], NDArray[Any]]  # From a length to the symmetric window.
_SHAPES: dict[str, _Shape] = {
    "hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett,
}  # fmt: skip


class Frames(Op):
    """A view of (..., samples) as (..., frames, size), with a frame every `hop` samples."""

    def __init__(self, size: int, hop: int) -> None:
        self.size, self.hop = size, hop

    def kernel(self, x: Array) -> Array:
        count, step = (x.shape[-1] - self.size) // self.hop + 1, x.strides[-1]
        return x.view((*x.shape[:-1], count, self.size), (*x.strides[:-1], step * self.hop, step))

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (OverlapAdd(self, node.input_layout().shape)(gy),)


class OverlapAdd(Op):
    def __init__(self, frames: Frames, shape: tuple[int, ...]) -> None:
        self.frames, self.shape = frames, shape

    def kernel(self, x: Array) -> Array:
        backend, size, hop = x.backend, self.frames.size, self.frames.hop
        total = backend.full(self.shape, 0, x.dtype)
        places = self.frames.kernel(total)
        with backend.filling(total):
            for start in range(0, size, hop):  # Parts of no more than a hop do not overlap.
                place, part = (y.narrow(-1, start, min(hop, size - start)) for y in (places, x))
                backend.elementwise(ADD, (place, part), x.dtype, (place,))
        return total

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (self.frames(gy),)


class WindowedFourier(Op[Sequence[Variable]]):
    """`rfft` of (batch, frames, size) times a window. Its kernel never stores that product."""

    name = "stft"

    def __init__(self, size: int, normalized: bool) -> None:
        self.plain = RealFourier(size, size**-0.5 if normalized else 1.0)

    def rule(self, frames: Spec, window: Spec) -> tuple[Spec, ...]:
        return self.plain.rule(frames)

    def kernel(self, frames: Array, window: Array) -> tuple[Array, Array] | None:
        return frames.backend.windowed_rfft(frames, window, self.plain.scale)

    def composed(self, frames: Variable, window: Variable) -> Sequence[Variable]:
        return along(self.plain, [frames * window], self.plain.size, -1)

    def saves(self, arrays: list[Any], output: Any, needs: Edges) -> Sequence[Any]:
        return needs[1] and arrays[0], needs[0] and arrays[1]

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        (frames, window), g = node.inputs(), self.plain.adjoint(*or_zeros(node, gradients))
        return needs[0] and g * window, needs[1] and (g * frames).sum((0, 1))


def _padded(x: Variable, before: int, after: int) -> Variable:
    return pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)]) if before or after else x


def _centred(x: Variable, margin: int, mode: str) -> Variable:
    if mode == "constant" or not margin:
        return _padded(x, margin, margin)
    if mode == "reflect":
        ends = [flip(end, -1) for end in (x[..., 1 : margin + 1], x[..., -margin - 1 : -1])]
    elif mode == "circular":
        ends = [x[..., -margin:], x[..., :margin]]
    else:
        ends = [end.broadcast_to((*x.shape[:-1], margin)) for end in (x[..., :1], x[..., -1:])]
    return concat([ends[0], x, ends[1]], -1)


_Window = Literal["hann", "hamming", "blackman", "bartlett"]
_PadMode = Literal["reflect", "constant", "replicate", "circular"]


@overload
def stft(
    x: Variable[F, tuple[*Axes], Dev],
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Variable[F, D1, Dev] | _Window | None = None,
    center: bool = True,
    pad_mode: _PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Complex[Variable[F, tuple[int, *Axes], Dev], Variable[F, tuple[int, *Axes], Dev]]: ...
@overload
def stft(
    x: Variable[F, S, Dev],
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Variable[F, D1, Dev] | _Window | None = None,
    center: bool = True,
    pad_mode: _PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Complex[Variable[F, Any, Dev], Variable[F, Any, Dev]]: ...
def stft(
    x: Variable,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Variable | _Window | None = None,
    center: bool = True,
    pad_mode: _PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Complex[Variable, Variable]:
    """The spectra of the frames of (..., samples), as two parts of (..., frequencies, frames).

    A frame of `n_fft` samples starts every `hop_length`, by default a quarter of that. It is
    multiplied by the window, of `win_length` samples in its middle: a Variable, the name of a
    periodic one, or by default ones. With `center`, half a frame of padding is added at both ends.
    `onesided=False` also gives the negative frequencies.
    """
    options = (hop_length, win_length, window, center, pad_mode, normalized, onesided)
    check(rules.stft, x, n_fft, *options, return_complex)
    size = int(n_fft)
    width = int(win_length or size)
    signal = widened(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])
    signal = _centred(signal, size // 2, pad_mode) if center else signal
    frames = Frames(size, int(hop_length or size // 4))(signal)
    if not isinstance(window, Variable):
        window = constant(_sampled(_SHAPES.get(window or "", np.ones), width, True), signal)
    weights = _padded(widened(window), (size - width) // 2, (size - width + 1) // 2)
    if onesided or onesided is None:
        parts = WindowedFourier(size, bool(normalized))(frames, weights)
    else:
        parts = transformed(frames * weights, "ortho" if normalized else None, ("fft", size, -1))
    return Complex(*(narrowed(y, x).reshape(*x.shape[:-1], *y.shape[1:]).mT for y in parts))


def _sampled(shape: _Shape, length: int, periodic: bool) -> NDArray[Any]:
    return shape(length + (periodic and length > 1))[:length]


def _window_rule(length: int, periodic: bool, dtype: str, device: str, grad: bool) -> Spec:
    return rules.window(length, periodic, dtype=dtype, device=device, requires_grad=grad)


def _made(
    name: str, shape: _Shape, length: int, periodic: bool, dtype: Any, device: Device, grad: bool
) -> Variable:
    planned(f"{name}_window", _window_rule, [length, periodic], dtype, device, grad)
    values = _sampled(shape, int(length), bool(periodic))
    return variable(values, dtype, device=device, requires_grad=grad)


def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """A raised cosine. With `periodic=False` it is symmetric, as NumPy's `hanning` is."""
    return _made("hann", np.hanning, window_length, periodic, dtype, device, requires_grad)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """A raised cosine whose ends are at 0.08."""
    return _made("hamming", np.hamming, window_length, periodic, dtype, device, requires_grad)


def blackman_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """A sum of two cosines, with low side lobes."""
    return _made("blackman", np.blackman, window_length, periodic, dtype, device, requires_grad)


def bartlett_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """A triangle."""
    return _made("bartlett", np.bartlett, window_length, periodic, dtype, device, requires_grad)


def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """A window of Bessel's function, which a larger `beta` narrows."""
    shape = functools.partial(np.kaiser, beta=beta)
    return _made("kaiser", shape, window_length, periodic, dtype, device, requires_grad)
