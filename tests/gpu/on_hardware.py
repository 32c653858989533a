"""Runs the tests that take a device, or the benchmarks, on a real GPU.

python -m tests.gpu.on_hardware [cuda|opencl] [--part NAME ...] [--benchmarks]
"""

import argparse
import collections
import multiprocessing
import os
import queue
import subprocess
import sys
import time
from pathlib import Path

import pytest

import typedgrad as tg
from tests import missing_packages

ROOT = Path(__file__).parents[2]
OP_TABLE = "tests/test_op_table.py"
KERNEL_TESTS = [f"tests/gpu/test_{name}.py" for name in ("kernels", "products", "fused")]
DEVICE_TESTS = [OP_TABLE, *KERNEL_TESTS, "tests/gpu/test_training.py"]
PARTS = {
    "kernels": [*DEVICE_TESTS[1:], "tests/gpu/test_devices.py", "tests/gpu/test_profile.py"],
    "table": [OP_TABLE],
    "layers": ["tests/nn", "tests/optim"],
    "rest": ["tests/ops", "tests/core", "tests/jit", "tests/data/test_augment.py"],
    "only-cuda": ["tests/gpu/only_on_cuda.py"],  # It runs alone, since it fills the device.
}
NEEDED = ("cupy", "torch", "numpy", "ml_dtypes", "jaxtyping", "pytest", "typing_extensions")
_NEIGHBOURS = 8  # So many tests in a row go to one process, since they build the same kernels.
_MEMORY_OF_A_PROCESS = 3 << 28  # On the device, mostly for the driver's context.
_MOST_SHOWN = 20


class Share:
    """A plugin of pytest that runs one process's share of the tests, and tells of each at once."""

    def __init__(self, number, count, news):
        self.number, self.count, self.news = number, count, news

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [x for i, x in enumerate(items) if i // _NEIGHBOURS % self.count == self.number]

    def pytest_collectreport(self, report):
        if not report.passed and self.number == 0:
            self.tell(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.tell(report)

    def tell(self, report):
        outcome, text = report.outcome, report.longreprtext if report.failed else ""
        if package := getattr(report, "missing_package", ""):
            outcome = f"{'failed' if package in NEEDED else 'left out'} for want of {package}"
        self.news.put((outcome, report.nodeid, text))

    def run(self, arguments):
        os.chdir(ROOT)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = pytest.main(arguments, plugins=[self, missing_packages])
        if status not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED):
            sys.exit(int(status))


def run_tests(target, tests, jobs):
    """Counts the outcomes. It prints each failure as it comes, and the count every ten seconds."""
    # The slow tests run too, and what a driver warns of does not fail a test.
    options = ["--tb=short", "-m", "", "-W", "default", "-p", "no:cacheprovider"]
    arguments = [*options, "--continue-on-collection-errors", f"--targets={target}", "-k", target]
    context = multiprocessing.get_context("spawn")
    news, counts = context.Queue(), collections.Counter()
    shares = [Share(number, jobs, news) for number in range(jobs)]
    workers = [context.Process(target=share.run, args=[arguments + tests]) for share in shares]
    for worker in workers:
        worker.start()
    start = shown = time.monotonic()
    has_ended = False
    while not has_ended:
        is_idle = not any(worker.is_alive() for worker in workers)
        try:
            outcome, name, text = news.get(timeout=1)
        except queue.Empty:
            has_ended = is_idle
            crashed = [worker.exitcode for worker in workers if has_ended and worker.exitcode]
            counts.update(f"failed by ending with status {status}" for status in crashed)
        else:
            counts[outcome] += 1
            if outcome == "failed":
                details = f"\n{text[-2000:]}" * (counts[outcome] <= _MOST_SHOWN)
                print(f"FAILED {name}{details}", flush=True)
        if has_ended or time.monotonic() > shown + 10:
            shown = time.monotonic()
            summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
            print(f"{shown - start:4.0f} s: {summary or 'no test has run'}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", default="cuda", choices=("cuda", "opencl"))
    parser.add_argument("--part", nargs="+", choices=PARTS, help="all of them by default")
    parser.add_argument("--jobs", type=int, help="one process for each core by default")
    parser.add_argument("--benchmarks", action="store_true", help="in place of the tests")
    options = parser.parse_args()
    kind, device = options.kind, tg.device(options.kind)
    if kind != "cuda" and "only-cuda" in (options.part or ()):
        parser.error("the part only-cuda needs CUDA")
    try:
        print(f"{device!r} is {device.name}", flush=True)
        x = tg.ones((2, 2), device=device)
        (x @ x).sum().item()  # A missing compiler or cuBLAS is told once, and not by every test.
    except tg.DeviceError as error:
        return str(error)
    if options.benchmarks:
        return subprocess.call([sys.executable, "-m", "benchmarks", kind, "--quick"], cwd=ROOT)

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    jobs = max(1, options.jobs or min(cores, device.memory // _MEMORY_OF_A_PROCESS))
    os.environ.update(OMP_NUM_THREADS="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    failed = []
    for part in options.part or [part for part in PARTS if kind == "cuda" or part != "only-cuda"]:
        print(f"Part {part}", flush=True)
        counts = run_tests(kind, PARTS[part], 1 if part == "only-cuda" else jobs)
        if not counts["passed"] or any(outcome.startswith("failed") for outcome in counts):
            failed.append(part)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
