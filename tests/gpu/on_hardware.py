"""Runs the tests that take a device, and then the benchmarks, on a real GPU.

python -m tests.gpu.on_hardware [cuda|opencl]
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typedgrad as tg

ROOT = Path(__file__).parents[2]
OP_TABLE = "tests/test_op_table.py"
KERNEL_TESTS = [f"tests/gpu/test_{name}.py" for name in ("kernels", "products", "fused")]
DEVICE_TESTS = [OP_TABLE, *KERNEL_TESTS, "tests/gpu/test_training.py"]
# Building kernels takes most of the time, so the parts run side by side.
PARTS = {
    "op table, jitted": [f"{OP_TABLE}::test_a_replay_on_other_values_gives_the_eager_result"],
    "op table, f32": [f"{OP_TABLE}::test_f32", f"{OP_TABLE}::test_views"],
    "op table, f16": [f"{OP_TABLE}::test_f16"],
    "op table, f64": [f"{OP_TABLE}::test_f64"],
    "kernels": [*DEVICE_TESTS[1:], "tests/gpu/test_devices.py", "tests/gpu/test_profile.py"],
    "layers and optimizers": ["tests/nn", "tests/optim"],
    "the rest": ["tests/ops", "tests/core", "tests/jit", "tests/data/test_augment.py"],
}


def pytest_command(kind, has_f64=True):
    chosen = kind if has_f64 else f"{kind} and not f64"
    # The slow tests run too, and what a driver warns of does not fail a test.
    options = ["-q", "--tb=short", "--maxfail=10", "-m", "", "-W", "default"]
    return [sys.executable, "-m", "pytest", *options, f"--targets={kind}", "-k", chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", default="cuda", choices=("cuda", "opencl"))
    kind = parser.parse_args().kind
    device = tg.device(kind)
    try:
        print(f"{device!r} is {device.name}", flush=True)
        x = tg.ones((2, 2), device=device)
        (x @ x).sum().item()  # A missing compiler or cuBLAS is told once, and not by every test.
    except tg.DeviceError as error:
        return str(error)
    has_f64 = "f64" in device.features

    def passes(part, tests):
        command = [*pytest_command(kind, has_f64), *tests]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        shown = done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1]
        print(f"{part}: {shown}", flush=True)
        return not done.returncode

    parts = {part: tests for part, tests in PARTS.items() if has_f64 or "f64" not in part}
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
        passed = dict(zip(parts, threads.map(passes, parts, parts.values()), strict=True))
    if kind == "cuda":  # Alone, since it fills the device.
        passed["only on CUDA"] = passes("only on CUDA", ["tests/gpu/only_on_cuda.py"])
    benchmarks = [sys.executable, "-m", "benchmarks", kind, "--quick"]
    passed["benchmarks"] = not subprocess.call(benchmarks, cwd=ROOT)
    failed = [part for part, ok in passed.items() if not ok]
    return f"Failed: {'; '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
