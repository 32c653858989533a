"""Splits each batch among the ranks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from typedgrad.data.epochs import Batches, Order
from typedgrad.train import processes

_Batch = TypeVar("_Batch")


class Share(NamedTuple):
    """This rank's part in the batch that is being worked on."""

    fraction: float  # Of the batch's mean. The ranks' fractions add up to 1.
    copies: int  # How many ranks have these same rows.


_shares: list[Share] = []  # A stack, since an evaluation may run inside an epoch.


def current_share() -> Share:
    return _shares[-1] if _shares else Share(1 / processes.world_size(), 1)


class _Shard(Batches[_Batch]):
    def __init__(self, whole: Batches[_Batch]) -> None:
        super().__init__(whole._count, whole._batch_size, whole._is_random(), whole._drop_last)
        self._whole = whole
        self._cursor = whole._cursor  # Shared, since a snapshot may save this or `whole`.

    def _is_sampled(self) -> bool:
        return self._whole._is_sampled()

    def _new_order(self) -> Order:
        plan = self._count, self._batch_size, len(self)
        met = processes.exchange("the start of an epoch", (self._whole._new_order(), plan))
        if any(theirs != plan for _, theirs in met):
            raise ValueError(
                "shard needs the same data and batch size on every rank, but their rows, batch "
                f"sizes and batches are {[theirs for _, theirs in met]}"
            )
        return met[0][0]

    def _read(self, order: Order, spans: Iterable[range]) -> Iterator[_Batch]:
        shares: list[Share] = []

        def own(span: range) -> range:
            rank, ranks = processes.rank(), processes.world_size()
            if len(span) < 2 * ranks:  # No rank may sit out, and BatchNorm needs two rows.
                shares.append(Share(1 / ranks, ranks))
                return span
            part = span[len(span) * rank // ranks : len(span) * (rank + 1) // ranks]
            shares.append(Share(len(part) / len(span), 1))
            return part

        for batch in self._whole._read(order, map(own, spans)):
            share = shares.pop(0)
            _shares.append(share)
            try:
                yield batch
            finally:
                _shares.remove(share)


def shard(batches: Batches[_Batch]) -> Batches[_Batch]:
    """This rank's rows of each batch, in rank 0's order. Every rank gets as many batches.

    Gradients and `Metrics` are weighted by the rows that each rank got, so the results are those
    of one process on whole batches. Without MPI it returns its argument.
    """
    return (
        batches if processes.world_size() == 1 or isinstance(batches, _Shard) else _Shard(batches)
    )
