"""OpenCL with each variant of the kernels, and CUDA on a GPU or on a stand-in."""

import functools

from typedgrad import CUDA, OpenCL


def open_opencl(device, **traits):
    """The backend that a device with other `traits` would get."""
    from typedgrad.backends.gpu.backend import GpuBackend
    from typedgrad.backends.opencl.discovery import find_devices
    from typedgrad.backends.opencl.driver import OpenCLDriver, traits_of

    hardware = find_devices()[device.index]
    return GpuBackend(OpenCLDriver(device, hardware, traits_of(hardware)._replace(**traits)))


def open_cuda(device):
    from typedgrad.backends import cuda

    return cuda.open_backend(device)


def open_emulated_cuda(device):
    from tests.gpu import host_cupy

    with host_cupy.installed():
        return open_cuda(device)


TARGETS = {
    "opencl": (OpenCL(), open_opencl),
    "opencl-gpu": (OpenCL(), functools.partial(open_opencl, lanes=64, interprets=False)),
    "opencl-gpu-quick": (OpenCL(), functools.partial(open_opencl, lanes=64, interprets=True)),
    "opencl-avx2": (OpenCL(), functools.partial(open_opencl, lanes=1, vector_bytes=32)),
    "cuda-emulated": (CUDA(), open_emulated_cuda),
    "cuda": (CUDA(), open_cuda),
}
