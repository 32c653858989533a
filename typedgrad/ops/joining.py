"""Ops that join, split, roll and pad."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, overload

from typedgrad.annotations.typevars import DT, Axes
from typedgrad.backends.array import Array
from typedgrad.context import composite, context, observed
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable, zeros_for
from typedgrad.dims import Dev, S
from typedgrad.ops.indexing import Embed, Slice, narrow
from typedgrad.ops.support.borders import AddBorders
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.rules import joining as rules
from typedgrad.rules import shape as shape_rules


class Concat(Op):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def kernel(self, *parts: Array) -> Array:
        axis, layout, backend = self.axis, parts[0].layout, parts[0].backend
        self.sizes = [part.layout.shape[axis] for part in parts]
        shape = (*layout.shape[:axis], sum(self.sizes), *layout.shape[axis + 1 :])
        order = layout.axis_order() if layout.dense and not layout.contiguous else ()
        whole, start = backend.empty(shape, layout.dtype, order), 0
        for part, size in zip(parts, self.sizes, strict=True):
            backend.initialise(whole.narrow(axis, start, size), part)
            start += size
        bounds = [part.storage.bounds for part in parts]
        if all(bounds):
            limits = [limit for pair in bounds if pair for limit in pair]
            whole.storage.bounds = (min(limits), max(limits))
        return whole

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        split = Split(self.axis, self.sizes)
        is_needed = observed or context.recording
        return split(gy) if is_needed else [*map(Variable, split.kernel(gy.raw))]


class Split(Op[tuple[Variable, ...]]):
    def __init__(self, axis: int, sizes: Sequence[int]) -> None:
        self.axis = axis
        self.sizes = sizes

    def kernel(self, x: Array) -> tuple[Array, ...]:
        spans = zip(itertools.accumulate(self.sizes, initial=0), self.sizes, strict=False)
        return tuple([x.narrow(self.axis, *span) for span in spans])

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        pairs = zip(gradients, node.outputs, strict=True)
        return (Concat(self.axis)(*[zeros_for(y) if gy is None else gy for gy, y in pairs]),)


def concat(arrays: Sequence[Variable[DT, S, Dev]], axis: int = 0) -> Variable[DT, S, Dev]:
    """Variables joined along an axis that they have."""
    rank = check(rules.concat, arrays, axis).rank
    return Concat(axis % rank)(*arrays)


@overload
def stack(
    arrays: Sequence[Variable[DT, tuple[*Axes], Dev]], axis: int = 0
) -> Variable[DT, tuple[int, *Axes], Dev]: ...
@overload
def stack(arrays: Sequence[Variable[DT, S, Dev]], axis: int = 0) -> Variable[DT, Any, Dev]: ...
def stack(arrays: Sequence[Variable], axis: int = 0) -> Variable:
    """Variables of one shape joined along a new axis."""
    result = check(rules.stack, arrays, axis)
    axis %= result.rank
    shape = sizes_of(result.with_size(axis, 1))
    return Concat(axis)(*[with_shape(x, shape) for x in arrays])


def split(
    x: Variable[DT, S, Dev], indices_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Variable[DT, S, Dev], ...]:
    """Views of `x`: a number of equal parts, or the parts between a list of positions."""
    sizes = [sizes_of(part)[axis] for part in check(rules.split, x, indices_or_sections, axis)]
    axis %= x.ndim
    if sum(sizes) == x.shape[axis]:
        return Split(axis, sizes)(x)
    # Positions out of order make parts that overlap, as in NumPy.
    cuts = (0, *translate(indices_or_sections))
    starts = [range(x.shape[axis])[cut:].start for cut in cuts]
    return tuple(narrow(x, axis, *span) for span in zip(starts, sizes, strict=True))


@composite
def roll(
    x: Variable[DT, S, Dev], shift: int | Sequence[int], axis: int | Sequence[int] | None = None
) -> Variable[DT, S, Dev]:
    """`x` shifted along axes, or as if flattened; what leaves at one end enters at the other."""
    check(shape_rules.roll, x, shift, axis)
    y: Variable = with_shape(x, (x.size,)) if axis is None else x
    shifts, axes = (shape_rules.unpacked([translate(n)]) for n in (shift, axis or 0))
    for one, amount in zip(axes if axis != () else (), itertools.cycle(shifts), strict=False):
        size = y.shape[one]
        tail = amount % size if size else 0
        y = Concat(one % y.ndim)(*reversed(Split(one % y.ndim, (size - tail, tail))(y)))
    return with_shape(y, x.shape)


def pad(
    x: Variable[DT, S, Dev],
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Literal["constant", "reflect", "edge"] = "constant",
    constant_values: float = 0,
) -> Variable[DT, S, Dev]:
    """`x` with `(before, after)` added on each axis, as in NumPy. A negative amount crops."""
    result = check(rules.pad, x, pad_width, mode, constant_values)
    shape = sizes_of(result)
    pairs = [(int(a), int(b)) for a, b in rules.pad_pairs(result, translate(pad_width))]
    if mode != "constant":
        y = AddBorders([(max(before, 0), max(after, 0)) for before, after in pairs], mode)(x)
        left = [(max(-before, 0), size, 1) for (before, _), size in zip(pairs, shape, strict=True)]
        return y if y.shape == shape else Slice(left)(y)
    kept, placed = [], []
    for size, (before, _), total in zip(x.shape, pairs, shape, strict=True):
        start, place = max(-before, 0), max(before, 0)
        count = min(size - start, total - place)
        kept.append((start, count, 1))
        placed.append((place, count, 1))
    return Embed(placed, shape, translate(constant_values))(Slice(kept)(x))
