"""Convolutions of any geometry, as conv.c does them."""

import functools
import math
from typing import Literal, NamedTuple

from typedgrad.backends.array import Array, Layout, layout_in_order, layout_of
from typedgrad.backends.cpu.channelwise import CHANNELS_LAST
from typedgrad.backends.cpu.launcher import Launcher, ceil_div, endable, integers
from typedgrad.backends.cpu.library import Widths
from typedgrad.backends.cpu.storage import adopt
from typedgrad.backends.cpu.taps import taps_of
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.windows import Window

_Job = Literal["forward", "data_grad", "filter_grad"]

_WORTH_A_THREAD = 400_000  # Multiplications.
_PIECE = 2048  # Pixels that fill the lists even of those on the borders.


class _Joined(NamedTuple):
    """Groups too thin to fill a vector are joined, with weights of zero between them."""

    size: int  # How many become one.
    groups: int  # How many that leaves.
    shape: tuple[int, ...]  # Of the weight then.

    def diagonal(self, wide: Array) -> Array:
        """The blocks of a joined weight that belong to the thin groups."""
        size, (filter_step, channel_step, *tap_steps) = self.size, wide.strides
        filters, channels = wide.shape[0] // (self.groups * size), wide.shape[1] // size
        steps = (size * filters * filter_step, filters * filter_step + channels * channel_step)
        shape = (self.groups, size, filters, channels, *wide.shape[2:])
        return wide.view(shape, (*steps, filter_step, channel_step, *tap_steps))


def _join(weight: tuple[int, ...], groups: int, lanes: int) -> _Joined:
    filters, channels, *kernel = weight
    most = lanes * groups // max(channels * groups, filters)
    size = next((size for size in range(most, 1, -1) if groups % size == 0), 1)
    return _Joined(size, groups // size, (filters, channels * size, *kernel))


class _Plan(NamedTuple):
    numbers: bytes
    packing: bytes
    joined: _Joined
    runs: tuple[Array, ...]
    target: Layout
    packed: Layout


class DirectKernels(Launcher):
    def direct(
        self, x: Array, weight: Array, bias: Array | None, window: Window, adjoint: bool
    ) -> Array:
        """The convolution or, as its `adjoint`, the data gradient."""
        x, job = self._readable(x), ("data_grad" if adjoint else "forward")
        plan = _plan(job, x.layout, weight.shape, window, self.library.widths, get_num_threads())
        packed = self.packed(self._packed_taps, weight, plan.packing, plan.joined, plan.packed)
        y = self.allocate(plan.target)
        arrays = (x, packed, self.plain(bias), y, None)
        self.run("conv", "correlate", plan.numbers, *plan.runs, *arrays, dtype=x.dtype)
        return y

    def _packed_taps(self, weight: Array, numbers: bytes, joined: _Joined, layout: Layout) -> Array:
        if joined.size > 1:
            thin, weight = weight, self.full(joined.shape, 0, weight.dtype)
            blocks = joined.diagonal(weight)
            self.write(blocks, self.reshape(thin, blocks.shape))
        packed = self.allocate(layout)
        self.run(
            "conv", "pack_weight", numbers, self.contiguous(weight), packed, dtype=weight.dtype
        )
        return packed

    def direct_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        x, shape = self._readable(x), (gy.shape[1], x.shape[1] // window.groups, *window.kernel)
        plan = _plan("filter_grad", x.layout, shape, window, self.library.widths, get_num_threads())
        gw, packed = self.empty(plan.joined.shape, x.dtype), self.allocate(plan.packed)
        arrays = (x, packed, None, self.laid_out(gy, CHANNELS_LAST), None)
        self.run("conv", "filter_grad", plan.numbers, *plan.runs, *arrays, dtype=x.dtype)
        self.run("conv", "unpack_weight", plan.packing, gw, packed, dtype=x.dtype)
        if plan.joined.size == 1:
            return gw
        return self.reshape(self.contiguous(plan.joined.diagonal(gw)), shape)

    def data_grad_by_phases(self, gy: Array, weight: Array, window: Window) -> Array:
        """For too few channels to fill a vector: the pixels within one stride count as channels."""
        (filters, channels), batch, (down, across) = weight.shape[:2], gy.shape[0], window.stride
        tall, wide = map(ceil_div, window.kernel, window.stride)
        whole = self.full((filters, channels, tall * down, wide * across), 0, weight.dtype)
        self.write(_cropped(whole, (0, 0), window.kernel), weight)
        split = self.reshape(whole, (filters, channels, tall, down, wide, across))
        phases = self.reshape(
            split.permute((0, 3, 5, 1, 2, 4)), (filters, down * across * channels, tall, wide)
        )
        height = ceil_div(window.input[0] + window.padding[0], down)
        width = ceil_div(window.input[1] + window.padding[1], across)
        coarse = Window((height, width), window.output, (tall, wide), (1, 1), (0, 0), (1, 1), 1)
        gx = self.direct(gy, phases, None, coarse, adjoint=True).permute(CHANNELS_LAST)
        gx = self.reshape(gx, (batch, height, width, down, across * channels)).swapaxes(2, 3)
        gx = self.reshape(gx, (batch, height * down, width * across, channels))
        images = _cropped(gx.permute((0, 3, 1, 2)), window.padding, window.input)
        return self.laid_out(images, CHANNELS_LAST)

    def _readable(self, x: Array) -> Array:
        """In f32 the kernel takes any strides, but many channels far apart thrash the cache."""
        return x if x.shape[1] <= 4 and x.dtype == "f32" else self.laid_out(x, CHANNELS_LAST)


def _cropped(x: Array, corner: tuple[int, int], size: tuple[int, int]) -> Array:
    return x.narrow(2, corner[0], size[0]).narrow(3, corner[1], size[1])


@functools.lru_cache(maxsize=1024)
def _plan(
    job: _Job, x: Layout, weight: tuple[int, ...], window: Window, widths: Widths, threads: int
) -> _Plan:
    """The numbers are those of conv.c's `Conv` and `Packing`."""
    joined = _join(weight, window.groups, widths.lanes)
    adjoint, groups, batch, weight = job == "data_grad", joined.groups, x.shape[0], joined.shape
    inner = x.shape[1] // groups
    outer = weight[1] if adjoint else weight[0] // groups
    width = min(widths.panel, ceil_div(outer, widths.lanes) * widths.lanes)
    panels, size = groups * ceil_div(outer, width), window.input if adjoint else window.output
    work = batch * math.prod(window.output) * math.prod(weight)
    shares = min(threads, work // _WORTH_A_THREAD + 1)

    # Threads share out the pixels or the panels, whichever leaves each of them less to read.
    pixels = batch * math.prod(size)
    if job == "filter_grad":  # Each piece has a gradient of its own to clear and to add.
        by_panels = panels >= shares and 4 * shares * math.prod(weight) > x.size
        pieces = 1 if by_panels else shares
    else:
        rounds = min(pixels // (_PIECE * shares), 8)
        by_panels = not rounds and panels >= shares and math.prod(weight) > x.size
        pieces = 1 if by_panels else shares * max(rounds, 1)
    axes, strides = taps_of(window, adjoint), x.strides[2:]
    # A 1-D signal has the layout of a single column, which can be cut into bands of rows.
    if size[0] == window.kernel[0] == 1:
        axes, strides = axes[::-1], strides[::-1]
    parts = math.gcd(batch, pieces) if batch < 4 * pieces else pieces
    bands = min(pieces // parts, len(axes[0].table))
    slices = min(ceil_div(shares, parts * bands), panels)

    runs = [axis.runs() for axis in axes]
    numbers = b"".join(
        integers(len(own), len(axis.table), axis.step, axis.source_step, *axis[1:4], stride)
        for axis, own, stride in zip(axes, runs, strides, strict=True)
    )
    numbers += integers(batch, groups, inner, outer, *x.strides[:2], x.size, width)
    numbers += integers(parts, bands, slices)
    shape = (batch, groups * outer, *size)
    copies = parts * bands if job == "filter_grad" else 1
    # The pixels of a strided data gradient are finished one by one.
    is_endable = job == "forward" or (adjoint and (axes[1].step == 1 or groups * outer >= 32))
    return _Plan(
        endable(numbers, groups * outer) if is_endable else numbers,
        integers(groups, inner, outer, math.prod(window.kernel), width, adjoint, copies),
        joined,
        tuple(map(adopt, runs)),
        layout_in_order(x.device, x.dtype, shape, CHANNELS_LAST),
        layout_of(x.device, "f32", (copies, panels, *window.kernel, inner, width)),
    )
