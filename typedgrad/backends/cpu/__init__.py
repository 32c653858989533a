"""The CPU: NumPy storage, with NumPy kernels as the reference and C kernels for speed."""

from typedgrad.backends.contract import Backend
from typedgrad.backends.cpu.reference import ReferenceBackend
from typedgrad.backends.devices import Device


def count_devices() -> int:
    return 1


def open_backend(device: Device) -> Backend:
    return ReferenceBackend(device)
