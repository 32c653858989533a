import pytest

from tests import targets
from tests.targets.gpu import TARGETS


def pytest_generate_tests(metafunc):
    if "gpu_target" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("targets").split(",")
        metafunc.parametrize("gpu_target", [name for name in chosen if name in TARGETS])


@pytest.fixture
def gpu(gpu_target):
    """The backend of each OpenCL or CUDA target, which also serves its device meanwhile."""
    with targets.using(gpu_target):
        yield targets.backend(gpu_target)
