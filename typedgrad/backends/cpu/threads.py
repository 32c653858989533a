"""How many threads the CPU kernels use."""

import math
import operator
import os
import re
from collections.abc import Callable
from pathlib import Path

MOST_THREADS = 256

_count = 0
_listeners: list[Callable[[int], object]] = []


def get_num_threads() -> int:
    """The number of threads that a CPU kernel may use.

    It starts as $OMP_NUM_THREADS, or else as this process's share of the processors.
    """
    global _count
    _count = _count or min(_number_in("OMP_NUM_THREADS") or _own_share(), MOST_THREADS)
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


def _number_in(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def _own_share() -> int:
    """Ranks that MPI or Slurm started on one machine divide it among them."""
    machine = os.cpu_count() or 1
    if ranks := _number_in("MPI_LOCALNRANKS") or _number_in("OMPI_COMM_WORLD_LOCAL_SIZE"):
        share = machine // ranks
    elif tasks := _slurm_tasks_here():
        granted = _number_in("SLURM_CPUS_ON_NODE") or machine
        share = _number_in("SLURM_CPUS_PER_TASK") or granted // tasks
    else:
        share = machine
    return max(1, min(_processors(), share))


def _slurm_tasks_here() -> int:
    """0 outside `srun`. "4(x2),3" says that two nodes have four tasks each, and the next three."""
    node = _number_in("SLURM_NODEID")
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return 0


def _processors() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # A container may see many processors, and get the time of a few.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return allowed or 1
    return min(allowed or 1, math.ceil(quota / period))
