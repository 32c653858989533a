"""Convolution and its two gradients, each as a product on a view of windows: nothing is unfolded
into memory. Images come out channels last."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

from typedgrad.backends.array import Array
from typedgrad.backends.gpu.products import Ranks, multiply
from typedgrad.backends.windows import Window, unfold

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend

CHANNELS_LAST = (0, 2, 3, 1)
_RANKS = Ranks(batch=1, rows=3, depth=3)


def forward(gpu: GpuBackend, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    y = gpu.empty((x.shape[0], weight.shape[0], *window.output), x.dtype, CHANNELS_LAST)
    patches = _grouped(unfold(gpu, x, window), 1, window).permute((1, 0, 3, 4, 5, 6, 2))
    filters = _filters(gpu, weight, window, (0, 3, 4, 2, 1))
    if bias is not None:
        size, step = weight.shape[0] // window.groups, bias.strides[0]
        bias = bias.view((window.groups, 1, 1, 1, size), (size * step, 0, 0, 0, step))
    multiply(gpu, patches, filters, bias, _pixels(y, window), _RANKS)
    return y


def filter_grad(gpu: GpuBackend, gy: Array, x: Array, window: Window) -> Array:
    grad = gpu.empty((gy.shape[1], x.shape[1] // window.groups, *window.kernel), x.dtype)
    patches = _grouped(unfold(gpu, x, window), 1, window).permute((1, 5, 6, 2, 0, 3, 4))
    target = _grouped(grad, 0, window).permute((0, 3, 4, 2, 1))
    multiply(gpu, patches, _pixels(gpu.in_order(gy, CHANNELS_LAST), window), None, target, _RANKS)
    return grad


class _Phase(NamedTuple):
    """The input positions `first`, `first + stride` ... of one axis, which share their taps.

    The `i`th of them gets, through its `t`th tap, from the output `i + output - t * output_step`.
    """

    first: int
    length: int
    tap: int
    taps: int
    tap_step: int
    output: int
    output_step: int


def data_grad(gpu: GpuBackend, gy: Array, weight: Array, window: Window) -> Array:
    """A convolution of gy for each phase of the stride, so that no product is spent on zeros."""
    shape = (gy.shape[0], weight.shape[1] * window.groups, *window.input)
    phases = [_phases(window, axis) for axis in (0, 1)]
    reached = [sum(phase.length for phase in own) for own in phases]
    gx = gpu.empty(shape, gy.dtype, CHANNELS_LAST)
    if tuple(reached) != window.input:
        gpu.write(gx, 0)
    if not all(reached):
        return gx
    before = [max(0, *((p.taps - 1) * p.output_step - p.output for p in own)) for own in phases]
    ends = [max(p.output + p.length for p in own) for own in phases]
    size = (before[0] + ends[0], before[1] + ends[1])
    frame = Window(window.output, size, (1, 1), (1, 1), (before[0], before[1]))
    padded = _grouped(unfold(gpu, gy, frame), 1, window)
    image, group, channel, row, column = padded.strides[:5]
    filters, pixels = _filters(gpu, weight, window, (0, 3, 4, 1, 2)), _pixels(gx, window)
    for down, across in itertools.product(*phases):
        counts, taps = (down.length, across.length), (down.taps, across.taps)
        steps = (-down.output_step * row, -across.output_step * column)
        patches = padded.view(
            (window.groups, shape[0], *counts, *taps, padded.shape[2]),
            (group, image, row, column, *steps, channel),
            (before[0] + down.output) * row + (before[1] + across.output) * column,
        )
        used, target = filters, pixels
        for axis, phase in enumerate((down, across)):
            used = used.narrow(1 + axis, phase.tap, phase.taps, phase.tap_step)
            target = target.narrow(2 + axis, phase.first, phase.length, window.stride[axis])
        multiply(gpu, patches, used, None, target, _RANKS)
    return gx


def _phases(window: Window, axis: int) -> list[_Phase]:
    size, kernel = window.input[axis], window.kernel[axis]
    stride, padding, dilation = window.stride[axis], window.padding[axis], window.dilation[axis]
    tap_step = stride // math.gcd(stride, dilation)
    phases = []
    for tap in range(min(kernel, tap_step)):
        first = (tap * dilation - padding) % stride
        count, taps = len(range(first, size, stride)), len(range(tap, kernel, tap_step))
        output = (first + padding - tap * dilation) // stride
        phases.append(
            _Phase(first, count, tap, taps, tap_step, output, tap_step * dilation // stride)
        )
    return [phase for phase in phases if phase.length]


def _grouped(x: Array, axis: int, window: Window) -> Array:
    """An axis split into (groups, the members of a group)."""
    shape, strides = list(x.shape), list(x.strides)
    members = shape[axis] // window.groups
    shape[axis : axis + 1] = window.groups, members
    strides.insert(axis, members * strides[axis])
    return x.view(shape, strides)


def _pixels(images: Array, window: Window) -> Array:
    """(groups, N, H, W, the channels of a group)."""
    return _grouped(images, 1, window).permute((1, 0, 3, 4, 2))


def _filters(gpu: GpuBackend, weight: Array, window: Window, axes: tuple[int, ...]) -> Array:
    """(groups, filters, channels, KH, KW) permuted, and laid out to be read in runs."""
    return gpu.in_order(_grouped(weight, 0, window).permute(axes), (1, 2, 3, 0, 4))
