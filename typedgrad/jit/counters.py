"""Whole numbers that a call only adds to, as in `self.calls += 1`. A replay adds the same."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from typedgrad.core.splits import Split, splits
from typedgrad.jit.steps import Call
from typedgrad.jit.watches import Watches


class Counter(NamedTuple):
    label: str
    read: Callable[[], object]
    write: Callable[[int], object]


class Counters:
    def __init__(self) -> None:
        self._latest: dict[Counter, object] = {}
        self._moved: list[Counter] = []

    def add(self, counter: Counter) -> None:
        self._latest[counter] = counter.read()

    def additions(self) -> list[Call]:
        """Steps that add what the call has added since this was last asked."""
        steps = []
        for counter, then in self._latest.items():
            now = self._latest[counter] = counter.read()
            if now is not then:
                self._moved.append(counter)
                if type(now) is int and type(then) is int:
                    steps.append(Call(_add, (counter, now - then), None))
        return steps

    def misused(self, watches: Watches) -> str | None:
        """After the call: one that changed, and is no mere count. Those that are get a watch."""
        for counter in dict.fromkeys(self._moved):
            if type(value := counter.read()) is not int:
                return counter.label
            # The call read it too, by whatever way, if a watch notices another value.
            counter.write(value + 1)
            try:
                # Two counters that move together are one number, which would be added to twice.
                moved = sum(one.read() is not then for one, then in self._latest.items())
                if moved > 1 or watches.changed():
                    return counter.label
            finally:
                counter.write(value)
        for counter in self._latest:
            watches.add(counter.label, functools.partial(_is_int, counter), True)
        return None


def _add(counter: Counter, amount: int) -> None:
    if isinstance(value := counter.read(), int):
        counter.write(value + amount)


@splits(_add)
class _Addition(Split):
    def __init__(self, counter: Counter, amount: int) -> None:
        self._counter, self._amount = counter, amount

    def begin(self) -> bool:
        _add(self._counter, self._amount)
        return True

    def undo(self) -> None:
        _add(self._counter, -self._amount)


def _is_int(counter: Counter) -> bool:
    return type(counter.read()) is int
