"""Batches of users' own data sets, read in the background while the model trains."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never, Protocol, TypeAlias, TypeVar, TypeVarTuple, overload

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import DEFAULT_CPU, DT, Axes, NewDT, OrCPU, i64
from typedgrad.backends.devices import CPU, Device
from typedgrad.context import real_work
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.modes import no_grad
from typedgrad.core.overflow import narrowed
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable
from typedgrad.data.epochs import Batches, Order
from typedgrad.data.sampling import Sampler, count_of, rows_from, stand_in_rows
from typedgrad.dims import Dev
from typedgrad.ops.creation import variable
from typedgrad.ops.indexing import Embed
from typedgrad.ops.joining import stack
from typedgrad.rules import data as rules
from typedgrad.rules.errors import MismatchError, OptionError, ShapeError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Item = TypeVar("_Item")
_Item_co = TypeVar("_Item_co", covariant=True)
_Batch = TypeVar("_Batch")
_Target = TypeVarTuple("_Target")
_Key = TypeVar("_Key")
_Stackable: TypeAlias = (
    "Variable[Any, Any, Any] | NDArray[Any] | np.generic | float | list[Any] | tuple[float, ...]"
)


class Dataset(Protocol[_Item_co]):
    """Anything with a length and items by position, such as a list or an `ImageFolder`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Item_co: ...


class _Loader(Batches[Any]):
    _sampler: Sampler | None = None  # An old pickle has none of its own.

    def __init__(
        self,
        dataset: Dataset[Any],
        collate: Callable[[list[Any]], Any],
        workers: int,
        sampler: Sampler | None,
        *options: Any,
    ) -> None:
        size = len(dataset)
        super().__init__(size if sampler is None else count_of(sampler, size), *options)
        self._dataset, self._collate, self._workers = dataset, collate, workers
        self._sampler = sampler

    def _is_random(self) -> bool:
        return True  # The items may draw numbers.

    def _is_sampled(self) -> bool:
        return self._sampler is not None

    def _new_order(self) -> Order:
        order = super()._new_order()
        rows = None if self._sampler is None else self._sampled(self._sampler)
        return order if rows is None else (*order[:2], rows)

    @real_work
    def _sampled(self, sampler: Sampler) -> NDArray[np.int64] | None:
        with _noted("while reading the sampler"):
            return rows_from(sampler, self._count, len(self._dataset))

    @real_work
    def _shuffled(self, order: Order) -> Sequence[int] | None:
        rows: list[int] = host_values(Variable(self._permutation(order, CPU()))).tolist()
        return rows

    def _read(self, order: Order, spans: Iterable[range]) -> Iterator[Any]:
        rows: Sequence[int] = range(self._count)
        if len(order) == 3:
            rows = order[2].tolist()
        elif self._sampler is not None:
            rows = stand_in_rows(self._sampler, self._count, len(self._dataset)).tolist()
        elif self._shuffle:
            rows = self._shuffled(order) or rows
        read = functools.partial(self._items, order, rows)
        for items in _ahead(read, spans, self._workers):
            with _noted("while making a batch from items of the data set"):
                batch = self._collate(items)
            yield batch

    def _items(self, order: Order, rows: Sequence[int], span: range) -> list[Any]:
        items = []
        for position, index in zip(span, rows[span.start : span.stop], strict=True):
            # An item's draws depend on the epoch, and not on threads or ranks. An item that a
            # sampler takes twice draws anew.
            which = index if self._sampler is None else position
            own_draws = random_stream.private(hash((*order[:2], which)))
            with own_draws, no_grad(), _noted(f"while reading item {index} of the data set"):
                items.append(self._dataset[index])
        return items


class _noted:
    """Adds a note to an error in the user's code, and lets none pass for the end of the epoch."""

    def __init__(self, note: str) -> None:
        self._note = note

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, StopIteration):
            raise RuntimeError(
                f"StopIteration was raised {self._note}; a `next` there has run out of values"
            ) from error
        if isinstance(error, Exception):
            error.add_note(self._note)


@real_work  # Other threads would be outside a dry run.
def _pool_of(workers: int) -> Executor | None:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(workers, "typedgrad-loader")


def _ahead(read: Callable[[range], _Item], spans: Iterable[range], workers: int) -> Iterator[_Item]:
    pool = _pool_of(workers) if workers else None
    if pool is None:
        yield from (read(span) for span in spans)
        return
    try:
        started = (pool.submit(read, span) for span in spans)
        waiting = collections.deque(itertools.islice(started, workers + 1))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(itertools.islice(started, 1))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


# fmt: off
@overload
def loader(
    dataset: Dataset[_Item], *, collate: Callable[[list[_Item]], _Batch],
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None,
) -> Batches[_Batch]: ...
# Only `Any` fits `Never`. Items or values of that type would fit each overload below too.
@overload
def loader(
    dataset: Dataset[Never], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[Any]: ...
@overload
def loader(
    dataset: Dataset[Mapping[str, Never]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[dict[str, Any]]: ...
@overload
def loader(
    dataset: Dataset[tuple[Variable[DT, tuple[*Axes], Any], int]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[tuple[Variable[DT, tuple[Any, *Axes], OrCPU], Variable[i64, D1, OrCPU]]]: ...
@overload
def loader(
    dataset: Dataset[tuple[Variable[DT, tuple[*Axes], Any], Variable[NewDT, tuple[*_Target], Any]]],
    *, batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[
    tuple[Variable[DT, tuple[Any, *Axes], OrCPU], Variable[NewDT, tuple[Any, *_Target], OrCPU]]
]: ...
@overload
def loader(
    dataset: Dataset[Mapping[str, Variable[DT, tuple[*Axes], Any]]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[dict[str, Variable[DT, tuple[Any, *Axes], OrCPU]]]: ...
@overload
def loader(
    dataset: Dataset[Mapping[str, _Stackable]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[dict[str, Variable[Any, Any, OrCPU]]]: ...
@overload
def loader(
    dataset: Dataset[Mapping[_Key, object]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[dict[_Key, Any]]: ...
@overload
def loader(
    dataset: Dataset[tuple[_Stackable, ...] | _Stackable], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[tuple[Variable[Any, Any, OrCPU], ...]]: ...
@overload
def loader(
    dataset: Dataset[tuple[object, ...]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[tuple[Any, ...]]: ...
@overload
def loader(
    dataset: Dataset[object], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    sampler: Sampler | None = None, device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[Any]: ...  # Tuples or dicts: the type of the items does not say which.
# fmt: on
def loader(
    dataset: Dataset[Any],
    *,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    workers: int = 1,
    sampler: Sampler | None = None,
    device: Device = DEFAULT_CPU,
    pad_value: float | None = None,
) -> Batches[Any]:
    """Batches of a data set that need not fit in memory. `workers` threads read a few ahead.

    Items are tuples or dicts of Variables, arrays, numbers and more dicts. Each column is stacked
    on `device`, with `pad_value` after sequences that are short; text in a dict becomes a list.
    Or `collate` makes a batch from a list of items.

    A `sampler` has a length, and gives the positions of an epoch's items each time it is iterated.
    """
    check(rules.need_workers, workers, name="loader")
    if sampler is not None and shuffle:
        raise OptionError("takes a sampler or shuffle=True, but not both", "loader")
    if collate is None:
        collate = functools.partial(_stack_columns, device=device, pad_value=pad_value)
    elif device is not CPU() or pad_value is not None:
        raise OptionError("takes collate, or device and pad_value, but not both", "loader")
    return _Loader(dataset, collate, workers, sampler, batch_size, shuffle, drop_last)


def _stack_columns(items: list[Any], device: Device, pad_value: float | None) -> object:
    def stacked(column: Sequence[Any]) -> object:
        if not any(isinstance(value, Mapping) for value in column):
            return _stacked(column, pad_value).to(device)
        _need_same_keys(column)
        batch = {}
        for key in column[0]:
            values = [item[key] for item in column]
            is_text = all(isinstance(value, str | bytes | os.PathLike) for value in values)
            with _noted(f"under the key {key!r}"):
                batch[key] = values if is_text else stacked(values)
        return batch

    if any(isinstance(item, Mapping) for item in items):
        return stacked(items)
    rows = [item if isinstance(item, tuple) else (item,) for item in items]
    if len(set(map(len, rows))) > 1:
        raise ShapeError("needs as many values in each item of the data set", "loader")
    return tuple([stacked(column) for column in zip(*rows, strict=True)])


def _need_same_keys(dicts: Sequence[Any]) -> None:
    for other in dicts:
        both = dicts[0], other
        if not all(isinstance(one, Mapping) for one in both) or set(other) != set(dicts[0]):
            a, b = (list(one) if isinstance(one, Mapping) else type(one).__name__ for one in both)
            raise ShapeError(
                f"needs dicts with the same keys in each item, but got {a} and {b}", "loader"
            )


def _stacked(column: Sequence[Any], pad_value: float | None) -> Variable:
    if all(isinstance(value, int | float | np.number) for value in column):
        return _as_variable(np.array(column) if isinstance(column[0], np.number) else column)
    variables = [_as_variable(value) for value in column]
    shapes = list(dict.fromkeys(x.shape for x in variables))
    if len(shapes) == 1:
        return stack(variables)
    if pad_value is None:
        raise ShapeError(
            f"cannot stack items of the shapes {shapes[0]} and {shapes[1]}; "
            "give sequences a pad_value, and pictures a size",
            "loader",
        )
    return pad_sequences(variables, pad_value)[0]


def _as_variable(value: Any) -> Variable:
    if isinstance(value, Variable):
        return value
    try:
        x = variable(value)
    except MismatchError as error:
        raise type(error)(
            f"stacks tuples and dicts of Variables, arrays and numbers, but got this "
            f"{type(value).__name__}: {reprlib.repr(value)} ({error}); "
            "for other items, pass collate",
            "loader",
        ) from None
    if x.dtype is np.float32 and not hasattr(value, "dtype"):  # Python's floats are f64.
        narrowed(np.asarray(value), "f32", "an item of the data set")
    return x


def pad_sequences(
    sequences: Sequence[Variable[DT, tuple[*Axes], Dev]], value: float = 0
) -> tuple[Variable[DT, tuple[Any, *Axes], Dev], Variable[i64, D1, Dev]]:
    """Sequences (time, ...) as (batch, longest, ...) filled up with `value`, and their lengths."""
    check(rules.need_sequences, sequences, value, name="pad_sequences")
    lengths = [x.shape[0] for x in sequences]
    shape = (max(lengths), *sequences[0].shape[1:])
    padded = [Embed([(0, size, 1) for size in x.shape], shape, value)(x) for x in sequences]
    batch: Variable = stack(padded)
    bounds = [x.raw.storage.bounds for x in sequences]
    if all(bounds):
        ends = [int(value), *(end for pair in bounds for end in pair or ())]
        batch.raw.storage.bounds = min(ends), max(ends)
    return batch, variable(lengths, device=batch.device)
