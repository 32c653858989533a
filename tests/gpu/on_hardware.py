"""Runs the op table, the kernels' tests and the benchmarks on a real device.

python -m tests.gpu.on_hardware [cuda|opencl]
"""

import argparse
import subprocess
import sys

import typedgrad as tg

KERNEL_TESTS = [f"tests/gpu/test_{name}.py" for name in ("kernels", "products", "fused")]
DEVICE_TESTS = ["tests/test_op_table.py", *KERNEL_TESTS, "tests/gpu/test_training.py"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", default="cuda", choices=("cuda", "opencl"))
    kind = parser.parse_args().kind
    try:
        print(f"{tg.device(kind)!r} is {tg.device(kind).name}", flush=True)
    except tg.DeviceError as error:
        return str(error)
    commands = (
        ["pytest", "-q", f"--targets={kind}", *DEVICE_TESTS],
        ["benchmarks", kind, "--quick"],
    )
    return max(abs(subprocess.call([sys.executable, "-m", *command])) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
