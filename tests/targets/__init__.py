"""The backends that tests run on. A target is a device and a function that opens its backend."""

import contextlib
import functools

from tests.targets import cpu, gpu

TARGETS = cpu.TARGETS | gpu.TARGETS
DEFAULT = ("numpy", "c", "opencl")


@functools.cache
def backend(name):
    device, open_backend = TARGETS[name]
    return open_backend(device)


@contextlib.contextmanager
def using(name):
    """Serve the target's device with the target's backend, and give that device."""
    device = TARGETS[name][0]
    previous, device._backend = device._backend, backend(name)
    try:
        yield device
    finally:
        device._backend = previous
