"""Reductions, matrix products, indexing and random numbers."""

import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

from typedgrad.backends.array import Array, Layout, layout_in_order, layout_of, merge_axes
from typedgrad.backends.contract import Reduction, Replacement
from typedgrad.backends.cpu import storage
from typedgrad.backends.cpu.launcher import STORED_AS, Launcher, ceil_div, endable, integers, takes
from typedgrad.backends.cpu.library import Kernel, Widths
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.fused import Fused
from typedgrad.context import observed
from typedgrad.rules.dtypes import DTYPES, HALVES, computed_as

_SPAN = 4096  # As in index.c.
_COLUMNS = 1024  # As in reduce.c.
_PART = 32768  # With fewer items than this, a second thread costs more than it saves.
_FEW_ROWS, _SOME_ROWS, _LONG_DOT = 3, 8, 128  # As in thin.h.
_SHORT_DOT = 64  # Less deep than this, adding up a vector's lanes is most of a dot product.
RANDOM_KINDS = {"f32": 0, "f64": 1, "i64": 2}
_BY_WIDTH = {1: "u8", 2: "u16", 4: "u32", 8: "u64"}


class _Pass(NamedTuple):
    numbers: bytes
    result: Layout


class ArrayKernels(Launcher):
    def reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        if not x.layout.size:
            return super().reduce(kind, x, axes)
        return self._reduce(kind, x, axes, x.layout.dtype)

    def wide_sum(self, x: Array, axes: tuple[int, ...]) -> Fused | None:
        if not takes(x):
            return None
        shape, dtype = x.shape, x.dtype

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            return [grads[0] and self.copy(grads[0], dtype).broadcast_to(shape)]

        return Fused((self._reduce("sum", x, axes, "f32"),), backward)

    def _reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...], dtype: str) -> Array:
        if not x.layout.dense:
            x = self.copy(x)
        for numbers, layout in _reduction_passes(x.layout, axes, dtype):
            source, x = x, self.allocate(layout)
            self.launch(self._reducer(kind, source.layout.dtype, "reduce"), numbers, source, x)
        return x if x.layout.dtype == dtype else self.copy(x, dtype)

    def arg_reduce(self, kind: Literal["max", "min"], x: Array, axis: int) -> Array:
        if not x.size:
            return super().arg_reduce(kind, x, axis)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        y = self.empty((*before, 1, *after), "i64")
        numbers = integers(math.prod(before), x.shape[axis], math.prod(after), 1, 0)
        self.launch(self._reducer(kind, x.dtype, "arg_reduce"), numbers, self.contiguous(x), y)
        return y

    def _reducer(self, kind: Reduction, dtype: str, name: str) -> Kernel:
        return self.library.kernel("reduce", name, reduction_prelude(kind, dtype))

    def bounds(self, x: Array) -> tuple[int, int]:
        values = storage.as_numpy(x)
        if values.ndim == 1 and values.size <= 128:  # For a few labels, this is faster than NumPy.
            listed = values.tolist()
            return min(listed), max(listed)
        return int(values.min()), int(values.max())

    def matmul(self, a: Array, b: Array) -> Array:
        return self._product(a, b, None) if takes(a, b) else super().matmul(a, b)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        if not takes(x, weight):
            return super().linear(x, weight, bias)
        return self._product(x, weight, self.plain(bias), transposed=True)

    def _product(self, a: Array, b: Array, bias: Array | None, transposed: bool = False) -> Array:
        panels = self._kept_panels(a, b, transposed) if observed else None
        numbers, layout = _product_pass(a.layout, b.layout, transposed, panels and panels.layout)
        y = self.allocate(layout)
        self.run("gemm", "matmul", numbers, a, panels or b, bias, y, None, dtype=layout.dtype)
        return y

    def _kept_panels(self, a: Array, b: Array, transposed: bool) -> Array | None:
        # Halves would take twice the memory. Thin products read b once, where it lies.
        if b.dtype != "f32" or len(b.shape) > 2:
            return None
        (rows, depth), b = a.shape, b.swapaxes(0, 1) if transposed else b
        is_thin = rows <= (_SOME_ROWS if depth >= _LONG_DOT else _FEW_ROWS) and depth >= _SHORT_DOT
        if is_thin or b.shape[1] <= 2:
            return None
        # With few rows, threads share out the columns, so that each reads only its part of b.
        shares = get_num_threads() if rows < b.shape[1] else 1
        return self.kept(self._panels, b, _panel_width(b.shape[1], self.library.widths, shares))

    def _panels(self, b: Array, width: int) -> Array:
        depth, columns = b.shape
        panels = self.empty((ceil_div(columns, width), depth, width), "f32")
        self.run("gemm", "pack_weight", integers(depth, columns, *b.strides, width), b, panels)
        return panels

    def gather(self, x: Array, index: Array, axis: int) -> Array:
        if not (x.size and index.size):
            return super().gather(x, index, axis)
        y = self.empty(index.shape, x.dtype)
        numbers = _describe_indexing(x.layout, index.layout, y.layout, axis)
        self.launch(self._mover(x.dtype, "gather"), numbers, x, index, y)
        return y

    def scatter_add(self, target: Array, index: Array, values: Array, axis: int) -> None:
        if target.dtype == "bool_" or not (target.size and index.size):
            return super().scatter_add(target, index, values, axis)
        if target.dtype not in HALVES:
            return self._scatter("add", target.dtype, target, index, values, axis)
        numbers = _describe_accumulation(target.layout, index.layout, values.layout, axis)
        chains = (self.empty((x.shape[axis],), "i64") for x in (target, index))
        arrays = (target, index, values, *chains)
        return self.run("accumulate", "accumulate", numbers, *arrays, dtype=target.dtype)

    def scatter(
        self, how: Replacement, target: Array, index: Array, values: Array, axis: int
    ) -> None:
        if not (target.size and index.size):
            return super().scatter(how, target, index, values, axis)
        dtype = _BY_WIDTH[DTYPES[target.dtype].itemsize] if how == "set" else target.dtype
        return self._scatter(how, dtype, target, index, values, axis)

    def _scatter(
        self, how: str, dtype: str, target: Array, index: Array, values: Array, axis: int
    ) -> None:
        prelude = f"#define T {dtype}\n" + (f"#define {how.upper()}\n" if how != "set" else "")
        prelude += STORED_AS.get(dtype, "")
        numbers = _describe_indexing(target.layout, index.layout, values.layout, axis)
        self.launch(
            self.library.kernel("index", "scatter", prelude), numbers, target, index, values
        )

    def _mover(self, dtype: str, name: str) -> Kernel:
        return self.library.kernel(
            "index", name, f"#define T {_BY_WIDTH[DTYPES[dtype].itemsize]}\n"
        )

    def masked_select(self, x: Array, mask: Array) -> Array:
        return self._select(self.contiguous(x), mask, x.dtype)

    def flatnonzero(self, mask: Array) -> Array:
        return self._select(None, mask, "i64")

    def _select(self, x: Array | None, mask: Array, dtype: str) -> Array:
        mask, parts = self.contiguous(mask), mask.size // _PART + 1
        numbers, starts = integers(mask.size, parts), self.empty((parts + 1,), "i64")
        self.launch(self._mover(dtype, "count_selected"), numbers, mask, starts)
        y = self.empty((int(self.download(starts)[-1]),), dtype)
        self.launch(self._mover(dtype, "select_items"), numbers, mask, starts, x, y)
        return y

    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        y = self.empty((count,), dtype)
        self.run("random", "draw", struct.pack("QQqq", key, draw, count, RANDOM_KINDS[dtype]), y)
        return y


@functools.cache
def reduction_prelude(kind: Reduction, dtype: str) -> str:
    value = computed_as(dtype)
    total = "f64" if kind == "sum" and value == "f32" else value
    names = (f"T {dtype}", f"Value {value}", f"Total {total}", kind.upper())
    return "".join(f"#define {name}\n" for name in names) + STORED_AS.get(dtype, "")


@functools.lru_cache(maxsize=4096)
def _reduction_passes(x: Layout, axes: tuple[int, ...], dtype: str) -> Sequence[_Pass]:
    """Each pass reduces one run of axes that are neighbours in memory, the longest first.

    A single pass gives `dtype`. Several give what that is computed as, so that none rounds early.
    """
    order = x.axis_order()
    long_axes = (axis for axis in order if x.shape[axis] > 1)
    runs = [
        (reduced, math.prod(x.shape[axis] for axis in run))
        for reduced, run in itertools.groupby(long_axes, axes.__contains__)
    ]
    sizes = [size for _, size in runs]
    steps: list[tuple[int, int, int, int]] = []
    for run in sorted(
        (i for i, (reduced, _) in enumerate(runs) if reduced), key=lambda i: -sizes[i]
    ):
        outer, length, inner = math.prod(sizes[:run]), sizes[run], math.prod(sizes[run + 1 :])
        # Too few results to share out: parts of the axis are reduced first.
        parts = min(length * min(inner, _COLUMNS) // _PART, length // 32, 64)
        if parts > 1 and outer * ceil_div(inner, _COLUMNS) < 64:
            steps.append((outer, length, inner, parts))
            length = parts
        steps.append((outer, length, inner, 1))
        sizes[run] = 1
    steps = steps or [(1, 1, x.size, 1)]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    dtype = dtype if len(steps) == 1 else computed_as(dtype)
    layouts = [
        layout_of(x.device, dtype, (outer, parts, inner)) for outer, _, inner, parts in steps
    ]
    layouts[-1] = layout_in_order(x.device, dtype, shape, tuple(order))
    numbers = (integers(*step, dtype not in HALVES) for step in steps)
    return list(map(_Pass, numbers, layouts))


def _panel_width(columns: int, widths: Widths, shares: int) -> int:
    """Of nearly equal panels, which leave least to the busiest share. Narrow ones are slower."""

    def time(width: int) -> int:
        return ceil_div(ceil_div(columns, width), shares) * width * (5 + widths.panel // width)

    fewest = ceil_div(columns, widths.panel)
    vectors = (ceil_div(columns, (fewest + more) * widths.lanes) for more in range(shares))
    return min((count * widths.lanes for count in vectors), key=time)


@functools.lru_cache(maxsize=4096)
def _product_pass(a: Layout, b: Layout, transposed: bool, panels: Layout | None) -> _Pass:
    """The numbers of gemm.c's `Matmul`."""
    *batch, rows, depth = a.shape
    columns = b.shape[-2 if transposed else -1]
    result = layout_of(a.device, a.dtype, (*batch, rows, columns))
    (a_row, a_column), b_strides = a.strides[-2:], b.strides[-2:][:: -1 if transposed else 1]
    sizes, (a_steps, b_steps) = merge_axes(batch, [a.strides[:-2], b.strides[:-2]])
    if sizes[-1] > 1 and not b_steps[-1] and (rows == 1 or a_steps[-1] == rows * a_row):
        # Matrices that share their b are one taller matrix.
        a_row = a_steps[-1] if rows == 1 else a_row
        rows, sizes = rows * sizes[-1], (*sizes[:-1], 1)
    if panels:
        b_strides = panels.shape[2], depth
    numbers = integers(
        *(rows, columns, depth, a_row, a_column, *b_strides),
        *(panels is not None, math.prod(sizes), len(sizes), *sizes, *a_steps, *b_steps),
    )
    return _Pass(endable(numbers, columns), result)


@functools.lru_cache(maxsize=4096)
def _describe_indexing(table: Layout, index: Layout, values: Layout, axis: int) -> bytes:
    """The numbers of index.c's `Indexing`."""
    others = [0 if other == axis else stride for other, stride in enumerate(table.strides)]
    (*outer, columns), strides = merge_axes(index.shape, [others, index.strides, values.strides])
    return integers(
        *(table.shape[axis], table.strides[axis], math.prod(outer), columns),
        *(own[-1] for own in strides),
        *(len(outer) + 1, *outer, ceil_div(columns, _SPAN)),
        *(step for own in strides for step in (*own[:-1], own[-1] * _SPAN)),
    )


@functools.lru_cache(maxsize=4096)
def _describe_accumulation(table: Layout, index: Layout, values: Layout, axis: int) -> bytes:
    """The numbers of accumulate.c's `Accumulation`."""
    layouts, others = (table, index, values), (*index.shape[:axis], 1, *index.shape[axis + 1 :])
    sizes, strides = merge_axes(others, [x.strides for x in layouts])
    if strides[1][-1]:  # The index varies along the last axis, so that has no columns to offer.
        sizes, strides = (*sizes, 1), [(*own, 1) for own in strides]
    rows = (1, *sizes[:-1])
    return integers(
        *(table.shape[axis], table.strides[axis], index.shape[axis]),
        *(index.strides[axis], values.strides[axis]),
        *(math.prod(rows), sizes[-1], strides[0][-1], strides[2][-1], len(rows), *rows),
        *(step for own in strides for step in (0, *own[:-1])),
    )
