"""What `typedgrad check` adds to a dry run: it cuts training loops short, and keeps what is saved.

Outside that command, nothing here has any effect.
"""

import collections
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

from typedgrad.core.modes import mode

_Item = TypeVar("_Item")
_Path: TypeAlias = str | os.PathLike[str]

_PASSES = 64  # Backward passes that count as one step, for scripts with no optimizer.
_BLIND_TURNS = 100  # Turns of a `while` loop that read placeholders, and so may never end.
_FEW = 8  # So few items may each be a model of their own, and are all tried.
_TICKET_BYTES = 16
_SKIP_SECONDS = 0.5  # How long to look for the end of an iterator that may have none.


class Rehearsal:
    def __init__(self, steps_per_loop: int, divert: Callable[[str], str]) -> None:
        self.steps_per_loop = steps_per_loop
        self.divert = divert  # Gives the temporary file that from then on stands for a path.
        self.steps = 0
        self.passes = 0
        self.has_skipped = False
        self.saved: dict[bytes, Any] = {}


class _Current(threading.local):
    rehearsal: Rehearsal | None = None


_current = _Current()


@contextlib.contextmanager
def rehearsing(rehearsal: Rehearsal) -> Iterator[None]:
    previous, _current.rehearsal = _current.rehearsal, rehearsal
    try:
        yield
    finally:
        _current.rehearsal = previous


def count_step() -> None:
    """Call at the end of each optimizer step."""
    if _current.rehearsal is not None:
        _current.rehearsal.steps += 1


def count_backward() -> None:
    if _current.rehearsal is not None:
        _current.rehearsal.passes += 1


def keep(path: _Path, state: Any) -> None:
    """Hold what a dry run would have written to `path`, for `kept` to give back."""
    rehearsal = _current.rehearsal
    if rehearsal is not None:
        # The file holds a ticket, so that the script can move, copy and remove it.
        ticket = os.urandom(_TICKET_BYTES)
        rehearsal.saved[ticket] = state
        with open(rehearsal.divert(os.path.expanduser(path)), "wb") as file:
            file.write(ticket)


def kept(path: _Path) -> Any:
    """What `keep` got for this path, or None."""
    if _current.rehearsal is None or not os.path.isfile(os.path.expanduser(path)):
        return None
    with open(os.path.expanduser(path), "rb") as file:
        return _current.rehearsal.saved.get(file.read(_TICKET_BYTES))


class Loop:
    """One run of a loop, which has shown enough once it has trained for a few steps."""

    def __init__(self) -> None:
        self.rehearsal = rehearsal = _current.rehearsal
        self.start = (0, 0) if rehearsal is None else (rehearsal.steps, rehearsal.passes)
        self.reads = mode.host_reads
        self.blind_turns = 0

    def has_trained(self, rehearsal: Rehearsal) -> bool:
        steps, passes = rehearsal.steps - self.start[0], rehearsal.passes - self.start[1]
        return max(steps, passes // _PASSES) >= rehearsal.steps_per_loop

    def goes_on(self) -> bool:
        """Whether a `while` loop should take another turn."""
        if self.rehearsal is None:
            return True
        self.blind_turns += mode.host_reads != self.reads
        self.reads = mode.host_reads
        ends = self.blind_turns > _BLIND_TURNS or self.has_trained(self.rehearsal)
        self.rehearsal.has_skipped |= ends
        return not ends


def shortened(items: Iterable[_Item]) -> Iterable[_Item]:
    """`items`, but a loop that trains on them jumps to the last one, which may be a short batch.

    A loop that does not train gets them all, since its results may have to add up.
    """
    return items if _current.rehearsal is None else _first_and_last(items, _current.rehearsal)


def _first_and_last(items: Iterable[_Item], rehearsal: Rehearsal) -> Iterator[_Item]:
    loop, remaining, taken = Loop(), iter(items), 0
    for item in remaining:
        yield item
        taken += 1
        if loop.has_trained(rehearsal):
            break
    else:
        return
    if isinstance(items, range):
        rehearsal.has_skipped |= bool(items[taken:-1])
        yield from cast("Iterable[_Item]", items[taken:][-1:])
        return
    ahead = list(itertools.islice(remaining, max(_FEW - taken, 1) + 1))
    if taken + len(ahead) > _FEW and len(ahead) > 1:
        rehearsal.has_skipped = True
        deadline = time.monotonic() + _SKIP_SECONDS
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, remaining)
        ahead = [*collections.deque(itertools.chain(ahead, in_time), maxlen=1)]
    yield from ahead
