"""Checks of values, which no rule can make. A device waits for each; a dry run skips them."""

import math
import sys
from collections.abc import Callable

from typedgrad.backends.array import Array
from typedgrad.backends.devices import own_backend
from typedgrad.context import effect
from typedgrad.core.splits import Split, splits
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import OptionError


class RangeCheck(Split):
    """A check in a replay. If it fails, the step is called after all, and raises."""

    def __init__(self, launch: Callable[[], None]) -> None:
        self._launch = launch

    def launch(self) -> None:
        self._launch()

    @classmethod
    def of(cls, x: Array, low: float, high: float, ignored: int | None = None) -> Split | None:
        launch = own_backend(x.layout.device).range_check(x, low, high, ignored)
        return None if launch is None else cls(launch)


def check_extremes(
    x: Variable, check: Callable[[float], None], fine: tuple[float, float] | None = None
) -> None:
    """Call `check` on the least and the greatest value of `x`, or on a NaN in it.

    A replay need not call it while all values lie in the range that is `fine`.
    """
    if x.size:
        _check_extremes(x.raw, check, fine)


@effect
def _check_extremes(x: Array, check: Callable[[float], None], fine: object) -> None:
    backend, axes = x.backend, tuple(range(len(x.shape)))
    for extreme in (backend.reduce("min", x, axes), backend.reduce("max", x, axes)):
        check(backend.download(extreme).item())


@splits(_check_extremes)
def _split_check(x: Array, check: object, fine: tuple[float, float] | None) -> Split | None:
    return fine and RangeCheck.of(x, *fine)


def need_between(x: Variable, low: float, high: float, name: str, subject: str) -> None:
    """Raise unless all of `x` is finite, and lies from `low` to `high`."""

    def check(value: float) -> None:
        if not low <= value <= high or math.isinf(value):
            wanted = f"between {low} and {high}" if high < math.inf else f"of {low} or more"
            raise OptionError(f"needs {name} {wanted}, but one is {value:g}", subject)

    check_extremes(x, check, (low, min(high, sys.float_info.max)))
