"""Switches and questions of the execution context: `no_grad`, and whether values are real."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from typedgrad.backends.array import Storage
from typedgrad.context import context

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Toggled(weakref.WeakSet[Storage]):
    changes = 0

    def toggle(self, storage: Storage) -> None:
        self.symmetric_difference_update([storage])
        self.changes += 1


# Storage whose `requires_grad` has changed an odd number of times, in any thread. A replay is valid
# only while the same ones of its storages are in here as when it was recorded.
toggled = _Toggled()


@contextlib.contextmanager
def recording(enabled: bool) -> Iterator[None]:
    previous, context.recording = context.recording, enabled
    try:
        yield
    finally:
        context.recording = previous


class _GradientMode:
    _records: bool

    def __enter__(self) -> None:
        context.outer_recording = (context.recording, context.outer_recording)
        context.recording = self._records

    def __exit__(self, *error: object) -> None:
        context.recording, context.outer_recording = context.outer_recording

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generator_in_mode(*args: Any, **kwargs: Any) -> Any:
            # The mode applies while the generator runs, and not while it is suspended.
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
        return cast(_Function, generator_in_mode if lazy else in_mode)


class no_grad(_GradientMode):
    """A context, or as `@tg.no_grad()` a decorator, in which this thread records no graph."""

    _records = False


class enable_grad(_GradientMode):
    """A context, or a decorator, in which this thread records a graph even inside `no_grad`."""

    _records = True


def is_dry() -> bool:
    """Whether this thread is in a dry run, where values are placeholders."""
    return bool(context.observers) and context.observers[0].is_dry


def remember(owner: object, *attributes: str) -> None:
    """Call before changing state that a dry run must leave as it was, and a replay must set.

    After a dry run each attribute gets back its value, and a list, dict or set its items.
    """
    for observer in context.observers:
        for name in attributes:
            observer.writes(owner, name)
