"""The one random stream: a seed, and the number of draws made from it on any device."""

import contextlib
import contextvars
import operator
import os
import threading
from collections.abc import Iterator

from typedgrad.backends import tape
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.core.modes import is_dry

_lock = threading.Lock()
_shared = [int.from_bytes(os.urandom(8)), 0]
_state = contextvars.ContextVar("stream", default=_shared)


def seed(n: int) -> None:
    """Restart the random stream. One seed gives the same numbers on every device."""
    set_state((operator.index(n) % 2**64, 0))


def get_state() -> tuple[int, int]:
    with _lock:
        key, number = _state.get()
    return key, number


@tape.step
def set_state(state: tuple[int, int]) -> None:
    if not is_dry():
        with _lock:
            _state.get()[:] = state


@contextlib.contextmanager
def private(key: int) -> Iterator[None]:
    """Give this thread a stream of its own, so that its draws race with no others."""
    token = _state.set([key % 2**64, 0])
    try:
        yield
    finally:
        _state.reset(token)


@tape.step
def draw(device: Device, count: int, dtype: str) -> Array:
    """`count` uniform values: f32 or f64 in [0, 1), or i64 in [0, 2**63)."""
    backend = backend_of(device)
    with _lock:
        key, number = state = _state.get()
        state[1] += not is_dry()
    return backend.random(key, number, count, dtype)
