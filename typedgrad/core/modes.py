"""What each thread is doing: recording a graph or not, and running dry or not."""

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from typedgrad.backends import tape

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode(threading.local):
    recording = True
    outer: Any = None  # What each open `no_grad` will restore, as a linked list.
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


class no_grad:
    """A context, or as `@tg.no_grad()` a decorator, in which this thread records no graph."""

    def __enter__(self) -> None:
        mode.outer = (mode.recording, mode.outer)
        mode.recording = False

    def __exit__(self, *error: object) -> None:
        mode.recording, mode.outer = mode.outer

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def unrecorded(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        def unrecorded_generator(*args: Any, **kwargs: Any) -> Any:
            # Only its own turns are unrecorded, and not the caller's between them.
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self:
                        value = resume(sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = generator.send, (yield value)
                except BaseException as error:
                    resume, sent = generator.throw, error

        lazy = inspect.isgeneratorfunction(function)
        return cast(_Function, unrecorded_generator if lazy else unrecorded)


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
