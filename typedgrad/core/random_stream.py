"""The one random stream: a seed, and the number of draws made from it on any device."""

import contextlib
import operator
import os
import threading
from collections.abc import Iterator

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Repeated
from typedgrad.backends.devices import Device, backend_of, own_backend
from typedgrad.context import context, effect, live_step
from typedgrad.core.splits import Split, splits

_lock = threading.Lock()
_shared = [int.from_bytes(os.urandom(8)), 0]


def seed(n: int) -> None:
    """Restart the random stream. One seed gives the same numbers on every device."""
    set_state((operator.index(n) % 2**64, 0))


def get_state() -> tuple[int, int]:
    with _lock:
        key, number = context.stream or _shared
    return key, number


@effect
def set_state(state: tuple[int, int]) -> None:
    with _lock:
        (context.stream or _shared)[:] = state


@contextlib.contextmanager
def private(key: int) -> Iterator[None]:
    """Give this thread a stream of its own, so that its draws race with no others."""
    previous, context.stream = context.stream, [key % 2**64, 0]
    try:
        yield
    finally:
        context.stream = previous


@live_step
def draw(device: Device, count: int, dtype: str) -> Array:
    """`count` uniform values: f32 or f64 in [0, 1), or i64 in [0, 2**63)."""
    return backend_of(device).random(*_take_place(), count, dtype)


def _take_place() -> tuple[int, int]:
    with _lock:
        key, number = state = context.stream or _shared
        state[1] += 1
    return key, number


class Place:
    """One draw's place in the stream, from which the same numbers can be drawn again."""

    key = number = 0


def reserve() -> Place:
    place = Place()
    _move_on(place)
    return place


@live_step
def _move_on(place: Place) -> None:
    place.key, place.number = _take_place()


@live_step
def draw_at(place: Place, device: Device, count: int, dtype: str) -> Array:
    return backend_of(device).random(place.key, place.number, count, dtype)


@splits(_move_on)
class _Reserving(Split):
    def __init__(self, place: Place) -> None:
        self.place = place

    def begin(self) -> bool:
        self.place.key, self.place.number = _take_place()
        return True

    def undo(self) -> None:
        with _lock:
            state = context.stream or _shared
            if state == [self.place.key, self.place.number + 1]:  # Or another thread has drawn.
                state[1] -= 1


class _Drawing(_Reserving):
    def __init__(self, place: Place, repeated: Repeated, reserves: bool) -> None:
        super().__init__(place)
        self._repeated, self._reserves = repeated, reserves

    def launch(self) -> None:
        self._repeated.launch()

    def begin(self) -> bool:
        if self._reserves:
            super().begin()
        self._repeated.put(self.place.key, self.place.number)
        return True

    def undo(self) -> None:
        if self._reserves:
            super().undo()


@splits(draw)
@splits(draw_at)
def _split_draw(y: Array, first: Place | Device, *rest: object) -> Split | None:
    repeated = own_backend(y.layout.device).repeated_random(y)
    if repeated is None:
        return None
    if isinstance(first, Place):
        return _Drawing(first, repeated, reserves=False)
    return _Drawing(Place(), repeated, reserves=True)
