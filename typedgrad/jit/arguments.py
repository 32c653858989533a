"""What a recorded call is given in place of its caller's arguments."""

import copy
from collections.abc import Sequence
from typing import Any

from typedgrad.core.variable import Variable
from typedgrad.jit import trees
from typedgrad.jit.reads import Reads
from typedgrad.jit.watches import same


class Arguments:
    """The Variables that vary get stand-ins, and so the containers around them are copies."""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        given: Sequence[Variable],
        stand_ins: Sequence[Variable],
        reads: Reads,
    ) -> None:
        self._stand_ins, self._reads = iter(stand_ins), reads
        self._originals: dict[int, Any] = {id(a): b for a, b in zip(stand_ins, given, strict=True)}
        self._copies: list[tuple[Any, dict[Any, Any], str]] = []  # With their first contents.
        self.args = [self._stand_in(x, f"argument {n + 1}") for n, x in enumerate(args)]
        self.kwargs = {name: self._stand_in(x, f"argument {name}") for name, x in kwargs.items()}

    def _stand_in(self, value: Any, label: str) -> Any:
        if isinstance(value, Variable):
            return next(self._stand_ins) if trees.varies(value) else value
        before = trees.parts_of(value) or {}
        parts = {key: self._stand_in(part, label) for key, part in before.items()}
        if all(parts[key] is part for key, part in before.items()):
            self._reads.given(value, label)
            return value
        if isinstance(value, tuple):
            made = trees.sequence(type(value), list(parts.values()))
        else:
            _put(made := copy.copy(value), parts)
        self._originals[id(made)] = value
        self._copies.append((made, parts, label))
        return made

    def write_back(self) -> str | None:
        """Change the caller's containers as the call changed the copies. Names one that it did."""
        changed = None
        for made, before, label in self._copies:
            now = trees.parts_of(made) or {}
            if not same(tuple(now.items()), tuple(before.items())):
                parts = {key: self._originals.get(id(part), part) for key, part in now.items()}
                _put(self._originals[id(made)], parts)
                changed = label
        return changed


def _put(container: Any, parts: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = parts.values()
    elif isinstance(container, dict):
        container.clear()
        container.update(parts)
    else:
        for name, part in parts.items():
            object.__setattr__(container, name, part)
