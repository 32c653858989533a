"""The op table on a second maker's OpenCL driver: Intel's, for the processor."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests.platforms import environments
from tests.platforms.environments import on_x86_linux, run

pytestmark = [pytest.mark.slow, on_x86_linux]
WHICH = """
from typedgrad.backends.opencl.discovery import find_devices
print(find_devices()[0].platform.vendor)
"""


def test_the_op_table():
    with tempfile.TemporaryDirectory() as folder:
        environments.fetch_wheels(["intel-opencl-rt", "intel-cmplr-lib-rt"], "--prefix", folder)
        (driver,) = Path(folder).rglob("libintelocl.so")
        (vendors := Path(folder, "vendors")).mkdir()
        (vendors / "intel.icd").write_text(f"{driver}\n")
        variables = {"OCL_ICD_VENDORS": vendors, "LD_LIBRARY_PATH": driver.parent}
        assert "Intel" in run(sys.executable, "-c", WHICH, **variables)
        table = environments.pytest_arguments(["tests/test_op_table.py::test_f32"])
        run(sys.executable, *table, "--targets=opencl", **variables)
        # The kernels for GPUs, whose barriers this driver compiles in its own way.
        launches = environments.pytest_arguments(["tests/gpu/test_launches.py"])
        run(sys.executable, *launches, **variables)
