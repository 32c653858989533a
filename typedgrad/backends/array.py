"""A strided view of storage on a device. Views are made here, alike for every backend."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from typedgrad.backends.devices import Device, backend_of
from typedgrad.context import observed
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.spec import Spec

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend

# One clock orders writes and recorded ops, so a backward pass can tell which came later.
tick = itertools.count(1).__next__
# The latest write to any storage. If it is older than a graph, no saved value has changed.
latest_write = [0]
UNSEEN = -1  # The version of new storage while it is being filled, when no graph can hold it yet.


class Storage:
    """A backend's buffer, with what all its views share."""

    __slots__ = ("__weakref__", "bounds", "buffer", "version")

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.version = 0  # The tick of the latest write in place.
        # Limits on its integers, where known. They spare a device the wait for an index check.
        self.bounds: tuple[int, int] | None = None

    def mark_written(self) -> None:
        if self.version != UNSEEN:
            self.version = latest_write[0] = tick()
        self.bounds = None


def stamp(storages: Iterable[Storage]) -> None:
    """Give them one new version. Unlike `mark_written`, it leaves their bounds."""
    now = latest_write[0] = tick()
    for storage in storages:
        storage.version = now


class NoValues(Storage):
    """Storage without a buffer. No op tests for it: a kernel that asks for one gets `error`."""

    __slots__ = ()
    in_words: str  # What a Variable prints in place of its values.

    def __init__(self) -> None:
        self.version = 0
        self.bounds = None

    def error(self) -> Exception:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __getattr__(self, name: str) -> NoReturn:
        # Each real backend asks for `buffer`, or for an attribute of its own kind of storage.
        raise AttributeError(name) if name.startswith("__") else self.error()


class Layout:
    """All of an array but its storage and offset. Strides count elements, and may be 0 or negative.

    Get one from `layout_of`. Equal layouts are nearly always one object, which makes them cheap
    cache keys; nothing else may rely on that.
    """

    __slots__ = ("contiguous", "dense", "device", "dtype", "nbytes", "shape", "size", "spec",
                 "strides")  # fmt: skip

    def __init__(
        self, device: Device, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        self.device = device
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.size = math.prod(shape)
        self.nbytes = self.size * DTYPES[dtype].itemsize
        self.spec = Spec(dtype, shape, device.label)
        self.contiguous = self.has_order(range(len(shape)))
        self.dense = self.has_order(self.axis_order())  # Contiguous once its axes are permuted.

    def axis_order(self) -> list[int]:
        """The axes as they lie in memory, outermost first."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def has_order(self, order: Sequence[int]) -> bool:
        """Whether the elements lie without gaps, with the axes in this order."""
        packed = zip(self.shape, self.strides, packed_strides(self.shape, order), strict=True)
        return self.size == 0 or all(size == 1 or have == want for size, have, want in packed)


def packed_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@functools.lru_cache(maxsize=16384)
def layout_of(
    device: Device, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
) -> Layout:
    """The layout with these strides, or the contiguous one."""
    if strides is None:
        return layout_of(device, dtype, shape, packed_strides(shape, range(len(shape))))
    return Layout(device, dtype, shape, strides)


@functools.lru_cache(maxsize=4096)
def layout_in_order(
    device: Device, dtype: str, shape: tuple[int, ...], order: tuple[int, ...]
) -> Layout:
    """The dense layout whose axes lie in this order, outermost first."""
    return layout_of(device, dtype, shape, packed_strides(shape, order))


class Array:
    """Storage seen through a layout, from an offset that counts elements."""

    __slots__ = ("layout", "offset", "storage")

    def __init__(self, storage: Storage, layout: Layout, offset: int = 0) -> None:
        self.storage = storage
        self.layout = layout
        self.offset = offset

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self.layout.strides

    @property
    def dtype(self) -> str:
        return self.layout.dtype

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def backend(self) -> Backend:
        device = self.layout.device  # Skips `backend_of` in the usual case, for speed.
        return (not observed and device._backend) or backend_of(device)

    def view(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Array:
        """Any view of the same storage. The caller keeps it within bounds."""
        layout = layout_of(self.layout.device, self.layout.dtype, tuple(shape), tuple(strides))
        return Array(self.storage, layout, self.offset + shift)

    def permute(self, axes: Sequence[int]) -> Array:
        return Array(self.storage, _permuted(self.layout, tuple(axes)), self.offset)

    def swapaxes(self, a: int, b: int) -> Array:
        return Array(self.storage, _swapped(self.layout, a, b), self.offset)

    def broadcast_to(self, shape: tuple[int, ...]) -> Array:
        if shape == self.layout.shape:
            return self
        return Array(self.storage, _broadcast(self.layout, tuple(shape)), self.offset)

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> Array:
        """`count` positions of one axis."""
        layout = self.layout
        shift = start * layout.strides[axis] if count else 0
        return Array(self.storage, _narrowed(layout, axis, count, step), self.offset + shift)

    def reshaped(self, shape: tuple[int, ...]) -> Array | None:
        """The view with this shape, or None where it would take a copy."""
        layout = _reshaped(self.layout, shape)
        return None if layout is None else Array(self.storage, layout, self.offset)


def broadcast_strides(layout: Layout, shape: Sequence[int]) -> tuple[int, ...]:
    own = (
        0 if size == 1 else step for size, step in zip(layout.shape, layout.strides, strict=True)
    )
    return (0,) * (len(shape) - len(layout.shape)) + tuple(own)


@functools.lru_cache(maxsize=4096)
def _broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    return layout_of(layout.device, layout.dtype, shape, broadcast_strides(layout, shape))


@functools.lru_cache(maxsize=4096)
def _narrowed(layout: Layout, axis: int, count: int, step: int) -> Layout:
    shape, strides = list(layout.shape), list(layout.strides)
    shape[axis] = count
    strides[axis] *= step if count > 1 else 1
    return layout_of(layout.device, layout.dtype, tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=4096)
def _permuted(layout: Layout, axes: tuple[int, ...]) -> Layout:
    shape, strides = (tuple(own[axis] for axis in axes) for own in (layout.shape, layout.strides))
    return layout_of(layout.device, layout.dtype, shape, strides)


@functools.lru_cache(maxsize=4096)
def _swapped(layout: Layout, a: int, b: int) -> Layout:
    axes = list(range(len(layout.shape)))
    axes[a], axes[b] = axes[b], axes[a]
    return _permuted(layout, tuple(axes))


@functools.lru_cache(maxsize=4096)
def _reshaped(layout: Layout, shape: tuple[int, ...]) -> Layout | None:
    if layout.contiguous:
        return layout_of(layout.device, layout.dtype, shape)
    run_sizes, (run_strides,) = merge_axes(layout.shape, [layout.strides])
    runs = list(zip(run_sizes, run_strides, strict=True))
    strides: list[int] = []
    left, step = runs.pop()
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.insert(0, step)
        left, step = left // size, step * size
    return layout_of(layout.device, layout.dtype, shape, tuple(strides))


def merge_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """The fewest axes, one at least, that walk several arrays of one shape in the same order."""
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        step = [own[axis] for own in strides]
        if steps and steps[-1] == [inner * size for inner in step]:
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    if not sizes:
        return (1,), [(1,)] * len(strides)
    return tuple(sizes), list(zip(*steps, strict=True))
