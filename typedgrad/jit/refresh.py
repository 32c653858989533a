"""Computes again what depends on weights alone, as far as they may have changed."""

import functools
from collections.abc import Callable, Sequence

from typedgrad.backends.array import Storage
from typedgrad.jit.steps import Step, views_in
from typedgrad.ops.exchange import shared

_Runs = list[Callable[[], object]]


class Refresh:
    def __init__(
        self,
        steps: list[Step],
        sources: list[Storage],
        start: int,
        bind: Callable[[Sequence[Step]], _Runs],
    ) -> None:
        """The steps ran at some time after `start`, so a write since then may have been missed."""
        self._sources, whole = sources, bind(steps)
        self._versions = [min(storage.version, start) for storage in sources]

        @functools.lru_cache(maxsize=4)
        def runs_after(changed: frozenset[Storage]) -> _Runs:
            some = _affected(steps, changed)
            return whole if len(some) == len(steps) else bind(some)

        self._runs_after = runs_after

    def __call__(self) -> None:
        versions = [storage.version for storage in self._sources]
        # Another library's writes cannot be seen.
        if versions != self._versions or (shared and any(map(shared.__contains__, self._sources))):
            both = zip(self._sources, versions, self._versions, strict=True)
            changed = frozenset(x for x, now, then in both if now != then or x in shared)
            for run in self._runs_after(changed):
                run()
            self._versions = versions


def _affected(steps: list[Step], changed: frozenset[Storage]) -> list[Step]:
    """With the steps that feed them, since what lies between steps is not kept."""
    slots = [{view.slot for view in views_in(step)} for step in steps]
    reached = {x for own in slots for x in own if not x.made_inside and x.storage in changed}
    count = -1
    while count != len(reached):
        count = len(reached)
        for own in (*slots, *reversed(slots)):
            if not reached.isdisjoint(own):
                reached.update(x for x in own if x.made_inside)
    return [step for step, own in zip(steps, slots, strict=True) if not reached.isdisjoint(own)]
