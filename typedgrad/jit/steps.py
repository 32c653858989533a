"""What a record is made of: steps on slots, which stand for storage."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from typedgrad.backends.array import Array, Layout, Storage
from typedgrad.backends.devices import Device
from typedgrad.backends.formula import Formula
from typedgrad.context import Prepare
from typedgrad.rules.dtypes import DTYPES


class Slot:
    """One storage of the recorded call. Memory is planned for it, unless it keeps its own."""

    def __init__(self, device: Device, made_inside: bool) -> None:
        self.device = device
        self.made_inside = made_inside
        self.nbytes = 0
        self.storage: Storage | None = None


class View:
    """An array, by its slot."""

    def __init__(self, slot: Slot, array: Array) -> None:
        self.slot = slot
        self.layout = layout = array.layout
        self.offset = array.offset
        spans = zip(layout.shape, layout.strides, strict=True)
        end = array.offset + 1 + sum((size - 1) * max(step, 0) for size, step in spans)
        slot.nbytes = max(slot.nbytes, end * DTYPES[layout.dtype].itemsize if layout.size else 0)

    @property
    def place(self) -> tuple[Slot, int, str, tuple[tuple[int, int], ...]]:
        """Equal for views whose elements coincide one by one."""
        axes = zip(self.layout.shape, self.layout.strides, strict=True)
        return self.slot, self.offset, self.layout.dtype, tuple((n, s * (n > 1)) for n, s in axes)

    def array(self) -> Array:
        assert self.slot.storage is not None
        return Array(self.slot.storage, self.layout, self.offset)


class Elementwise(NamedTuple):
    formula: Formula
    operands: tuple[View | float, ...]
    dtype: str
    results: tuple[View, ...]

    @property
    def layout(self) -> Layout:
        return self.results[0].layout


class Launch(NamedTuple):
    prepare: Prepare
    arguments: tuple[Any, ...]


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: View | None


Step: TypeAlias = Elementwise | Launch | Call


def views_in(value: object) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from views_in(item)


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """`value` with each instance of `kind` changed, through plain tuples and lists."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (tuple, list):
        return tuple([mapped(item, kind, change) for item in value])
    return value
