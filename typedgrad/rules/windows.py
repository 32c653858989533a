"""The arithmetic of sliding windows, which convolutions, pools and resizing share."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from typedgrad.rules.derived import LayerOf, layer_of
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.fixes import channels_first, is_surely
from typedgrad.rules.registry import rule_for
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, Symbolic, differ, less, show_shape, smaller
from typedgrad.rules.spec import Spec, need_whole

Sizes: TypeAlias = Size | Sequence[Size]
Flag: TypeAlias = bool | Symbolic

_AXES = {
    1: "(batch, channels, length)",
    2: "(batch, channels, height, width)",
    3: "(batch, channels, depth, height, width)",
}


class Sliding(NamedTuple):
    """The result of a sliding window, with its options spelled out for each spatial axis."""

    result: Spec
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape


def family(
    general: Callable[..., Sliding | Spec], function: str, layer: str, base: type[LayerOf] = LayerOf
) -> list[type]:
    """Register a rule that takes `axes` first as that of `function`1d, 2d and 3d.

    Gives the rules of the layers `layer`1d, 2d and 3d, which follow from it.
    """
    signature = inspect.signature(general)
    signature = signature.replace(parameters=[*signature.parameters.values()][1:])

    def for_axes(axes: int) -> type:
        def own(*args: Any, **kwargs: Any) -> Spec:
            answer = general(axes, *args, **kwargs)
            return answer.result if isinstance(answer, Sliding) else answer

        own.__name__, own.__module__ = f"{function}{axes}d", general.__module__
        vars(own)["__signature__"] = signature
        made: Any = layer_of(f"{layer}{axes}d", rule_for(own.__name__)(own), base)
        made.axes = axes
        return made  # type: ignore[no-any-return]

    return [*map(for_axes, _AXES)]


def per_axis(name: str, value: Sizes, axes: int, minimum: int = 1) -> Shape:
    """An option that is one number for all spatial axes, or one for each."""
    sizes = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(sizes) != axes:
        raise OptionError(
            f"takes {name} as one number or a tuple of {axes}, but got {name}={value}"
        )
    for size in sizes:
        need_whole(name, size, minimum)
    return sizes


def need_batch_of_signals(x: Spec, axes: int, channels: Size = UNKNOWN) -> None:
    if x.rank != axes + 2:
        fix = _adding_an_axis(x, channels) if x.rank == axes + 1 else ""
        raise ShapeError(
            f"takes its input with rank {axes + 2}, {_AXES[axes]}, but {x} has rank {x.rank}{fix}"
        )


def _adding_an_axis(x: Spec, channels: Size) -> str:
    if channels == 1:
        return "; add a channel axis with [:, None]"
    if is_surely(x.shape[0], channels):
        return "; add a batch axis with [None]"
    if is_surely(x.shape[-1], channels):
        return f"; if its channels are last, use [None]{channels_first(x.rank + 1)}"
    if differ(channels, 1) and differ(channels, x.shape[0]):
        return ""
    return "; add a batch axis with [None], or a channel axis with [:, None]"


def channels_hint(x: Spec, channels: Size) -> str:
    """The likely fix, if the wanted channels are the last axis."""
    if x.rank < 3 or x.shape[-1] != channels:
        return ""
    return f"; if its channels are last, use {channels_first(x.rank)}"


def extents(kernel: Shape, dilation: Shape) -> Shape:
    return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))


def slide(
    x: Spec, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: Flag = False
) -> Sliding:
    counts = []
    for size, extent, step, pad in zip(
        x.shape[2:], extents(kernel, dilation), stride, padding, strict=True
    ):
        slack = 2 * pad - extent + step
        if isinstance(ceil_mode, Symbolic):
            slack = UNKNOWN
        elif ceil_mode:  # The last window may hang over the end, but must start inside.
            slack = smaller(slack, pad) + step - 1
        counts.append((size + slack) // step)
    if any(less(count, 1) for count in counts):
        dilated = f" with dilation={show_shape(dilation)}" if set(dilation) != {1} else ""
        raise ShapeError(
            f"has kernel_size={show_shape(kernel)}{dilated}, which does not fit in the input {x} "
            f"with padding={show_shape(padding)}; use more padding or a larger input"
        )
    return Sliding(x.with_shape((*x.shape[:2], *counts)), kernel, stride, padding, dilation)
