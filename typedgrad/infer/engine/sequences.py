"""Long sequences that are described and not written out, so that a loop can skip their middle."""

from collections.abc import Sequence
from typing import Any

from typedgrad.infer.engine.values import Value

LONGEST = 10_000  # The most items that are written out.


class Zipped(Sequence[Value]):
    """Tuples of one item from each of `columns`, which have one length."""

    def __init__(self, columns: Sequence[Sequence[Value]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: Any) -> Any:
        picked = tuple(column[index] for column in self.columns)
        return Zipped(picked) if isinstance(index, slice) else picked


class Repeated(Sequence[Value]):
    """`length` times `usual`, but for the last, as the batches of an epoch are."""

    def __init__(self, usual: Value, last: Value, length: int) -> None:
        self._usual, self._last, self._length = usual, last, length
        self.parts = (usual, last) if length > 1 else (last,) * length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        positions = range(self._length)[index]
        if isinstance(positions, int):
            return self._last if positions == self._length - 1 else self._usual
        if positions.step < 0:
            return tuple(self[position] for position in positions)
        return Repeated(self._usual, self[positions[-1]] if positions else None, len(positions))


def parts_of(items: Sequence[Value]) -> Sequence[Value]:
    """Each value that the items are made of, other than the numbers of a range."""
    if isinstance(items, Zipped):
        return [part for column in items.columns for part in parts_of(column)]
    return items.parts if isinstance(items, Repeated) else () if isinstance(items, range) else items


def ends_differently(items: Sequence[Value]) -> bool:
    """Whether the last item is a short batch, which is worth a turn of its own."""
    if isinstance(items, Zipped):
        return any(map(ends_differently, items.columns))
    return isinstance(items, Repeated) and items.parts[0] is not items.parts[-1]
