"""Matrix products over strided views, in the tiles that suit the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from typedgrad.backends.array import Array, Layout, broadcast_strides, layout_of
from typedgrad.backends.gpu import reductions
from typedgrad.backends.gpu.driver import Driver, Launch, Number, ceil_divide, merged, round_up
from typedgrad.rules.dtypes import DTYPES, computed_as

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend

_OPENCL_TYPES = {"f32": "float", "f64": "double", "i32": "int", "i64": "long", "u8": "uchar"}
_MAX_HEIGHT = 288  # The most rows that share a packed slab. Every strip's height divides it.
_SLAB_BYTES = 16384  # Half of a first-level cache.
_LEAST_PART = 512  # A shorter part of the depth is not worth the sum that joins the parts.
_LONGEST_PART = 1 << 16  # A longer running sum loses digits.


class Ranks(NamedTuple):
    """How many axes, three at most, make each side of (batch, rows, depth) x (batch, depth, 1)."""

    batch: int
    rows: int
    depth: int


class _Tiling(NamedTuple):
    kernel: str
    defines: dict[str, str | int]
    tiles: int  # In one matrix.
    numbers: dict[str, Number]


def matmul(gpu: GpuBackend, a: Array, b: Array, bias: Array | None = None) -> Array:
    *batch, rows, _ = a.shape
    columns = b.shape[-1]
    y = result = gpu.empty((*batch, rows, columns), a.dtype)
    if len(batch) > 3:
        a, b, y = (gpu.reshape(x, (math.prod(batch), *x.shape[-2:])) for x in (a, b, y))
    # A CPU packs b. That is slow if b is transposed, and wastes lanes if it has few columns.
    across = b.strides[-1] != 1 and (rows < columns or a.strides[-2] == 1)
    if gpu.driver.on_cpu and rows > 1 and (across or columns < min(4, rows)):
        a, b, y = b.swapaxes(-1, -2), a.swapaxes(-1, -2), y.swapaxes(-1, -2)
        bias = bias and bias.view((columns, 1), (bias.strides[0], 0))
    multiply(gpu, a, b, bias, y, Ranks(len(a.shape) - 2, 1, 1))
    return result


def multiply(
    gpu: GpuBackend, a: Array, b: Array, bias: Array | None, y: Array, ranks: Ranks
) -> None:
    """Write (*batch, *rows, *depth) times (*batch, *depth, columns) into (*batch, *rows, columns).

    The bias broadcasts to y, and varies along one axis of the batch and of the rows at most.
    """
    if not y.size:
        return
    if not a.size:
        gpu.write(y, bias or 0)
        return
    launch, parts = _plan(gpu.driver, a.layout, b.layout, bias and bias.layout, y.layout, ranks)
    if parts is None:
        launch(a, b, bias or a, y)
    else:
        launch(a, b, bias or a, partial := gpu.allocate(parts))
        gpu.write(y, _joined(gpu, partial))


def _joined(gpu: GpuBackend, partial: Array) -> Array:
    total = reductions.reduce(gpu, "sum", partial, (0,), partial.dtype)
    return total.view(total.shape[1:], total.strides[1:])


@functools.lru_cache(maxsize=2048)
def _plan(
    driver: Driver, a: Layout, b: Layout, bias: Layout | None, y: Layout, ranks: Ranks
) -> tuple[Launch, Layout | None]:
    """The launch, and the layout of its partial sums if it cuts the depth into parts."""
    first_row, first_depth = ranks.batch, ranks.batch + ranks.rows
    batch, rows = math.prod(y.shape[:first_row]), math.prod(y.shape[first_row:-1])
    depth, columns = math.prod(a.shape[first_depth:]), y.shape[-1]
    bias_strides = broadcast_strides(bias, y.shape) if bias else (0,) * len(y.shape)
    if columns <= 2 and batch >= 8 and (ranks.depth > 1 or depth <= _LEAST_PART):
        return _plan_by_element(driver, a, b, bias_strides if bias else None, y, ranks)

    tiling = _register_tiles if driver.on_cpu else _local_tiles
    kernel, defines, tiles, numbers = tiling(driver, computed_as(a.dtype), batch, rows, columns)
    wanted = ceil_divide(2 * driver.traits.units, batch * tiles)
    parts = max(min(wanted, depth // _LEAST_PART), ceil_divide(depth, _LONGEST_PART))
    part = ceil_divide(depth, parts)
    parts = ceil_divide(depth, part)
    partial = _partial_layout(y, parts)
    y_strides = partial.strides[1:] if partial else y.strides

    # Every array's strides on (*batch, *rows, *depth, columns).
    shape = (*a.shape, columns)
    strides = [
        (*a.strides, 0),
        (*b.strides[:first_row], *[0] * ranks.rows, *b.strides[first_row:]),
        (*y_strides[:-1], *[0] * ranks.depth, y_strides[-1]),
    ]
    sides = [range(first_row), range(first_row, first_depth), range(first_depth, len(a.shape))]
    walks = [_three_axes(shape, strides, side) for side in sides]
    ends = [columns, *(own[-1] for own in strides)]
    for i, name in enumerate(("sizes", "a_strides", "b_strides", "y_strides")):
        numbers[name] = [*(number for walk in walks for number in walk[i]), ends[i]]
    defines |= {"X": a.dtype, "Y": (partial or y).dtype}
    built = driver.kernel(kernel, defines)
    if not driver.on_cpu:  # It may have got fewer lanes, and so smaller tiles.
        tiles = _count_local_tiles(built.source.lanes, rows, columns)
    launch = built.bind(
        batch * tiles * parts,
        has_bias=bias is not None,
        bias_strides=[
            *(sum(bias_strides[axis] for axis in side) for side in sides[:2]),
            bias_strides[-1],
        ],
        part=part,
        parts=parts,
        y_part=y.size,
        **numbers,
    )
    return launch, partial


def _register_tiles(driver: Driver, dtype: str, batch: int, rows: int, columns: int) -> _Tiling:
    vector_bytes = driver.traits.vector_bytes
    size = min(16, vector_bytes // DTYPES[dtype].itemsize)
    # AVX-512 has 32 vector registers, and the others are given 16.
    shapes = {1: 8, 2: 8, 4: 6} if vector_bytes == 64 else {1: 8, 2: 6}
    vectors = min(shapes, key=lambda count: round_up(columns, count * size) * (1 + 1 / count))
    strip, across = shapes[vectors], ceil_divide(columns, vectors * size)
    down = ceil_divide(rows, _MAX_HEIGHT)
    if batch * across * down < 4 * driver.traits.units and rows >= 96:
        down = round_up(down, 2)
    height = round_up(ceil_divide(rows, down), strip)
    defines: dict[str, str | int] = {
        "VECTOR": f"{_OPENCL_TYPES[dtype]}{size}",
        "VECTOR_SIZE": size,
        "VECTORS": vectors,
        "STRIP": strip,
        "SLAB": min(256, _SLAB_BYTES // (vectors * vector_bytes)),
        "MAX_HEIGHT": _MAX_HEIGHT,
    }
    tiles = across * ceil_divide(rows, height)
    return _Tiling("products.product_in_registers", defines, tiles, {"height": height})


def _local_tiles(driver: Driver, dtype: str, batch: int, rows: int, columns: int) -> _Tiling:
    tiles = _count_local_tiles(driver.traits.lanes, rows, columns)
    return _Tiling("products.product_in_local_memory", {}, tiles, {})


def _count_local_tiles(lanes: int, rows: int, columns: int) -> int:
    tile = 4 * math.isqrt(lanes)
    return ceil_divide(rows, tile) * ceil_divide(columns, tile)


def _plan_by_element(
    driver: Driver, a: Layout, b: Layout, bias: Sequence[int] | None, y: Layout, ranks: Ranks
) -> tuple[Launch, Layout | None]:
    first_depth = ranks.batch + ranks.rows
    depths = a.shape[first_depth:]
    a_depth, b_depth = a.strides[first_depth:], b.strides[ranks.batch : -1]
    # A long depth is cut along its outermost axis, which then joins the walk.
    cut = bias is None and ranks.depth > 1 and math.prod(depths) >= _LEAST_PART
    partial = _partial_layout(y, depths[0] if cut else 1)
    shape = partial.shape if partial else (1, *y.shape)
    strides = [
        (a_depth[0], *a.strides[:first_depth], 0),
        (b_depth[0], *b.strides[: ranks.batch], *[0] * ranks.rows, b.strides[-1]),
        (0, *(bias or [0] * len(y.shape))),
        partial.strides if partial else (0, *y.strides),
    ]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis] or math.inf))
    inner = _three_axes(depths, [a_depth, b_depth], range(partial is not None, ranks.depth))
    numbers: dict[str, Number] = dict(zip(("depths", "a_strides", "b_strides"), inner, strict=True))
    launch = driver.walk(
        "products.product_by_element",
        {"X": a.dtype, "Y": (partial or y).dtype},
        *merged(shape, strides, order),
        work=math.prod(inner[0]),
        numbers={"has_bias": bias is not None, **numbers},
    )
    return launch, partial


def _partial_layout(y: Layout, parts: int) -> Layout | None:
    return layout_of(y.device, computed_as(y.dtype), (parts, *y.shape)) if parts > 1 else None


def _three_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]], axes: Sequence[int]
) -> list[list[int]]:
    """The sizes of some axes and then each array's strides on them, as three, innermost first."""
    sizes, steps = merged(shape, strides, axes)
    return [[*reversed(own), 1, 1][:3] for own in (sizes, *steps)]
