"""Notices a loss or weights that are no longer finite."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from typedgrad.backends.devices import CPU
from typedgrad.context import real_work
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable
from typedgrad.train import processes

_UNREAD_LOSSES = 100


class LossWatch:
    """Finds the first step whose loss is not finite. A device waits for it only now and then."""

    def __init__(self) -> None:
        self._unread: list[tuple[int, Variable]] = []

    @real_work
    def add(self, step: int, loss: Variable) -> bool | None:
        """Take a step's loss, and tell whether it is time to call `first_fault`."""
        if loss.size != 1:
            return False
        self._unread.append((step, loss.detach()))
        is_free = loss.device is CPU() or not processes.is_alone()  # MPI waits at each step.
        return is_free or len(self._unread) >= _UNREAD_LOSSES

    def forget(self) -> None:
        self._unread.clear()

    def first_fault(self) -> tuple[int, str] | None:
        """The step, and what its loss was. Every rank makes the call, and gets the same answer."""
        unread, self._unread = self._unread, []
        values = ((step, float(loss)) for step, loss in unread)
        own = next((pair for pair in values if not math.isfinite(pair[1])), None)
        met = processes.exchange("the check of a loss", own)
        for rank, fault in enumerate(met):
            if fault is not None:
                return fault[0], f"the loss is {fault[1]}" + f" on rank {rank}" * (len(met) > 1)
        return None


def spoiled_entries(
    state: Mapping[str, Variable],
    trained: Collection[str],
    read_earlier: Callable[[], Mapping[str, Variable]],
) -> list[str]:
    """The keys of `state` that have gone bad since the earlier one. `trained` names the weights.

    A model may hold such values on purpose: -inf in a mask, or NaN in a buffer that is not set yet.
    """

    def count(x: Variable, with_minus_infinity: bool) -> int:
        values = host_values(x)
        good = np.isfinite(values) if with_minus_infinity else values < np.inf
        return values.size - int(np.count_nonzero(good))

    suspects = [key for key, x in state.items() if count(x, key in trained)]
    earlier = read_earlier() if suspects else {}

    def is_spoiled(key: str) -> bool:
        if key not in earlier:
            return key in trained and count(state[key], False) > 0
        return count(state[key], key in trained) > count(earlier[key], key in trained)

    return list(filter(is_spoiled, suspects))
