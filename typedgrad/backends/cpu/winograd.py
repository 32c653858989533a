"""Convolutions of images and volumes with 3x3 taps in a slice, as winograd.c does them."""

import functools
import itertools
import math

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.channelwise import describe, mirrored
from typedgrad.backends.cpu.launcher import Launcher, ceil_div, endable, integers
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.volumes import in_plane
from typedgrad.backends.windows import Window

_RUN = 8  # Slices at a time. The taps along the depth read a few more, which are evaluated twice.
_SCRATCH = 52_000  # Floats for the inputs at each of the 36 points, in a thread's scratch memory.


class WinogradKernels(Launcher):
    def winograd(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        (batch, channels), filters, order = x.shape[:2], weight.shape[0], _channels_last(window)
        points = self.packed(self.winograd_points, weight)
        y = self.empty((batch, filters, *window.output), x.dtype, order)
        numbers = _forward_plan(window, batch, channels, filters, get_num_threads())
        arrays = (self.laid_out(x, order), self.plain(bias), points, y, None)
        self.run("winograd", "forward", numbers, *arrays, dtype=x.dtype)
        return y

    def winograd_points(self, weight: Array) -> Array:
        (filters, channels), strides = weight.shape[:2], weight.strides
        rows = channels * math.prod(weight.shape[2:-2])
        # Room for panels of any width up to 64, and for the gaps between their planes.
        points = self.empty((36 * ceil_div(filters, 64) * 64 * (rows + 2),), "f32")
        numbers = integers(filters, channels, rows, *strides[:3], *strides[-2:])
        self.run("winograd", "pack_weight", numbers, weight, points, dtype=weight.dtype)
        return points

    def winograd_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        flipped, mirror = mirrored(weight.swapaxes(0, 1), window)
        return self.winograd(gy, flipped, None, mirror)

    def winograd_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        (batch, filters), channels = gy.shape[:2], x.shape[1]
        parts, numbers = _gradient_plan(window, batch, channels, filters, get_num_threads())
        shape = (parts, filters, channels, *window.kernel)
        totals = self.empty(shape, "f32", (0, *range(2, len(shape)), 1))
        source, grads = (self.laid_out(one, _channels_last(window)) for one in (x, gy))
        arrays = (source, None, totals, grads, None)
        self.run("winograd", "filter_grad", numbers, *arrays, dtype=x.dtype)
        return self.narrowed(self.total(totals), x.dtype)


@functools.lru_cache(maxsize=1024)
def suits_winograd(
    window: Window, batch: int, channels: int, filters: int, is_packed: bool = False
) -> bool:
    if window.kernel[-2:] != (3, 3) or {window.groups, *window.stride, *window.dilation} != {1}:
        return False
    # It must repay transforming the filters, or reading four times as much, and the overhang.
    tiles, taps = _tiles(window, batch) * _depth(window)[1], _depth(window)[2]
    pixels = batch * math.prod(window.output)
    repays = tiles >= (9 if is_packed else 24) and pixels >= 7 * tiles and channels >= 8
    return repays and max(channels, filters) <= 2048 and taps <= 7


@functools.lru_cache(maxsize=1024)
def _forward_plan(window: Window, batch: int, channels: int, filters: int, threads: int) -> bytes:
    """The numbers of winograd.c's `Winograd`."""
    depth = _depth(window)
    tiles, panels = _tiles(window, batch), ceil_div(filters, 64)
    block, run = _block(window, 24, channels)
    blocks = ceil_div(tiles, block) * ceil_div(depth[1], run)
    parts = min(ceil_div(2 * threads, blocks + 1), panels)
    if depth[1] == 1 and blocks <= 4 * threads:
        block, parts = _even_shares(tiles, _block(window, 36, channels)[0], panels, threads)
    numbers = integers(*depth, block, run, parts, 0)
    return endable(describe(in_plane(window), batch, channels, filters) + numbers, filters)


def _even_shares(tiles: int, most: int, panels: int, threads: int) -> tuple[int, int]:
    """For few tiles: the size of a block, and the parts of the filters, that finish soonest."""

    def time(choice: tuple[int, int]) -> int:
        # Reading a panel takes as long as 12 tiles do, and evaluating one a quarter of a panel.
        block, parts = choice
        turns = ceil_div(ceil_div(tiles, block) * parts, threads)
        return turns * (4 * ceil_div(panels, parts) * (block + 12) + block)

    return min(itertools.product(range(1, most + 1), range(1, panels + 1)), key=time)


@functools.lru_cache(maxsize=1024)
def _gradient_plan(
    window: Window, batch: int, channels: int, filters: int, threads: int
) -> tuple[int, bytes]:
    """Into how many parts the tiles are cut, and the numbers of winograd.c's `Winograd`."""
    depth = _depth(window)
    # So many channels that their sums for all taps stay in the cache.
    side = min(max(64 * 64 // (depth[2] * min(filters, 64)) // 16 * 16, 16), 64)
    block, run = _block(window, 32, side)
    squares = ceil_div(channels, side) * ceil_div(filters, 64)
    parts = 1 if squares >= 4 * threads else threads // math.gcd(threads, squares)
    parts = min(parts, ceil_div(_tiles(window, batch), block))
    numbers = integers(*depth, block, run, parts, side)
    return parts, describe(in_plane(window), batch, channels, filters) + numbers


def _block(window: Window, rows: int, channels: int) -> tuple[int, int]:
    """The tiles and the slices of a block of about so many rows."""
    _, slices, taps, _ = _depth(window)
    run = ceil_div(slices, ceil_div(slices, _RUN))
    room = _SCRATCH // (ceil_div(channels, 16) * 16 * (run + taps - 1))
    return min(ceil_div(rows, run), room), run


def _depth(window: Window) -> tuple[int, int, int, int]:
    """winograd.c's `Depth`."""
    if len(window.kernel) == 2:
        return 1, 1, 1, 0
    return window.input[0], window.output[0], window.kernel[0], window.padding[0]


def _tiles(window: Window, batch: int) -> int:
    """In one slice of each item."""
    return batch * ceil_div(window.output[-2], 4) * ceil_div(window.output[-1], 4)


def _channels_last(window: Window) -> tuple[int, ...]:
    return (0, 2, 3, 1) if len(window.kernel) == 2 else (0, 2, 3, 4, 1)
