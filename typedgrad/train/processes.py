"""The processes of one MPI job. A script that was not started by `mpiexec` is a job of one."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from types import TracebackType
from typing import Any, TypeVar

from numpy.typing import NDArray

from typedgrad.context import real_work
from typedgrad.io.extras import import_extra, is_installed

_Value = TypeVar("_Value")
_RANK_PID = "TYPEDGRAD_RANK_PID"


class _Job:
    out_of_step = False

    @functools.cached_property
    def mpi(self) -> Any:
        mpi = import_extra("mpi4py.MPI", "mpi", "running under mpiexec")
        if mpi.COMM_WORLD.size == 1 and (
            _announced_size() or os.environ.get("PMIX_RANK", "0") != "0"
        ):
            raise RuntimeError(
                "this mpiexec or srun belongs to another MPI than the one that mpi4py uses, so "
                "each process would train alone; use its own mpiexec, or another `srun --mpi=`"
            )
        return mpi

    @functools.cached_property
    def ranks(self) -> Any:
        """A communicator apart from the user's own messages."""
        return self.mpi.COMM_WORLD.Dup()

    def abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(1)  # On an abort, mpiexec drops the output that it has not passed on yet.
        self.mpi.COMM_WORLD.Abort(1)

    def leave(self) -> None:
        """Meet the others once more, so that none waits for this one, not even to start MPI."""
        if _is_a_rank() and not self.mpi.Is_finalized():
            if self.out_of_step:
                self.abort()
            self.ranks.allgather(("the end of the script", None))

    def end_on_errors(self) -> None:
        show = sys.excepthook

        def show_and_abort(
            kind: type[BaseException], error: BaseException, trace: TracebackType | None
        ) -> None:
            show(kind, error, trace)
            if _is_a_rank() and not self.mpi.Is_finalized():
                self.abort()

        sys.excepthook = show_and_abort
        atexit.register(self.leave)


def _announced_size() -> str | None:
    """PMIx announces only the rank. Slurm's count alone may be of tasks that use no MPI."""
    by_slurm = os.environ.get("SLURM_STEP_NUM_TASKS") if "PMIX_RANK" in os.environ else None
    return os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or by_slurm


def _join() -> _Job | None:
    size = _announced_size()
    if size == "1" or not (size or "PMIX_RANK" in os.environ):
        return None
    # A rank's children inherit its environment, but are no ranks.
    if os.environ.setdefault(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return None
    job = _Job()
    if is_installed("mpi4py"):
        job.end_on_errors()
    return job


_job = _join()


def _is_a_rank() -> bool:
    return _job is not None and os.environ.get(_RANK_PID) == str(os.getpid())


def rank() -> int:
    """This process's number in its job, from 0."""
    return 0 if _job is None else int(_job.mpi.COMM_WORLD.rank)


def world_size() -> int:
    """The number of processes in the job."""
    return 1 if _job is None else int(_job.mpi.COMM_WORLD.size)


@real_work
def writes() -> bool | None:
    """Whether this process writes files and prints."""
    return rank() == 0


def is_alone() -> bool:
    """Whether there is nobody to talk to. A dry run, or a forked child, has nothing to say."""
    return world_size() == 1 or not _can_talk()


_can_talk = real_work(_is_a_rank)


def exchange(occasion: str, value: _Value) -> list[_Value]:
    """Every rank's value. All must have come for the same occasion, or none could go on."""
    if _job is None or is_alone():
        return [value]
    met = _job.ranks.allgather((occasion, value))
    for other, (theirs, _) in enumerate(met):
        if theirs != occasion:
            _job.out_of_step = True
            raise RuntimeError(
                f"rank {rank()} is at {occasion}, but rank {other} is at {theirs}; unless that one "
                "has failed, make all ranks take the same steps, as tg.train.shard(batches) does"
            )
    return [value for _, value in met]


def add_up(values: NDArray[Any]) -> None:
    """Replace contiguous values by their sum over the ranks, which have met in `exchange`."""
    assert _job is not None
    _job.ranks.Allreduce(_job.mpi.IN_PLACE, values)


def broadcast(values: NDArray[Any]) -> None:
    """Replace contiguous values by rank 0's, after the ranks have met in `exchange`."""
    assert _job is not None
    _job.ranks.Bcast(values.reshape(-1).view("u1"))
