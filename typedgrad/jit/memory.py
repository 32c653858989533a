"""Gives slots their memory. Those that are never in use at once share a block."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from typedgrad.backends.devices import Device, own_backend
from typedgrad.jit.steps import Elementwise, Slot, Step, View, views_in


class _Block:
    def __init__(self) -> None:
        self.nbytes = 0
        self.slots: list[Slot] = []

    def holding(self, slot: Slot) -> Self:
        self.nbytes = max(self.nbytes, slot.nbytes)
        self.slots.append(slot)
        return self


class _Idle:
    """The blocks that no slot is using, by size."""

    def __init__(self) -> None:
        self._sizes: list[int] = []  # In order.
        self._blocks: dict[int, list[_Block]] = {}

    def put(self, block: _Block) -> None:
        if block.nbytes not in self._blocks:
            bisect.insort(self._sizes, block.nbytes)
        self._blocks.setdefault(block.nbytes, []).append(block)

    def take(self, nbytes: int) -> _Block:
        """The idle block nearest in size. It prefers a larger one, and then the latest used."""
        above = bisect.bisect_left(self._sizes, nbytes)
        for position in (above, above - 1):
            if position in range(len(self._sizes)):
                size = self._sizes[position]
                if nbytes / 2 <= size <= nbytes * 4:
                    block = self._blocks[size].pop()
                    if not self._blocks[size]:
                        del self._blocks[size], self._sizes[position]
                    return block
        return _Block()


def plan_memory(steps: Sequence[Step], outliving: set[Slot]) -> None:
    used = [[view.slot for view in views_in(step) if view.slot.storage is None] for step in steps]
    last_use = {slot: time for time, slots in enumerate(used) for slot in slots}
    used.append([slot for slot in outliving if slot.storage is None])
    blocks: dict[Slot, _Block] = {}
    idle: defaultdict[Device, _Idle] = defaultdict(_Idle)
    for time, slots in enumerate(used):
        ending = [s for s in dict.fromkeys(slots) if s not in outliving and last_use[s] == time]
        step = steps[time] if time < len(steps) else None
        if isinstance(step, Elementwise):
            for result in step.results:
                spent = next((s for s in ending if s in blocks and _only_as(result, s, step)), None)
                if spent and result.slot.storage is None and result.slot not in blocks:
                    # Writing over an operand that is no longer needed touches half the memory.
                    ending.remove(spent)
                    blocks[result.slot] = blocks[spent].holding(result.slot)
        for slot in slots:
            if slot not in blocks:
                blocks[slot] = idle[slot.device].take(slot.nbytes).holding(slot)
        for slot in ending:
            idle[slot.device].put(blocks[slot])
    for block in dict.fromkeys(blocks.values()):
        storage = own_backend(block.slots[0].device).empty((block.nbytes,), "u8").storage
        for slot in block.slots:
            slot.storage = storage


def _only_as(result: View, slot: Slot, step: Elementwise) -> bool:
    """Whether the step sees `slot` only where each element lies as it will in `result`."""
    places = {view.place[1:] for view in views_in(step) if view.slot is slot}
    return places == {result.place[1:]} and slot not in {view.slot for view in step.results}
