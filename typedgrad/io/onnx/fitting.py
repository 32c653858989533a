"""Finds the formula of a number from the values that it had in the traces."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from typedgrad.io.onnx.sizes import Size

Samples: TypeAlias = tuple[Any, ...]  # A number's value in each trace.
_Terms: TypeAlias = dict[Samples, Size]
_Family: TypeAlias = Callable[[Samples, Samples], Iterable[Size]]

_N = Size("Term", ())  # A family's formulas are in this one unknown.
_MOST_SOURCES = 8
_MOST_RIVALS = 24
_COMPARED = 2048  # Rival formulas are compared up to here.


class Doubt(Exception):
    """Several formulas fit. The arguments are their term, and a value at which they part."""


def formula_for(
    wanted: Samples, sources: _Terms, limits: Sequence[str] = ("Min", "Max")
) -> Size | None:
    """The simplest formula in the sources that gives these samples. Earlier sources are preferred.

    A formula with more free constants needs more distinct samples, or it would fit anything.
    """
    if wanted in sources:
        return sources[wanted]
    if not all(map(math.isfinite, wanted)) or len(set(wanted)) < 2:
        return None
    nearest = list(sources.items())[:_MOST_SOURCES]
    terms = _terms(nearest)
    terms |= {samples: size for samples, size in sources.items() if samples not in terms}
    if wanted in terms:
        return terms[wanted]
    whole = tuple(map(int, wanted))
    counts, floats = (_deciding(wanted, some) for some in (terms, _ratios(nearest)))
    integers = counts if whole == wanted else {}
    smooth = _first(wanted, counts | floats, (_proportional, 2), (_power, 3), (_logarithm, 4))
    if smooth is not None and isinstance(wanted[0], int):  # It may be a hair below the integer.
        smooth = Size("Floor", (smooth + 1e-7,))
    return (
        _first(whole, integers, (_scaled, 2), (_shifted, 2), (_affine, 3), (_divided, 4))
        or smooth
        or _limited(wanted, sources, limits)
        or _first(whole, integers, (_rounded, 4), (_stepped, 5))
    )


def is_close(a: float, b: float) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return math.isclose(a, b, rel_tol=1e-9) or (math.isnan(a) and math.isnan(b))


def _terms(sources: Sequence[tuple[Samples, Size]]) -> _Terms:
    """The sources, their products, and the sums, differences, extremes and quotients of two."""
    terms = dict(sources)
    for count in (2, 3, 4):
        for factors in itertools.combinations_with_replacement(sources[: 10 - count], count):
            samples, sizes = zip(*factors, strict=True)
            product = math.prod(sizes[1:], start=sizes[0])
            terms.setdefault(tuple(map(math.prod, zip(*samples, strict=True))), product)
    for name, op in (("Add", operator.add), ("Sub", operator.sub), ("Min", min), ("Max", max)):
        for (these, a), (those, b) in itertools.permutations(sources, 2):
            terms.setdefault(tuple(map(op, these, those)), Size(name, (a, b)))
    for (these, a), (those, b) in itertools.permutations(sources, 2):
        if all(those) and len(set(quotients := tuple(map(operator.floordiv, these, those)))) > 3:
            terms.setdefault(quotients, a // b)
    for (samples, a), step in itertools.product(sources, (-1, 1)):  # Counts of pairs.
        terms.setdefault(tuple(n * (n + step) for n in samples), a * (a + step))
    return terms


def _ratios(sources: Sequence[tuple[Samples, Size]]) -> _Terms:
    return {
        tuple(map(operator.truediv, these, those)): Size("Div", (a, b))
        for (these, a), (those, b) in reversed([*itertools.permutations(sources, 2)])
        if all(those)
    }


def _deciding(wanted: Samples, terms: _Terms) -> _Terms:
    """Those of which the wanted number can be a function."""
    return {
        samples: term
        for samples, term in terms.items()
        if len(set(samples)) == len(set(zip(samples, wanted, strict=True)))
    }


def _first(wanted: Samples, terms: _Terms, *families: tuple[_Family, int]) -> Size | None:
    """Each family comes with the count of distinct samples that it needs."""
    for (family, least), (samples, term) in itertools.product(families, terms.items()):
        if len(set(samples)) >= least and (found := _fitting(family, samples, wanted)):
            if len(found) > 1:
                step = math.gcd(*map(int, samples)) or 1
                for n in range(step, _COMPARED * step, step):
                    if not all(is_close(_at(size, n), _at(found[0], n)) for size in found[1:]):
                        raise Doubt(term, n)
            formula: Size = _in(found[0], term)
            return formula
    return None


def _fitting(family: _Family, samples: Samples, wanted: Samples) -> list[Size]:
    pairs = sorted(set(zip(samples, wanted, strict=True)), reverse=True)
    formulas = dict.fromkeys(family(*zip(*pairs, strict=True)))  # The largest sample is first.
    fitting = (size for size in formulas if all(is_close(_at(size, n), y) for n, y in pairs))
    return [*itertools.islice(fitting, _MOST_RIVALS)]


def _at(size: Size, n: float) -> Any:
    return size.at(lambda _: n)


def _in(size: Any, term: Size) -> Any:
    if not isinstance(size, Size) or size is _N:
        return term if size is _N else size
    return Size(size.op, tuple(_in(arg, term) for arg in size.args))


def _limited(wanted: Samples, sources: _Terms, limits: Sequence[str]) -> Size | None:
    """The minimum or maximum of a formula and a limit. The other samples give the formula."""
    leaves = {size: samples for samples, size in sources.items()}
    for op in limits:
        limit = max(wanted) if op == "Min" else min(wanted)
        is_off = [y != limit for y in wanted]
        some: _Terms = {}
        for samples, size in sources.items():
            if size.op == "Dim":
                some.setdefault(tuple(itertools.compress(samples, is_off)), size)
        others = ["Max"] if op == "Min" and "Max" in limits else []
        if inner := formula_for(tuple(itertools.compress(wanted, is_off)), some, others):
            found = Size(op, (inner, limit))
            columns = ({size: row[n] for size, row in leaves.items()} for n in range(len(wanted)))
            if all(map(is_close, (found.at(one.__getitem__) for one in columns), wanted)):
                return found
    return None


def _scaled(samples: Samples, wanted: Samples) -> Iterator[Size]:
    ratio = Fraction(wanted[0], samples[0] or 1)
    if all(y == n * ratio for n, y in zip(samples, wanted, strict=True)):
        yield _N * ratio.numerator // ratio.denominator


def _shifted(samples: Samples, wanted: Samples) -> Iterator[Size]:
    yield _N + (wanted[0] - samples[0])


def _affine(samples: Samples, wanted: Samples) -> Iterator[Size]:
    slope = (wanted[0] - wanted[-1]) // (samples[0] - samples[-1])
    yield _N * slope + (wanted[0] - samples[0] * slope)


def _divided(samples: Samples, wanted: Samples) -> Iterator[Size]:
    """Quotients, multiples and remainders, rounded down or up."""
    pairs = list(zip(samples, wanted, strict=True))
    for sign in (1, -1):
        if (k := math.gcd(*(sign * n - y for n, y in pairs))) > 1:
            yield Size("Mod", (_N * sign, k))
    if (k := math.gcd(*map(sum, pairs))) > 1:
        yield k - Size("Mod", (_N, k))
    for times, offset in itertools.product(dict.fromkeys((1, math.gcd(*wanted))), (0, 1)):
        low, high = _slopes(samples, tuple(y // times for y in wanted), offset)
        if high > 0 and low <= high:
            least = max(int(1 / high), 2)
            for k in range(least, min(int(1 / low) if low > 0 else _COMPARED, least + 16) + 2):
                yield (_N + (k - 1) * offset) // k * times


def _stepped(samples: Samples, wanted: Samples) -> Iterator[Size]:
    """A whole square root, the next power of 2, or how often the size goes into a number."""
    if samples[-1] > 0:
        yield Size("Floor", (Size("Pow", (_N, 0.5)) + 1e-7,))
        bits = Size("Ceil", (Size("Log", (_N - 0.25,)) * (1 / math.log(2)),))
        power = Size("Round", (Size("Pow", (2.0, bits)),))
        yield from (bits, power, power * 2)
        least = max(map(operator.mul, samples, wanted))
        yield from (total // _N for total in range(least, least + min(samples[-1], 16)))


def _slopes(samples: Samples, wanted: Samples, offset: float) -> tuple[float, float]:
    """The range of the slopes with which `floor(slope * n + offset)` might give the samples."""
    pairs = [(n, y - offset) for n, y in zip(samples, wanted, strict=True) if n > 0]
    if len(pairs) < 2:
        return 1, 0
    return max(y / n for n, y in pairs) - 1e-12, min((y + 1) / n for n, y in pairs) + 1e-12


def _rounded(samples: Samples, wanted: Samples) -> Iterator[Size]:
    """A share of a size, in integers or as floats round it: `int(170 * 0.7)` is 118."""
    if wanted[0] <= wanted[-1] or any(map(operator.lt, wanted, wanted[1:])):
        return
    for k in range(2, 17):
        first = wanted[0] * k - samples[0]
        yield from ((_N + shift) // k for shift in range(first, first + k) if abs(shift) <= 16 * k)
    for offset, rounding in ((0, "Floor"), (0.5, "Round"), (1, "Ceil")):
        low, high = _slopes(samples, wanted, offset)
        for k in (*range(2, 17), 100, 1000) if 0 < low <= high < 16 else ():
            for times in range(math.ceil(low * k), int(high * k) + 1)[:4]:
                yield (_N * times + int(offset * k - (offset == 1))) // k
                for share in (times / k, 1 - (k - times) / k):
                    yield Size(rounding, (_N * share,))
            for times in range(math.ceil(k / high), int(k / low) + 1)[:4]:
                yield Size(rounding, (Size("Div", (_N, times / k)),))


def _line(samples: Samples, values: Sequence[float]) -> Size:
    slope = (values[0] - values[-1]) / (samples[0] - samples[-1])
    shift = values[-1] - samples[-1] * slope
    # Constants such as 1 and 0.5 must be exact, or a difference of 0 is missed.
    slope, shift = (float(f"{number:.12g}") for number in (slope, shift))
    return Size("Mul", (_N, slope)) + (shift if abs(shift) > 1e-11 * abs(values[-1]) else 0)


def _proportional(samples: Samples, wanted: Samples) -> Iterator[Size]:
    yield Size("Mul", (_N, wanted[0] / (samples[0] or 1)))


def _power(samples: Samples, wanted: Samples) -> Iterator[Size]:
    """`(slope * n + shift) ** exponent` or its negative, as `1 / sqrt(n)` or `1 / (n - 1)`."""
    yield _line(samples, wanted)
    sign = math.copysign(1, wanted[0])
    for exponent in (-1.0, 0.5, -0.5) if all(1e-99 < y * sign < 1e99 for y in wanted) else ():
        line = _line(samples, [(y * sign) ** (1 / exponent) for y in wanted])
        yield Size("Pow", (line, exponent)) * sign
    if 0 < 1.01 * samples[-1] < samples[0] and wanted[0] * wanted[-1] > 0:
        exponent = math.log(wanted[0] / wanted[-1], samples[0] / samples[-1])
        if abs(exponent) < 8:
            yield Size("Pow", (_N, exponent)) * (wanted[0] / samples[0] ** exponent)


def _logarithm(samples: Samples, wanted: Samples) -> Iterator[Size]:
    for shift in (0, 1) if samples[-1] > 0 and samples[0] > 1.01 * samples[-1] else ():
        line = _line(tuple(math.log(n + shift) for n in samples), wanted)
        yield _in(line, Size("Log", (_N + shift,)))
