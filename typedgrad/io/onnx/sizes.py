"""Numbers that follow from the inputs' sizes, and finding the formula of one from its samples."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Mod": operator.mod,
    "FloorDiv": operator.floordiv, "Min": min, "Max": max, "Floor": math.floor,
    "Pow": lambda a, b: float(a) ** b if a > 0 else math.nan if a else 0.0 if b > 0 else math.inf,
}  # fmt: skip
_MOST_SOURCES = 8
_LARGEST_DIVISOR = 512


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
        return _OPERATIONS[self.op](*(x.at(leaf) if isinstance(x, Size) else x for x in self.args))

    @property
    def is_float(self) -> bool:
        parts = self.args if self.op in _OPERATIONS and self.op != "Floor" else ()
        return any(x.is_float if isinstance(x, Size) else isinstance(x, float) for x in parts)


Number: TypeAlias = Size | float
Samples: TypeAlias = tuple[Any, ...]  # A number's value in each trace.


def bounded(number: Any, low: Any, high: Any) -> Any:
    """`max(min(number, high), low)`."""
    if any(isinstance(x, Size) for x in (number, low, high)):
        return Size("Max", (Size("Min", (number, high)), low))
    return max(min(number, high), low)


def formula_for(wanted: Samples, sources: Mapping[Samples, Size]) -> Size | None:
    """The simplest formula in the sources that gives these samples. Earlier sources are preferred.

    A formula with more free constants needs more distinct samples, or it would fit anything.
    """
    if wanted in sources:
        return sources[wanted]
    if not all(map(math.isfinite, wanted)):
        return None
    terms = _terms(list(sources.items())[:_MOST_SOURCES])
    terms |= {samples: size for samples, size in sources.items() if samples not in terms}
    if wanted in terms:
        return terms[wanted]
    if all(n == int(n) for n in wanted):
        whole = tuple(map(int, wanted))
        for family, least in ((_scaled, 2), (_shifted, 2), (_affine, 3), (_rounded, 4)):
            for samples, term in terms.items():
                if len(set(samples)) >= least and (found := [*family(term, samples, whole)]):
                    return found[0] if _agree(found, term, samples) else None
    for samples, term in terms.items():
        if len(set(samples)) >= 3 and (power := _power(term, samples, wanted)):
            return power
    return None


def _terms(sources: Sequence[tuple[Samples, Size]]) -> dict[Samples, Size]:
    """The sources, their products, and the sums and differences of two."""
    terms = dict(sources)
    for count in (2, 3, 4):
        for factors in itertools.combinations_with_replacement(sources[: 10 - count], count):
            samples, sizes = zip(*factors, strict=True)
            product = math.prod(sizes[1:], start=sizes[0])
            terms.setdefault(tuple(map(math.prod, zip(*samples, strict=True))), product)
    for (these, a), (those, b) in itertools.permutations(sources, 2):
        terms.setdefault(tuple(map(operator.add, these, those)), a + b)
        terms.setdefault(tuple(map(operator.sub, these, those)), a - b)
    return terms


def _giving(wanted: Samples, term: Size, samples: Samples, *formulas: Size) -> Iterator[Size]:
    pairs = list(zip(samples, wanted, strict=True))
    return (size for size in formulas if all(_given(size, term, n) == y for n, y in pairs))


def _given(size: Number, term: Size, value: int) -> Any:
    """The value of a formula in one term."""
    if not isinstance(size, Size) or size is term:
        return value if size is term else size
    return _OPERATIONS[size.op](*(_given(arg, term, value) for arg in size.args))


def _agree(formulas: Sequence[Size], term: Size, samples: Samples) -> bool:
    """Whether formulas that fit the samples are also equal elsewhere."""
    step = math.gcd(*samples) or 1
    others = range(step, 4 * max(samples) + 1, step * (1 + max(samples) // step // 256))
    return all(len({_given(size, term, n) for size in formulas}) == 1 for n in others)


def _scaled(term: Size, samples: Samples, wanted: Samples) -> Iterator[Size]:
    n, y = max(zip(samples, wanted, strict=True), key=lambda pair: abs(pair[0]))
    ratio = Fraction(y, n)
    if all(y == n * ratio for n, y in zip(samples, wanted, strict=True)):
        yield term * ratio.numerator // ratio.denominator


def _shifted(term: Size, samples: Samples, wanted: Samples) -> Iterator[Size]:
    return _giving(wanted, term, samples, term + (wanted[0] - samples[0]))


def _affine(term: Size, samples: Samples, wanted: Samples) -> Iterator[Size]:
    (n0, y0), *_, (n1, y1) = sorted(zip(samples, wanted, strict=True))
    slope = (y1 - y0) // (n1 - n0)
    return _giving(wanted, term, samples, term * slope + (y0 - n0 * slope))


def _rounded(term: Size, samples: Samples, wanted: Samples) -> Iterator[Size]:
    """Quotients, remainders, multiples and limits. The usual ones hide the others."""
    top, bottom = max(wanted), min(wanted)
    usual = [Size("Min", (term, top)), Size("Max", (term, bottom))]
    usual.append(Size("Max", (term - (max(samples) - top), bottom)))
    rare: list[Size] = []
    for k in range(2, min(max(samples), _LARGEST_DIVISOR) + 2):
        quotients = (term // k, (term + (k - 1)) // k)
        usual += [*quotients, *(quotient * k for quotient in quotients)]
        usual += [Size("Mod", (term, k)), Size("Mod", (0 - term, k))]
        if k <= 16:
            first = wanted[0] * k - samples[0]
            rare += [(term + shift) // k for shift in range(first, first + k)]
            rare += [term * times // k for times in range(2, 2 * k) if math.gcd(times, k) == 1]
    yield from [*_giving(wanted, term, samples, *usual)] or _giving(wanted, term, samples, *rare)


def _power(term: Size, samples: Samples, wanted: Samples) -> Size | None:
    """`(slope * term + shift) ** exponent` or its negative, as `1 / sqrt(n)` or `1 / (n - 1)`."""
    sign = math.copysign(1, wanted[0])
    for exponent in (1.0, -1.0, 0.5, -0.5) if all(y * sign > 0 for y in wanted) else (1.0,):
        points = sorted(
            (n, (y * sign) ** (1 / exponent)) for n, y in zip(samples, wanted, strict=True)
        )
        (n0, y0), (n1, y1) = points[0], points[-1]
        slope = (y1 - y0) / (n1 - n0)
        shift = y0 - n0 * slope if abs(y0 - n0 * slope) > 1e-11 * abs(y0) else 0
        if all(math.isclose(n * slope + shift, y, rel_tol=1e-11) for n, y in points):
            line = Size("Mul", (term, slope)) + shift
            return (line if exponent == 1 else Size("Pow", (line, exponent))) * sign
    return None
