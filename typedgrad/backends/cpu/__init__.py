"""The CPU: host storage, with NumPy kernels as the reference and C kernels for speed."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from typedgrad.rules.errors import DeviceError

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend
    from typedgrad.backends.devices import Device


def count_devices() -> int:
    return 1


def open_backend(device: Device) -> Backend:
    """The C kernels, unless $TYPEDGRAD_CPU_KERNELS is "numpy" or they cannot be compiled."""
    from typedgrad.backends.cpu.reference import ReferenceBackend

    kernels = os.environ.get("TYPEDGRAD_CPU_KERNELS") or "c"
    if kernels == "numpy":
        return ReferenceBackend(device)
    if kernels != "c":
        raise DeviceError(f'TYPEDGRAD_CPU_KERNELS must be "c" or "numpy", not {kernels!r}')

    from typedgrad.backends.cpu.compiler import CompileError
    from typedgrad.backends.cpu.library import open_library
    from typedgrad.backends.cpu.tuned import TunedBackend

    try:
        with _explaining_a_long_wait():
            return TunedBackend(device, open_library())
    except CompileError as error:
        warnings.warn(
            f"typedgrad has no working C compiler ({error}), so it uses its slower NumPy kernels. "
            "For the fast ones, install gcc or clang, or run `pip install 'typedgrad[compiler]'`; "
            "$CC chooses among them. TYPEDGRAD_CPU_KERNELS=numpy turns this warning off.",
            RuntimeWarning,
            stacklevel=1,
        )
        return ReferenceBackend(device)


@contextlib.contextmanager
def _explaining_a_long_wait() -> Iterator[None]:
    """On Windows, the compiler from pip first builds its own C runtime."""
    note = "typedgrad is preparing its C compiler. That takes a few minutes, the first time only."
    timer = threading.Timer(15, print, [note], {"file": sys.stderr})
    if sys.platform == "win32":
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
