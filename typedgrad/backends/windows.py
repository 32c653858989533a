"""Sliding windows over images, and convolution composed from them and a matrix product."""

from __future__ import annotations

import itertools
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

from typedgrad.backends.array import Array
from typedgrad.backends.formula import ADD

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend


class Window(NamedTuple):
    """The geometry of a convolution or a pool on (N, C, H, W), or on (N, C, D, H, W).

    Each tuple has a number for each axis after the channels. The 2-D kernels get pairs.

    Output `o` reads the input at `o * stride - padding + k * dilation`, and whatever lies outside
    the input is padding. So the output's size decides how much is padded at the far end.
    """

    input: tuple[Any, ...]
    output: tuple[Any, ...]
    kernel: tuple[Any, ...]
    stride: tuple[Any, ...]
    padding: tuple[Any, ...]
    dilation: tuple[Any, ...] = (1, 1)
    groups: int = 1


def unfold(backend: Backend, x: Array, window: Window, fill: float = 0) -> Array:
    """The windows of `x`, as a view (N, C, *output, *kernel) of it or of a padded copy."""
    if _padded_size(window) != window.input:
        shape = (*x.shape[:2], *_padded_size(window))
        padded = backend.full(shape, fill, x.dtype, x.layout.axis_order())
        backend.write(_interior(padded, window), x)
        x = padded
    return _windows(x, window)


def fold(backend: Backend, patches: Array, window: Window) -> Array:
    """The adjoint of `unfold`: the sum of the windows, each in its place."""
    shape = (*patches.shape[:2], *_padded_size(window))
    padded = backend.full(shape, 0, patches.dtype, order=(0, *range(2, len(shape)), 1))
    places = _windows(padded, window)
    for tap in itertools.product(*map(range, window.kernel)):
        place, patch = places, patches
        for axis, position in enumerate(tap, len(shape)):
            place, patch = place.narrow(axis, position, 1), patch.narrow(axis, position, 1)
        backend.elementwise(ADD, (place, patch), patches.dtype, (place,))
    return _interior(padded, window)


def conv2d(backend: Backend, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    filters = _filter_rows(backend, weight, window)
    rows = backend.matmul(_patch_rows(backend, x, window), filters.swapaxes(1, 2))
    shape = (x.shape[0], *window.output, weight.shape[0])
    y = backend.reshape(rows.swapaxes(0, 1), shape)
    if bias is not None:
        backend.elementwise(ADD, (y, bias), y.dtype, (y,))
    return y.permute((0, 3, 1, 2))


def conv2d_data_grad(backend: Backend, gy: Array, weight: Array, window: Window) -> Array:
    rows = backend.matmul(_pixel_rows(backend, gy, window), _filter_rows(backend, weight, window))
    batch, channels = gy.shape[0], weight.shape[1]
    split = backend.reshape(rows, (window.groups, batch, *window.output, *window.kernel, channels))
    shape = (batch, window.groups * channels, *window.output, *window.kernel)
    return fold(backend, backend.reshape(split.permute((1, 0, 6, 2, 3, 4, 5)), shape), window)


def conv2d_filter_grad(backend: Backend, gy: Array, x: Array, window: Window) -> Array:
    pixels = _pixel_rows(backend, gy, window)
    rows = backend.matmul(pixels.swapaxes(1, 2), _patch_rows(backend, x, window))
    shape = (gy.shape[1], *window.kernel, x.shape[1] // window.groups)
    return backend.reshape(rows, shape).permute((0, 3, 1, 2))


def _padded_size(window: Window) -> tuple[int, ...]:
    return tuple(
        max(size + padding, (output - 1) * stride + (kernel - 1) * dilation + 1)
        for size, output, kernel, stride, padding, dilation in zip(*window[:6], strict=True)
    )


def _interior(padded: Array, window: Window) -> Array:
    for axis, span in enumerate(zip(window.padding, window.input, strict=True), 2):
        padded = padded.narrow(axis, *span)
    return padded


def _windows(padded: Array, window: Window) -> Array:
    image, channel, *strides = padded.strides
    steps = map(operator.mul, strides, window.stride)
    taps = map(operator.mul, strides, window.dilation)
    shape = (*padded.shape[:2], *window.output, *window.kernel)
    return padded.view(shape, (image, channel, *steps, *taps))


def _patch_rows(backend: Backend, x: Array, window: Window) -> Array:
    """(groups, N * OH * OW, KH * KW * channels of a group)."""
    patches = unfold(backend, x, window)
    batch, channels = x.shape[0], x.shape[1] // window.groups
    split = backend.reshape(patches, (batch, window.groups, channels, *patches.shape[2:]))
    pixels, taps = window.output[0] * window.output[1], window.kernel[0] * window.kernel[1]
    shape = (window.groups, batch * pixels, taps * channels)
    return backend.reshape(split.permute((1, 0, 3, 4, 5, 6, 2)), shape)


def _filter_rows(backend: Backend, weight: Array, window: Window) -> Array:
    """(groups, filters of a group, KH * KW * channels of a group)."""
    filters, channels, height, width = weight.shape
    shape = (window.groups, filters // window.groups, height * width * channels)
    return backend.reshape(weight.permute((0, 2, 3, 1)), shape)


def _pixel_rows(backend: Backend, y: Array, window: Window) -> Array:
    """(groups, N * OH * OW, filters of a group)."""
    batch, filters, height, width = y.shape
    shape = (batch * height * width, window.groups, filters // window.groups)
    return backend.reshape(y.permute((0, 2, 3, 1)), shape).swapaxes(0, 1)
