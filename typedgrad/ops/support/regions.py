"""The part of a Variable that an index names, and the ops that read and write it. All unchecked."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array, Layout, layout_of, merge_axes
from typedgrad.backends.contract import Backend, Operand
from typedgrad.core.graph import Edges, Gradients, Node, Patch
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable, backend_for
from typedgrad.ops.conversion import converted
from typedgrad.ops.support.broadcasting import stretch
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.spec import FLOAT

# For each axis: the first position, the count and the step.
Region: TypeAlias = Sequence[tuple[int, int, int]]
Combination: TypeAlias = Literal["set", "add", "max", "min"]

_COMBINE = {
    "add": f.ADD,
    "max": f.Formula("maximum", lambda old, new: f.maximum(old, new)),
    "min": f.Formula("minimum", lambda old, new: f.minimum(old, new)),
}
_OFFSET = f.Formula(
    "offset",
    lambda before, position, size, stride: (
        before + f.where(position < 0, position + size, position) * stride
    ),
)
_UNRAVEL = f.Formula("unravel", lambda position, inner, size: position // inner % size)


def view_of(array: Array, region: Region) -> Array:
    layout, shift = _seen_in(array.layout, tuple(region))
    return Array(array.storage, layout, array.offset + shift)


@functools.lru_cache(maxsize=4096)
def _seen_in(layout: Layout, region: Region) -> tuple[Layout, int]:
    shape, strides, shift = [], [], 0
    for (start, count, step), stride in zip(region, layout.strides, strict=True):
        shape.append(count)
        strides.append(stride * step if count > 1 else stride)
        shift += start * stride
    seen = layout_of(layout.device, layout.dtype, tuple(shape), tuple(strides))
    return seen, shift if all(shape) else 0


class Part(NamedTuple):
    """A region, and within it the positions that index arrays name.

    Its elements have the shape of the region, in which one axis, at `axis`, stands for all the
    indexed ones.
    """

    region: Region
    # i64 positions that broadcast, each with the axes that it counts over as if they were one.
    indices: Sequence[tuple[range, Variable]] = ()
    axis: int = 0
    length: int = 0  # Of that axis: the number of positions, once they are broadcast.

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = [self.region[axis][1] for axis in self._other_axes()]
        if self.indices:
            sizes.insert(self.axis, self.length)
        return tuple(sizes)

    def read(self, array: Array) -> Array:
        backend = array.backend
        if not self.indices:
            return view_of(array, self.region)
        if not math.prod(self.shape):
            return backend.empty(self.shape, array.dtype)
        result = backend.gather(*self._locate(backend, array), self.axis)
        result.storage.bounds = array.storage.bounds
        return result

    def write(self, array: Array, how: Combination, values: Operand) -> None:
        """Combine values, which broadcast to the part, into `array`, at the cost of the part."""
        backend = array.backend
        if not self.indices:
            view = view_of(array, self.region)
            if how == "set":
                backend.write(view, values)
            else:
                backend.elementwise(_COMBINE[how], (view, values), view.dtype, (view,))
            return
        if not math.prod(self.shape):
            return
        if not isinstance(values, Array):
            values = backend.full((), values, array.dtype)
        table, index = self._locate(backend, array)
        if how == "add":
            backend.scatter_add(table, index, values.broadcast_to(self.shape), self.axis)
        else:
            backend.scatter(how, table, index, values.broadcast_to(self.shape), self.axis)
        backend.announce_write(array)

    def _other_axes(self) -> list[int]:
        indexed = {axis for axes, _ in self.indices for axis in axes}
        return [axis for axis in range(len(self.region)) if axis not in indexed]

    def _locate(self, backend: Backend, array: Array) -> tuple[Array, Array]:
        """A view of `array` that one index addresses along `axis`, and that index."""
        view = view_of(array, self.region)
        steps = [step for index in self.indices for step in _steps(backend, view, *index)]
        (index, size, stride), shift = steps[0], 0
        if len(steps) > 1:
            # Strides of any kind allow this one: an axis along the storage, indexed by offsets.
            shift = sum((size - 1) * min(stride, 0) for _, size, stride in steps)
            size, stride = 1 + sum((size - 1) * abs(stride) for _, size, stride in steps), 1
            offsets: Operand = -shift
            for step in steps:
                offsets = index = backend.elementwise(_OFFSET, (offsets, *step), "i64")[0]
        others = self._other_axes()
        sizes, strides = [view.shape[i] for i in others], [view.strides[i] for i in others]
        sizes.insert(self.axis, size)
        strides.insert(self.axis, stride)
        row = tuple(self.length if i == self.axis else 1 for i in range(len(sizes)))
        table = view.view(sizes, strides, shift)
        return table, backend.reshape(index, row).broadcast_to(self.shape)

    def last_writes(self) -> Variable:
        """Whether no later index names the same element, in a shape that broadcasts to the part."""
        backend = backend_for(self.indices[0][1])
        indexed = {axis for axes, _ in self.indices for axis in axes}
        sizes = [n if axis in indexed else 1 for axis, (_, n, _) in enumerate(self.region)]
        line = self._replace(region=[(0, size, 1) for size in sizes])
        turns = backend.reshape(backend.arange(self.length), line.shape)
        latest = backend.empty(tuple(sizes), "i64")  # Only what is written here is read.
        with backend.filling(latest):
            line.write(latest, "set", turns)
        return Variable(line.read(latest)) == Variable(turns)


def _steps(
    backend: Backend, view: Array, axes: range, index: Variable
) -> list[tuple[Array, int, int]]:
    """Positions, with the size and the stride of the axis that each counts along."""
    own = slice(axes.start, axes.stop)
    sizes, (strides,) = merge_axes(view.shape[own], [view.strides[own]])
    if len(sizes) == 1:
        return [(index.raw, sizes[0], strides[0])]
    inners = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return [
        (backend.elementwise(_UNRAVEL, (index.raw, inner, size), "i64")[0], size, stride)
        for inner, size, stride in zip(inners, sizes, strides, strict=True)
    ]


class Read(Op):
    """The elements of a part: a view, unless it has index arrays."""

    name = "indexing"

    def __init__(self, part: Part) -> None:
        self.part = part

    def kernel(self, x: Array) -> Array:
        return self.part.read(x)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> tuple[Patch]:
        whole = functools.partial(Place(self.part, node.input_layout().shape), gy)
        return (Patch(whole, lambda total: Update(self.part, "add", in_place=True)(total, gy)),)


class Place(Op):
    """The adjoint of `Read`: `x` as a part of a larger Variable, with `fill` around it."""

    def __init__(self, part: Part, shape: tuple[int, ...], fill: float = 0) -> None:
        self.part = part
        self.shape = shape
        self.fill = fill

    def kernel(self, x: Array) -> Array:
        backend, layout, scatters = x.backend, x.layout, bool(self.part.indices)
        keeps_order = layout.dense and not layout.contiguous and not scatters
        order = layout.axis_order() if keeps_order else ()
        whole = backend.full(self.shape, self.fill, layout.dtype, order)
        with backend.filling(whole):
            self.part.write(whole, "add" if scatters else "set", x)
        return whole

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (Read(self.part)(gy),)


TIES = Pointwise("ties", FLOAT, lambda x, y: f.where(f.equal(x, y) | f.not_equal(x, x), 1, 0))
_only_where = Pointwise("where", FLOAT, lambda x, kept: f.where(kept, x, 0))


class Update(Op):
    """`x` with values, in the shape of a part, combined into that part.

    `in_place` reuses the memory of `x`, which nothing else may hold.
    """

    def __init__(self, part: Part, how: Combination, in_place: bool = False) -> None:
        self.part = part
        self.how = how
        self.in_place = in_place
        self.name = f"at[...].{how}"

    def kernel(self, x: Array, values: Array) -> Array:
        y = x if self.in_place else x.backend.copy(x)
        with x.backend.filling(y):
            self.part.write(y, self.how, values)
        return y

    def saves(self, arrays: list[Array], output: Array, needs: Edges) -> Sequence[Array]:
        return (*arrays, output) if self.how in ("max", "min") else ()

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        if self.how in ("max", "min"):
            return self._shared_among_ties(gy, node.saved)
        part, gx, gvalues = self.part, None, None
        if needs[0]:
            zero = Variable(backend_for(gy).full((), 0, gy.raw.dtype))
            gx = gy if self.how == "add" else Update(part, "set")(gy, stretch(zero, part.shape))
        if needs[1]:
            gvalues = Read(part)(gy)
            if self.how == "set" and part.length > 1:
                gvalues = _only_where.apply(gvalues, part.last_writes())
        return gx, gvalues

    def _shared_among_ties(self, gy: Variable, saved: Sequence[Array]) -> Gradients:
        dtype = gy.raw.dtype
        wide = computed_as(dtype)  # f16 cannot count past 2048.
        x, values, y, gy = (converted(v, wide) for v in (*map(Variable, saved), gy))
        x_wins, values_win = TIES.apply(x, y), TIES.apply(values, Read(self.part)(y))
        share = gy / Update(self.part, "add")(x_wins, values_win)
        gvalues = _only_where.apply(Read(self.part)(share), values_win)
        return converted(_only_where.apply(share, x_wins), dtype), converted(gvalues, dtype)
