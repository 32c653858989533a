"""What `batches` and `loader` share: an order for each epoch, and a place in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.devices import CPU, Device, backend_of
from typedgrad.context import real_work
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.dry import script_check
from typedgrad.core.modes import remember
from typedgrad.core.state_dicts import flatten, host_values, number, wrap_unsigned
from typedgrad.core.variable import Variable
from typedgrad.rules import data as rules
from typedgrad.rules.errors import OptionError, ShapeError

Batch_co = TypeVar("Batch_co", covariant=True)
# The place in the random stream from which an epoch is shuffled, and the rows that a sampler chose.
# Those are kept, since a sampler need not choose them again after a restart, or on another rank.
Order: TypeAlias = tuple[int, int] | tuple[int, int, NDArray[np.int64]]


class _Place(NamedTuple):
    order: Order
    done: int


class _Cursor:
    place: _Place | None = None  # In the epoch that is under way.
    resuming = False


class Batches(ABC, Generic[Batch_co]):
    """The batches of a data set. Each loop over it is one epoch, and `len` counts its batches."""

    def __init__(self, count: int, batch_size: int, shuffle: bool, drop_last: bool) -> None:
        check(rules.need_batch_size, batch_size, name="batches")
        self._count, self._batch_size = count, int(batch_size)
        self._shuffle, self._drop_last = shuffle, drop_last
        self._cursor = _Cursor()

    def __len__(self) -> int:
        whole, rest = divmod(self._count, self._batch_size)
        return whole + bool(rest and not self._drop_last)

    def __iter__(self) -> Iterator[Batch_co]:
        remember(self._cursor, "place", "resuming")
        if not self._cursor.resuming or self._cursor.place is None:
            self._cursor.place = _Place(self._new_order(), 0)
        self._cursor.resuming = False
        return self._epoch(*self._cursor.place)

    def state_dict(self) -> dict[str, Variable]:
        """The place in the epoch that is under way, after the batch that was last given."""
        state: dict[str, object] = {"count": self._count, "batch_size": self._batch_size}
        if self._cursor.place is not None:
            order, done = self._cursor.place
            state |= {"key": wrap_unsigned(order[0]), "draw": order[1], "done": done}
            state["rows"] = order[2] if len(order) == 3 else None
        return flatten(state)

    def load_state_dict(self, state: Mapping[str, Variable]) -> None:
        """Make the next loop finish the saved epoch, if one was under way."""
        saved = {name: number(value) for name, value in state.items() if name != "rows"}
        count, size = saved.get("count"), saved.get("batch_size")
        if "done" in saved and (count, size) != (self._count, self._batch_size):
            raise ShapeError(
                f"cannot resume an epoch of {count} rows in batches of {size} "
                f"on {self._count} rows in batches of {self._batch_size}",
                "batches",
            )
        if "done" in saved:
            self._need_sampler("rows" in state)
        remember(self._cursor, "place", "resuming")
        self._cursor.resuming = "done" in saved
        if self._cursor.resuming:
            order: Order = saved["key"] % 2**64, saved["draw"]
            if "rows" in state:
                order = *order[:2], np.array(host_values(state["rows"]))
            self._cursor.place = _Place(order, saved["done"])

    @real_work
    def _need_sampler(self, had_one: bool) -> None:
        if had_one != self._is_sampled():
            raise OptionError(
                f"cannot resume an epoch that had {'a' if had_one else 'no'} sampler; "
                "build the batches as they were",
                "batches",
            )

    @abstractmethod
    def _read(self, order: Order, spans: Iterable[range]) -> Iterator[Batch_co]:
        """A batch for each span of positions in the epoch's order."""

    def _epoch(self, order: Order, done: int) -> Iterator[Batch_co]:
        spans = map(self._span, script_check.shortened(range(done, len(self))))
        for given, batch in enumerate(self._read(order, spans), done + 1):
            remember(self._cursor, "place")
            self._cursor.place = _Place(order, given)
            yield batch
        self._cursor.place = None

    def _skipped(self) -> int:
        """How many batches the next loop leaves out, as it finishes a saved epoch."""
        place = self._cursor.place
        return place.done if self._cursor.resuming and place is not None else 0

    def _leave_epoch(self) -> None:
        remember(self._cursor, "place")
        self._cursor.place = None

    def _span(self, position: int) -> range:
        start = position * self._batch_size
        return range(start, min(start + self._batch_size, self._count))

    def _is_random(self) -> bool:
        return self._shuffle

    def _is_sampled(self) -> bool:
        return False

    def _new_order(self) -> Order:
        if not self._is_random():
            return 0, 0
        order = random_stream.get_state()
        random_stream.draw(CPU(), 0, "i64")  # No other draw may use this place.
        return order

    def _permutation(self, order: Order, device: Device) -> Array:
        backend = backend_of(device)
        permutation = backend.sort(backend.random(*order[:2], self._count, "i64"), 0, False)
        permutation.storage.bounds = 0, max(self._count - 1, 0)
        return permutation
