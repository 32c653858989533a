"""What an axis means, such as the batch or time, and what a reshape does to that.

A size that is an `Axis` carries its meaning through any rule that passes it on or works on it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from typedgrad.rules.errors import MismatchError, ShapeError
from typedgrad.rules.sizes import Free, Polynomial, Shape, Size, show_shape

BATCH, TIME, HEIGHT, WIDTH = "batch", "time", "height", "width"
CHANNEL = "channel"  # Of the input.
FEATURE = "feature"  # Made by a layer.
POSITIONS = (TIME, HEIGHT, WIDTH)
_LARGE = 1009  # A prime, which stands for a size that is not known.
_NAMES = {
    BATCH: "b bs batch batch_size bsz",
    TIME: "t time seq seq_len sequence steps tokens frames length",
    HEIGHT: "h height",
    WIDTH: "w width",
    CHANNEL: "c channels channel",
}


class AxisError(MismatchError):
    """Every size fits, but the axes are used as they are seldom meant to be. No run raises it."""

    code = "axis"


def meaning_of_name(name: str) -> str | None:
    """Of a name in an annotation."""
    return next((key for key, names in _NAMES.items() if name.lower() in names.split()), None)


class Factor(NamedTuple):
    """One of the axes that are folded into an axis. `origin` is the axis that it is a part of."""

    size: Size
    origin: object
    meaning: str | None = None
    is_padded: bool = False


class Axis(int):
    """A size with the factors that were folded into it, the outermost first."""

    factors: tuple[Factor, ...]

    def _resized(self, size: int) -> int:
        # Time is still time after a stride.
        origins = {x.origin: x for x in self.factors if x.meaning or len(self.factors) == 1}
        if len(origins) != 1 or size < 1:
            return size
        return axis_of([x._replace(size=size) for x in origins.values()], size)

    def __add__(self, other: int) -> int:
        return self._resized(int(self) + int(other)) if isinstance(other, int) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: int) -> int:
        return self._resized(int(self) - int(other)) if isinstance(other, int) else NotImplemented

    def __floordiv__(self, other: int) -> int:
        if not isinstance(other, int):
            return NotImplemented
        size = int(self) // int(other)
        return self._resized(size) if len({x.origin for x in self.factors}) == 1 else size

    def __mul__(self, other: int) -> int:
        return _folded(self, other) if isinstance(other, int) else NotImplemented

    def __rmul__(self, other: int) -> int:
        return _folded(other, self) if isinstance(other, int) else NotImplemented


class MeantName(Free):
    """The name of a size that is not known, though its meaning is."""

    meaning: str


def axis_of(factors: Sequence[Factor], size: int) -> Axis:
    made = Axis(size)
    made.factors = tuple(factors)
    return made


def _folded(outer: int, inner: int) -> int:
    factors, size = factors_of(outer) + factors_of(inner), int(outer) * int(inner)
    return axis_of(factors, size) if 0 < len(factors) <= 8 else size


def factors_of(size: Size) -> tuple[Factor, ...]:
    """The axes that were folded into a size. The axes that were folded into a size. A size of 1 has
    none, as it can go anywhere."""
    if size == 1:
        return ()
    if isinstance(size, Axis):
        return size.factors
    if isinstance(size, Polynomial) and list(size.terms.values()) == [1]:
        (names,) = size.terms
        if len(names) == 1:
            return (Factor(size, size, getattr(names[0], "meaning", None)),)
    return (Factor(size, object()),)


def meanings_of(size: Size) -> set[str | None]:
    return {factor.meaning for factor in factors_of(size)}


def regrouped(
    old: Shape, new: Shape, asked: Sequence[object]
) -> tuple[list[list[Factor]] | None, MismatchError | None]:
    """The factors of each axis after a reshape, if they can be told, and how it scrambles them.

    `asked` are the sizes as they were written.
    """
    if 0 in old or _is_relative_shift(old, new):
        return None, None
    factors: list[Factor] = []
    for factor in (factor for size in old for factor in factors_of(size)):
        if factors and factors[-1].origin == factor.origin:
            factor = factor._replace(size=_plain(factors.pop().size) * _plain(factor.size))
        factors.append(factor)
    groups = _grouped(factors, new)
    what = f"would scramble {show_shape(old)} into {show_shape(new)}, as it"
    fix = "; reorder the axes with permute or swapaxes first"
    if _folds_samples(old, new, asked, groups):
        advice = "check the other sizes, and write the batch size"
        return None, ShapeError(f"{what} folds several samples into one; {advice}")
    known_groups = groups
    if groups is None and not all(isinstance(size, int) for size in (*old, *new)):
        # If no named size is divided, any number will do for it.
        names = {x.size for x in factors if isinstance(x.size, Polynomial)}
        factors = [x._replace(size=_as_number(x.size, names)) for x in factors]
        old, new = (tuple(_as_number(size, names) for size in shape) for shape in (old, new))
        sizes = [*old, *new, *(x.size for x in factors)]
        if 0 in sizes or math.prod(map(_known, old)) != math.prod(map(_known, new)):
            return None, None
        groups = _grouped(factors, new)
    if reason := _how_it_scrambles(factors, groups, old, new, asked):
        return None, ShapeError(f"{what} {reason}{fix}")
    if _cuts_across(factors, groups) or _takes_rows_across_places(factors, new, asked):
        return None, AxisError(f"{what} cuts across the axes{fix}")
    return known_groups, None


def _plain(size: Size) -> Size:
    return int(size) if isinstance(size, int) else size


def _as_number(size: Size, whole: set[Polynomial]) -> int:
    """With a number for each name that is one of the `whole` axes. 0 for any other size."""
    if isinstance(size, int):
        return size
    if not isinstance(size, Polynomial) or len(size.terms) != 1:
        return 0
    ((names, times),) = size.terms.items()
    allowed = {name for axis in whole for term in axis.terms for name in term}
    is_plain = all(isinstance(name, str) and name in allowed for name in names)
    return times * math.prod([_LARGE] * len(names)) if is_plain else 0


def _is_relative_shift(old: Shape, new: Shape) -> bool:
    """Transformer-XL pads (T, K) and reads it as (K + 1, T)."""
    moved = [(a, b) for a, b in zip(old, new, strict=False) if a != b]
    is_swap = len(old) == len(new) and len(moved) == 2 and moved[0] == moved[1][::-1]
    return is_swap and any(factor.is_padded for factor in factors_of(moved[1][0]))


def _folds_samples(
    old: Shape, new: Shape, asked: Sequence[object], groups: list[list[Factor]] | None
) -> bool:
    """Whether the rows of `reshape(-1, ...)` reach from one sample into the next."""
    if len(old) < 2 or len(new) < 2 or asked[0] != -1:
        return False
    if any(map(_counts_the_batch, asked)):
        return False  # The new shape names the batch size, so this is meant.
    if groups is not None:
        return any(len(group) > 1 and group[0].meaning == BATCH for group in groups[1:])
    if not all(isinstance(size, int) for size in (*old[1:], *new[1:])):
        return False
    sample, row = (math.prod(map(_known, shape[1:])) for shape in (old, new))
    if meanings_of(old[0]) == {BATCH}:
        return sample % row != 0 and len(new) == 2
    # The pictures that a layer has made may be frames, of which a row holds several.
    is_a_map = len(old) == 4 and meanings_of(old[1]) == {FEATURE} and len(new) == 2
    return is_a_map and sample % row != 0 and row % sample != 0


def _counts_the_batch(size: object) -> bool:
    if isinstance(size, Polynomial):
        return any(getattr(x, "meaning", None) == BATCH for names in size.terms for x in names)
    return isinstance(size, int) and BATCH in meanings_of(size)


def _quotient(size: Size, divisor: Size) -> Size | None:
    result = size // divisor if size != divisor else 1
    return result if result * divisor == size and result != 0 else None


def _grouped(factors: Sequence[Factor], shape: Shape) -> list[list[Factor]] | None:
    """None if an axis would begin or end in the middle of an element of some factor."""
    waiting, groups = list(reversed(factors)), []
    for size in shape:
        group: list[Factor] = []
        needed = _plain(size)
        while needed != 1:
            if not waiting:
                return None
            factor = waiting.pop()
            own = _plain(factor.size)
            if (rest := _quotient(needed, own)) is not None:
                group.append(factor)
                needed = rest
            elif (rest := _quotient(own, needed)) is not None:
                group.append(factor._replace(size=needed))
                waiting.append(factor._replace(size=rest))
                needed = 1
            else:
                return None
        groups.append(group)
    return groups


def _how_it_scrambles(
    factors: Sequence[Factor],
    groups: list[list[Factor]] | None,
    old: Shape,
    new: Shape,
    asked: Sequence[object],
) -> str:
    """Says how a reshape scrambles its axes. Empty unless the sizes show what was meant."""
    origins = {factor.origin for factor in factors}
    # A size that was taken from a shape says which axis it is meant for.
    meant = [
        [x for x in factors_of(size) if x.origin in origins] if isinstance(size, Size) else []
        for size in asked
    ]
    if len(meant) != len(new):
        return ""
    if moved := _misplaced(factors, groups, new, meant):
        return f"does not move the {_name_of(moved)}"
    changed = [i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    if len(old) == len(new) and not any(meant[i] for i in changed):
        before, after = ([str(x[i]) for i in changed if x[i] != 1] for x in (old, new))
        if before != after and sorted(before) == sorted(after):
            return "only swaps the sizes of axes"
    for factor in (x for x in factors if x.meaning in POSITIONS and x.size in new):
        pieces = [group for group in groups or () if any(x.origin == factor.origin for x in group)]
        is_torn = groups is None or (len(pieces) > 1 and all(len(x) > 1 for x in pieces))
        was_whole = sum(x.origin == factor.origin for x in factors) == 1
        if is_torn and was_whole and not _stays_whole(factor, factors, new):
            return f"does not move the {_name_of(factor)}"
    if not asked or asked[0] != -1:
        return ""
    is_last = bool(factors) and factors[-1].meaning in POSITIONS and factors[-1].size != new[-1]
    if (
        len(new) == 2
        and is_last
        and any(x.size == new[1] and x.meaning == FEATURE for x in factors)
    ):
        return "takes rows of features, which are not the last axis"
    return ""


def _stays_whole(factor: Factor, factors: Sequence[Factor], new: Shape) -> bool:
    places = (position for position, size in enumerate(new) if size == factor.size)
    return any(len(_at(factors, new, position)) == 1 for position in places)


def _cuts_across(factors: Sequence[Factor], groups: list[list[Factor]] | None) -> bool:
    """Whether an axis is made of parts of two, where one of them has a meaning."""
    inner = [factor for factor in factors if factor.meaning != BATCH]
    if len(inner) < 2 or not any(factor.meaning for factor in inner):
        return False
    whole = {id(factor) for factor in factors}
    cut = ([id(x) not in whole for x in group] for group in groups or () if len(group) > 1)
    return groups is None or any(ends[0] and ends[-1] for ends in cut)


def _takes_rows_across_places(
    factors: Sequence[Factor], new: Shape, asked: Sequence[object]
) -> bool:
    """Whether rows mix pixels, as when (B, anchors * 4, H, W) becomes (B, -1, 4) unpermuted."""
    if len(new) != 3 or asked[1] != -1 or not factors or factors[-1].meaning != WIDTH:
        return False
    row, pixels = new[2], math.prod(_known(x.size) for x in factors if x.meaning in POSITIONS)
    if not isinstance(row, int) or row in (1, factors[-1].size) or row % pixels == 0:
        return False
    return any(_known(x.size) % row == 0 for x in factors if x.meaning == FEATURE)


def _total(factors: Sequence[Factor], origin: object) -> int:
    """The size of one origin's factors. One that is not known counts as a large number."""
    return math.prod(
        int(x.size) if isinstance(x.size, int) else _LARGE for x in factors if x.origin == origin
    )


def _misplaced(
    factors: Sequence[Factor],
    groups: list[list[Factor]] | None,
    new: Shape,
    meant: Sequence[Sequence[Factor]],
) -> Factor | None:
    everything = [factor for wanted in meant for factor in wanted]
    for position, wanted in enumerate(meant):
        for factor in wanted:
            there = _total(factors, factor.origin)
            if _total(everything, factor.origin) > there:
                continue  # As in `(side, side)`, where one size stands for another axis too.
            if groups and any(
                size == new[position] and not named and [x.origin for x in group] == [factor.origin]
                for size, named, group in zip(new, meant, groups, strict=True)
            ):
                continue  # The same, where the other side is written as a number.
            group = groups[position] if groups else _at(factors, new, position)
            if _total(group, factor.origin) < _total(wanted, factor.origin):
                return factor
    return None


def _at(factors: Sequence[Factor], shape: Shape, position: int) -> list[Factor]:
    """The factors of one axis, where those of some others cannot be told."""
    before, after = (
        math.prod(map(_known, part)) for part in (shape[:position], shape[position + 1 :])
    )
    groups = _grouped(factors, (before, shape[position], after))
    return groups[1] if groups else []


def _known(size: Size) -> int:
    return int(size) if isinstance(size, int) else 1


def _name_of(factor: Factor) -> str:
    return f"{factor.meaning} axis of {factor.size}" if factor.meaning else f"axis of {factor.size}"
