"""Reductions, running sums and sorting."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from typedgrad.backends.array import Array, Layout, layout_in_order, layout_of
from typedgrad.backends.contract import Reduction
from typedgrad.backends.gpu.driver import Driver, Launch, ceil_divide
from typedgrad.rules.dtypes import computed_as

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend

# How two values combine, and what a row starts from, given its first element.
_KINDS = {
    "sum": {"COMBINE": "PLUS", "START(first)": "0"},
    "max": {"COMBINE": "MATH(maximum)", "START(first)": "first"},
    "min": {"COMBINE": "MATH(minimum)", "START(first)": "first"},
}
PART = 128  # How much of a column one lane takes.
_LONG_ROW = 64  # From here several lanes share a row.
_SORTED_BY_INSERTION = 8


class Axis(NamedTuple):
    """Dense memory seen as (outer, length, inner)."""

    outer: int
    length: int
    inner: int

    def cut(self, part: int) -> Axis:
        """What is left when each part of the axis has become one element."""
        return self._replace(length=ceil_divide(self.length, part))


def reduce(gpu: GpuBackend, kind: Reduction, x: Array, axes: tuple[int, ...], dtype: str) -> Array:
    if not x.size:
        return gpu.full(_without(x.shape, axes), 0, dtype)
    x = gpu.dense(x)
    rounds = _plan_reduce(gpu.driver, kind, x.layout, axes, dtype)
    for launch, layout in rounds:
        launch(x, result := gpu.allocate(layout))
        x = result
    return x if rounds else gpu.copy(x, dtype)


@functools.lru_cache(maxsize=2048)
def _plan_reduce(
    driver: Driver, kind: Reduction, x: Layout, axes: tuple[int, ...], dtype: str
) -> list[tuple[Launch, Layout]]:
    order = [axis for axis in x.axis_order() if x.shape[axis] > 1]
    stretches = [
        (reduced, math.prod(x.shape[axis] for axis in group))
        for reduced, group in itertools.groupby(order, axes.__contains__)
    ]
    cuts: list[tuple[Axis, int]] = []
    outer, inner = x.size, 1
    for reduced, length in reversed(stretches):
        outer //= length
        axis = Axis(outer, length, inner)
        while reduced and axis.length > 1:
            part = max(16 * driver.traits.lanes, 4096) if _is_row(axis) else PART
            cuts.append((axis, part))
            axis = axis.cut(part)
        inner *= 1 if reduced else length
    rounds: list[tuple[Launch, Layout]] = []
    source = x.dtype
    for axis, part in cuts:
        if len(rounds) == len(cuts) - 1:
            layout = _like(x, _without(x.shape, axes), dtype)
        else:
            layout = layout_of(x.device, computed_as(dtype), tuple(axis.cut(part)))
        rounds.append((reduce_parts(driver, kind, axis, part, source, layout.dtype), layout))
        source = layout.dtype
    return rounds


def _is_row(axis: Axis) -> bool:
    return axis.inner == 1 and axis.length >= _LONG_ROW


@functools.lru_cache(maxsize=2048)
def reduce_parts(
    driver: Driver, kind: Reduction, axis: Axis, part: int, source: str, target: str
) -> Launch:
    defines = {"X": source, "Y": target, "T": computed_as(target), **_KINDS[kind]}
    if not _is_row(axis) or part < driver.traits.lanes:
        return _walk_parts(driver, "reduce.reduce_columns", defines, axis, part)
    parts = axis.cut(part).length
    count = axis.outer * parts
    return driver.kernel("reduce.reduce_rows", defines).bind_rows(
        count,
        min(part, axis.length),
        length=axis.length,
        part=part,
        parts=parts,
        count=count,
    )


def _walk_parts(
    driver: Driver, name: str, defines: Mapping[str, str], axis: Axis, part: int, **numbers: int
) -> Launch:
    _, length, inner = axis
    parts = axis.cut(part)
    strides = [(length * inner, part * inner, 1), (parts.length * inner, inner, 1)]
    numbers = {"length": length, "part": part, **numbers}
    return driver.walk(name, defines, parts, strides, work=min(part, length), numbers=numbers)


def arg_reduce(gpu: GpuBackend, kind: str, x: Array, axis: int) -> Array:
    shape = _without(x.shape, (axis,))
    if not x.size:
        return gpu.empty(shape, "i64")
    x = gpu.dense(x)
    layout, view = _like(x.layout, shape, "i64"), _around(x.layout, axis)
    known = None
    while known is None or view.length > 1:
        left = view.cut(PART)
        extremes, positions = gpu.empty(tuple(left), x.dtype), gpu.empty(tuple(left), "i64")
        numbers = {"largest": kind == "max", "first_round": known is None}
        launch = _walk_parts(
            gpu.driver, "reduce.find_extremes", {"X": x.dtype}, view, PART, **numbers
        )
        launch(x, known or positions, extremes, positions)
        x, known, view = extremes, positions, left
    return Array(known.storage, layout)


def scan(gpu: GpuBackend, x: Array, axis: int) -> Array:
    x = gpu.dense(x)
    y = gpu.allocate(x.layout)
    if x.size:
        view = _around(x.layout, axis)
        totals = gpu.empty(tuple(view.cut(PART)), computed_as(x.dtype))
        if view.length > PART:
            reduce_parts(gpu.driver, "sum", view, PART, x.dtype, totals.dtype)(x, totals)
            totals = scan(gpu, totals, 1)
        _walk_parts(gpu.driver, "reduce.scan_parts", {"X": x.dtype}, view, PART)(x, totals, y)
    return y


def sort_rows(gpu: GpuBackend, x: Array, descending: bool) -> tuple[Array, Array]:
    """The sorted keys of the last axis, and their positions. An ascending integer is its key."""
    driver, length = gpu.driver, x.shape[-1]
    current = gpu.empty(x.shape, "i64"), gpu.empty(x.shape, "i64")
    if not x.size:
        return current

    def bind(name: str, defines: Mapping[str, str], part: int, **numbers: int) -> Launch:
        parts = ceil_divide(length, part)
        count = x.size // length * parts
        return driver.kernel(name, defines).bind_items(
            count,
            8 * min(part, length),
            length=length,
            part=part,
            parts=parts,
            count=count,
            **numbers,
        )

    width = _SORTED_BY_INSERTION
    first = bind("sort.sort_parts", {"X": x.dtype}, width, descending=descending)
    first(gpu.contiguous(x), *current)
    while width < length:
        result = gpu.empty(x.shape, "i64"), gpu.empty(x.shape, "i64")
        part = min(2 * width, 4096 if driver.on_cpu else 8)
        bind("sort.merge", {}, part, width=width)(*current, *result)
        current, width = result, 2 * width
    return current


def _without(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _like(x: Layout, shape: tuple[int, ...], dtype: str) -> Layout:
    """The dense layout whose axes lie in memory as those of `x` do."""
    order = range(len(shape)) if x.contiguous else x.axis_order()
    return layout_in_order(x.device, dtype, shape, tuple(order))


def _around(x: Layout, axis: int) -> Axis:
    length = x.shape[axis]
    inner = x.strides[axis] if length > 1 else x.size
    return Axis(x.size // (length * inner), length, inner)
