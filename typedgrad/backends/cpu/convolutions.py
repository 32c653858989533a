"""Chooses a method for each convolution. Every method reads and writes channels last."""

import functools
import math
from typing import Literal

from typedgrad.backends.array import Array, Layout, layout_in_order, layout_of
from typedgrad.backends.cpu.channelwise import CHANNELS_LAST, ChannelwiseKernels, describe
from typedgrad.backends.cpu.direct import DirectKernels
from typedgrad.backends.cpu.launcher import integers, takes
from typedgrad.backends.cpu.settings import uses_winograd
from typedgrad.backends.cpu.winograd import WinogradKernels, suits_winograd
from typedgrad.backends.windows import Window
from typedgrad.context import observed

_Method = Literal["pointwise", "depthwise", "winograd", "few pixels", "direct", "composed"]

_MOST_TAPS = 16384  # A panel of one channel's must fit a thread's scratch memory.


class ConvolutionKernels(ChannelwiseKernels, DirectKernels, WinogradKernels):
    def conv2d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        batch, channels, filters = *x.layout.shape[:2], weight.layout.shape[0]
        method = _method(window, batch, channels, filters) if takes(x, weight) else "composed"
        if (
            observed
            and method in ("few pixels", "direct")
            and self._keeps_points(x, weight, window)
        ):
            method = "winograd"
        match method:
            case "composed":
                return super().conv2d(x, weight, bias, window)
            case "depthwise":
                return self.depthwise(x, weight, bias, window, adjoint=False)
            case "winograd":
                return self.winograd(x, weight, bias, window)
            case "pointwise":
                rows = self.linear(self._pixels(x), self.reshape(weight, (filters, channels)), bias)
                return _images(rows, batch, window.output)
            case "few pixels":
                flat = self.reshape(weight, (filters, weight.size // filters))
                return _images(
                    self.linear(self._patches(x, window), flat, bias), batch, window.output
                )
        return self.direct(x, weight, bias, window, adjoint=False)

    def conv2d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        (batch, filters), channels = gy.shape[:2], weight.shape[1] * window.groups
        usable = takes(gy, weight) and all(window.input)
        match _method(window, batch, channels, filters) if usable else "composed":
            case "composed":
                return super().conv2d_data_grad(gy, weight, window)
            case "depthwise":
                return self.depthwise(gy, weight, None, window, adjoint=True)
            case "winograd":
                return self.winograd_data_grad(gy, weight, window)
            case "pointwise":
                rows = self.matmul(self._pixels(gy), self.reshape(weight, (filters, channels)))
                return _images(rows, batch, window.input)
            case "few pixels":
                flat = self.reshape(weight, (filters, weight.size // filters))
                gx = self.empty((batch, channels, *window.input), gy.dtype, CHANNELS_LAST)
                self._between_patches("fold", gx, self.matmul(self._pixels(gy), flat), window)
                return gx
        lanes, is_plain = self.library.widths.lanes, window.groups == max(window.dilation) == 1
        phases = math.prod(window.stride)  # Those beyond the kernel are all zeros.
        if is_plain and 2 * channels <= lanes and 1 < phases <= math.prod(window.kernel):
            return self.data_grad_by_phases(gy, weight, window)
        return self.direct(gy, weight, None, window, adjoint=True)

    def conv2d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        (batch, filters), channels, groups = gy.shape[:2], x.shape[1], window.groups
        shape = (filters, channels // groups, *window.kernel)
        match _method(window, batch, channels, filters) if takes(gy, x) else "composed":
            case "composed":
                return super().conv2d_filter_grad(gy, x, window)
            case "depthwise":
                return self.depthwise_filter_grad(gy, x, window)
            case "winograd":
                return self.winograd_filter_grad(gy, x, window)
            case "pointwise":
                rows = self.matmul(self._pixels(gy).swapaxes(0, 1), self._pixels(x))
                return self.reshape(rows, shape)
            case "few pixels":
                rows = self.matmul(self._pixels(gy).swapaxes(0, 1), self._patches(x, window))
                return self.reshape(rows, shape)
        return self.direct_filter_grad(gy, x, window)

    def conv3d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        if takes(x, weight) and _has_winograd(window, x, weight.shape[0]):
            return self.winograd(x, weight, bias, window)
        return super().conv3d(x, weight, bias, window)

    def conv3d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        usable = takes(gy, weight) and all(window.input)
        if usable and _has_winograd(window, gy, weight.shape[1]):
            return self.winograd_data_grad(gy, weight, window)
        return super().conv3d_data_grad(gy, weight, window)

    def conv3d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        if takes(gy, x) and _has_winograd(window, x, gy.shape[1]):
            return self.winograd_filter_grad(gy, x, window)
        return super().conv3d_filter_grad(gy, x, window)

    def _keeps_points(self, x: Array, weight: Array, window: Window) -> bool:
        """Winograd pays for fewer tiles where its filters need no transforming."""
        suits = suits_winograd(window, x.shape[0], x.shape[1], weight.shape[0], is_packed=True)
        return suits and uses_winograd() and self.kept(self.winograd_points, weight) is not None

    def _pixels(self, x: Array) -> Array:
        rows = self.laid_out(x, CHANNELS_LAST)
        return Array(rows.storage, _pixel_rows(x.layout), rows.offset)

    def _patches(self, x: Array, window: Window) -> Array:
        """In the weight's own order: slow to gather, but the larger weight need not move."""
        batch, channels = x.shape[:2]
        shape = (batch * math.prod(window.output), channels * math.prod(window.kernel))
        patches = self.empty(shape, x.dtype)
        self._between_patches("unfold", x, patches, window)
        return patches

    def _between_patches(self, name: str, x: Array, patches: Array, window: Window) -> None:
        numbers = describe(window, x.shape[0], x.shape[1], 0) + integers(*x.strides)
        self.run("conv", name, numbers, x, patches, dtype=x.dtype)


def _has_winograd(window: Window, x: Array, filters: int) -> bool:
    return uses_winograd() and suits_winograd(window, x.shape[0], x.shape[1], filters)


def _method(window: Window, batch: int, channels: int, filters: int) -> _Method:
    return _best_method(window, batch, channels, filters, uses_winograd())


@functools.lru_cache(maxsize=1024)
def _best_method(
    window: Window, batch: int, channels: int, filters: int, winograd: bool
) -> _Method:
    pixels = batch * math.prod(window.output)
    if not pixels or math.prod(window.kernel) > _MOST_TAPS:
        return "composed"
    if window.groups == channels == filters > 1:
        return "depthwise"
    if window.groups == 1 and window.stride == (1, 1):
        if window.kernel == (1, 1) and window.padding == (0, 0) and window.input == window.output:
            return "pointwise"
        if winograd and suits_winograd(window, batch, channels, filters):
            return "winograd"
    if window.groups == 1 and 2 * pixels <= filters:
        return "few pixels"
    return "direct"


@functools.lru_cache(maxsize=1024)
def _pixel_rows(x: Layout) -> Layout:
    return layout_of(x.device, x.dtype, (x.size // x.shape[1], x.shape[1]))


def _images(rows: Array, batch: int, size: tuple[int, int]) -> Array:
    own = rows.layout
    layout = layout_in_order(own.device, own.dtype, (batch, own.shape[1], *size), CHANNELS_LAST)
    return Array(rows.storage, layout, rows.offset)
