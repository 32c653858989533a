"""The processes of one MPI job. A script that was not started by `mpiexec` is a job of one."""

from __future__ import annotations

import atexit
import os
import sys
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from typedgrad.core.modes import is_dry
from typedgrad.io.extras import need_extra

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_Value = TypeVar("_Value")
_ENDED = "the end of the script"


class _Job:
    def __init__(self) -> None:
        from mpi4py import MPI

        self.mpi = MPI
        self.ranks: Intracomm = MPI.COMM_WORLD.Dup()  # Apart from the user's own messages.
        self.out_of_step = False
        self.pid = os.getpid()
        atexit.register(self._leave)

    def abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self.mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        """Meet the others once more, so that any rank that still waits for this one is told."""
        if os.getpid() == self.pid and not self.mpi.Is_finalized():
            if self.out_of_step:
                self.abort()
            self.ranks.allgather((_ENDED, None))


_jobs: list[_Job] = []


def _launched() -> bool:
    size = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE")
    return size != "1" if size else "PMIX_RANK" in os.environ


def _job() -> _Job | None:
    if not _jobs and _launched():
        need_extra("mpi4py", "mpi", "running under mpiexec")
        _jobs.append(_Job())
        if _jobs[0].ranks.size == 1 and "PMIX_RANK" not in os.environ:
            raise RuntimeError("this mpiexec belongs to another MPI than the one that mpi4py uses")
    return _jobs[0] if _jobs else None


def rank() -> int:
    """This process's number in its job, from 0."""
    job = _job()
    return 0 if job is None else job.ranks.rank


def world_size() -> int:
    """The number of processes in the job."""
    job = _job()
    return 1 if job is None else job.ranks.size


def writes() -> bool:
    """Whether this process writes files and prints."""
    return rank() == 0 and not is_dry()


def is_alone() -> bool:
    """Whether there is nobody to talk to. A dry run has nothing to say."""
    return world_size() == 1 or is_dry()


def exchange(occasion: str, value: _Value) -> list[_Value]:
    """Every rank's value. All must have come for the same occasion, or none could go on."""
    job = _job()
    if job is None or is_alone():
        return [value]
    met = job.ranks.allgather((occasion, value))
    for other, (theirs, _) in enumerate(met):
        if theirs != occasion:
            job.out_of_step = True
            raise RuntimeError(
                f"rank {job.ranks.rank} is at {occasion}, but rank {other} is at {theirs}; all "
                "ranks must take the same steps, which tg.train.shard(batches) ensures"
            )
    return [value for _, value in met]


def add_up(values: NDArray[Any]) -> None:
    """Replace contiguous values by their sum over the ranks, which have met in `exchange`."""
    _jobs[0].ranks.Allreduce(_jobs[0].mpi.IN_PLACE, values)


def broadcast(values: NDArray[Any]) -> None:
    """Replace contiguous values by rank 0's, after the ranks have met in `exchange`."""
    _jobs[0].ranks.Bcast(values.reshape(-1).view("u1"))


def _end_the_job_on_errors() -> None:
    show = sys.excepthook

    def show_and_abort(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        show(kind, error, trace)
        if _jobs:
            _jobs[0].abort()

    sys.excepthook = show_and_abort


if _launched():
    _end_the_job_on_errors()
