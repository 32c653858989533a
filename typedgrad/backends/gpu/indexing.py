"""Gathering, scattering and selecting by a mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from typedgrad.backends.array import Array, Layout, layout_in_order
from typedgrad.backends.formula import Formula, maximum, minimum, where
from typedgrad.backends.gpu import reductions
from typedgrad.backends.gpu.driver import Driver, Launch, merged
from typedgrad.rules.dtypes import DTYPES, computed_as

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend

_LONG_SUM = 1 << 14  # A running sum of more terms than this loses too many digits in f32.
_COMBINE = {"add": "PLUS", "set": "LATTER", "max": "MATH(maximum)", "min": "MATH(minimum)"}
_CLAMPED = Formula(
    "clamped",
    lambda index, size: minimum(maximum(where(index < 0, index + size, index), 0), size - 1),
)


def gather(gpu: GpuBackend, x: Array, index: Array, axis: int) -> Array:
    if not (index.size and x.size):
        return gpu.full(index.shape, 0, x.dtype)
    launch, layout = _plan_gather(gpu.driver, x.layout, index.layout, axis)
    launch(x, index, y := gpu.allocate(layout))
    return y


@functools.lru_cache(maxsize=2048)
def _plan_gather(driver: Driver, x: Layout, index: Layout, axis: int) -> tuple[Launch, Layout]:
    axes = range(len(x.shape))
    order = x.axis_order() if x.dense and not x.contiguous else axes
    y = layout_in_order(x.device, x.dtype, index.shape, tuple(order))
    walk = merged(y.shape, [_still(x.strides, axis), index.strides, y.strides], order)
    numbers = {"size": x.shape[axis], "step": x.strides[axis]}
    defines = {"X": x.dtype}
    return driver.walk(
        "indexing.gather", defines, *walk, work=2, numbers=numbers, buffered=False
    ), y


def scatter(
    gpu: GpuBackend, how: str, target: Array, index: Array, values: Array, axis: int
) -> None:
    """Without atomics, whose order would change the bits from run to run."""
    if not (index.size and target.size):
        return
    length, traits = index.shape[axis], gpu.driver.traits
    long_sums = how == "add" and length > _LONG_SUM and DTYPES[target.dtype].is_float
    kept_as = "f64" if long_sums else computed_as(target.dtype) if how == "add" else target.dtype
    enough_lanes = gpu.driver.on_cpu or index.size // length >= 4 * traits.lanes * traits.units
    # Summing in a wider dtype copies the whole target, which a few indices do not repay.
    cannot_widen = kept_as != target.dtype and (
        not target.layout.dense
        or 16 * length < target.shape[axis]
        or (long_sums and "f64" not in gpu.properties().features)
    )
    if not (enough_lanes or length <= 32) or cannot_widen:
        _scatter_sorted(gpu, how, target, index, values, axis)
        return
    wide = target if kept_as == target.dtype else gpu.copy(target, kept_as)
    launch = _plan_in_order(gpu.driver, how, wide.layout, index.layout, values.layout, axis)
    launch(wide, index, values)
    if wide is not target:
        gpu.write(target, wide)


def _scatter_defines(how: str, target: str, values: str) -> dict[str, str | int]:
    types = {"X": values, "Y": target, "T": computed_as(target)}
    return {**types, "COMBINE": _COMBINE[how], "SUMS": int(how == "add")}


@functools.lru_cache(maxsize=2048)
def _plan_in_order(
    driver: Driver, how: str, target: Layout, index: Layout, values: Layout, axis: int
) -> Launch:
    order = [other for other in target.axis_order() if other != axis]
    walk = merged(index.shape, [target.strides, index.strides, values.strides], order)
    numbers = {
        "size": target.shape[axis],
        "step": target.strides[axis],
        "length": index.shape[axis],
        "index_step": index.strides[axis],
        "value_step": values.strides[axis],
    }
    name, work = "indexing.scatter_in_order", index.shape[axis]
    defines = _scatter_defines(how, target.dtype, values.dtype)
    return driver.walk(name, defines, *walk, work=work, numbers=numbers, buffered=False)


def _scatter_sorted(
    gpu: GpuBackend, how: str, target: Array, index: Array, values: Array, axis: int
) -> None:
    distinct = index  # An index that whole rows share is sorted once.
    for other, stride in enumerate(index.strides):
        if other != axis and stride == 0:
            distinct = distinct.narrow(other, 0, 1)
    (distinct,) = gpu.elementwise(_CLAMPED, (distinct, target.shape[axis]), "i64")
    places, order = reductions.sort_rows(gpu, distinct.swapaxes(axis, -1), descending=False)
    strides = [
        _still(target.strides, axis),
        _still(values.strides, axis),
        places.swapaxes(axis, -1).broadcast_to(index.shape).strides,
        [int(other == axis) for other in range(len(index.shape))],
    ]
    numbers = {
        "step": target.strides[axis],
        "length": index.shape[axis],
        "value_step": values.strides[axis],
    }
    walk = merged(index.shape, strides, target.layout.axis_order())
    defines = _scatter_defines(how, target.dtype, values.dtype)
    launch = gpu.driver.walk("indexing.scatter_sorted", defines, *walk, numbers=numbers)
    launch(target, values, places, order)


def compact(gpu: GpuBackend, x: Array | None, mask: Array) -> Array:
    """The elements of `x`, or without it the positions, at which the mask is true."""
    dtype = x.dtype if x else "i64"
    if not mask.size:
        return gpu.empty((0,), dtype)
    driver, mask = gpu.driver, gpu.contiguous(mask)
    axis, part = reductions.Axis(1, mask.size, 1), 4096 if driver.on_cpu else 32
    parts = axis.cut(part).length
    counts = gpu.empty((parts,), "i64")
    reductions.reduce_parts(driver, "sum", axis, part, "bool_", "i64")(mask, counts)
    ends = gpu.scan(counts, 0)
    y = gpu.empty((int(gpu.download(ends.narrow(0, parts - 1, 1))[0]),), dtype)
    kernel = driver.kernel("indexing.compact", {"X": dtype, "POSITIONS": int(x is None)})
    launch = kernel.bind_items(parts, part, count=mask.size, part=part, parts=parts)
    launch(gpu.contiguous(x) if x else ends, mask, ends, y)
    return y


def _still(strides: Sequence[int], axis: int) -> list[int]:
    return [0 if other == axis else stride for other, stride in enumerate(strides)]
