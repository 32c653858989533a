"""Softmax, cross-entropy, and layer and batch normalisation, each with its gradient."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.formula import Formula, Term, sqrt
from typedgrad.backends.fused import Fused
from typedgrad.backends.gpu.driver import Driver, Launch, ceil_divide
from typedgrad.backends.gpu.reductions import PART, reduce
from typedgrad.rules.dtypes import computed_as

if TYPE_CHECKING:
    from typedgrad.backends.gpu.backend import GpuBackend

Grads: TypeAlias = Sequence[Array | None]


@functools.lru_cache(maxsize=2048)
def _by_rows(driver: Driver, kernel: str, x: Layout, **numbers: int) -> Launch:
    length = x.shape[-1]
    rows = x.size // length
    built = driver.kernel(f"norms.{kernel}", {"X": x.dtype})
    return built.bind_rows(rows, length, 8, rows=rows, length=length, **numbers)


def softmax(gpu: GpuBackend, x: Array, log: bool) -> Fused:
    x = gpu.contiguous(x)
    y = gpu.empty(x.shape, x.dtype)
    _by_rows(gpu.driver, "softmax", y.layout, logarithm=log)(x, y)

    def backward(grads: Grads, needed: Sequence[bool]) -> Grads:
        if grads[0] is None:
            return [None]
        launch = _by_rows(gpu.driver, "softmax_gradient", y.layout, logarithm=log)
        launch(gpu.contiguous(grads[0]), y, gx := gpu.allocate(y.layout))
        return [gx]

    return Fused((y,), backward, (y,))


def cross_entropy(gpu: GpuBackend, logits: Array, labels: Array, ignored: int) -> Fused:
    x, labels = gpu.contiguous(logits), gpu.contiguous(labels)
    losses, statistics = gpu.empty(labels.shape, computed_as(x.dtype)), _row_statistics(gpu, x)
    _by_rows(gpu.driver, "cross_entropy", x.layout, ignored=ignored)(x, labels, losses, statistics)

    def backward(grads: Grads, needed: Sequence[bool]) -> Grads:
        if (gy := grads[0]) is None:
            return [None, None]
        numbers = {"ignored": ignored, "gy_step": gy.strides[0]}
        launch = _by_rows(gpu.driver, "cross_entropy_gradient", x.layout, **numbers)
        launch(gy, x, labels, statistics, gx := gpu.empty(x.shape, x.dtype))
        return [gx, None]

    return Fused((losses,), backward)


def layer_norm(
    gpu: GpuBackend, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> Fused:
    x, has_weight, has_bias = gpu.contiguous(x), weight is not None, bias is not None
    scale, shift = (gpu.contiguous(given) if given else x for given in (weight, bias))
    y, statistics = gpu.empty(x.shape, x.dtype), _row_statistics(gpu, x)
    launch = _by_rows(gpu.driver, "layer_norm", x.layout, has_weight=has_weight, has_bias=has_bias)
    launch(x, scale, shift, y, statistics, scalars=(eps,))

    def column_sums(rows: Array) -> Array:
        return gpu.reshape(reduce(gpu, "sum", rows, (0,), x.dtype), x.shape[1:])

    def backward(grads: Grads, needed: Sequence[bool]) -> Grads:
        if grads[0] is None:
            return [None] * 3
        gy, gx = gpu.contiguous(grads[0]), gpu.empty(x.shape, x.dtype)
        products = gpu.empty(x.shape if has_weight else (), statistics.dtype)
        launch = _by_rows(gpu.driver, "layer_norm_gradient", x.layout, has_weight=has_weight)
        launch(gy, x, scale, statistics, gx, products)
        return [
            gx if needed[0] else None,
            column_sums(products) if has_weight and needed[1] else None,
            column_sums(gy) if has_bias and needed[2] else None,
        ]

    return Fused((y,), backward)


def _row_statistics(gpu: GpuBackend, x: Array) -> Array:
    return gpu.empty((x.shape[0], 2), computed_as(x.dtype))


def _statistics(
    rough: Term, total: Term, squares: Term, count: Term, eps: Term, weight: Term
) -> tuple[Term, ...]:
    # The sums are of deviations from a rough mean, so little cancels and they correct it too.
    error = total / count
    variance = abs(squares / count - error * error)
    scale = 1 / sqrt(variance + eps)
    return rough + error, variance, scale, scale * weight


_MEAN = Formula("batch_norm_mean", lambda total, count: total / count)
_STATISTICS = Formula("batch_norm_statistics", _statistics)
_NORMALISE = Formula("batch_norm", lambda x, mean, gain, bias: (x - mean) * gain + bias)
_TERMS = Formula(
    "batch_norm_terms",
    lambda total, products, scale, count: (
        products * scale,
        total / count,
        products * scale * scale / count,
    ),
)
_GRADIENT = Formula(
    "batch_norm_gradient",
    lambda gy, x, mean, gain, level, slope: (gy - level - (x - mean) * slope) * gain,
)


def batch_norm(
    gpu: GpuBackend, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> Fused:
    shape, dtype, wide = x.shape, x.dtype, computed_as(x.dtype)
    order, count = (0, *range(2, len(shape)), 1), x.size // shape[1]
    like = gpu.layout(shape, dtype, order)

    def as_rows(images: Array) -> Array:
        return gpu.in_order(images, order).view((count, shape[1]), (shape[1], 1))

    def narrowed(statistic: Array) -> Array:
        return statistic if dtype == wide else gpu.copy(statistic, dtype)

    rows = as_rows(x)
    total = reduce(gpu, "sum", rows, (0,), wide).view(shape[1:2], (1,))
    (rough,) = gpu.elementwise(_MEAN, (total, count), wide)
    operands = (rough, *_moments(gpu, None, rows, rough), count, eps, weight or 1)
    mean, variance, scale, gain = gpu.elementwise(_STATISTICS, operands, wide)
    (y,) = gpu.elementwise(_NORMALISE, (rows, mean, gain, bias or 0), dtype)

    def backward(grads: Grads, needed: Sequence[bool]) -> Grads:
        if grads[0] is None:
            return [None] * 3
        gy, gx = as_rows(grads[0]), None
        total, products = _moments(gpu, gy, rows, mean)
        aligned, level, slope = gpu.elementwise(_TERMS, (total, products, scale, count), wide)
        if needed[0]:
            (gx,) = gpu.elementwise(_GRADIENT, (gy, rows, mean, gain, level, slope), dtype)
        return [
            gx and Array(gx.storage, like),
            narrowed(aligned) if weight and needed[1] else None,
            gpu.copy(total, dtype) if bias and needed[2] else None,
        ]

    outputs = (Array(y.storage, like), narrowed(mean), narrowed(variance))
    return Fused(outputs, backward, outputs[1:2])


def _moments(gpu: GpuBackend, gy: Array | None, x: Array, mean: Array) -> tuple[Array, Array]:
    """The column sums of d and of d (x - mean), where d is gy, or without it x - mean."""
    rows, columns = x.shape
    parts = gpu.empty((ceil_divide(rows, PART), 2 * columns), mean.dtype)
    _plan_moments(gpu.driver, x.layout, gy is not None)(gy or x, x, mean, parts)
    sums = parts if rows <= PART else reduce(gpu, "sum", parts, (0,), mean.dtype)
    return sums.view((columns,), (1,)), sums.view((columns,), (1,), columns)


@functools.lru_cache(maxsize=1024)
def _plan_moments(driver: Driver, x: Layout, of_gradient: bool) -> Launch:
    rows, columns = x.shape
    sizes, strides = (ceil_divide(rows, PART), columns), [(PART * columns, 1), (2 * columns, 1)]
    numbers = {"of_gradient": of_gradient, "rows": rows, "part": PART}
    name = "norms.column_moments"
    return driver.walk(name, {"X": x.dtype}, sizes, strides, work=2 * PART, numbers=numbers)
