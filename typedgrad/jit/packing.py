"""Packs constant weights for their kernels once, on the tape that runs when a weight changes."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from typedgrad.backends.array import Array, Storage
from typedgrad.backends.devices import own_backend
from typedgrad.context import observing
from typedgrad.jit.recorder import Recorder
from typedgrad.jit.steps import View
from typedgrad.ops.exchange import shared

# For each weight, where some record holds it packed. Records for other sizes use the same memory.
_held = WeakKeyDictionary[Storage, WeakValueDictionary[Hashable, Storage]]()


class Packer(Recorder):
    """Records the main tape, but leaves the packing of constants to the tape `before`."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.before = Recorder()
        self._room = room  # In bytes.
        # For each constant, what has been packed from it.
        self._packed = WeakKeyDictionary[Storage, dict[Hashable, Array]]()

    def note_constant(self, x: Array) -> None:
        self._packed.setdefault(x.storage, {})

    def view(self, array: Array, made_inside: bool = False) -> View:
        view = super().view(array, made_inside)
        if not view.slot.made_inside:  # A constant that is read here outlives the other tape.
            view.slot.storage = array.storage
        return view

    def packs(self, pack: Callable[..., Any], weight: Any, options: tuple[Hashable, ...]) -> Any:
        known = self._packed.get(weight.storage)
        if known is None or weight.storage in shared:  # That would be packed on every call.
            return None
        key = (pack.__name__, weight.layout, weight.offset, options)
        if key not in known and weight.layout.nbytes <= self._room:
            count = len(self.before.steps)
            with observing(self.before):
                packed = pack(weight, *options)
            if packed.storage is weight.storage or packed.layout.nbytes > self._room:
                del self.before.steps[count:]
                return None
            self._room -= packed.layout.nbytes
            held = _held.setdefault(weight.storage, WeakValueDictionary())
            known[key] = self._moved(packed, held.setdefault(key, packed.storage))
        return known.get(key)

    def _moved(self, packed: Array, storage: Storage) -> Array:
        if storage is packed.storage:
            return packed
        self.before.slots[storage] = self.before.slots.pop(packed.storage)
        with observing():  # The other record may not have run since the weight changed.
            return own_backend(packed.layout.device).write(Array(storage, packed.layout), packed)
