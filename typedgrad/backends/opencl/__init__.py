"""OpenCL devices, through PyOpenCL."""

from typedgrad.backends.contract import Backend
from typedgrad.backends.devices import Device
from typedgrad.backends.opencl.discovery import find_devices
from typedgrad.rules.errors import DeviceError


def count_devices() -> int:
    return len(find_devices())


def open_backend(device: Device) -> Backend:
    found = find_devices()
    if device.index >= len(found):
        listed = ", ".join(f"OpenCL({index}) is {one.name}" for index, one in enumerate(found))
        raise DeviceError(f"there is no {device!r}; {listed}")
    from typedgrad.backends.gpu.backend import GpuBackend
    from typedgrad.backends.opencl.driver import OpenCLDriver

    return GpuBackend(OpenCLDriver(device, found[device.index]))
