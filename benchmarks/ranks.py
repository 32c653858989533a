"""Data parallelism: `convnet` on two MPI ranks of one thread, beside one such rank."""

import json
import math
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator

import typedgrad as tg
from benchmarks import architectures, workloads
from benchmarks.contenders.ours import model_for
from benchmarks.rounds import Method
from benchmarks.worker import ROOT, WorkerError, environment

_CHECKED_STEPS, _TIMED_STEPS = 3, 12


def ranks(method: Method) -> Iterator[str]:
    """Each round starts its jobs anew, since a rank that waits keeps a core busy."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None:
        yield "ranks is left out: mpiexec is not installed."
        return
    times: dict[int, list[float]] = {1: [], 2: []}
    losses = {}
    for _ in range(method.rounds):
        for count, own in times.items():
            command = [mpiexec, "-n", str(count), sys.executable, "-m", __name__]
            output = subprocess.check_output(
                command, stdin=subprocess.DEVNULL, cwd=ROOT, env=environment(1)
            )
            losses[count], seconds = json.loads(output)
            own.append(seconds)
    # BatchNorm sees half a batch on each rank, so the losses agree only roughly.
    if not math.isclose(losses[1], losses[2], rel_tol=0.05):
        raise WorkerError(f"the first losses on one rank and on two differ: {losses}")
    one, two = map(statistics.median, times.values())
    yield (
        f"A step of convnet takes {one * 1e3:.0f} ms on one rank of one thread, and "
        f"{two * 1e3:.0f} ms on two: {one / two:.2f} times the speed."
    )


def _run_rank() -> None:
    model = model_for("convnet", tg.CPU())
    optimizer = architectures.optimizer(tg.optim, "convnet", model.parameters())
    optimizer = tg.train.data_parallel(optimizer)
    columns = [
        tg.variable(one) for one in workloads.batch("convnet", _CHECKED_STEPS + _TIMED_STEPS)
    ]
    metrics, times = tg.train.Metrics(), []
    for x, labels in tg.train.shard(tg.data.batches(*columns, batch_size=64)):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = tg.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        if len(times) <= _CHECKED_STEPS:
            metrics.add(len(x), loss=loss)
    loss = metrics.means()["loss"]
    if tg.train.rank() == 0:
        print(json.dumps([loss, statistics.median(times[_CHECKED_STEPS:])]))


if __name__ == "__main__":
    _run_rank()
