"""Loads PyOpenCL and finds the devices."""

from __future__ import annotations

import contextlib
import functools
import os
import sysconfig
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from typedgrad.backends import cache
from typedgrad.backends.gpu.driver import ForkGuard
from typedgrad.rules.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

GUARD = ForkGuard("OpenCL")
_FOR_THE_PROCESSOR = (
    "run pip install 'typedgrad[pocl]'"
    if sysconfig.get_platform() == "linux-x86_64"  # PoCL has no other wheel.
    else "install PoCL (on Debian, pocl-opencl-icd) or Intel's CPU runtime for OpenCL"
)
_loading = threading.Lock()


def find_devices() -> list[cl.Device]:
    """Every usable device, GPUs first."""
    GUARD.check()
    with _loading:
        return _load()


@functools.cache
def _load() -> list[cl.Device]:
    # Both read their setting once, as they load, and both fail where the home folder is read-only.
    with _defaults(PYOPENCL_NO_CACHE="1", POCL_CACHE_DIR=str(cache.folder() / "pocl")):
        try:
            import pyopencl as cl
        except ImportError as error:
            raise DeviceError(
                f"OpenCL needs PyOpenCL ({error}); run pip install 'typedgrad[opencl]'. For a "
                f"driver that uses the processor, {_FOR_THE_PROCESSOR}"
            ) from error
        GUARD.started = True
        found: list[cl.Device] = []
        with contextlib.suppress(cl.Error):  # Having none is an error in OpenCL.
            for platform in cl.get_platforms():
                with contextlib.suppress(cl.Error):
                    found += platform.get_devices()
    usable = [one for one in found if one.available and one.compiler_available]
    if not usable:
        raise DeviceError(
            "no OpenCL driver with a device was found; install your GPU maker's driver. For one "
            f"that uses the processor, {_FOR_THE_PROCESSOR}"
        )
    return sorted(usable, key=lambda one: not one.type & cl.device_type.GPU)


@contextlib.contextmanager
def _defaults(**settings: str) -> Iterator[None]:
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
