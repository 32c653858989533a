"""Gives slots their memory. Those that are never in use at once share a block."""

from collections.abc import Sequence

from typedgrad.backends.devices import Device, own_backend
from typedgrad.jit.steps import Slot, Step, views_in


class _Block:
    def __init__(self) -> None:
        self.nbytes = 0
        self.slots: list[Slot] = []


def plan_memory(steps: Sequence[Step], outliving: set[Slot]) -> None:
    used = [[view.slot for view in views_in(step) if view.slot.storage is None] for step in steps]
    last_use = {slot: time for time, slots in enumerate(used) for slot in slots}
    used.append([slot for slot in outliving if slot.storage is None])
    blocks: dict[Slot, _Block] = {}
    idle: dict[Device, list[_Block]] = {}
    for time, slots in enumerate(used):
        for slot in slots:
            if slot not in blocks:
                block = blocks[slot] = _take(idle.setdefault(slot.device, []), slot.nbytes)
                block.nbytes = max(block.nbytes, slot.nbytes)
                block.slots.append(slot)
        for slot in dict.fromkeys(slots):
            if slot not in outliving and last_use[slot] == time:
                idle[slot.device].append(blocks[slot])
    for block in dict.fromkeys(blocks.values()):
        storage = own_backend(block.slots[0].device).empty((block.nbytes,), "u8").storage
        for slot in block.slots:
            slot.storage = storage


def _take(idle: list[_Block], nbytes: int) -> _Block:
    """The idle block nearest in size; of equals the latest, which may still be in the cache."""
    fitting = [block for block in reversed(idle) if nbytes / 2 <= block.nbytes <= nbytes * 4]
    if not fitting:
        return _Block()
    best = min(fitting, key=lambda block: (block.nbytes < nbytes, abs(block.nbytes - nbytes)))
    idle.remove(best)
    return best
