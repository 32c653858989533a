"""Which values of a range a float dtype can hold, so that rounding takes no draw outside it."""

from typing import Any, NamedTuple

import numpy as np

from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import OptionError


class HeldRange(NamedTuple):
    least: float
    greatest: float
    # The distances from those two to the dtype's next value outside the range.
    gap_below: float
    gap_above: float


def largest(dtype: str) -> float:
    kind: Any = NUMPY_TYPES[dtype]
    return float(np.nextafter(kind(np.inf), kind(0)))  # `np.finfo` may not know bf16.


def held_range(
    low: float, high: float, dtype: str, subject: str, closed: bool = False
) -> HeldRange:
    """The ends of the values of `dtype` in [low, high), or if `closed` in [low, high]."""
    kind: Any = NUMPY_TYPES[dtype]
    shown = f"from {low} to {high} in {dtype}"
    if max(abs(low), abs(high)) > largest(dtype):
        raise OptionError(f"cannot draw {shown}, which ends at {largest(dtype):.6g}", subject)

    def beside(value: float, direction: int) -> float:
        with np.errstate(over="ignore", under="ignore"):
            found = float(np.nextafter(kind(value), kind(direction * np.inf)))
        return found if np.isfinite(found) else value

    least, greatest = float(kind(low)), float(kind(high))
    if low != high:
        least = beside(least, 1) if least < low else least
        # `high` as it is rounded goes too, since `x < high` compares with that.
        if greatest > high or (not closed and (greatest > least or greatest == high)):
            greatest = beside(greatest, -1)
    if least > greatest:
        raise OptionError(f"finds no value {shown}; use a wider range or dtype", subject)
    return HeldRange(least, greatest, least - beside(least, -1), beside(greatest, 1) - greatest)


def need_exact_integers(low: int, high: int, dtype: str, subject: str) -> None:
    """A float dtype must hold every integer from `low` up to, but without, `high`."""
    limit = int(2 / DTYPES[dtype].epsilon)
    if max(-low, high - 1) > limit:
        raise OptionError(
            f"draws integers from {low} to {high - 1}, but {dtype} holds them all only up to "
            f"{limit}; use an integer dtype",
            subject,
        )
