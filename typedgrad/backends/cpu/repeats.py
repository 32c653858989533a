"""An optimizer's update of all parameters at once, and launches whose numbers lie in an array."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from typedgrad.backends.array import Array, Layout, merge_axes, stamp
from typedgrad.backends.contract import Repeated, rows_of
from typedgrad.backends.cpu.arrays import RANDOM_KINDS
from typedgrad.backends.cpu.formulas import FormulaKernels, Walk
from typedgrad.backends.cpu.launcher import ceil_div, integers
from typedgrad.backends.cpu.library import Kernel, address_of
from typedgrad.backends.formula import Formula
from typedgrad.context import context, observed
from typedgrad.rules.dtypes import DTYPES

_TILE = 2048  # As in update.c.
_UPDATES_KEPT = 256
_RANGE_KINDS = {"bool_": 0, "u8": 0, "i32": 1, "i64": 2, "f32": 3, "f64": 4}  # As in replay.c.


class _Job(NamedTuple):
    """A launch that updates some rows. Its scalars follow the numbers."""

    kernel: Kernel
    numbers: bytes
    positions: list[int]  # Of its arrays.


class RepeatKernels(FormulaKernels):
    def update(
        self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float], dtype: str
    ) -> None:
        if observed and context.observers:
            return super().update(formula, arrays, scalars, dtype)
        packed = struct.pack(f"{len(scalars)}d", *scalars)
        jobs, width = self._jobs(formula, arrays, scalars, dtype), formula.arity - len(scalars)
        try:
            for kernel, numbers, positions in jobs:
                self.launch(kernel, numbers + packed, *map(arrays.__getitem__, positions))
        finally:  # A Ctrl-C during a kernel is raised as soon as that returns.
            stamp([x.storage for column in range(1, width) for x in arrays[column::width]])

    def repeated_update(
        self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float], dtype: str
    ) -> Repeated:
        jobs = self._jobs(formula, arrays, scalars, dtype)
        held, put = self._held("d", len(scalars))

        def launch() -> None:
            for kernel, numbers, positions in jobs:
                self._fetching(kernel, numbers, held, b"", [arrays[i] for i in positions])

        return Repeated(put, launch)

    def repeated_random(self, y: Array) -> Repeated | None:
        held, put = self._held("Q", 2)
        kernel, numbers = self.library.kernel("random", "draw"), (y.size, RANDOM_KINDS[y.dtype])
        launch = functools.partial(self._fetching, kernel, b"", held, integers(*numbers), [y])
        return Repeated(put, launch)

    def range_check(
        self, x: Array, low: float, high: float, ignored: int | None
    ) -> Callable[[], None] | None:
        if x.dtype not in _RANGE_KINDS:
            return None
        limits = (low, high, low if ignored is None else ignored)
        try:
            packed = struct.pack("3d" if DTYPES[x.dtype].is_float else "3q", *limits)
        except struct.error:
            return None
        if low > high:  # Then `low` would pass, as the value that is ignored.
            return None
        sizes, (strides,) = merge_axes(x.shape, [x.strides])
        numbers = integers(_RANGE_KINDS[x.dtype]) + packed
        numbers += integers(math.prod(sizes[:-1]), len(sizes), *sizes, *strides)
        return functools.partial(self.run, "replay", "leaves_range", numbers, x)

    def _held(self, code: str, count: int) -> tuple[Array, Callable[..., None]]:
        """An array of words, and a function that fills it with its arguments."""
        held = self.empty((count,), "i64")
        words = (ctypes.c_int64 * count).from_address(held.storage.buffer)
        vars(words)["storage"] = held.storage
        return held, functools.partial(struct.Struct(f"{count}{code}").pack_into, words, 0)

    def _fetching(
        self, kernel: Kernel, before: bytes, held: Array, after: bytes, arrays: Sequence[Array]
    ) -> None:
        """Launch a kernel with the words that `held` has then, between two runs of numbers."""
        numbers = before + bytes(held.layout.nbytes) + after
        words = len(numbers) // 8 + len(arrays)
        head = integers(address_of(kernel), words, len(before) // 8, held.size)
        self.run("replay", "fetching", head + numbers, *arrays, held)

    @functools.cached_property
    def _updates(self) -> dict[object, list[_Job]]:
        return {}

    def _jobs(
        self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float], dtype: str
    ) -> list[_Job]:
        # Rows that share memory must be updated one after another.
        are_apart = len({x.storage.buffer for x in arrays}) == len(arrays)
        key = (formula, dtype, are_apart, *[x.layout for x in arrays])
        jobs = self._updates.get(key)
        if jobs is None:
            if len(self._updates) >= _UPDATES_KEPT:
                self._updates.clear()
            jobs = self._updates[key] = self._plan_jobs(formula, arrays, scalars, dtype, are_apart)
        return jobs

    def _plan_jobs(
        self,
        formula: Formula,
        arrays: Sequence[Array],
        scalars: Sequence[float],
        dtype: str,
        are_apart: bool,
    ) -> list[_Job]:
        """One for all the rows that lie plainly, and a walk for each of the others."""
        width = formula.arity - len(scalars)
        jobs, counts = [], []
        positions: list[int] = []
        loop = 0
        for index, row in enumerate(rows_of(arrays, width)):
            own = range(index * width, (index + 1) * width)
            _, walk = self.prepare(formula, (*row, *scalars), dtype, row[1:])
            if not isinstance(walk, Walk):  # The arrays are empty.
                continue
            if are_apart and all(_lie_alike(row[0].layout, x.layout, dtype) for x in row):
                (loop,) = struct.unpack_from("q", walk.numbers)
                counts.append(row[0].size)
                positions += own
            else:
                jobs.append(_Job(walk.kernel, walk.numbers, [*own, *own[1:]]))
        if counts:
            tiles = sum(ceil_div(count, _TILE) for count in counts)
            sizes = (len(counts), width, DTYPES[dtype].itemsize, len(scalars), tiles)
            numbers = integers(loop, *sizes, sum(counts) * (width - 1) // tiles, *counts)
            jobs.append(_Job(self.library.kernel("update", "update"), numbers, positions))
        return jobs


def _lie_alike(a: Layout, b: Layout, dtype: str) -> bool:
    if b.dtype != dtype or a.shape != b.shape:
        return False
    sizes, strides = merge_axes(
        [a.shape[axis] for axis in a.axis_order()],
        [[x.strides[axis] for axis in a.axis_order()] for x in (a, b)],
    )
    return len(sizes) == 1 and strides == [(1,), (1,)]
