"""Watches a list of a module's members, such as its parameters, without making it on each call."""

from collections.abc import Callable, Iterator
from typing import Any

from typedgrad.jit.objects import attributes_of
from typedgrad.jit.watches import Contents

_CALLS_BETWEEN_LOOKS = 32


class Listing:
    """It stays the same while the module, the members and their containers hold what they did."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        self.found: list[tuple[str, object]] = function(*arguments)
        self._contents: Contents | None = None
        self._wait = 0

    def holds(self) -> bool:
        if self._contents is not None and self._contents.are_kept():
            return True
        self._contents = None
        now = self._function(*self._arguments)
        if [(name, id(x)) for name, x in now] != [(name, id(x)) for name, x in self.found]:
            return False
        self._wait -= 1
        if self._wait < 0:  # Some other attribute, such as a count, may change on every call.
            self._contents, self._wait = Contents(self._containers()), _CALLS_BETWEEN_LOOKS
        return True

    def _containers(self) -> Iterator[Any]:
        inner = () if hasattr(self._function, "is_shallow") else self.found
        owners = (self._arguments[0], *(member for _, member in inner))
        waiting: list[Any] = [*map(attributes_of, owners)]
        seen = set()
        while waiting:
            if id(one := waiting.pop()) not in seen and isinstance(one, dict | list | tuple):
                seen.add(id(one))
                waiting += one.values() if isinstance(one, dict) else one
                if not isinstance(one, tuple):
                    yield one
