import os

# Tests run side by side, where the spinning threads of NumPy and PyTorch would starve each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MKL_NUM_THREADS", "1")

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
