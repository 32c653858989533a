"""Discrete Fourier transforms. Each is linear, so its gradient is another of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from typing_extensions import TypeVar

from typedgrad.backends.array import Array
from typedgrad.backends.fourier import bin_counts
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.creation import zeros_like
from typedgrad.ops.joining import pad
from typedgrad.ops.shape import swapped
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.matrices import or_zeros
from typedgrad.ops.support.windows import constant
from typedgrad.rules import fourier as rules
from typedgrad.rules.spec import Spec

_Real = TypeVar("_Real", default=Variable)
_Imag = TypeVar("_Imag", default=_Real)
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
_Parts: TypeAlias = Sequence[Variable]


class Complex(NamedTuple, Generic[_Real, _Imag]):
    """A complex result. As an input any pair will do, and a lone Variable is real."""

    real: _Real
    imag: _Imag


class _Transform(Op[tuple[Variable, ...]]):
    """Of the rows of matrices, times `scale`. `size` is the length of the whole transform."""

    transform: Callable[..., tuple[Array, ...]]
    rule: Callable[..., tuple[Spec, ...]]

    def __init__(self, size: int, scale: float) -> None:
        self.size, self.scale = size, scale

    def kernel(self, x: Array, *imag: Array) -> tuple[Array, ...]:
        if x.size:
            return self.transform(x, *imag)
        return tuple(x.backend.empty(sizes_of(y), x.dtype) for y in self.rule(x.layout.spec))


class Fourier(_Transform):
    name = "fft"

    def rule(self, real: Spec, *imag: Spec) -> tuple[Spec, ...]:
        return real, real

    def transform(self, real: Array, imag: Array | None = None) -> tuple[Array, ...]:
        return real.backend.fft(real, imag, self.scale)

    def inverse(self, real: Variable, imag: Variable | None = None) -> tuple[Variable, ...]:
        """It is the transform with the two parts exchanged, before and after."""
        return self(zeros_like(real) if imag is None else imag, real)[::-1]

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        return self.inverse(*or_zeros(node, gradients))


class RealFourier(_Transform):
    name = "rfft"

    def rule(self, x: Spec) -> tuple[Spec, ...]:
        return rules.rfft(x)

    def transform(self, x: Array) -> tuple[Array, ...]:
        return x.backend.rfft(x, self.scale)

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        return (self.adjoint(*or_zeros(node, gradients)),)

    def adjoint(self, real: Variable, imag: Variable) -> Variable:
        shares = constant(1 / bin_counts(self.size), real)
        inverse = HermitianFourier(self.size, self.scale)
        return along(inverse, (real * shares, imag * shares), real.shape[-1], -1)[0]


class HermitianFourier(_Transform):
    name = "irfft"

    def rule(self, real: Spec, *imag: Spec) -> tuple[Spec, ...]:
        return (real.with_size(1, self.size),)

    def transform(self, real: Array, imag: Array) -> tuple[Array, ...]:
        return (real.backend.irfft(real, imag, self.size, self.scale),)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        counts = constant(bin_counts(self.size), gy)
        return [g * counts for g in RealFourier(self.size, self.scale)(gy)]


def along(transform: Callable[..., _Parts], parts: _Parts, size: int, axis: int) -> _Parts:
    """Transform one axis, which is first cut or padded to `size`."""
    rank, rows = parts[0].ndim, []
    is_last = axis % rank == rank - 1
    for part in parts:
        x = part if is_last else swapped(part, axis, -1)
        if x.shape[-1] != size:
            x = pad(x, [*[(0, 0)] * (rank - 1), (0, size - x.shape[-1])])
        rows.append(with_shape(x, (math.prod(x.shape[:-1]), size)))
    results = [with_shape(y, (*x.shape[:-1], y.shape[1])) for y in transform(*rows)]
    return results if is_last else [swapped(y, axis, -1) for y in results]


def _step(kind: str, parts: _Parts, n: Any, axis: int, norm: Norm) -> _Parts:
    """The one-dimensional function of this name, unchecked."""
    own = parts[0].shape[axis]
    size = int(n) if n is not None else 2 * (own - 1) if kind == "irfft" else own
    divides = (norm == "forward") != (kind in ("ifft", "irfft"))
    scale = size**-0.5 if norm == "ortho" else 1 / size if divides else 1.0
    if kind == "rfft":
        return along(RealFourier(size, scale), parts, size, axis)
    if kind == "irfft":
        both = parts if len(parts) == 2 else (*parts, zeros_like(parts[0]))
        return along(HermitianFourier(size, scale), both, size // 2 + 1, axis)
    op = Fourier(size, scale)
    return along(op.inverse if kind == "ifft" else op, parts, size, axis)


def transformed(a: Variable | _Parts, norm: Norm, *steps: tuple[str, Any, int]) -> list[Variable]:
    """The parts of `a` after each step: a function's name, its length and its axis."""
    given = [a] if isinstance(a, Variable) else a
    parts: _Parts = [*map(widened, given)]
    for kind, n, axis in steps:
        parts = _step(kind, parts, n, int(axis), norm)
    return [narrowed(y, given[0]) for y in parts]


def _planes(a: Variable | _Parts, s: object, axes: object) -> list[tuple[Any, int]]:
    return rules.planes(*map(translate, (a if isinstance(a, Variable) else a[0], s, axes)))


def fft(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """`sum(a[j] * exp(-2 pi i j k / n))` for each k along an axis, which is cut or padded to `n`.

    `norm` names the direction that divides by `n`. With "ortho" both divide by its root.
    """
    check(rules.fft, a, n, axis, norm)
    return Complex(*transformed(a, norm, ("fft", n, axis)))


def ifft(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """The inverse of `fft`."""
    check(rules.fft, a, n, axis, norm, name="ifft")
    return Complex(*transformed(a, norm, ("ifft", n, axis)))


def rfft(
    a: Variable[F, S, Dev], n: int | None = None, axis: int = -1, norm: Norm = None
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """The first `n // 2 + 1` terms of the `fft` of a real Variable. The others mirror them."""
    check(rules.rfft, a, n, axis, norm)
    return Complex(*transformed(a, norm, ("rfft", n, axis)))


def irfft(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
) -> Variable[F, S, Dev]:
    """The inverse of `rfft`. The result's length `n` is even unless it is given."""
    check(rules.irfft, a, n, axis, norm)
    return transformed(a, norm, ("irfft", n, axis))[0]


def fft2(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """`fft` along two axes, which are cut or padded to the sizes `s`."""
    check(rules.fft2, a, s, axes, norm)
    first, last = _planes(a, s, axes)
    return Complex(*transformed(a, norm, ("fft", *last), ("fft", *first)))


def ifft2(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """The inverse of `fft2`."""
    check(rules.fft2, a, s, axes, norm, name="ifft2")
    first, last = _planes(a, s, axes)
    return Complex(*transformed(a, norm, ("ifft", *last), ("ifft", *first)))


def rfft2(
    a: Variable[F, S, Dev],
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
) -> Complex[Variable[F, S, Dev], Variable[F, S, Dev]]:
    """`rfft` along the second of two axes, and `fft` along the first."""
    check(rules.rfft2, a, s, axes, norm)
    first, last = _planes(a, s, axes)
    return Complex(*transformed(a, norm, ("rfft", *last), ("fft", *first)))


def irfft2(
    a: Variable[F, S, Dev] | tuple[Variable[F, S, Dev], Variable[F, S, Dev]],
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
) -> Variable[F, S, Dev]:
    """The inverse of `rfft2`. The result's second size is even unless `s` gives it."""
    check(rules.irfft2, a, s, axes, norm)
    first, last = _planes(a, s, axes)
    return transformed(a, norm, ("ifft", *first), ("irfft", *last))[0]
