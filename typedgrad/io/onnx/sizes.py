"""Numbers that follow from the inputs' sizes."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Mod": operator.mod,
    "FloorDiv": operator.floordiv, "Min": min, "Max": max,
    "Floor": math.floor, "Round": round, "Ceil": math.ceil,
    "Div": lambda a, b: a / b if b else math.inf,
    "Log": lambda a: math.log(a) if a > 0 else -math.inf,
    "Pow": lambda a, b: float(a) ** b if a > 0 else math.nan if a else 0.0 if b > 0 else math.inf,
}  # fmt: skip
ROUNDINGS = ("Floor", "Round", "Ceil")


@dataclasses.dataclass(frozen=True)
class Size:
    """A formula. Its leaves are numbers, `Size("Dim", (value, axis))`, and "Unknown" ones."""

    op: str
    args: tuple[Any, ...]

    def __add__(self, other: Number) -> Size:
        return self if other == 0 else Size("Add", (self, other))

    def __sub__(self, other: Number) -> Size:
        return self if other == 0 else Size("Sub", (self, other))

    def __rsub__(self, other: float) -> Size:
        return Size("Sub", (other, self))

    def __mul__(self, other: Number) -> Size:
        return self if other == 1 else Size("Mul", (self, other))

    def __floordiv__(self, other: Number) -> Size:
        return self if other == 1 else Size("FloorDiv", (self, other))

    def __rfloordiv__(self, other: float) -> Size:
        return Size("FloorDiv", (other, self))

    __radd__, __rmul__ = __add__, __mul__

    def leaves(self) -> Iterator[Size]:
        if self.op not in _OPERATIONS:
            yield self
        else:
            yield from (leaf for arg in self.args if isinstance(arg, Size) for leaf in arg.leaves())

    def at(self, leaf: Callable[[Size], float]) -> Any:
        """Its value, given that of each leaf."""
        if self.op not in _OPERATIONS:
            return leaf(self)
        args = [x.at(leaf) if isinstance(x, Size) else x for x in self.args]
        try:
            return _OPERATIONS[self.op](*args)
        except (ArithmeticError, ValueError):
            return math.nan

    @property
    def is_smooth(self) -> bool:
        """Whether it has no steps and no corners, so that a few samples say much about it."""
        parts = [x for x in self.args if isinstance(x, Size)]
        is_own = self.op not in (*ROUNDINGS, "FloorDiv", "Mod", "Min", "Max")
        return is_own and all(x.is_smooth for x in parts)

    @property
    def is_float(self) -> bool:
        if self.op in ("Div", "Log"):
            return True
        parts = self.args if self.op in _OPERATIONS and self.op not in ROUNDINGS else ()
        return any(x.is_float if isinstance(x, Size) else isinstance(x, float) for x in parts)


Number: TypeAlias = Size | float


def bounded(number: Any, low: Any, high: Any) -> Any:
    """`max(min(number, high), low)`."""
    if any(isinstance(x, Size) for x in (number, low, high)):
        return Size("Max", (Size("Min", (number, high)), low))
    return max(min(number, high), low)
