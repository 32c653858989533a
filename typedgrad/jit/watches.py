"""Pieces of Python state with the values that a recorded call found, and the quick test of them."""

import functools
import operator
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ABSENT = object()
_END = (object(),)  # Follows the items of each container, so that its length counts too.

_BY_VALUE = (int, str, bytes, frozenset, range, MethodType, BuiltinMethodType)
_LARGEST_COPIED = 1 << 20  # In bytes. Of a larger array only a checksum is kept.


class Contents:
    """The items that some containers had. One pass in C tells whether all still have them."""

    def __init__(self, containers: Iterable[Any] = ()) -> None:
        self.parts: list[Collection[object]] = []
        self.items: list[object] = []
        for container in containers:
            self.add(container)

    def add(self, container: Any) -> None:
        for part in _parts_of(container):
            self.parts += part, _END
            self.items += *part, *_END

    def are_kept(self) -> bool:
        return all(map(operator.is_, chain.from_iterable(self.parts), self.items))


class _Columns(NamedTuple):
    """Readers that call one function. They lie compactly, since kernels leave the cache cold."""

    function: Callable[..., object]
    arguments: list[list[object]]  # For each parameter.
    values: list[object]
    positions: list[int]


def _in_columns(readers: list[Callable[[], object]], values: list[object]) -> list[_Columns]:
    found: dict[object, _Columns] = {}
    for position, read in enumerate(readers):
        function, arguments = _as_call(read)
        columns = found.setdefault(function, _Columns(function, [[] for _ in arguments], [], []))
        for column, argument in zip(columns.arguments, arguments, strict=True):
            column.append(argument)
        columns.values.append(values[position])
        columns.positions.append(position)
    return [*found.values()]


def _as_call(read: Callable[[], object]) -> tuple[Callable[..., object], tuple[object, ...]]:
    if isinstance(read, functools.partial):
        if read.func is getattr and len(read.args) == 3:
            return getattr, read.args
        owner = getattr(read.func, "__self__", None)
        if type(owner) is dict and read.func == owner.get and len(read.args) == 2:
            return dict.get, (owner, *read.args)
    return operator.call, (read,)


class Watches:
    def __init__(self) -> None:
        self._readers: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._labels: list[str] = []
        self._containers: list[tuple[str, Any, list[list[object]]]] = []
        self._contents = Contents()
        self._columns: list[_Columns] | None = None

    def add(self, label: str, read: Callable[[], object], value: object) -> None:
        self._columns = None
        self._readers.append(read)
        self._values.append(value)
        self._labels.append(label)

    def add_contents(self, label: str, container: Any) -> None:
        """Watch the items of a list, dict, set or the like, but not what is inside those."""
        self._containers.append((label, container, [*map(list, _parts_of(container))]))
        self._contents.add(container)

    def add_array(self, label: str, array: NDArray[Any]) -> None:
        self.add(label, functools.partial(_digest, array), _digest(array))

    def changed(self) -> str | None:
        """The label of one that has changed. Every replay asks, so C does the usual case."""
        if self._columns is None:
            self._columns = _in_columns(self._readers, self._values)
        for function, arguments, values, positions in self._columns:
            if not all(map(operator.is_, map(function, *arguments), values)):
                for i, position in enumerate(positions):
                    now = self._readers[position]()
                    if not same(now, values[i]):
                        return self._labels[position]
                    values[i] = self._values[position] = now
        if self._containers and not self._contents.are_kept():
            for label, container, then in self._containers:
                if not all(map(_same_items, _parts_of(container), then)):
                    return label
        return None


def _parts_of(container: Any) -> tuple[Collection[object], ...]:
    return (container, container.values()) if isinstance(container, Mapping) else (container,)


def same(a: Any, b: Any) -> bool:
    """Numbers, strings and tuples by value, with 1 unlike 1.0 and 0.0 unlike -0.0; else `is`."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.generic):
        return bool(a.tobytes() == b.tobytes())
    if isinstance(a, float | complex):
        return repr(a) == repr(b)
    return isinstance(a, _BY_VALUE) and bool(a == b)


def _same_items(now: Collection[object], then: list[object]) -> bool:
    return len(now) == len(then) and (
        all(map(operator.is_, now, then)) or all(map(same, now, then))
    )


def _digest(array: NDArray[Any]) -> object:
    if array.nbytes <= _LARGEST_COPIED:
        return array.shape, array.dtype.str, array.tobytes()
    checksum = 0
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _LARGEST_COPIED):  # In pieces, as it may be a mapped file.
        checksum = zlib.crc32(flat[start : start + _LARGEST_COPIED].tobytes(), checksum)
    return array.shape, array.dtype.str, checksum
