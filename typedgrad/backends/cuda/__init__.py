"""NVIDIA GPUs, through CuPy."""

from typedgrad.backends.contract import Backend
from typedgrad.backends.devices import Device
from typedgrad.backends.gpu.driver import ForkGuard
from typedgrad.rules.errors import DeviceError

GUARD = ForkGuard("CUDA")
INSTALL = (
    "run pip install 'typedgrad[cuda13]', or 'typedgrad[cuda12]' for an older driver or a card "
    "below compute capability 7.5"
)


def count_devices() -> int:
    GUARD.check()
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CUDA needs CuPy ({error}); {INSTALL}") from error
    GUARD.started = True
    advice = (
        "no NVIDIA GPU was found{}; check the driver with nvidia-smi, and install "
        "'typedgrad[cuda12]' in place of 'typedgrad[cuda13]' if it shows a CUDA version below 13"
    )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(advice.format(f" ({error})")) from error
    if not count:
        raise DeviceError(advice.format(""))
    return count


def open_backend(device: Device) -> Backend:
    count = count_devices()
    if device.index >= count:
        raise DeviceError(f"there is no {device!r}; the last is CUDA({count - 1})")
    from typedgrad.backends.cuda.backend import CudaBackend

    return CudaBackend(device)
