"""The tests of the default OpenCL device again, on each other variant, driver and emulator."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import typedgrad
from tests.gpu import nvrtc
from tests.gpu.on_hardware import DEVICE_TESTS, KERNEL_TESTS, ROOT

pytestmark = pytest.mark.slow
ONLY_FOR_CPUS = {"product_in_registers", "interpret"}


def passes(target, tests, *options, under=(), **environment):
    command = [*under, sys.executable, "-m", "pytest", "-qx", f"--targets={target}", *options]
    done = subprocess.run(
        [*command, *tests], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-2000:]


def only_pocl_from_pip(tmp_path):
    """PyOpenCL adds its own folder to those in which drivers are sought."""
    return {"OCL_ICD_VENDORS": str(tmp_path)}


def default_driver(**environment):
    program = (
        "from typedgrad.backends.opencl.discovery import find_devices\n"
        "print(find_devices()[0].platform.version)"
    )
    return subprocess.check_output([sys.executable, "-c", program], env=os.environ | environment)


def test_both_builds_of_pocl_are_installed(tmp_path):
    assert b"debian" in default_driver(), "install the Debian package pocl-opencl-icd"
    assert b"debian" not in default_driver(**only_pocl_from_pip(tmp_path))


@pytest.mark.parametrize(
    ("variant", "from_pip"), [("opencl-gpu", False), ("opencl", True), ("opencl-gpu-quick", True)]
)
def test_op_table_on_pocl(variant, from_pip, tmp_path):
    environment = only_pocl_from_pip(tmp_path) if from_pip else {}
    # Each dtype builds every kernel again, so the second build of PoCL gets the table in f32 only.
    chosen = f"{variant} and (not test_op_table or test_f32)" if from_pip else variant
    passes(variant, DEVICE_TESTS, "-k", chosen, **environment)


def test_register_tiles_of_narrower_processors():
    passes("opencl-avx2", ["tests/gpu/test_products.py"])


def test_gpu_variant_is_clean_under_oclgrind(tmp_path):
    log = tmp_path / "log"
    oclgrind = ["oclgrind", "--data-races", "--uniform-writes", "--log", str(log)]
    # It interprets every instruction, and lacks the one that LLVM makes of an integer's abs.
    passes("opencl-gpu", KERNEL_TESTS, "-k", "not large and not division", under=oclgrind)
    assert log.read_text() == ""


def test_cuda_runs_on_the_stand_in_and_compiles_with_nvrtc(tmp_path):
    options = ("-k", "cuda-emulated")
    passes("cuda-emulated", DEVICE_TESTS, *options, TYPEDGRAD_TEST_CUDA_SOURCES=str(tmp_path))
    paths = sorted(tmp_path.iterdir())
    files = Path(typedgrad.__file__).parent.glob("backends/gpu/kernels/*.cl")
    written = {name for file in files for name in re.findall(r"\nKERNEL (\w+)", file.read_text())}
    assert written - {path.name.split("-")[0] for path in paths} == ONLY_FOR_CPUS

    def failures(path):
        logs = (nvrtc.errors(path.read_text(), capability) for capability in nvrtc.CAPABILITIES)
        return [f"{path.name}: {log}" for log in logs if log]

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        assert [log for logs in threads.map(failures, paths) for log in logs] == []
