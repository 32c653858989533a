import os

# Tests run side by side, where the spinning threads of NumPy and PyTorch would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MKL_NUM_THREADS", "1")
# Otherwise ONNX Runtime starts a thread that sends reports over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import re
import sysconfig
from pathlib import Path

import pytest

import typedgrad as tg
from tests import targets


def pytest_addoption(parser):
    parser.addoption(
        "--targets",
        default=",".join(targets.DEFAULT),
        help=f"the backends behind the `device` fixture, of: {', '.join(targets.TARGETS)}",
    )


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        metafunc.parametrize("target", metafunc.config.getoption("targets").split(","))


def pytest_runtest_setup(item):
    if os.name != "posix" and item.get_closest_marker("posix"):
        pytest.skip("needs what only POSIX has")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips what the system's OpenCL driver cannot do. On x86-64 Linux, pip has brought PoCL."""
    report, error = (yield), call.excinfo and call.excinfo.value
    causes = (error, getattr(error, "__context__", None))  # The test may have expected another.
    text = " ".join(str(cause) for cause in causes if isinstance(cause, tg.DeviceError))
    may_lack_driver = sysconfig.get_platform() != "linux-x86_64"
    lacks_driver = may_lack_driver and re.search("no OpenCL driver|needs PyOpenCL", text)
    if lacks_driver or ("has no f64" in text and "f64" not in tg.OpenCL().features):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, text)
    return report


@pytest.fixture
def device(target):
    """Runs the test once on each backend."""
    with targets.using(target) as served:
        yield served


@pytest.fixture(autouse=True)
def seeded():
    tg.seed(0)


@pytest.fixture
def data_folder():
    if "TYPEDGRAD_DATA" not in os.environ:
        pytest.skip("set TYPEDGRAD_DATA to a folder with the real data sets")
    return Path(os.environ["TYPEDGRAD_DATA"])
