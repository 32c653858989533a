"""Devices, and the backend that serves each. Naming a device opens no driver; using it does."""

from __future__ import annotations

import importlib
import threading
from typing import TYPE_CHECKING, ClassVar, Self, cast

from typedgrad.context import context, observed
from typedgrad.rules.dtypes import HALVES
from typedgrad.rules.errors import DeviceError

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend


class Device:
    """Where a Variable lives. As an annotation, this base class means an unknown device."""

    # The module with `open_backend(device)`, and `count_devices()`. Both raise a DeviceError that
    # says what to install.
    _driver: ClassVar[str]
    _instances: ClassVar[dict[tuple[type, int], Device]] = {}

    index: int
    label: str
    _backend: Backend | None

    def __new__(cls, index: int = 0) -> Self:
        # One object for each device, so that comparing and hashing cost nothing.
        if cls is Device:
            raise DeviceError("Device is only a base class; use CPU(), OpenCL() or CUDA()")
        is_whole = hasattr(index, "__index__") and not isinstance(index, bool)
        if not is_whole or index < 0 or (cls is CPU and index):
            raise DeviceError(f"there is no {cls.__name__} device with the index {index!r}")
        index = int(index)
        made = super().__new__(cls)
        made.index, made._backend = index, None
        made.label = f"{cls.__name__}({index})" if index else cls.__name__
        known = cls._instances.setdefault((cls, index), made)
        assert isinstance(known, cls)
        return known

    def __reduce__(self) -> tuple[type[Self], tuple[int]]:
        return type(self), (self.index,)

    def __repr__(self) -> str:
        return "CPU()" if isinstance(self, CPU) else f"{type(self).__name__}({self.index})"

    @property
    def name(self) -> str:
        """The name that the hardware gives itself."""
        return backend_of(self).properties().name

    @property
    def memory(self) -> int:
        """The device's memory, in bytes."""
        return backend_of(self).properties().memory

    @property
    def features(self) -> frozenset[str]:
        """Which of "bf16", "f16" and "f64" the device has."""
        return backend_of(self).properties().features | HALVES  # They are computed in f32.

    @property
    def capability(self) -> tuple[int, int] | None:
        """CUDA's compute capability as (major, minor), and None for other devices."""
        return backend_of(self).properties().capability

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""
        backend_of(self).synchronize()


class CPU(Device):
    """The host's processor."""

    _driver = "typedgrad.backends.cpu"


class OpenCL(Device):
    """An OpenCL device, by its place in `tg.devices()`."""

    _driver = "typedgrad.backends.opencl"


class CUDA(Device):
    """An NVIDIA GPU, by its CUDA index."""

    _driver = "typedgrad.backends.cuda"


_KINDS: dict[str, type[Device]] = {"cpu": CPU, "opencl": OpenCL, "cuda": CUDA}


def device(name: str | Device) -> Device:
    """The device that a name such as "cpu", "opencl:0" or "cuda:1" stands for."""
    if isinstance(name, Device):
        return name
    kind, colon, index = str(name).strip().lower().partition(":")
    if kind not in _KINDS or (colon and not index.isdecimal()):
        raise DeviceError(f'{name!r} is not a device; write "cpu", "opencl:0" or "cuda:0"')
    return _KINDS[kind](int(index or 0))


def survey() -> dict[str, list[Device] | DeviceError]:
    """For each kind of device, those present, or the error that says why there are none."""
    found: dict[str, list[Device] | DeviceError] = {}
    for name, kind in _KINDS.items():
        try:
            count = importlib.import_module(kind._driver).count_devices()
            found[name] = [kind(index) for index in range(count)]
        except DeviceError as error:
            found[name] = error
    return found


def devices() -> list[Device]:
    """Every device that can be used, the CPU first."""
    return [one for found in survey().values() if isinstance(found, list) for one in found]


_opening = threading.RLock()


def backend_of(device: Device) -> Backend:
    """The backend that this thread's kernels on `device` go to."""
    if not (observed and context.observers):
        return device._backend or own_backend(device)
    outermost, *others = context.observers
    stand_in: Backend | None = outermost.backend(device)
    if stand_in is not None and not others:
        return stand_in
    backend, known = stand_in or own_backend(device), context.observers[-1].announcing
    if backend not in known:
        from typedgrad.backends.announcing import announcing  # Late, to avoid a circular import.

        known[backend] = announcing(backend)
    return cast("Backend", known[backend])


def own_backend(device: Device) -> Backend:
    """The device's real backend, opened on first use."""
    while device._backend is None:
        with _opening:
            if device._backend is None:
                device._backend = importlib.import_module(device._driver).open_backend(device)
    return device._backend
