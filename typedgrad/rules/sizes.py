"""The size algebra: numbers, polynomials in names with floor division, and the unknown size.

Rules do ordinary arithmetic on sizes. They compare them through `differ`, `less` and
`indivisible`, which answer True only when they are sure.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, NoReturn, TypeAlias

from typedgrad.rules.errors import Undecided


class Symbolic:
    """A value that is not a known number. Branching on one raises `Undecided`."""

    __slots__ = ()

    def __add__(self, other: Size) -> Size:
        return _add(self, other)

    __radd__ = __add__

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __sub__(self, other: Size) -> Size:
        return _add(self, -other)

    def __rsub__(self, other: Size) -> Size:
        return _add(-self, other)

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def _undecided(self, *others: object) -> NoReturn:
        raise Undecided

    __bool__ = __index__ = __float__ = __iter__ = __len__ = _undecided
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = _undecided


class Unknown(Symbolic):
    """A value about which nothing is known. It fits everything."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "?"


UNKNOWN = Unknown()
UNKNOWN_FLOAT = Unknown()  # A Python float of unknown value, which an integer dtype cannot take.

Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]


class Label(str):
    """A jaxtyping name. It may stand for any number or expression, but not for another name."""

    __slots__ = ()


class Free(str):
    """The name of a size that a checker made up. It may equal any number or any other name."""

    __slots__ = ()


class Quotient(NamedTuple):
    """A floor division that does not simplify."""

    numerator: Size
    denominator: Size

    def __str__(self) -> str:
        above, below = (str(part) for part in self)
        if isinstance(self.numerator, Polynomial) and len(self.numerator.terms) > 1:
            above = f"({above})"
        return f"{above} // ({below})" if " " in below else f"{above} // {below}"


_Monomial: TypeAlias = tuple[str | Quotient, ...]
_Terms: TypeAlias = Mapping[_Monomial, int]


class Polynomial(Symbolic):
    """A sum of products of names and quotients. Its text is its normal form, and parses back."""

    __slots__ = ("terms", "text")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self.text = _spell(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


@functools.lru_cache(maxsize=1024, typed=True)
def named(name: str) -> Polynomial:
    return Polynomial({(name,): 1})


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def names_in(size: Size) -> set[str]:
    return {factor for factor in _factors(size) if isinstance(factor, str)}


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with names replaced by their values. A name that has none becomes unknown."""
    if not isinstance(size, Polynomial):
        return size
    total: Size = 0
    for monomial, coefficient in size.terms.items():
        term: Size = coefficient
        for factor in monomial:
            if isinstance(factor, str):
                term = term * values.get(factor, UNKNOWN)
            else:
                above, below = (substitute(part, values) for part in factor)
                term = term * (UNKNOWN if below == 0 else above // below)
        total = total + term
    return total


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes cannot be equal. Two bare names differ; `2 * (H // 2)` and `H` do not."""
    if a == b or isinstance(a, Unknown) or isinstance(b, Unknown):
        return False
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    mine, theirs = names_in(a), names_in(b)
    names = mine | theirs
    if any(isinstance(name, Free) for name in names):
        return _keeps_its_sign(gap, may_be_zero=mine ^ theirs)
    if mine != theirs and any(isinstance(name, Label) for name in names):
        return all(isinstance(name, Label) for name in names) and {str(a), str(b)} == names
    return all(substitute(gap, probe) not in (0, UNKNOWN) for probe in _probes(gap))


def less(a: Size, b: Size) -> bool:
    """Whether `a` is surely smaller than `b`."""
    if isinstance(a, int) and isinstance(b, int):
        return a < b
    gap = a - b
    return isinstance(gap, int) and gap < 0


def indivisible(size: Size, divisor: Size) -> bool:
    """Whether `size` is surely no multiple of `divisor`."""
    return (
        isinstance(size, int) and isinstance(divisor, int) and (not divisor or size % divisor > 0)
    )


def smaller(a: Size, b: Size) -> Size:
    gap = a - b
    return (a if gap <= 0 else b) if isinstance(gap, int) else UNKNOWN


def larger(a: Size, b: Size) -> Size:
    gap = a - b
    return (b if gap <= 0 else a) if isinstance(gap, int) else UNKNOWN


def best_known(a: Size, b: Size) -> Size:
    """Of two sizes that fit each other, the one that says more."""
    return b if isinstance(a, Unknown) or isinstance(b, int) else a


def show_shape(shape: Iterable[object]) -> str:
    sizes = [str(size) for size in shape]
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


_OPERATORS: dict[type[ast.operator], Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_size(text: str) -> Size:
    """Read arithmetic on names, such as "H // 2". Anything else is a ValueError."""

    def read(node: ast.expr) -> Size:
        if isinstance(node, ast.Name):
            return named(node.id)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -read(node.operand)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](read(node.left), read(node.right))
        raise SyntaxError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError):
        raise ValueError(
            f'{text!r} is not a size; write names and whole numbers with + - * //, as in "H // 2"'
        ) from None


def _terms(size: Size) -> _Terms:
    if isinstance(size, Polynomial):
        return size.terms
    return {(): operator.index(size)} if size else {}


def _from_terms(terms: Iterable[tuple[_Monomial, int]]) -> Size:
    summed: dict[_Monomial, int] = {}
    for monomial, coefficient in terms:
        summed[monomial] = summed.get(monomial, 0) + coefficient
    summed = {monomial: coefficient for monomial, coefficient in summed.items() if coefficient}
    return Polynomial(summed) if any(summed) else summed.get((), 0)


def _add(a: Size, b: Size) -> Size:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return UNKNOWN
    if isinstance(a, Polynomial) and b == 0:
        return a
    return _from_terms([*_terms(a).items(), *_terms(b).items()])


def _multiply(a: Size, b: Size) -> Size:
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return UNKNOWN
    if isinstance(a, Polynomial) and b == 1:
        return a
    pairs = itertools.product(_terms(a).items(), _terms(b).items())
    return _from_terms((tuple(sorted(m + n, key=str)), c * d) for (m, c), (n, d) in pairs)


def _divide(above: Size, below: Size) -> Size:
    if isinstance(above, Unknown) or isinstance(below, Unknown):
        return UNKNOWN
    if below == 0:
        raise ZeroDivisionError
    if isinstance(below, int):
        return _divide_by_number(above, below) if below > 0 else _divide(-above, -below)
    exact = _divide_exactly(above, below)
    return Polynomial({(Quotient(above, below),): 1}) if exact is None else exact


def _divide_by_number(above: Size, below: int) -> Size:
    terms = _terms(above)
    whole = _from_terms((m, c // below) for m, c in terms.items() if not m or c % below == 0)
    rest = above - whole * below
    if isinstance(rest, int):
        return whole
    for monomial, coefficient in _terms(rest).items():
        inner = monomial[0] if len(monomial) == 1 and coefficient == 1 else None
        if isinstance(inner, Quotient) and isinstance(inner.denominator, int):
            # (x // a + c) // b is (x + a * c) // (a * b), which keeps deep stacks of strides flat.
            others = rest - Polynomial({monomial: 1})
            merged = inner.numerator + others * inner.denominator
            return whole + merged // (inner.denominator * below)
    common = math.gcd(below, *(c for m, c in _terms(rest).items() if m))
    rest = _from_terms((m, c // common) for m, c in _terms(rest).items())
    return whole + Polynomial({(Quotient(rest, below // common),): 1})


def _divide_exactly(above: Size, below: Size) -> Size | None:
    """Long division of polynomials; None if it leaves a remainder."""

    def leading(size: Size) -> tuple[_Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), [*map(str, term[0])]))

    divisor, scale = leading(below)
    quotient: Size = 0
    while above != 0:
        monomial, coefficient = leading(above)
        factors = list(monomial)
        for factor in divisor:
            if factor not in factors:
                return None
            factors.remove(factor)
        if coefficient % scale:
            return None
        step = _from_terms([(tuple(factors), coefficient // scale)])
        quotient, above = quotient + step, above - step * below
    return quotient


def _factors(size: Size) -> Iterator[str | Quotient]:
    for monomial in size.terms if isinstance(size, Polynomial) else ():
        for factor in monomial:
            yield factor
            if isinstance(factor, Quotient):
                for part in factor:
                    yield from _factors(part)


def _probes(size: Size) -> Iterator[dict[str, int]]:
    """Values for the names at which the floor divisions in `size` may come out even.

    Each value is a multiple of every constant divisor and of the values before it, and otherwise
    unrelated to them. Small offsets then stand for odd sizes.
    """
    names = sorted(names_in(size))
    divisors = [factor.denominator for factor in _factors(size) if isinstance(factor, Quotient)]
    period = math.prod({abs(c) for divisor in divisors for c in _terms(divisor).values()})
    values = [period * 1_000_003]
    for _ in names[1:]:
        values.append(values[-1] ** 2 * 1_000_033)
    dividing = sorted({name for divisor in divisors for name in names_in(divisor)})
    divided = [name for name in names if name not in dividing]
    for order in itertools.islice(itertools.permutations(dividing), 24):
        for offset in range(min(period, 64)):
            shifted = [value + offset * (i >= len(order)) for i, value in enumerate(values)]
            yield dict(zip([*order, *divided], shifted, strict=True))


def _keeps_its_sign(gap: Size, may_be_zero: set[str]) -> bool:
    """Whether `gap` stays on one side of 0, with each of its names small or large."""
    names = sorted(names_in(gap))
    if len(names) > 4:
        return False
    ranges = [(0,) * (name in may_be_zero) + (1, 2, 720_720_000) for name in names]
    signs = set()
    for values in itertools.product(*ranges):
        value = substitute(gap, dict(zip(names, values, strict=True)))
        if isinstance(value, int):  # Otherwise it divides by 0.
            signs.add((value > 0) - (value < 0))
            if 0 in signs or len(signs) > 1:
                return False
    return True


def _spell(terms: _Terms) -> str:
    spelled = []
    for monomial, coefficient in terms.items():
        bare = coefficient == 1 and len(monomial) == 1
        factors = [str(f) if bare or isinstance(f, str) else f"({f})" for f in monomial]
        if abs(coefficient) != 1 or not monomial:
            factors.insert(0, str(abs(coefficient)))
        spelled.append((not monomial, coefficient < 0, -len(monomial), " * ".join(factors)))
    text = "".join(f" {'-' if minus else '+'} {term}" for _, minus, _, term in sorted(spelled))
    return text[3:] if text.startswith(" +") else f"-{text[3:]}"
