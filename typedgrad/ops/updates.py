"""Writes: `x.assign(value)` in place, and `x.at[index]` for a part of `x`."""

import warnings
import weakref
from typing import Any, Generic, Self, overload

from typedgrad.annotations.typevars import DT, Num
from typedgrad.backends.array import Storage
from typedgrad.backends.contract import Operand
from typedgrad.context import context
from typedgrad.core.check import check
from typedgrad.core.modes import recording
from typedgrad.core.unloaded import assign_unloaded, is_unloaded
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, S
from typedgrad.ops import arithmetic, exchange
from typedgrad.ops.indexing import Index, Key
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.pointwise import plain
from typedgrad.ops.support.regions import Combination, Part, Read, Update
from typedgrad.ops.support.sources import Fill
from typedgrad.rules import indexing as rules
from typedgrad.rules import values as value_rules

_ELEMENTWISE = {"add": arithmetic.add, "max": arithmetic.maximum, "min": arithmetic.minimum}


class Selected(Generic[DT, S, Dev]):
    """`x.at[index]`, for any index that `x[index]` takes. Values broadcast to `x[index]`.

    All but `assign` leave `x` as it is, and give a new Variable, with gradients.
    """

    def __init__(self, x: Variable[DT, S, Dev], index: Index) -> None:
        self._x = x
        self._key = Key(x, index)

    def set(self, value: Variable[DT, Any, Dev] | float) -> Variable[DT, S, Dev]:
        """`x` with `value` in the indexed places. Of indices that repeat, the last one counts."""
        return self._updated("set", value)

    def add(
        self: "Selected[Num, S, Dev]", value: Variable[Num, Any, Dev] | float
    ) -> Variable[Num, S, Dev]:
        """`x` with `value` added in the indexed places, once for each time that one is named."""
        return self._updated("add", value)

    def max(self, value: Variable[DT, Any, Dev] | float) -> Variable[DT, S, Dev]:
        """`x` with the largest of itself and the values in each place. Ties share the gradient."""
        return self._updated("max", value)

    def min(self, value: Variable[DT, Any, Dev] | float) -> Variable[DT, S, Dev]:
        """`x` with the least of itself and the values in each place. Ties share the gradient."""
        return self._updated("min", value)

    def assign(self, value: Variable[DT, Any, Dev] | float) -> None:
        """As `set`, but it writes into `x` and all views of it. Nothing is recorded."""
        x = self._x
        check(rules.at_assign, x, self._key.items, value, name="at[...].assign")
        _need_writable(x)
        _warn_of_cut_gradient(value)
        with recording(False):
            part, _, values = self._plan("set", value)
            # What says where to write, and what is written, must not change meanwhile.
            indices = [(axes, _apart_from(x, index)) for axes, index in part.indices]
            part._replace(indices=indices).write(x.raw, "set", _apart_from(x, values).raw)
        written = weakref.ref(x.raw.storage) if _is_ours(x.raw.storage) else None
        del self, x, part, indices, values
        _warn_if_lost(written)

    def _updated(self, how: Combination, value: Variable | float) -> Variable:
        rule = rules.at_add if how == "add" else rules.at_set
        check(rule, self._x, self._key.items, value, name=f"at[...].{how}")
        part, how, values = self._plan(how, value)
        return Update(part, how)(self._x, values)

    def _plan(
        self, how: Combination, value: Variable | float
    ) -> tuple[Part, Combination, Variable]:
        """Where to write, how, and values in the shape of that part."""
        x, key = self._x, self._key
        if not isinstance(value, Variable):
            value = Fill((), plain([value])[0], x.raw.dtype, x.device)()
        mask, selected = key.lone_mask(), key.count_in(value.shape)
        if mask is None or selected != 1:
            part, shape = key.part(selected)
            return part, how, with_shape(stretch(value, shape), part.shape)
        # One value serves all that the mask selects, so no device needs to wait for their number.
        region, (axes, flags) = Part(key.region), mask
        sizes = tuple(1 if axis in axes else size for axis, size in enumerate(region.shape))
        old, new = Read(region)(x), with_shape(stretch(value, key.shape((1,))), sizes)
        new = new if how == "set" else _ELEMENTWISE[how](old, new)
        flags = with_shape(flags, (*flags.shape, *[1] * (x.ndim - axes.stop)))
        return region, "set", arithmetic.where(flags, new, old)


class Indexer(Generic[DT, S, Dev]):
    """`x.at`, which awaits an index."""

    def __init__(self, x: Variable[DT, S, Dev]) -> None:
        self._x = x

    def __getitem__(self, index: Index) -> Selected[DT, S, Dev]:
        return Selected(self._x, index)

    __iter__ = None  # Python would otherwise index it with 0, 1, 2 and so on.


class At:
    """The attribute `Variable.at`."""

    @overload
    def __get__(self, x: None, owner: object) -> Self: ...
    @overload
    def __get__(self, x: Variable[DT, S, Dev], owner: object) -> Indexer[DT, S, Dev]: ...
    def __get__(self, x: Variable | None, owner: object) -> object:
        return self if x is None else Indexer(x)


def assign(x: Variable[DT, S, Dev], value: Variable[DT, S, Dev] | float) -> None:
    """Write `value` into `x` and all views of it. Nothing is recorded.

    For a part of `x` there is `x.at[index]`. `x[indices]` is a copy, as in NumPy.
    """
    check(value_rules.assign, x, value)
    _need_writable(x)
    source: Operand = (
        _apart_from(x, value).raw if isinstance(value, Variable) else plain([value])[0]
    )
    if is_unloaded(x.raw) or is_unloaded(source):
        return assign_unloaded(x, source)
    backend_for(x).write(x.raw, source)
    written = weakref.ref(x.raw.storage) if _is_ours(x.raw.storage) else None
    is_part, target = getattr(x, "_indexed", False), weakref.ref(x)
    del x, source
    if not _warn_if_lost(written) and (is_part or target() is None):
        _warn_of_cut_gradient(value)


def _need_writable(x: Variable) -> None:
    if x._node is not None:
        raise RuntimeError(
            "assign cannot write to the result of a recorded op, whose gradient would then be "
            "wrong; x.at[index].set(value) gives a new Variable, and p.at[index].assign(value) "
            "writes to a part of a parameter"
        )
    if any(size > 1 and not step for size, step in zip(x.shape, x.raw.strides, strict=True)):
        raise RuntimeError("assign cannot write to a broadcast view, whose elements share memory")


def _apart_from(x: Variable, source: Variable) -> Variable:
    shares = source.raw.storage is x.raw.storage
    return Variable(backend_for(x).copy(source.raw)) if shares else source


def _is_ours(storage: Storage) -> bool:
    return storage not in exchange.imported


def _warn_if_lost(written: weakref.ref[Storage] | None) -> bool:
    """The caller has let go of its target. If that freed the storage, nobody can read the write."""
    lost = written is not None and written() is None
    if lost:
        warnings.warn(
            "assign wrote to a temporary copy, so nothing has changed: integer arrays and masks "
            "index a copy, and reshape, astype and to may make one. Use x.at[index].assign(value) "
            "to write into x, or x.at[index].set(value) for a new Variable",
            stacklevel=3,
        )
    return lost


def _warn_of_cut_gradient(value: Variable | float) -> None:
    if context.recording and isinstance(value, Variable) and value._requires_grad:
        warnings.warn(
            "assign records nothing, so no gradient will reach its value. Use "
            "x = x.at[index].set(value) to keep the gradient; if none is wanted, assign "
            "value.detach(), or work under no_grad()",
            stacklevel=3,
        )
