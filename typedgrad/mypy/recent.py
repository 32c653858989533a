"""Keeps recent answers, since mypy visits most expressions, and meets most types, many times."""

from collections.abc import Hashable
from typing import Any, ClassVar, TypeVar

_Answer = TypeVar("_Answer")
_CAPACITY = 2048  # Keys hold syntax trees, which mypy would otherwise have freed.


class Memory(dict[Hashable, _Answer]):
    _all: ClassVar[list["Memory[Any]"]] = []

    def __init__(self) -> None:
        self._all.append(self)

    def keep(self, key: Hashable, answer: _Answer) -> _Answer:
        if len(self) >= _CAPACITY:
            self.clear()
        self[key] = answer
        return answer

    @classmethod
    def clear_all(cls) -> None:
        """Forget everything. When a file changes, dmypy updates classes and functions in place."""
        for memory in cls._all:
            memory.clear()
