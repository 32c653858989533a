"""How many threads the CPU kernels use."""

import math
import operator
import os
from collections.abc import Callable
from pathlib import Path

MOST_THREADS = 256

_count = 0
_listeners: list[Callable[[int], object]] = []


def get_num_threads() -> int:
    """The number of threads that a CPU kernel may use.

    It starts as $OMP_NUM_THREADS, or else as the number of processors that this process may use.
    """
    global _count
    if not _count:
        asked = os.environ.get("OMP_NUM_THREADS", "").strip()
        _count = min(
            int(asked) if asked.isdecimal() and int(asked) else _processors(), MOST_THREADS
        )
    return _count


def set_num_threads(count: int) -> None:
    """Set the number of threads that a CPU kernel may use, for the whole process."""
    global _count
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count}")
    _count = operator.index(count)
    for listener in _listeners:
        listener(_count)


def follow(listener: Callable[[int], object]) -> None:
    """Tell a thread pool the number, now and whenever it changes."""
    _listeners.append(listener)
    listener(get_num_threads())


def _processors() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # A container may see many processors, and get the time of a few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return allowed or 1
    return min(allowed or 1, math.ceil(quota / period))
