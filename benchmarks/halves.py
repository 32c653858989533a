"""Training in f16 and bf16 beside f32: the time of a step, and the peak of memory."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.registry import Entry
from benchmarks.rounds import Method
from benchmarks.worker import Worker
from benchmarks.workloads import TRAINING

_DTYPES = ("f32", "f16", "bf16")


def halves(method: Method) -> Iterator[str]:
    yield "| Workload | dtype | ms | Of f32's time | Peak MB | Of f32's memory | Third loss |"
    yield "| --- " * 7 + "|"
    for name in TRAINING:
        workers = [Worker(method.threads) for _ in _DTYPES]
        losses = [
            worker.prepare(_entry(name, dtype))[-1]
            for worker, dtype in zip(workers, _DTYPES, strict=True)
        ]
        rounds = [[_time(one, method) for one in workers] for _ in range(method.rounds)]
        seconds = [statistics.median(own) for own in zip(*rounds, strict=True)]
        peaks = [worker.memory()[1] for worker in workers]
        for worker in workers:
            worker.close()
        for dtype, own, peak, loss in zip(_DTYPES, seconds, peaks, losses, strict=True):
            yield (
                f"| {name} | {dtype} | {own * 1e3:.3g} | {own / seconds[0]:.2f} "
                f"| {peak:.1f} | {peak / peaks[0]:.2f} | {loss:.3f} |"
            )


def _entry(name: str, dtype: str) -> Entry:
    options = {"name": name, "dtype": dtype}
    return Entry("typedgrad", name, "benchmarks.contenders.ours", "training", options, slow=False)


def _time(worker: Worker, method: Method) -> float:
    time.sleep(0.1)  # Until the threads of the one before have stopped spinning.
    return worker.time(method.seconds)
