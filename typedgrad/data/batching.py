"""Batches of data that fits in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from typedgrad.annotations.typevars import DT, NewDev
from typedgrad.backends.devices import Device
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.data.epochs import Batches, Order
from typedgrad.dims import Dev, S
from typedgrad.ops.indexing import narrow, take
from typedgrad.rules import data as rules

DT2 = TypeVar("DT2", bound=np.generic)
DT3 = TypeVar("DT3", bound=np.generic)
S2 = TypeVar("S2")
S3 = TypeVar("S3")
Dev2 = TypeVar("Dev2", bound=Device)
Dev3 = TypeVar("Dev3", bound=Device)


class _Rows(Batches[Any]):
    def __init__(
        self,
        variables: Sequence[Variable],
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        device: Device | None,
    ) -> None:
        super().__init__(variables[0].shape[0], batch_size, shuffle, drop_last)
        self._variables, self._device = variables, device

    def _read(self, order: Order, spans: Iterable[range]) -> Iterator[tuple[Variable, ...]]:
        devices = {x.device for x in self._variables if self._shuffle}
        permutations = {device: self._permutation(order, device) for device in devices}
        for span in spans:
            batch = []
            for x in self._variables:
                if self._shuffle:
                    rows = permutations[x.device].narrow(0, span.start, len(span))
                    part = take(x, Variable(rows), 0)
                else:
                    part = narrow(x, 0, span.start, len(span))
                batch.append(part if self._device is None else part.to(self._device))
            yield tuple(batch)


# fmt: off
@overload
def batches(
    a: Variable[DT, S, Dev], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: None = None,
) -> Batches[tuple[Variable[DT, S, Dev]]]: ...
@overload
def batches(
    a: Variable[DT, S], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: NewDev,
) -> Batches[tuple[Variable[DT, S, NewDev]]]: ...
@overload
def batches(
    a: Variable[DT, S, Dev], b: Variable[DT2, S2, Dev2], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: None = None,
) -> Batches[tuple[Variable[DT, S, Dev], Variable[DT2, S2, Dev2]]]: ...
@overload
def batches(
    a: Variable[DT, S], b: Variable[DT2, S2], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: NewDev,
) -> Batches[tuple[Variable[DT, S, NewDev], Variable[DT2, S2, NewDev]]]: ...
@overload
def batches(
    a: Variable[DT, S, Dev], b: Variable[DT2, S2, Dev2], c: Variable[DT3, S3, Dev3], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: None = None,
) -> Batches[tuple[Variable[DT, S, Dev], Variable[DT2, S2, Dev2], Variable[DT3, S3, Dev3]]]: ...
@overload
def batches(
    a: Variable[DT, S], b: Variable[DT2, S2], c: Variable[DT3, S3], /, *,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: NewDev,
) -> Batches[
    tuple[Variable[DT, S, NewDev], Variable[DT2, S2, NewDev], Variable[DT3, S3, NewDev]]
]: ...
@overload
def batches(
    *variables: Variable,
    batch_size: int, shuffle: bool = False, drop_last: bool = False, device: Device | None = None,
) -> Batches[tuple[Variable, ...]]: ...
# fmt: on
def batches(
    *variables: Variable,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    device: Device | None = None,
) -> Batches[tuple[Variable, ...]]:
    """The same rows of each Variable, `batch_size` at a time, in a tuple. Loop once per epoch.

    Each epoch is shuffled anew, where the data lies. `device` moves each batch there.
    """
    check(rules.need_rows, variables, name="batches")
    return _Rows(variables, batch_size, shuffle, drop_last, device)
