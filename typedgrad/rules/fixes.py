"""Works out the fixes that several rules offer. A fix is offered only where the sizes fit it."""

import itertools
from collections.abc import Collection

from typedgrad.rules.sizes import Shape, Unknown


def placements(low: Shape, high: Shape, free: int | None = None) -> list[tuple[int, ...]]:
    """Which axes of `high` those of `low` may stand for, likeliest first. Any size fits `free`."""

    def fits(axes: tuple[int, ...]) -> bool:
        pairs = zip(axes, low, strict=True)
        return all(i == free or n == 1 or is_surely(n, high[i]) for i, n in pairs)

    # The first axes, as with a weight for each sample; then the last one too, as with a key mask.
    found = filter(fits, itertools.combinations(range(len(high)), len(low)))
    front = tuple(range(len(low)))
    return sorted(found, key=lambda axes: (axes != front, len(high) - 1 not in axes))


def is_surely(a: object, b: object) -> bool:
    return a == b and not isinstance(a, Unknown)


def spread(axes: Collection[int], rank: int) -> str:
    """The index that puts a Variable's axes at these places, as in "[:, None, :]"."""
    return "[" + ", ".join(":" if axis in axes else "None" for axis in range(rank)) + "]"


def spread_any(options: list[tuple[int, ...]], rank: int) -> str:
    """The indices for the two likeliest placements, as text."""
    return " or ".join(spread(axes, rank) for axes in options[:2])


def channels_first(rank: int, batched: bool = True) -> str:
    """The call that moves the last axis to where channels stand."""
    return f".permute{(*range(batched), rank - 1, *range(batched, rank - 1))}"
