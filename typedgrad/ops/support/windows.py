"""Sliding windows as differentiable ops, and the glue between their rules and the backends."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends import windows
from typedgrad.backends.array import Array
from typedgrad.backends.windows import Window
from typedgrad.context import composite
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable, backend_for
from typedgrad.ops.indexing import take
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.rules.windows import Sliding


@functools.lru_cache(maxsize=1024)
def window_of(shape: tuple[int, ...], sliding: Sliding, groups: int = 1) -> Window:
    """The window of an input of this shape. A signal counts as an image of one row."""
    sizes = (shape[2:], sliding.result.shape[2:], *sliding[1:])
    row = ((1,), (1,), (1,), (1,), (0,), (1,)) if len(shape) == 3 else ((),) * 6
    return Window._make([*((*a, *b) for a, b in zip(row, sizes, strict=True)), int(groups)])


def as_image(x: Variable) -> Variable:
    """(N, C, L) as (N, C, 1, L). Images and volumes stay as they are."""
    return x if x.ndim > 3 else with_shape(x, (*x.shape[:2], 1, x.shape[2]))


def like_input(y: Variable, x: Variable) -> Variable:
    """The inverse of `as_image(x)`, for a result."""
    return y if x.ndim > 3 else with_shape(y, (*y.shape[:2], y.shape[3]))


def constant(values: NDArray[Any], like: Variable) -> Variable:
    """Numbers that follow from sizes alone, in the dtype and on the device of `like`."""
    return Variable(backend_for(like).table(values.astype(like.dtype)))


def taps(x: Variable, positions: NDArray[Any], axis: int) -> Variable:
    """`x` with one axis replaced by those of `positions`, which follow from sizes alone."""
    index = backend_for(x).table(positions.astype(np.int64))
    return take(x, Variable(index), axis)


@composite
def padded_from_inside(x: Variable, margins: Sequence[tuple[int, int]], mode: str) -> Variable:
    """(N, C, ...) with margins that "reflect", "replicate" or, for "circular", wrap its values."""
    numpy_mode: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    for axis, margin in enumerate(margins, 2):
        if any(margin):
            x = taps(x, np.pad(np.arange(x.shape[axis]), margin, numpy_mode), axis)
    return x


class Unfold(Op):
    """The windows of (N, C, ...) as (N, C, *output, *kernel), with `fill` outside the input."""

    def __init__(self, window: Window, fill: float = 0) -> None:
        self.window = window
        self.fill = fill

    def kernel(self, x: Array) -> Array:
        return windows.unfold(x.backend, x, self.window, self.fill)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (Fold(self.window)(gy),)


class Fold(Op):
    def __init__(self, window: Window) -> None:
        self.window = window

    def kernel(self, patches: Array) -> Array:
        return windows.fold(patches.backend, patches, self.window)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (Unfold(self.window)(gy),)
