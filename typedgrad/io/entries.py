"""Where the arrays of a checkpoint lie. Each format lists them so, before any value is read."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import packed_strides
from typedgrad.backends.devices import Device
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.io.files import blaming
from typedgrad.io.values import item_size, read_values

_PIECE = 1 << 18  # Values.


@dataclass(eq=False, slots=True)
class Block:
    """A run of stored values, which the file is known to hold."""

    code: str  # NumPy's for the stored dtype, as in `values.py`.
    count: int
    file: Callable[[], IO[bytes]]
    start: int  # In bytes.
    turn: int  # Blocks are read in this order: to go back, a gzipped file starts all over.
    order: str = "<"
    has_checksum: bool = False  # Which is compared when the last value has been read.
    path: str = ""

    def read(self, first: int, count: int, widen: bool) -> NDArray[Any]:
        with blaming(self.path):
            file = self.file()
            file.seek(self.start + first * item_size(self.code))
            return read_values(file, self.code, count, self.order, widen)

    def pieces(self, first: int, count: int, widen: bool) -> Iterator[NDArray[Any]]:
        for done in range(0, count, _PIECE):
            yield self.read(first + done, min(_PIECE, count - done), widen)


class Entry(NamedTuple):
    """An array in a block. In PyTorch's files, several may share one."""

    block: Block
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def turn(self) -> tuple[str, int, int]:
        return self.block.path, self.block.turn, self.offset

    def pieces(self, widen: bool) -> Iterator[NDArray[Any]]:
        """The values in row-major order, a few at a time. An array in another order comes whole."""
        size, packed = math.prod(self.shape), packed_strides(self.shape, range(len(self.shape)))
        axes = list(zip(self.shape, self.strides, packed, strict=True))
        if not size or all(length == 1 or step == usual for length, step, usual in axes):
            yield from self.block.pieces(self.offset, size, widen)
            return
        span = 1 + sum((length - 1) * step for length, step, _ in axes)
        row = self.block.read(self.offset, span, widen)
        steps = [step * row.itemsize for step in self.strides]
        yield np.ndarray(self.shape, row.dtype, row.view(np.uint8), strides=steps).ravel()


class Contents(NamedTuple):
    entries: dict[str, Entry]
    metadata: dict[str, str]


def filling(block: Block, shape: tuple[int, ...], transposed: bool = False) -> Entry:
    """The array that is all of a block, in C's order, or if `transposed` in Fortran's."""
    return Entry(block, shape, packed_strides(shape, range(len(shape))[:: -1 if transposed else 1]))


def read_all(entries: Mapping[str, Entry], device: Device, widen: bool) -> dict[str, Variable]:
    """One block at a time is on the host. On the CPU, its arrays go on sharing it."""
    keys_in: dict[Block, list[str]] = {}
    for key in sorted(entries, key=lambda key: entries[key].turn):
        keys_in.setdefault(entries[key].block, []).append(key)
    loaded = {}
    for block, keys in keys_in.items():
        whole = from_host(block.read(0, block.count, widen)).raw
        for key in keys:
            _, shape, strides, offset = entries[key]
            loaded[key] = Variable(whole.view(shape, strides, offset)).to(device)
        del whole
    return {key: loaded[key] for key in entries}
