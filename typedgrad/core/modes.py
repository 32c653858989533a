"""What each thread is doing: recording a graph or not, and running dry or not."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator

from typedgrad.backends import tape


class _Mode(threading.local):
    recording = True
    # While a dry run lasts: how to restore each attribute that it changed.
    undo: dict[tuple[int, str], Callable[[], None]] | None = None
    # How often values have left the graph for the host, where no derivative can follow them.
    host_reads = 0


mode = _Mode()


@contextlib.contextmanager
def recording(enabled: bool) -> Iterator[None]:
    previous, mode.recording = mode.recording, enabled
    try:
        yield
    finally:
        mode.recording = previous


def no_grad() -> "contextlib._GeneratorContextManager[None]":
    """A context, or a decorator, in which this thread records nothing for the backward pass."""
    return recording(False)


def is_dry() -> bool:
    """Whether this thread is in a dry run, where values are placeholders."""
    return mode.undo is not None


def remember(owner: object, *attributes: str) -> None:
    """Call before changing state that a dry run must leave as it was, and a replay must set.

    After a dry run each attribute gets back its value, and a list, dict or set its items.
    """
    if tape.current.tape is not None:
        for name in attributes:
            tape.current.tape.writes(owner, name)
    if mode.undo is None:
        return
    for name in attributes:
        if (id(owner), name) not in mode.undo:
            mode.undo[id(owner), name] = _restorer(owner, name)


def _restorer(owner: object, name: str) -> Callable[[], None]:
    value = getattr(owner, name)
    items = copy.copy(value) if isinstance(value, list | dict | set) else ()

    def restore() -> None:
        if isinstance(value, list):
            value[:] = items
        elif isinstance(value, dict | set):
            value.clear()
            value.update(items)
        object.__setattr__(owner, name, value)

    return restore
