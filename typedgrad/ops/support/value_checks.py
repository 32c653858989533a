"""Checks of values, which no rule can make. A device waits for each; a dry run skips them."""

import math
from collections.abc import Callable

from typedgrad.backends.array import Array
from typedgrad.context import effect
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import OptionError


def check_extremes(x: Variable, check: Callable[[float], None]) -> None:
    """Call `check` on the least and the greatest value of `x`, or on a NaN in it."""
    if x.size:
        _check_extremes(x.raw, check)


@effect
def _check_extremes(x: Array, check: Callable[[float], None]) -> None:
    backend, axes = x.backend, tuple(range(len(x.shape)))
    for extreme in (backend.reduce("min", x, axes), backend.reduce("max", x, axes)):
        check(backend.download(extreme).item())


def need_between(x: Variable, low: float, high: float, name: str, subject: str) -> None:
    """Raise unless all of `x` is finite, and lies from `low` to `high`."""

    def check(value: float) -> None:
        if not low <= value <= high or math.isinf(value):
            wanted = f"between {low} and {high}" if high < math.inf else f"of {low} or more"
            raise OptionError(f"needs {name} {wanted}, but one is {value:g}", subject)

    check_extremes(x, check)
