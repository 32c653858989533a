"""Host memory: C kernels see it as an address, and NumPy as an array.

Large blocks are kept for reuse, since touching fresh pages costs more than most kernels do.
"""

import ctypes
import functools
import itertools
from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout, Storage, layout_of
from typedgrad.backends.cpu import machine
from typedgrad.backends.devices import CPU
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.rules.dtypes import DTYPES

SMALL = 4096  # Up to this size, Python's own allocator is faster.
MEMORY = machine.memory_bytes()
_HUGE = MEMORY // 16  # A block of this size goes back to the system as soon as it is freed.
_SLACK = 32 << 20  # Idle bytes that are always allowed.
SWEEP = 8192  # Sizes that none of so many allocations asked for are let go.
_SMALL_TYPES = [ctypes.c_int64 * (8 * lines + 8) for lines in range(SMALL // 64 + 1)]
# NumPy's array interface has no code for bf16, so that is seen as its bits.
_TYPE_CODES = {
    name: np.dtype(np.uint16 if name == "bf16" else NUMPY_TYPES[name]).str for name in DTYPES
}

_Block: TypeAlias = tuple[int, NDArray[np.uint8]]  # An address, and the bytes that begin there.


class HostStorage(Storage):
    """Its `buffer` is the address of its `memory`."""

    __slots__ = ("memory",)

    def __init__(self, address: int, memory: Any) -> None:
        self.buffer = address
        self.memory = memory
        self.version = 0
        self.bounds = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A raw address is of no use in a copy or a pickle.
        return _holding, (np.frombuffer(self.memory, np.uint8).copy(),)


class _Blocks:
    """Idle blocks by size. No lock: a finaliser may run at any time, and each step is atomic."""

    def __init__(self) -> None:
        self.idle: defaultdict[int, list[_Block]] = defaultdict(list)
        self.asked: dict[int, int] = {}  # When each size was last asked for.
        self.clock = itertools.count(1).__next__
        self.lent = self.most_lent = 0

    def take(self, size: int) -> _Block:
        now = self.asked[size] = self.clock()
        if now % SWEEP == 0:
            self.sweep(now)
        try:
            block = self.idle[size].pop()
        except IndexError:
            block = self._grow(size, now)
        self.lent += size
        return block

    def give_back(self, block: _Block) -> None:
        size = block[1].size
        self.lent -= size
        self.idle[size].append(block)

    def _grow(self, size: int, now: int) -> _Block:
        """Idle and lent blocks together stay within 1.5 times the most that was in use."""
        needed = self.lent + size
        self._trim(max(self.most_lent, needed) * 3 // 2 + _SLACK - needed)
        try:
            block = _fresh(size, now)
        except MemoryError:
            self.idle.clear()
            block = _fresh(size, now)
        self.most_lent = max(self.most_lent, needed)
        return block

    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self.idle.copy().items())

    def _trim(self, allowed: int) -> None:
        excess = self.idle_bytes() - allowed
        if excess > 0:
            for _, size in sorted((when, size) for size, when in self.asked.copy().items()):
                if excess > 0:
                    excess -= size * len(self.idle.pop(size, ()))

    def sweep(self, now: int) -> None:
        for size, when in self.asked.copy().items():
            if now - when > SWEEP:
                self.idle.pop(size, None)


blocks = _Blocks()


class LentStorage(HostStorage):
    """Gives its block back when it dies."""

    __slots__ = ()

    # A default argument still exists while Python shuts down.
    def __del__(self, blocks: _Blocks = blocks) -> None:
        if hasattr(self, "memory"):  # Ctrl-C may have interrupted its constructor.
            blocks.give_back((self.buffer, self.memory))


class _Window:
    """What a NumPy view has as its base. It keeps the storage alive."""

    def __init__(self, x: Array) -> None:
        self.storage, layout = x.storage, x.layout
        width = DTYPES[layout.dtype].itemsize
        self.__array_interface__ = {
            "version": 3,
            "data": (x.storage.buffer + x.offset * width, False),
            "typestr": _TYPE_CODES[layout.dtype],
            "shape": layout.shape,
            "strides": tuple([stride * width for stride in layout.strides]),
        }


def _fresh(size: int, turn: int) -> _Block:
    # Starts are staggered: at equal offsets within their pages, loads would wait for stores.
    stagger = turn * 7 % 32 * 128 if size > 65536 else 0
    whole = np.empty(size + 64 + stagger, np.uint8)
    address = whole.ctypes.data
    skip = -address % 64 + stagger
    return address + skip, whole[skip : skip + size]


def _holding(memory: NDArray[np.uint8]) -> HostStorage:
    return HostStorage(memory.ctypes.data, memory)


def allocate(layout: Layout) -> Array:
    """shortcut.c does the same for a small array, and for a block that is idle."""
    nbytes = layout.nbytes
    if nbytes <= SMALL:
        memory = _SMALL_TYPES[nbytes >> 6]()
        return Array(HostStorage(ctypes.addressof(memory), memory), layout)
    if nbytes >= _HUGE:
        return Array(HostStorage(*_fresh(nbytes, 0)), layout)
    step = (1 << (nbytes.bit_length() - 4)) - 1  # Eight sizes to each doubling.
    return Array(LentStorage(*blocks.take((nbytes + step) & ~step)), layout)


def as_numpy(x: Array) -> NDArray[Any]:
    """A writable view, which keeps the memory alive."""
    layout, storage = x.layout, x.storage
    if not layout.size:
        return np.empty(x.shape, NUMPY_TYPES[layout.dtype])
    if type(storage) is HostStorage:  # Nothing reuses its memory while NumPy refers to that.
        dtype, strides = _numpy_form(layout)
        return np.ndarray(layout.shape, dtype, storage.memory, x.offset * dtype.itemsize, strides)
    values = np.asarray(_Window(x))
    return values.view(NUMPY_TYPES["bf16"]) if layout.dtype == "bf16" else values


@functools.lru_cache(maxsize=4096)
def _numpy_form(layout: Layout) -> tuple[np.dtype[Any], tuple[int, ...]]:
    dtype = np.dtype(NUMPY_TYPES[layout.dtype])
    return dtype, tuple([stride * dtype.itemsize for stride in layout.strides])


def adopt(values: NDArray[Any]) -> Array:
    """An array on the memory of `values` if that is contiguous, and otherwise on a copy."""
    values = np.require(values, requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    layout = layout_of(CPU(), dtype_name(values.dtype), values.shape)
    return Array(_holding(values.reshape(-1).view(np.uint8)), layout)
