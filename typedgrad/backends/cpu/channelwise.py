"""Pools and depthwise convolutions: windows that keep the channels apart."""

import functools
import math
from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, endable, integers, real, takes
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.cpu.taps import taps_of
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.fused import Fused
from typedgrad.backends.windows import Window

CHANNELS_LAST = (0, 2, 3, 1)
_TAPS_FIRST = (1, 2, 3, 0)
_MOST_SUMS = 1 << 20  # They must fit a thread's scratch memory.
_LONGEST_KEPT = 4096  # Tables for long signals of ever new lengths would fill the memory.


class ChannelwiseKernels(Launcher):
    def max_pool2d(self, x: Array, window: Window) -> Fused | None:
        if not takes(x):
            return None
        winners = self.empty((*x.shape[:2], *window.output), "i32")

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            return [grads[0] and self._pool("maximum_grad", grads[0], window, True, winners)]

        return Fused((self._pool("maximum", x, window, False, winners),), backward)

    def avg_pool2d(self, x: Array, window: Window) -> Fused | None:
        if not takes(x):
            return None

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            return [grads[0] and self._pool("average", grads[0], window, True)]

        return Fused((self._pool("average", x, window, False),), backward)

    def _pool(
        self, name: str, x: Array, window: Window, adjoint: bool, winners: Array | None = None
    ) -> Array:
        if x.shape[1] > 1 or x.shape[0] < 4:
            return self._gather(name, x, window, adjoint, winners)
        # Vectors run along the channels, so images of one channel become the channels of one image.
        y = self._gather(name, x.swapaxes(0, 1), window, adjoint, winners)
        return self.contiguous(y.swapaxes(0, 1))

    def depthwise(
        self, x: Array, weight: Array, bias: Array | None, window: Window, adjoint: bool
    ) -> Array:
        if _has_short_rows(window) and not (adjoint and window.stride != (1, 1)):
            if adjoint:
                weight, window = mirrored(weight, window)
            return self._depthwise_by_pieces(x, weight, bias, window)
        taps = self.packed(self.laid_out, weight, _TAPS_FIRST)
        return self._gather("depthwise", x, window, adjoint, taps, self.plain(bias))

    def _depthwise_by_pieces(
        self, x: Array, weight: Array, bias: Array | None, window: Window
    ) -> Array:
        batch, channels = x.shape[:2]
        taps = self.packed(self.laid_out, weight, _TAPS_FIRST)
        y = self.empty((batch, channels, *window.output), x.dtype, CHANNELS_LAST)
        arrays = (self.laid_out(x, CHANNELS_LAST), taps, self.plain(bias), y, None)
        self.run("depthwise", "forward", _numbers(window, batch, channels), *arrays, dtype=x.dtype)
        return y

    def depthwise_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        batch, channels, height, _ = gy.shape
        parts = min(batch * height, max(2 * get_num_threads(), 16), gy.size // 8192 + 1)
        totals = self.empty((parts, channels, 1, *window.kernel), "f32", (0, 2, 3, 4, 1))
        numbers = describe(window, batch, channels, channels) + integers(parts)
        images = (self.laid_out(one, CHANNELS_LAST) for one in (x, gy))
        fits = _has_short_rows(window) and (channels + 16) * math.prod(window.kernel) <= _MOST_SUMS
        self.run(
            "depthwise" if fits else "channelwise",
            "filter_grad",
            numbers,
            *images,
            totals,
            dtype=x.dtype,
        )
        return self.narrowed(self.total(totals), x.dtype)

    def _gather(
        self,
        name: str,
        x: Array,
        window: Window,
        adjoint: bool,
        extra: Array | None = None,
        bias: Array | None = None,
    ) -> Array:
        batch, channels = x.shape[:2]
        size = window.input if adjoint else window.output
        y = self.empty((batch, channels, *size), x.dtype, CHANNELS_LAST)
        if max(size) <= _LONGEST_KEPT:
            geometry, down, across = _kept_tables(window, adjoint)
        else:  # Copies, which a jitted step can hold after the cache has let the tables go.
            geometry, *tables = _latest_tables(window, adjoint)
            down, across = (self.upload(as_numpy(table)) for table in tables)
        numbers = endable(integers(batch, channels) + geometry, channels)
        arrays = (down, across, self.laid_out(x, CHANNELS_LAST), extra, bias, y, None)
        self.run("channelwise", name, numbers, *arrays, dtype=x.dtype)
        return y


def _has_short_rows(window: Window) -> bool:
    """Whether it is among depthwise.c's `EACH_WINDOW`."""
    return window.kernel[1] in (3, 5, 7) and window.stride[1] <= 2 and window.dilation[1] == 1


@functools.lru_cache(maxsize=1024)
def _numbers(window: Window, batch: int, channels: int) -> bytes:
    return endable(describe(window, batch, channels, channels), channels)


def mirrored(weight: Array, window: Window) -> tuple[Array, Window]:
    """With a stride of 1, the data gradient is a convolution with these reversed taps."""
    for axis, size in enumerate(window.kernel, 2):
        weight = weight.narrow(axis, size - 1, size, -1)
    axes = zip(window.kernel, window.dilation, window.padding, strict=True)
    padding = tuple((size - 1) * dilation - pad for size, dilation, pad in axes)
    return weight, window._replace(input=window.output, output=window.input, padding=padding)


def describe(window: Window, batch: int, channels: int, filters: int) -> bytes:
    """The numbers of window.h's `Window`."""
    pairs = (number for pair in window[:6] for number in pair)
    return integers(batch, channels, filters, *pairs, window.groups)


def _tap_tables(window: Window, adjoint: bool) -> tuple[bytes, Array, Array]:
    """The geometry in channelwise.c's `Gathering`, and its `Taps` down and across."""
    down, across = taps_of(window, adjoint)
    sizes = (*window.output, *window.input) if adjoint else (*window.input, *window.output)
    steps = (down.reach, across.reach, down.tap_step, across.tap_step, across.step)
    numbers = integers(window.kernel[1], *sizes, *steps, across.source_step)
    return numbers + real(1 / math.prod(window.kernel)), adopt(down.table), adopt(across.table)


_kept_tables = functools.lru_cache(maxsize=256)(_tap_tables)
_latest_tables = functools.lru_cache(maxsize=24)(_tap_tables)
