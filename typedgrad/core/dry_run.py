"""`tg.dry_run()`: every op runs its rule, and none its kernel."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, routed_to
from typedgrad.backends.dry import DryBackend, DryStorage
from typedgrad.core.graph import saved_in
from typedgrad.core.isolation import CannotFork, in_a_copy
from typedgrad.core.modes import is_dry, mode

_Result = TypeVar("_Result")


class _Backends(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[Device, DryBackend] = {}


_backends = _Backends()


def _dry_backend(device: Device) -> DryBackend:
    known = _backends.by_device
    return known.get(device) or known.setdefault(device, DryBackend(device))


def flops_so_far() -> int:
    """The arithmetic that this thread's dry runs have left undone."""
    return sum(backend.flops for backend in _backends.by_device.values())


def placeholders_so_far() -> int:
    return sum(backend.placeholders_read for backend in _backends.by_device.values())


def guesses_so_far() -> int:
    """How often this thread's dry runs have made up a value, or a size that depends on values."""
    sizes = sum(backend.sizes_guessed for backend in _backends.by_device.values())
    return sizes + placeholders_so_far()


def traceless_dry_run(function: Callable[[], _Result], echo: bool = False) -> _Result:
    """Dry-run `function`, and leave all Python state as it was. It may raise `Inconclusive`."""
    dry = dry_run()(function)
    # Inside a dry run that the user began, such as `typedgrad check`, it is just a part of that.
    if is_dry():
        return dry()
    try:
        return in_a_copy(dry, echo)
    except CannotFork:
        from typedgrad.core.rollback import rolled_back  # Most systems never need it.
    return rolled_back(dry, echo)


@contextlib.contextmanager
def dry_run() -> Iterator[None]:
    """A context, or a decorator, in which this thread checks dtypes, shapes and devices only.

    It needs no data, memory or driver: Variables keep their device, but have no storage.
    Parameters, buffers, gradients, optimizer state and the random stream come out as they went in.
    `item()` and `numpy()` give placeholders, and a size that depends on data takes its upper
    bound. What was made inside keeps its shape outside, but raises if its values are needed.
    """
    outer, mode.undo = mode.undo, {}
    undo = mode.undo
    try:
        with routed_to(_dry_backend):
            yield
    finally:
        mode.undo = outer
        for restore in reversed(undo.values()):
            restore()


def shield(owner: object) -> None:
    """After the dry run, take back whatever Variables it leaves in the attributes of `owner`.

    A cached mask or a recurrent state would otherwise break the first real call.
    """
    if mode.undo is None or (id(owner), "*") in mode.undo:
        return
    state = vars(owner)
    before = dict(state)
    items = {name: copy.copy(x) for name, x in before.items() if type(x) in (list, dict)}

    def restore() -> None:
        for name in [name for name, value in state.items() if _holds_dry(value)]:
            if name not in before:
                del state[name]
                continue
            value = state[name] = before[name]
            if name in items:
                value.clear()
                (value.extend if isinstance(value, list) else value.update)(items[name])

    mode.undo[id(owner), "*"] = restore


def _holds_dry(value: object) -> bool:
    arrays = (x if isinstance(x, Array) else x._array for x in saved_in(value))
    return any(isinstance(array.storage, DryStorage) for array in arrays)
