"""Batches of users' own data sets, read in the background while the model trains."""

from __future__ import annotations

import collections
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, TypeVarTuple, overload

import numpy as np

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import DEFAULT_CPU, DT, Axes, NewDT, OrCPU, i64
from typedgrad.backends.devices import CPU, Device
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.modes import is_dry, no_grad
from typedgrad.core.overflow import narrowed
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable
from typedgrad.data.epochs import Batches, Order
from typedgrad.dims import Dev
from typedgrad.ops.creation import variable
from typedgrad.ops.indexing import Embed
from typedgrad.ops.joining import stack
from typedgrad.rules import data as rules
from typedgrad.rules.errors import MismatchError, OptionError, ShapeError

_Item = TypeVar("_Item")
_Item_co = TypeVar("_Item_co", covariant=True)
_Batch = TypeVar("_Batch")
_Target = TypeVarTuple("_Target")


class Dataset(Protocol[_Item_co]):
    """Anything with a length and items by position, such as a list or an `ImageFolder`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Item_co: ...


class _Loader(Batches[Any]):
    def __init__(
        self,
        dataset: Dataset[Any],
        collate: Callable[[list[Any]], Any],
        workers: int,
        *options: Any,
    ) -> None:
        super().__init__(len(dataset), *options)
        self._dataset, self._collate, self._workers = dataset, collate, workers

    def _is_random(self) -> bool:
        return True  # The items may draw numbers.

    def _read(self, order: Order, spans: Iterable[range]) -> Iterator[Any]:
        rows: Sequence[int] = range(self._count)
        if self._shuffle and not is_dry():
            rows = host_values(Variable(self._permutation(order, CPU()))).tolist()
        read = functools.partial(self._items, order, rows)
        for items in _ahead(read, spans, 0 if is_dry() else self._workers):
            with _noted("while making a batch from items of the data set"):
                batch = self._collate(items)
            yield batch

    def _items(self, order: Order, rows: Sequence[int], span: range) -> list[Any]:
        items = []
        for index in rows[span.start : span.stop]:
            # An item's draws depend on the epoch and on nothing else: not on threads or ranks.
            own_draws = random_stream.private(hash((*order, index)))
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


def _ahead(read: Callable[[range], _Item], spans: Iterable[range], workers: int) -> Iterator[_Item]:
    if not workers:
        yield from (read(span) for span in spans)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers, "typedgrad-loader")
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
) -> Batches[_Batch]: ...
@overload
def loader(
    dataset: Dataset[tuple[Variable[DT, tuple[*Axes], Any], int]], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[tuple[Variable[DT, tuple[Any, *Axes], OrCPU], Variable[i64, D1, OrCPU]]]: ...
@overload
def loader(
    dataset: Dataset[tuple[Variable[DT, tuple[*Axes], Any], Variable[NewDT, tuple[*_Target], Any]]],
    *, batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[
    tuple[Variable[DT, tuple[Any, *Axes], OrCPU], Variable[NewDT, tuple[Any, *_Target], OrCPU]]
]: ...
@overload
def loader(
    dataset: Dataset[object], *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, workers: int = 1,
    device: OrCPU = DEFAULT_CPU, pad_value: float | None = None,
) -> Batches[tuple[Variable[Any, Any, OrCPU], ...]]: ...
# fmt: on
def loader(
    dataset: Dataset[Any],
    *,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    workers: int = 1,
    device: Device = DEFAULT_CPU,
    pad_value: float | None = None,
) -> Batches[Any]:
    """Batches of a data set that need not fit in memory. `workers` threads read a few ahead.

    Items are tuples of Variables, arrays and numbers, and each column is stacked on `device`, with
    `pad_value` after sequences that are short. Or `collate` makes a batch from a list of items.
    """
    check(rules.need_workers, workers, name="loader")
    if collate is None:
        collate = functools.partial(_stack_columns, device=device, pad_value=pad_value)
    elif device is not CPU() or pad_value is not None:
        raise OptionError("takes collate, or device and pad_value, but not both", "loader")
    return _Loader(dataset, collate, workers, batch_size, shuffle, drop_last)


def _stack_columns(
    items: list[Any], device: Device, pad_value: float | None
) -> tuple[Variable, ...]:
    rows = [item if isinstance(item, tuple) else (item,) for item in items]
    if len(set(map(len, rows))) > 1:
        raise ShapeError("needs as many values in each item of the data set", "loader")
    columns = [_stacked(column, pad_value) for column in zip(*rows, strict=True)]
    return tuple(x.to(device) for x in columns)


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
            f"stacks tuples of Variables, arrays and numbers, but got this {type(value).__name__}: "
            f"{reprlib.repr(value)} ({error}); for other items, pass collate",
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
