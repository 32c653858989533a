"""What a checker knows of an argument, as plain data, and what two such values have in common.

A Variable is a `Pattern`: a Spec whose rank, and dtype within a family, may be open. All else is
as rules take it, or `Many` or `OPAQUE`.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from typedgrad.rules.patterns import DTypePattern, Pattern, Run, family, find_run
from typedgrad.rules.sizes import UNKNOWN, UNKNOWN_FLOAT, Shape, Size, Symbolic
from typedgrad.rules.spec import ANY, Kind, possible_dtypes

BARE = Pattern()
OPAQUE = object()  # Not even known to be a number, a sequence or a Variable.


@dataclasses.dataclass(frozen=True)
class Many:
    """Inside a tuple, any number of items like this one."""

    item: Any


def is_sequence(value: object) -> bool:
    return type(value) is tuple


def is_size(value: object) -> bool:
    return type(value) is int or (isinstance(value, Symbolic) and value is not UNKNOWN_FLOAT)


def dtypes_of(dtype: DTypePattern) -> frozenset[str]:
    return dtype.dtypes if isinstance(dtype, Kind) else possible_dtypes(dtype)


def join_all(values: Iterable[Any]) -> Any:
    listed = list(values)
    return functools.reduce(join, listed) if listed else OPAQUE


def join(a: Any, b: Any) -> Any:
    """What is true of both."""
    if isinstance(a, Pattern) and isinstance(b, Pattern):
        device = a.device if a.device == b.device else None
        return Pattern(_join_dtypes(a.dtype, b.dtype), join_shapes(a.shape, b.shape), device)
    if isinstance(a, Many) and isinstance(b, Many):
        return Many(join(a.item, b.item))
    if is_sequence(a) and is_sequence(b):
        if [type(item) is Many for item in a] == [type(item) is Many for item in b]:
            return tuple(map(join, a, b))
        return (Many(join_all(item.item if type(item) is Many else item for item in a + b)),)
    if type(a) is type(b) and a == b:
        return a
    if all(isinstance(n, int | float | Symbolic) for n in (a, b)):
        has_float = any(isinstance(n, float) or n is UNKNOWN_FLOAT for n in (a, b))
        return UNKNOWN_FLOAT if has_float else UNKNOWN
    return UNKNOWN if isinstance(a, str) and isinstance(b, str) else OPAQUE


def _join_dtypes(a: DTypePattern, b: DTypePattern) -> DTypePattern:
    if a == b:
        return a
    both = dtypes_of(a) | dtypes_of(b)
    return None if both == ANY.dtypes else family(both)


def _join_sizes(a: Size, b: Size) -> Size:
    return a if a == b else Run() if isinstance(a, Run) else UNKNOWN


def join_shapes(a: Shape, b: Shape) -> Shape:
    """Axis by axis. Of two ranks, the sizes that agree at either end are kept."""
    runs = find_run(a), find_run(b)
    if len(a) == len(b) and runs[0] == runs[1]:
        return tuple(map(_join_sizes, a, b))
    shapes = list(zip((a, b), runs, strict=True))
    heads = [shape if run is None else shape[:run] for shape, run in shapes]
    tails = [shape[::-1] if run is None else shape[:run:-1] for shape, run in shapes]
    tail = _agreed(*tails)
    room = min(len(shape) - (run is not None) for shape, run in shapes) - len(tail)
    return (*_agreed(heads[0][:room], heads[1]), Run(), *tail[::-1])


def _agreed(a: Shape, b: Shape) -> list[Size]:
    sizes = list(map(_join_sizes, a, b))
    while sizes and sizes[-1] is UNKNOWN:
        sizes.pop()
    return sizes
