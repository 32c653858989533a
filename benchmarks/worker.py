"""A contender's own process, and the parent's handle on it. They talk in lines of JSON."""

import contextlib
import importlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.registry import Entry, Step

ROOT = Path(__file__).parent.parent
_CHECKED_STEPS = 3
_CHECKED_VALUES = 1000


class WorkerError(RuntimeError):
    pass


class OutOfTime(WorkerError):
    pass


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends a contender's process, even inside a driver's call. The table then says so."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Worker:
    def __init__(self, threads: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=environment(threads),
        )

    def prepare(self, entry: Entry) -> list[float]:
        """Gives a sample of the results of the first steps."""
        return list(self._ask("prepare", entry.module, entry.function, dict(entry.options)))

    def time(self, seconds: float, steps: int = 2) -> float:
        """The median time of the steps that fill `seconds`, and are at least so many."""
        return float(self._ask("time", seconds, steps))

    def memory(self) -> tuple[float, float]:
        """The resident memory, now and at its peak, in MB."""
        now, peak = self._ask("memory")
        return now, peak

    def close(self) -> None:
        self._process.communicate()

    def _ask(self, *request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer and self._process.wait() == -signal.SIGALRM:
            raise OutOfTime("did not finish a step within its time limit")
        if not answer:
            raise WorkerError(f"its process ended with status {self._process.wait()}")
        return json.loads(answer)


def environment(threads: int, **more: str) -> dict[str, str]:
    counts = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    return {**os.environ, **counts, "TYPEDGRAD_GUARDS": "1", **more}


class _Server:
    step: Step

    def prepare(self, module: str, function: str, options: dict[str, Any]) -> list[float]:
        self.step = getattr(importlib.import_module(module), function)(**options)
        sample: list[float] = []
        for _ in range(_CHECKED_STEPS):
            values = np.asarray(self.step(), np.float64).ravel()
            sample += values[:: values.size // _CHECKED_VALUES + 1].tolist()
        return sample

    def time(self, seconds: float, steps: int) -> float:
        self.step()  # Wakes its threads, and refills the caches.
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < steps or time.perf_counter() < end:
            start = time.perf_counter()
            self.step()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def memory(self) -> tuple[float, float]:
        if sys.platform == "win32":
            return math.nan, math.nan
        if sys.platform != "linux":  # On Linux, this figure would include the parent's peak.
            import resource

            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            return peak, peak
        fields = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        now, peak = (int(fields[name].split()[0]) * 1024 / 1e6 for name in ("VmRSS", "VmHWM"))
        return now, peak


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    server = _Server()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(server, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
