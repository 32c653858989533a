"""Live steps in two parts, so that a replay need not leave compiled code for them.

The part on the host depends on no value of an array, so it can run ahead of all the launches. It
puts the numbers that change, such as a learning rate, where its own launches will read them.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_Make = TypeVar("_Make", bound=Callable[..., "Split | None"])
_makers: dict[object, Callable[..., "Split | None"]] = {}


class Split:
    """One live step of one record. Wherever this does not serve, the step itself is called."""

    def plan(self) -> bool:
        """Get ready for the state as it is now. False if there are no launches for that."""
        return True

    def launch(self) -> None:
        """Make the launches, which are collected and not run. A check's may stop the replay."""

    def begin(self) -> bool:
        """Do the host's part. False, with nothing changed, if the planned launches do not serve."""
        return True

    def end(self) -> None:
        """Called after the launches have been made."""

    def undo(self) -> None:
        """Take `begin` back, since the replay does not get as far as this step."""


def splits(step: Callable[..., Any]) -> Callable[[_Make], _Make]:
    """Mark what makes the Split of a live step, or None.

    It gets the step's arguments, after the array for its result if it has one.
    """

    def register(make: _Make) -> _Make:
        _makers[inspect.unwrap(step)] = make
        return make

    return register


def split_of(step: Callable[..., Any], *arguments: Any) -> Split | None:
    make = _makers.get(step) if inspect.isfunction(step) else None
    return make and make(*arguments)
