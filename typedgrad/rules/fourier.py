"""Rules of `tg.fft`. A complex input is a pair, and a lone Variable is a real one."""

from collections.abc import Sequence

from typedgrad.rules.errors import DTypeError, OptionError, ShapeError
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic, best_known, differ, less
from typedgrad.rules.spec import (
    FLOAT,
    Spec,
    common_device,
    common_dtype,
    find_axes,
    find_axis,
    need_choice,
    need_dtype,
    need_min_rank,
    need_whole,
)

_NORMS = (None, "backward", "ortho", "forward")


def _whole(x: Spec | Sequence[Spec]) -> Spec:
    """What both parts of a complex value are like."""
    if not isinstance(x, Spec):
        if len(x) != 2:
            raise DTypeError(
                f"takes a Variable or a (real, imaginary) pair, but got {len(x)} items"
            )
        real, imag = x
        device, dtype = common_device(real, imag), common_dtype(real, imag)
        if real.rank != imag.rank or any(map(differ, real.shape, imag.shape)):
            raise ShapeError(f"needs real and imaginary parts of one shape, not {real} and {imag}")
        x = Spec(dtype, tuple(map(best_known, real.shape, imag.shape)), device)
    need_dtype(x, FLOAT)
    return x


def real_input(x: Spec) -> Spec:
    if not isinstance(x, Spec) and isinstance(x, tuple):
        raise DTypeError("takes a real Variable, but got a pair; use fft or fft2 for a complex one")
    return _whole(x)


def _along(x: Spec, n: Size | None, axis: int, norm: str | None, is_half: bool = False) -> Spec:
    """`x` with the length of the transform on its axis."""
    axis = find_axis(x, axis)
    if not isinstance(norm, Symbolic):
        need_choice("norm", norm, _NORMS)
    if n is not None:
        need_whole("a length", n, None)
        size = n
    else:
        size = 2 * (x.shape[axis] - 1) if is_half else x.shape[axis]
    if less(size, 1):
        cause = f"axis {axis} of {x} gives it" if n is None else "was asked for"
        raise ShapeError(f"needs a length of at least 1, but {cause} {size}")
    return x.with_size(axis, size)


def planes(x: Spec, s: Sequence[Size] | None, axes: Sequence[int]) -> list[tuple[Size | None, int]]:
    """The length and the axis of each of the two transforms. As in NumPy, -1 keeps a length."""
    sizes = (None, None) if s is None else (UNKNOWN, UNKNOWN) if isinstance(s, Symbolic) else s
    for name, value in (("s", sizes), ("axes", axes)):
        if not isinstance(value, Sequence) or len(value) != 2:
            raise OptionError(f"takes two numbers as {name}, but got {name}={value}")
    need_min_rank(x, 2)
    found = zip(sizes, find_axes(x, axes, "axes"), strict=True)
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in found]


@rule_for("fft", "ifft")
def fft(
    a: Spec | Sequence[Spec], n: Size | None = None, axis: int = -1, norm: str | None = None
) -> tuple[Spec, Spec]:
    part = _along(_whole(a), n, axis, norm)
    return part, part


@rule
def rfft(
    a: Spec, n: Size | None = None, axis: int = -1, norm: str | None = None
) -> tuple[Spec, Spec]:
    whole = _along(real_input(a), n, axis, norm)
    part = whole.with_size(axis % a.rank, whole.shape[axis] // 2 + 1)
    return part, part


@rule
def irfft(
    a: Spec | Sequence[Spec], n: Size | None = None, axis: int = -1, norm: str | None = None
) -> Spec:
    return _along(_whole(a), n, axis, norm, is_half=True)


@rule_for("fft2", "ifft2")
def fft2(
    a: Spec | Sequence[Spec],
    s: Sequence[Size] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> tuple[Spec, Spec]:
    first, last = planes(_whole(a), s, axes)
    return fft(fft(a, *last, norm), *first, norm)


@rule
def rfft2(
    a: Spec,
    s: Sequence[Size] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> tuple[Spec, Spec]:
    first, last = planes(real_input(a), s, axes)
    return fft(rfft(a, *last, norm), *first, norm)


@rule
def irfft2(
    a: Spec | Sequence[Spec],
    s: Sequence[Size] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> Spec:
    first, last = planes(_whole(a), s, axes)
    return irfft(fft(a, *first, norm), *last, norm)
