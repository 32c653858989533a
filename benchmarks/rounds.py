"""Checks that the contenders of a workload agree, and times them in alternating rounds."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.registry import Entry, Step, Workload
from benchmarks.worker import OutOfTime, Worker, WorkerError

TOLERANCE = 2e-3  # Of the largest result.
_SIDE = 1536  # Of the product whose rate gives the floors.


class Method(NamedTuple):
    threads: int
    rounds: int
    seconds: float  # For each entry in each round.


class Result(NamedTuple):
    entry: Entry
    seconds: float
    peak_mb: float


def sgemm() -> Step:
    a = np.ones((_SIDE, _SIDE), np.float32)
    return lambda: (a @ a)[0, 0]


class Arena:
    """Starts a process for each entry. The cases of one family share them."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.failures: list[str] = []
        self.unfinished: list[str] = []
        self.floor = 0.0  # In seconds: the last workload's arithmetic at NumPy's rate.
        self._sgemm: Worker | None = None
        self._family = ""
        self._workers: dict[tuple[str, int], Worker] = {}

    def race(self, workload: Workload, entries: Sequence[Entry]) -> list[Result]:
        """Each contender at its fastest setting. One that fails or disagrees is not timed."""
        ready = self._prepare(workload, entries)
        times: list[list[float]] = [[] for _ in ready]
        floors = []
        for _ in range(self.method.rounds):
            floors.append(workload.flops and workload.flops / self._sgemm_rate())
            for own, (entry, worker) in zip(times, ready, strict=True):
                time.sleep(0.1)  # Until the threads of the one before have stopped spinning.
                try:
                    if worker in self._workers.values():
                        own.append(worker.time(self.method.seconds) / workload.repeats)
                except WorkerError as error:
                    self._drop(worker, entry, error)
        self.floor = statistics.median(floors)
        best: dict[str, Result] = {}
        for own, (entry, worker) in zip(times, ready, strict=True):
            if len(own) < self.method.rounds:
                continue
            result = Result(entry, statistics.median(own), worker.memory()[1])
            rival = best.get(entry.contender, result)
            # Memory is that of its leanest setting, which need not be the fastest.
            faster = min(result, rival, key=lambda one: one.seconds)
            best[entry.contender] = faster._replace(peak_mb=min(result.peak_mb, rival.peak_mb))
        return list(best.values())

    def _sgemm_rate(self) -> float:
        """In FLOP/s. It is taken in each round, since a shared machine's speed drifts."""
        if self._sgemm is None:
            self._sgemm = Worker(self.method.threads)
            self._sgemm.prepare(Entry("NumPy", "sgemm", __name__, "sgemm", {}, slow=False))
        time.sleep(0.1)
        return 2 * _SIDE**3 / self._sgemm.time(self.method.seconds / 2)

    def close(self) -> None:
        if self._sgemm is not None:
            self._sgemm.close()
            self._sgemm = None
        while self._workers:
            self._workers.popitem()[1].close()

    def _prepare(self, workload: Workload, entries: Sequence[Entry]) -> list[tuple[Entry, Worker]]:
        family = workload.name.partition("/")[0]
        if family != self._family:
            self.close()
        self._family = family
        ready: list[tuple[Entry, Worker]] = []
        wanted: list[float] | None = None
        for entry in sorted(
            entries, key=lambda entry: (entry.contender != workload.peer, entry.slow)
        ):
            key = entry.contender, sum(other.contender == entry.contender for other, _ in ready)
            if key not in self._workers:
                self._workers[key] = Worker(self.method.threads)
            try:
                sample = self._workers[key].prepare(entry)
                wanted = wanted or sample
                check_agreement(sample, wanted)
                ready.append((entry, self._workers[key]))
            except WorkerError as error:
                self._drop(self._workers[key], entry, error)
        return ready

    def _drop(self, worker: Worker, entry: Entry, error: WorkerError) -> None:
        self._workers = {key: one for key, one in self._workers.items() if one is not worker}
        worker.close()
        if isinstance(error, OutOfTime):
            self.unfinished.append(f"{entry.workload}: {entry.contender} {error}.")
        else:
            self.failures.append(f"{entry.workload}: {entry.contender} {entry.options}: {error}")


def check_agreement(sample: list[float], wanted: list[float]) -> None:
    if len(sample) != len(wanted):
        raise WorkerError(f"it gave {len(sample)} numbers, and its peer {len(wanted)}")
    gap = np.abs(np.subtract(sample, wanted)).max() / np.abs(wanted).max()
    if not gap <= TOLERANCE:
        raise WorkerError(f"its numbers differ from its peer's by {gap:.2g} of the largest")
