"""The fields of all objects, with a history, so that both sides of a test can be tried."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from typedgrad.infer.engine.values import MISSING, Marker, Object, Value, serial

Cell: TypeAlias = tuple[Object, Any]
# Each value that was read from each cell. The id tells apart values that are equal.
Reads: TypeAlias = dict[tuple[Object, Any, int], Value]

ALL_KEYS = Marker("ALL_KEYS")  # Stands among the reads for a walk over an object's fields.


class Moment(NamedTuple):
    """A state of the heap: the write that led to it, and the state before that."""

    before: Any
    depth: int
    owner: Any
    key: Any
    old: Value
    new: Value


class Heap:
    def __init__(self) -> None:
        self.start = self._moment = Moment(None, 0, None, None, None, None)
        # An object that is younger than the last `now()` is in no saved state, so needs no history.
        self._saved = serial()
        self._reads: Reads | None = None
        self._watched = 0

    def get(self, owner: Object, key: Any) -> Value:
        value = owner.fields.get(key, MISSING)
        if owner.born < self._watched and self._reads is not None:
            self._reads[owner, key, id(value)] = value
        return value

    def keys(self, owner: Object) -> list[Any]:
        keys = list(owner.fields)
        if owner.born < self._watched and self._reads is not None:
            self._reads[owner, ALL_KEYS, 0] = keys
        return keys

    def items(self, owner: Object) -> list[tuple[Any, Value]]:
        return [(key, self.get(owner, key)) for key in self.keys(owner)]

    def set(self, owner: Object, key: Any, value: Value) -> None:
        if owner.born < self._saved:
            old, last = owner.fields.get(key, MISSING), self._moment
            if old is value:
                return
            self._moment = Moment(last, last.depth + 1, owner, key, old, value)
        _put(owner, key, value)

    def now(self) -> Moment:
        self._saved = serial()
        return self._moment

    def go(self, target: Moment) -> None:
        base = common_ancestor(self._moment, target)
        for write in _writes(base, self._moment):
            _put(write.owner, write.key, write.old)
        for write in reversed(_writes(base, target)):
            _put(write.owner, write.key, write.new)
        self._moment = target

    @contextlib.contextmanager
    def watching(self) -> Iterator[Reads]:
        """Collect the reads of the objects that exist by now."""
        outer, outer_limit = self._reads, self._watched
        reads: Reads = {}
        self._reads, self._watched = reads, serial()
        try:
            yield reads
        finally:
            self._reads, self._watched = outer, outer_limit
            self.repeat(reads)

    def repeat(self, reads: Reads) -> None:
        """Count these as read again, by whoever is watching."""
        if self._reads is not None:
            limit = self._watched
            self._reads.update({key: x for key, x in reads.items() if key[0].born < limit})


def still_hold(reads: Reads) -> bool:
    """Whether each of these reads would give the same value now."""
    for (owner, key, _), value in reads.items():
        if key is ALL_KEYS:
            if list(owner.fields) != value:
                return False
        elif owner.fields.get(key, MISSING) is not value:
            return False
    return True


def common_ancestor(a: Moment, b: Moment) -> Moment:
    while a is not b:
        a, b = (a.before, b) if a.depth >= b.depth else (a, b.before)
    return a


def changes(start: Moment, end: Moment) -> dict[Cell, list[Value]]:
    """For each cell that was written between the two, all its values from first to last."""
    found: dict[Cell, list[Value]] = {}
    for write in reversed(_writes(start, end)):
        found.setdefault((write.owner, write.key), [write.old]).append(write.new)
    return found


def _writes(start: Moment, end: Moment) -> list[Moment]:
    """The last one comes first."""
    found = []
    while end is not start:
        found.append(end)
        end = end.before
    return found


def _put(owner: Object, key: Any, value: Value) -> None:
    if value is MISSING:
        owner.fields.pop(key, None)
    else:
        owner.fields[key] = value
