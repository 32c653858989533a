"""Python for 64-bit Arm under QEMU, with the NEON kernels."""

import tempfile
from pathlib import Path

import pytest

from tests.platforms import environments, training
from tests.platforms.environments import PROJECT, ROOT, need, on_x86_linux, run

pytestmark = [pytest.mark.slow, on_x86_linux]
VERSION = "3.12"


def test_training_gives_this_machines_losses():
    qemu = need("qemu-aarch64", "Debian's qemu-user")
    gcc = need("aarch64-linux-gnu-gcc", "Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    with tempfile.TemporaryDirectory() as folder:
        python, site = Path(folder, "python"), Path(folder, "site")
        environments.fetch_python(python, VERSION, "linux-aarch64")
        systems = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 32)]
        target = ("--target", site, f"--python-version={VERSION}", *systems)
        environments.fetch_wheels(PROJECT["dependencies"], *target)
        output = run(
            *(qemu, "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"),
            *(python / f"bin/python{VERSION}", "-W", "error", "-m", training.__name__),
            PYTHONPATH=f"{ROOT}:{site}",
            CC=gcc,
            TYPEDGRAD_CFLAGS="-mcpu=cortex-a72",
        )
    assert training.assert_as_here(output)["architecture"] == "aarch64"
