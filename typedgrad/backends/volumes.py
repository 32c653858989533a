"""Convolutions, pools and resizing of volumes (N, C, D, H, W), from a backend's 2-D kernels.

With channels last, the planes of all volumes are a batch of images, and nothing moves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.formula import ADD
from typedgrad.backends.fused import Blend, Fused
from typedgrad.backends.windows import Window

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend

CHANNELS_LAST = (0, 2, 3, 4, 1)
_CHANNELS_SECOND = (0, 4, 1, 2, 3)
_ONE_COLUMN = Blend(np.zeros((1, 1)), np.ones((1, 1)))


def conv3d(backend: Backend, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    """A 2-D convolution, for which the planes under the taps lie side by side as channels."""
    y = None
    for taps in _joined_taps(window):
        images, filters = _stacked(backend, x, taps, window), _filters(backend, weight, taps)
        part = backend.conv2d(images, filters, bias if y is None else None, in_plane(window))
        y = part if y is None else backend.elementwise(ADD, (y, part), y.dtype)[0]
    assert y is not None
    return _volumes(backend, y, (x.shape[0], weight.shape[0], *window.output))


def conv3d_data_grad(backend: Backend, gy: Array, weight: Array, window: Window) -> Array:
    batch, channels = gy.shape[0], weight.shape[1] * window.groups
    gx = backend.empty((batch, channels, *window.input), gy.dtype, CHANNELS_LAST)
    images, (depth, _, kernel, stride, padding, dilation) = _images(backend, gy), _depth(window)
    # Where each plane is met exactly once, as in the usual upsampling, nothing needs adding.
    is_tiled = (kernel, padding, dilation) == (stride, 0, 1) and depth == gy.shape[2] * stride
    if not is_tiled:
        backend.initialise(gx, 0)
    for taps in _joined_taps(window):
        stack = backend.conv2d_data_grad(images, _filters(backend, weight, taps), in_plane(window))
        shape = (batch, len(taps) * channels, gy.shape[2], *window.input[1:])
        for part, planes, _ in _pairs(_volumes(backend, stack, shape), gx, taps, window):
            if is_tiled:
                backend.initialise(planes, part)
            else:
                with backend.filling(gx):
                    backend.elementwise(ADD, (planes, part), gx.dtype, (planes,))
    return gx


def conv3d_filter_grad(backend: Backend, gy: Array, x: Array, window: Window) -> Array:
    filters, channels, images = gy.shape[1], x.shape[1] // window.groups, _images(backend, gy)
    grad = backend.empty((filters, channels, *window.kernel), x.dtype)
    for taps in _joined_taps(window):
        stack = _stacked(backend, x, taps, window)
        part = backend.conv2d_filter_grad(images, stack, in_plane(window))
        part = backend.reshape(part, (filters, len(taps), channels, *window.kernel[1:]))
        backend.initialise(grad.narrow(2, taps.start, len(taps)), part.swapaxes(1, 2))
    return grad


def pool(kernel: Callable[[Array, Window], Fused | None], x: Array, window: Window) -> Fused | None:
    """Planes come first, so the first maximum in reading order wins, as in one pass."""
    along_depth = Window._make([*zip(_depth(window), (1, 1, 1, 1, 0, 1), strict=True), 1])
    return _in_two_passes(
        x, lambda images: kernel(images, in_plane(window)), lambda rows: kernel(rows, along_depth)
    )


def resample(backend: Backend, x: Array, blends: Sequence[Blend]) -> Fused | None:
    """Of images or volumes, with a blend for each axis after the channels."""
    if len(blends) == 2:
        return backend.resample(x, *blends)
    return _in_two_passes(
        x,
        lambda images: backend.resample(images, *blends[1:]),
        lambda rows: backend.resample(rows, blends[0], _ONE_COLUMN),
    )


def in_plane(window: Window) -> Window:
    return Window._make([*(sizes[-2:] for sizes in window[:6]), window.groups])


def _depth(window: Window) -> list[int]:
    return [sizes[0] for sizes in window[:6]]


def _in_two_passes(
    x: Array, on_planes: Callable[[Array], Fused | None], on_depth: Callable[[Array], Fused | None]
) -> Fused | None:
    """Two kernels that keep channels apart. For the second, a whole plane counts as channels."""
    backend, (batch, channels, depth) = x.backend, x.shape[:3]
    first = on_planes(_images(backend, x)) if x.size else None
    if first is None:
        return None
    plane = first.outputs[0].shape[2:]
    halfway = (batch, channels, depth, *plane)
    second = on_depth(_columns(backend, _volumes(backend, first.outputs[0], halfway)))
    if second is None:
        return None
    y = _volumes(backend, second.outputs[0], (batch, channels, second.outputs[0].shape[2], *plane))
    from_first, from_second, shape = first.backward, second.backward, x.shape

    def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
        (middle,) = from_second([grads[0] and _columns(backend, grads[0])], needed)
        (gx,) = from_first(
            [middle and _images(backend, _volumes(backend, middle, halfway))], needed
        )
        return [gx and _volumes(backend, gx, shape)]

    return Fused((y,), backward, (*first.reads, *second.reads))


def _images(backend: Backend, x: Array) -> Array:
    """(N * D, C, H, W)."""
    batch, channels, depth, *plane = x.shape
    shape = (batch * depth, *plane, channels)
    return backend.reshape(x.permute(CHANNELS_LAST), shape).permute((0, 3, 1, 2))


def _columns(backend: Backend, x: Array) -> Array:
    """(N, H * W * C, D, 1)."""
    batch, channels, depth, height, width = x.shape
    shape = (batch, depth, 1, height * width * channels)
    return backend.reshape(x.permute(CHANNELS_LAST), shape).permute((0, 3, 1, 2))


def _volumes(backend: Backend, images: Array, shape: tuple[int, ...]) -> Array:
    """The inverse of `_images` and of `_columns`."""
    last = backend.reshape(images.permute((0, 2, 3, 1)), (shape[0], *shape[2:], shape[1]))
    return last.permute(_CHANNELS_SECOND)


def _joined_taps(window: Window) -> list[range]:
    """The taps along the depth that one 2-D convolution serves. Groups keep their own width."""
    taps = range(window.kernel[0])
    return [taps] if window.groups == 1 else [range(tap, tap + 1) for tap in taps]


def _filters(backend: Backend, weight: Array, taps: range) -> Array:
    filters, channels, _, *plane = weight.shape
    own = weight.narrow(2, taps.start, len(taps)).swapaxes(1, 2)
    return backend.reshape(own, (filters, len(taps) * channels, *plane))


def _stacked(backend: Backend, x: Array, taps: range, window: Window) -> Array:
    """(N * OD, taps * C, H, W): for each plane of the output, those that these taps meet."""
    depth, count, kernel, stride, padding, _ = _depth(window)
    if (count, kernel, stride, padding) == (depth, 1, 1, 0):
        return _images(backend, x)
    shape = (x.shape[0], len(taps) * x.shape[1], count, *x.shape[3:])
    stack = backend.empty(shape, x.dtype, CHANNELS_LAST)
    for part, planes, margins in _pairs(stack, x, taps, window):
        backend.initialise(part, planes)
        for margin in margins:
            backend.initialise(margin, 0)
    return _images(backend, stack)


def _pairs(
    stack: Array, x: Array, taps: range, window: Window
) -> Iterator[tuple[Array, Array, list[Array]]]:
    """For each tap: its part of a stack, the planes of `x` there, and the padding around it."""
    depth, count, _, stride, padding, dilation = _depth(window)
    for place, tap in enumerate(taps):
        own, shift = stack.narrow(1, place * x.shape[1], x.shape[1]), tap * dilation - padding
        first = min(max(-(shift // stride), 0), count)
        end = min(max((depth - 1 - shift) // stride + 1, first), count)
        margins = own.narrow(2, 0, first), own.narrow(2, end, count - end)
        planes = x.narrow(2, first * stride + shift, end - first, stride)
        yield own.narrow(2, first, end - first), planes, [one for one in margins if one.size]
