"""Convolutions, pools and resizing, for any number of spatial axes, whose sizes may be free."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from typedgrad.io.onnx.builder import Builder, Tensor, translates
from typedgrad.io.onnx.sizes import Number, Size
from typedgrad.ops import blocks, convolution, pooling, resizing, warping
from typedgrad.ops.support.windows import padded_from_inside


def _each(option: Any, axes: int) -> list[Any]:
    """An option that is one value for all spatial axes, or one for each."""
    values = option if isinstance(option, tuple) else (option,) * axes
    return [x.item() if isinstance(x, np.generic) else x for x in values]


def _extents(kernel: Sequence[Any], dilation: Sequence[int]) -> list[Any]:
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]


@translates(convolution._convolved, computes=True)
def convolve(g: Builder, axes: int, x: Tensor, weight: Tensor, bias: Any, options: Any) -> Tensor:
    stride, padding, dilation, groups = (_each(option, axes) for option in options)
    pads = [0] * 2 * axes if padding[0] == "valid" else padding * 2
    if padding[0] == "same":
        totals = [extent - 1 for extent in _extents(weight.shape[2:], dilation)]
        pads = [n // 2 for n in totals] + [n - n // 2 for n in totals]
    inputs = [x, weight] if bias is None else [x, weight, bias]
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "dilations": dilation}
    return g.op("Conv", *inputs, pads=pads, group=groups[0], **window)


@translates(convolution._transposed, computes=True)
def transposed(g: Builder, axes: int, x: Tensor, weight: Tensor, bias: Any, options: Any) -> Tensor:
    stride, padding, extra, groups, dilation = (_each(option, axes) for option in options)
    inputs = [x, weight] if bias is None else [x, weight, bias]
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "dilations": dilation}
    window["group"] = groups[0]
    if all(more < step for more, step in zip(extra, stride, strict=True)):
        return g.op("ConvTranspose", *inputs, pads=padding * 2, output_padding=extra, **window)
    after = [more - pad for more, pad in zip(extra, padding, strict=True)]  # Too much for ONNX.
    y = _pad(g, g.op("ConvTranspose", x, weight, **window), [-n for n in padding], after, 0)
    return y if bias is None else g.op("Add", y, g.reshape(bias, -1, *[1] * axes))


@translates(padded_from_inside, computes=True)
def padded(g: Builder, x: Tensor, margins: Sequence[tuple[int, int]], mode: str) -> Tensor:
    before, after = zip(*margins, strict=True)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return g.op("Pad", x, g.ints(0, 0, *before, 0, 0, *after), mode=mode)


def _pad(g: Builder, x: Tensor, before: Sequence[int], after: Sequence[int], fill: float) -> Tensor:
    if not any((*before, *after)):
        return x
    return g.op("Pad", x, g.ints(0, 0, *before, 0, 0, *after), fill)


def _far_padding(
    padding: list[int], extents: list[int], stride: list[int], ceil_mode: bool
) -> list[int]:
    """With this, rounding down gives the windows of `ceil_mode`, on which runtimes differ."""
    axes = zip(padding, extents, stride, strict=True)
    return [min(pad, extent - step) + step - 1 if ceil_mode else pad for pad, extent, step in axes]


def _over_whole_axes(
    g: Builder, op: str, x: Tensor, kernel: list[Any], stride: list[Any], padding: list[int]
) -> tuple[Tensor, list[Any], list[Any]]:
    """Reduce each axis whose free size the window has, as in `avg_pool2d(x, x.shape[2:])`.

    The kernel and the stride of what is left to pool follow the result.
    """
    stride = kernel if stride[0] is None else stride
    sides = enumerate(zip(kernel, x.shape[2:], padding, strict=True))
    whole = [
        n for n, (side, size, pad) in sides if isinstance(size, Size) and side == size and not pad
    ]
    y = g.op(op, x, g.ints(*(n + 2 for n in whole))) if whole else x
    kernel, stride = (
        [1 if n in whole else k for n, k in enumerate(one)] for one in (kernel, stride)
    )
    return y, kernel, stride


@translates(pooling._max_pool, computes=True)
def max_pool(g: Builder, axes: int, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, before, dilation = (_each(option, axes) for option in options[:4])
    x, kernel, stride = _over_whole_axes(g, "ReduceMax", x, kernel, stride, before)
    after = _far_padding(before, _extents(kernel, dilation), stride, options[4])
    window = {"kernel_shape": kernel, "strides": stride, "dilations": dilation}
    if max(dilation) > 1:  # ONNX Runtime wants less padding than the kernel has elements.
        return g.op("MaxPool", _pad(g, x, before, after, -math.inf), **window)
    return g.op("MaxPool", x, pads=before + after, **window)


@translates(pooling._avg_pool, computes=True)
def avg_pool(
    g: Builder, axes: int, x: Tensor, options: Any, counts_padding: bool, divisor: int | None
) -> Tensor:
    kernel, stride, before = (_each(option, axes) for option in options[:3])
    reduction = "ReduceMean" if divisor is None else "ReduceSum"
    x, kernel, stride = _over_whole_axes(g, reduction, x, kernel, stride, before)
    after = _far_padding(before, kernel, stride, options[3])
    counts = bool(counts_padding) or divisor is not None
    if options[3] and counts and divisor is None:  # The padding counts, but not what lies beyond.
        x, counts = _pad(g, x, before, before, 0), False
        before, after = [0] * axes, [far - near for near, far in zip(before, after, strict=True)]
    window = {"kernel_shape": kernel, "strides": stride, "pads": before + after}
    y = g.op("AveragePool", x, count_include_pad=counts, **window)
    return y if divisor is None else g.op("Mul", y, math.prod(kernel) / divisor)


@translates(pooling._adaptive, computes=True)
def adaptive_pool(g: Builder, name: str, axes: int, x: Tensor, output_size: Any) -> Tensor:
    op, sizes = "MaxPool" if name == "adaptive_max_pool" else "AveragePool", x.shape[2:]
    counts = [n or size for n, size in zip(_each(output_size, axes), sizes, strict=True)]
    if counts == [1] * axes:
        return g.op(f"Global{op}", x)
    pairs = list(zip(sizes, counts, strict=True))
    if all(isinstance(n + count, int) and not n % count for n, count in pairs):
        cell = [size // count for size, count in pairs]
        return g.op(op, x, kernel_shape=cell, strides=cell)
    for axis, (size, count) in enumerate(pairs, 2):
        if size != count:
            x = _over_cells(g, op == "MaxPool", x, axis, size, count, trailing=axes + 1 - axis)
    return x


def _over_cells(
    g: Builder, is_max: bool, x: Tensor, axis: int, size: Any, count: Any, trailing: int
) -> Tensor:
    """The maximum or the mean of each of `count` cells along an axis. They may overlap."""
    scaled = g.op("Mul", g.reshape(g.arange(count), -1, 1), size)
    starts = g.op("Div", scaled, count)
    ends = g.op("Div", g.op("Add", scaled, size + count - 1), count)
    places = g.op("Add", starts, g.arange(size // count + 2))
    taken = g.op("Gather", x, g.op("Min", places, g.op("Sub", ends, 1)), axis=axis)
    if is_max:
        return g.op("ReduceMax", taken, g.ints(axis + 1), keepdims=0)
    inside = g.reshape(g.op("Less", places, ends), count, size // count + 2, *[1] * trailing)
    sums = g.op("ReduceSum", g.op("Where", inside, taken, 0), g.ints(axis + 1), keepdims=0)
    widths = g.reshape(g.op("Sub", ends, starts), -1, *[1] * trailing)
    return g.op("Div", sums, g.cast(widths, x.dtype))


@translates(resizing.interpolate, computes=True)
def interpolate(
    g: Builder, x: Tensor, size: Any, scale_factor: Any, mode: str, align_corners: bool | None
) -> Tensor:
    axes, is_nearest = x.rank - 2, mode.startswith("nearest")
    sizes, factors = _each(size, axes), _each(scale_factor, axes)
    if size is None:
        sizes = [_scaled(n, factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
    is_whole = size is None and all(isinstance(n, int | float) and n == int(n) for n in factors)
    if is_nearest and not is_whole:
        for axis, along in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
            x = g.op("Gather", x, _nearest(g, *along, mode), axis=axis)
        return x
    if size is None and not (is_whole or align_corners):
        # Resize counts the elements in f32, and passes over a resize that keeps their count.
        for axis, along in enumerate(zip(x.shape[2:], sizes, factors, strict=True), 2):
            x = _blended(g, x, axis, axes + 1 - axis, mode == "bicubic", *along)
        return x
    how = "asymmetric" if is_nearest else "align_corners" if align_corners else "half_pixel"
    kind = "nearest" if is_nearest else "cubic" if mode == "bicubic" else "linear"
    options = {"mode": kind, "coordinate_transformation_mode": how, "nearest_mode": "floor"}
    if size is not None or align_corners:
        return g.op("Resize", x, None, None, g.ints(*x.shape[:2], *sizes), **options)
    return g.op("Resize", x, None, g.constant(np.array([1, 1, *factors], np.float32)), **options)


def _blended(
    g: Builder,
    x: Tensor,
    axis: int,
    trailing: int,
    cubic: bool,
    size: Any,
    count: Any,
    factor: float,
) -> Tensor:
    """Each new element along an axis is a weighted sum of its two or four neighbours."""
    new = g.cast(g.arange(count), "f64")
    places = g.op("Sub", g.op("Mul", g.op("Add", new, 0.5), 1 / factor), 0.5)
    if not cubic:
        is_kept = g.op("Equal", g.scalar(count), size)
        places = g.op("Where", is_kept, new, g.op("Max", places, 0))
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        neighbour = g.op("Add", g.op("Floor", places), offset)
        gap = g.op("Abs", g.op("Sub", neighbour, places))
        # The weight is a polynomial in the gap: a line, or a piece of Keys' kernel.
        keys = (1.25, -2.25, 0, 1) if offset in (0, 1) else (-0.75, 3.75, -6, 3)
        weight = g.scalar(0, "f64")
        for coefficient in keys if cubic else (-1, 1):
            weight = g.op("Add", g.op("Mul", weight, gap), coefficient)
        taken = g.op("Gather", x, g.op("Clip", g.cast(neighbour, "i64"), 0, size - 1), axis=axis)
        terms.append(g.op("Mul", taken, g.reshape(g.cast(weight, x.dtype), -1, *[1] * trailing)))
    return g.op("Sum", *terms)


def _scaled(size: Number, factor: float) -> Number:
    if isinstance(size, Size):
        return Size("Floor", (Size("Mul", (size, float(factor))),))
    return math.floor(size * factor)


def _nearest(g: Builder, size: Any, count: Number, factor: float | None, mode: str) -> Tensor:
    """The source of each new element, with the rounding of `interpolate`, which decides ties."""
    step = (
        g.op("Div", g.scalar(size, "f64"), count) if factor is None else g.scalar(1 / factor, "f64")
    )
    centres = g.op("Add", g.cast(g.arange(count), "f32"), 0.5 if mode == "nearest-exact" else 0)
    return g.op("Min", g.cast(g.op("Mul", centres, g.cast(step, "f32")), "i64"), size - 1)


@translates(warping.GridSample)
def grid_sample(
    g: Builder, x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    options = {"mode": mode.removeprefix("bi"), "padding_mode": padding_mode}
    return g.op("GridSample", x, grid, align_corners=align_corners, **options)


@translates(warping.affine_grid, computes=True)
def affine_grid(g: Builder, theta: Tensor, size: Sequence[Number], align_corners: Any) -> Tensor:
    return g.op("AffineGrid", theta, g.ints(*size), align_corners=bool(align_corners))


@translates(blocks.unfold, computes=True)
def unfold(g: Builder, x: Tensor, *options: Any) -> Tensor:
    kernel, dilation, padding, stride = (_each(option, 2) for option in options)
    y, counts = _pad(g, x, padding, padding, 0), [0, 0]
    for n, extent in reversed(list(enumerate(_extents(kernel, dilation)))):
        counts[n] = (x.shape[2 + n] + 2 * padding[n] - extent) // stride[n] + 1
        taps = g.constant(np.arange(kernel[n])[:, None] * dilation[n])
        y = g.op(
            "Gather", y, g.op("Add", taps, g.op("Mul", g.arange(counts[n]), stride[n])), axis=2 + n
        )
    shape = (x.shape[0], x.shape[1] * math.prod(kernel), math.prod(counts))
    return g.reshape(g.permute(y, 0, 1, 2, 4, 3, 5), *shape)


@translates(blocks.fold, computes=True)
def fold(g: Builder, x: Tensor, *options: Any) -> Tensor:
    size, kernel, dilation, padding, stride = (_each(option, 2) for option in options)
    window = {"dilations": dilation, "pads": padding * 2, "strides": stride}
    return g.op("Col2Im", x, g.ints(*size), g.ints(*kernel), **window)
