"""The hooks through which `tg.jit` learns what a function does.

Every kernel is one of three things to a tape: an elementwise formula, which it may fuse; a launch,
which a backend can prepare once and repeat without Python; or a `step`, which it calls again.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from typedgrad.backends.array import Storage

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Takes the arguments of several launches, and gives a function that runs them in order.
Prepare: TypeAlias = Callable[[Sequence[Any]], Callable[[], object]]


class Tape:
    def defers(self, prepare: Prepare, arguments: tuple[Any, ...]) -> bool:
        """Note a launch, and say whether the caller is to leave it unrun."""
        raise NotImplementedError

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Stand in for a call of a `step`."""
        raise NotImplementedError

    def reads(self, owner: Any, attribute: str) -> None:
        """What the function does next depends on a Variable's gradient or a module's mode."""

    def writes(self, owner: Any, attribute: str) -> None:
        """The function is about to set such an attribute."""

    def computes(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Stand in for a call of a `listing`."""
        return function(*arguments)


class _Toggled(weakref.WeakSet[Storage]):
    changes = 0

    def symmetric_difference_update(self, other: Iterable[Storage]) -> None:
        super().symmetric_difference_update(other)
        self.changes += 1


class _Current(threading.local):
    tape: Tape | None = None


current = _Current()
# What was frozen or thawed an odd number of times. A record holds only while the storage that it
# uses is in here as it was.
toggled = _Toggled()


def step(function: _Function) -> _Function:
    """Mark work that a record repeats by calling it again, with the arrays of that time.

    It returns a new array, or None. It may read values, and keep state on the host.
    """

    @functools.wraps(function)
    def noted(*arguments: Any, **options: Any) -> Any:
        tape = current.tape
        if tape is None:
            return function(*arguments, **options)
        return tape.call(functools.partial(function, **options), arguments)

    return cast(_Function, noted)


def listing(function: _Function) -> _Function:
    """Mark a function that lists the named members of its first argument.

    A record then depends on that list, and not on every attribute that was looked at to make it.
    """

    @functools.wraps(function)
    def noted(*arguments: Any) -> Any:
        tape = current.tape
        return function(*arguments) if tape is None else tape.computes(function, arguments)

    return cast(_Function, noted)
