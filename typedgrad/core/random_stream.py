"""The one random stream: a seed, and the number of draws made from it on any device."""

import operator
import os
import threading

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.core.modes import is_dry

_lock = threading.Lock()
_state = [int.from_bytes(os.urandom(8)), 0]


def seed(n: int) -> None:
    """Restart the random stream. One seed gives the same numbers on every device."""
    set_state((operator.index(n) % 2**64, 0))


def get_state() -> tuple[int, int]:
    with _lock:
        return _state[0], _state[1]


def set_state(state: tuple[int, int]) -> None:
    if not is_dry():
        with _lock:
            _state[:] = state


def draw(device: Device, count: int, dtype: str) -> Array:
    """`count` uniform values: f32 or f64 in [0, 1), or i64 in [0, 2**63)."""
    backend = backend_of(device)
    with _lock:
        key, number = _state
        _state[1] += not is_dry()
    return backend.random(key, number, count, dtype)
