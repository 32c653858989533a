"""What `typedgrad check` adds to a dry run: it cuts training loops short, and keeps what is saved.

Outside that command, nothing here has any effect.
"""

import collections
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from typedgrad.context import context

_Item = TypeVar("_Item")

_PASSES = 64  # Backward passes that count as one step, for scripts with no optimizer.
_BLIND_TURNS = 100  # Turns of a `while` loop that read placeholders, and so may never end.
_FEW = 8  # A loop this short may go over models or settings, so every item is tried.
_SKIP_SECONDS = 0.5  # How long to look for the end of an iterator that may have none.


class ScriptCheck:
    def __init__(self, steps_per_loop: int, on_skip: Callable[[], None]) -> None:
        self.steps_per_loop = steps_per_loop
        self.on_skip = on_skip  # Called from within each loop that leaves out turns.
        self.steps = 0  # Of all threads.
        self.saved: dict[bytes, Any] = {}


class _Current(threading.local):
    check: ScriptCheck | None = None
    steps = 0
    passes = 0


_current = _Current()


def begin(check: ScriptCheck) -> None:
    """Turn the check on for the rest of this thread's life."""
    _current.check = check


def count_step() -> None:
    """Call at the end of each optimizer step."""
    if _current.check is not None:
        _current.check.steps += 1
        _current.steps += 1


def count_backward() -> None:
    if _current.check is not None:
        _current.passes += 1


def has_run_backward() -> bool:
    return _current.passes > 0


def saved_states() -> dict[bytes, Any] | None:
    """What `tg.save` has been given during the check, by the ticket that each file holds."""
    return None if _current.check is None else _current.check.saved


class Loop:
    """One run of a loop. It is cut short once it has trained for a few steps."""

    def __init__(self) -> None:
        self.check = _current.check
        self.start = _current.steps, _current.passes
        self.reads = context.host_reads
        self.blind_turns = 0

    def has_trained(self, check: ScriptCheck) -> bool:
        steps, passes = _current.steps - self.start[0], _current.passes - self.start[1]
        return max(steps, passes // _PASSES) >= check.steps_per_loop

    def goes_on(self) -> bool:
        """Whether a `while` loop should take another turn."""
        if self.check is None:
            return True
        self.blind_turns += context.host_reads != self.reads
        self.reads = context.host_reads
        ends = self.blind_turns > _BLIND_TURNS or self.has_trained(self.check)
        if ends:
            self.check.on_skip()
        return not ends


def shortened(items: Iterable[_Item]) -> Iterable[_Item]:
    """`items`, but a loop that trains on them jumps to the last one, which may be a short batch.

    A loop that does not train gets them all, since its results may have to add up.
    """
    return items if _current.check is None else _first_and_last(items, _current.check)


def _first_and_last(items: Iterable[_Item], check: ScriptCheck) -> Iterator[_Item]:
    loop, remaining, taken = Loop(), iter(items), 0
    for item in remaining:
        yield item
        taken += 1
        if loop.has_trained(check):
            break
    else:
        return
    if isinstance(items, range):
        if items[taken:-1]:
            check.on_skip()
        yield from cast("Iterable[_Item]", items[taken:][-1:])
        return
    ahead = list(itertools.islice(remaining, max(_FEW - taken, 1) + 1))
    if taken + len(ahead) > _FEW and len(ahead) > 1:
        check.on_skip()
        deadline = time.monotonic() + _SKIP_SECONDS
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, remaining)
        ahead = [*collections.deque(itertools.chain(ahead, in_time), maxlen=1)]
    yield from ahead
