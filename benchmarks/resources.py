"""Measures beside the speed of a step: starting up, steady memory, and a larger batch."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

from benchmarks import registry
from benchmarks.editing import editing
from benchmarks.following import following
from benchmarks.footprint import footprint
from benchmarks.halves import halves
from benchmarks.ranks import ranks
from benchmarks.rounds import Method
from benchmarks.smollm2 import generation, lora
from benchmarks.type_checking import type_checking
from benchmarks.worker import ROOT, Worker, environment
from benchmarks.workloads import TRAINING

_FIRST_STEP = "from benchmarks.contenders.ours import training; training({!r})()"


def startup(method: Method) -> Iterator[str]:
    def seconds(code: str, cache: str) -> float:
        start = time.perf_counter()
        variables = environment(method.threads, TYPEDGRAD_CACHE=cache)
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=variables, check=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        programs = {name: (f"import {name}", folder) for name in ("torch", "typedgrad")}
        for name in ("mlp", "convnet"):
            programs[name] = _FIRST_STEP.format(name), f"{folder}/{name}"
        cold = {name: seconds(*program) for name, program in programs.items()}
        rounds = [[seconds(*one) for one in programs.values()] for _ in range(method.rounds)]
    warm = dict(zip(programs, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    yield (
        f"A process that imports typedgrad takes {warm['typedgrad']:.2f} s, and one that imports "
        f"torch {warm['torch']:.2f} s: {warm['typedgrad'] / warm['torch']:.0%}."
    )
    for name in ("mlp", "convnet"):
        yield (
            f"A process that does one step of {name} takes {cold[name]:.1f} s from an empty kernel "
            f"cache, and {warm[name]:.2f} s from a warm one."
        )


def _training(name: str, method: Method, times: int = 1) -> Worker:
    entry = next(e for e in registry.entries if (e.contender, e.workload) == ("typedgrad", name))
    worker = Worker(method.threads)
    worker.prepare(entry._replace(options={**entry.options, "times": times}))
    return worker


def memory(method: Method) -> Iterator[str]:
    for name, steps in (("mlp", 2000), ("convnet", 2000 if method.rounds > 3 else 100)):
        worker = _training(name, method)
        worker.time(0, 20)
        before = worker.memory()[0]
        worker.time(0, steps)
        after = worker.memory()[0]
        worker.close()
        yield f"Over {steps} steps of {name}, memory goes from {before:.1f} to {after:.1f} MB."


def scaling(method: Method) -> Iterator[str]:
    for name in TRAINING:
        workers = [_training(name, method, times) for times in (1, 10)]
        rounds = [[one.time(method.seconds) for one in workers] for _ in range(method.rounds)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        peaks = [worker.memory()[1] for worker in workers]
        for worker in workers:
            worker.close()
        yield (
            f"At ten times the batch, {name} takes {large / small:.1f} times the time and "
            f"{peaks[1] / peaks[0]:.1f} times the memory."
        )


REPORTS: dict[str, Callable[[Method], Iterator[str]]] = {
    "startup": startup,
    "footprint": footprint,
    "memory": memory,
    "scaling": scaling,
    "halves": halves,
    "ranks": ranks,
    "mypy": type_checking,
    "editing": editing,
    "infer": following,
    "smollm2": generation,
    "lora": lora,
}
