"""Finds calls whose arguments share memory with a write, which a replay on copies would miss."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.jit.steps import Elementwise, Slot, Step, View, views_in

_NOTHING = np.zeros(1, np.uint8)


class Aliases:
    """Knows which arguments and state are used after which others were assigned."""

    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[View], outputs: Sequence[View]
    ) -> None:
        self._inputs = [view.slot for view in inputs]
        self._first_write: dict[Slot, int] = {}
        self._last_use: dict[Slot, int] = {}
        self._state: defaultdict[object, list[View]] = defaultdict(list)  # By storage.
        for time, step in enumerate([*steps, outputs]):
            for view in views_in(step):
                self._last_use[view.slot] = time
                if not view.slot.made_inside:
                    self._state[view.slot.storage].append(view)
            for view in step.results if isinstance(step, Elementwise) else ():
                if not view.slot.made_inside or view.slot in self._inputs:
                    self._first_write.setdefault(view.slot, time)
        self.can_be_stale = bool(self._first_write)

    def refuse_in(self, given: Sequence[Array]) -> None:
        if not self.can_be_stale:
            return
        storages = {x.storage for x in given}
        if len(storages) == len(given) and self._state.keys().isdisjoint(storages):
            return
        arguments = list(zip(self._inputs, given, strict=True))
        with_state = (
            (argument, (view.slot, view.array()))
            for argument in arguments
            for view in self._state.get(argument[1].storage, ())
        )
        for (a, x), (b, y) in (*itertools.combinations(arguments, 2), *with_state):
            if (self._is_stale(a, b) or self._is_stale(b, a)) and _overlap(x, y):
                raise RuntimeError(
                    f"an argument of shape {x.shape} shares memory with another argument or with "
                    "state, and the jitted function uses one after assigning to the other; it "
                    "works on copies of its arguments, so reach that memory by one name only"
                )

    def _is_stale(self, used: Slot, written: Slot) -> bool:
        return self._last_use.get(used, -1) > self._first_write.get(written, math.inf)


def _overlap(x: Array, y: Array) -> bool:
    return x.storage is y.storage and np.shares_memory(_footprint(x), _footprint(y))


def _footprint(x: Array) -> NDArray[np.uint8]:
    """An array with an address for each element of `x`. It must never be read."""
    strided = np.lib.stride_tricks.as_strided
    return strided(strided(_NOTHING, (x.offset + 1,), (1,))[x.offset :], x.shape, x.strides)
