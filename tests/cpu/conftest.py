import numpy as np
import pytest

from tests.cpu.compare import tuned_backend
from typedgrad.backends.cpu.reference import ReferenceBackend
from typedgrad.backends.cpu.threads import get_num_threads, set_num_threads
from typedgrad.backends.devices import CPU


@pytest.fixture
def tuned():
    """With three threads, so that work is cut unevenly, whatever the machine has."""
    before = get_num_threads()
    set_num_threads(3)
    yield tuned_backend()
    set_num_threads(before)


@pytest.fixture
def reference():
    return ReferenceBackend(CPU())


@pytest.fixture
def rng():
    return np.random.default_rng(0)
