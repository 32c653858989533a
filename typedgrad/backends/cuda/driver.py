"""One NVIDIA GPU, with CuPy's memory pool, compiler and cache of kernels."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.contract import Properties
from typedgrad.backends.cuda import GUARD, INSTALL
from typedgrad.backends.devices import Device
from typedgrad.backends.gpu.driver import Driver, Enqueue, Traits
from typedgrad.backends.gpu.source import Source, read
from typedgrad.rules.errors import DeviceError

_LANES = 256


class CudaDriver(Driver):
    """All work goes to the device's default stream, whichever stream the caller has chosen."""

    def __init__(self, device: Device) -> None:
        self.device = device
        with self.selected("could not be opened"):
            facts = cupy.cuda.runtime.getDeviceProperties(device.index)
        name, capability = facts["name"].decode(), (facts["major"], facts["minor"])
        features = frozenset({"f16", "f64"})
        properties = Properties(name, facts["totalGlobalMem"], features, capability)
        traits = Traits(_LANES, facts["multiProcessorCount"])
        super().__init__(device, properties, traits, read(__package__, "prelude.cu"), GUARD)

    @contextlib.contextmanager
    def selected(self, failure: str = "failed") -> Iterator[None]:
        """CuPy's device and stream belong to the thread, so they are set around every call."""
        try:
            with cupy.cuda.Device(self.device.index), cupy.cuda.Stream.null:
                yield
        except (ImportError, RuntimeError, cupy.cuda.compiler.CompileException) as error:
            # CuPy loads NVRTC and cuBLAS on first use, and may have been installed without them.
            missing = isinstance(error, ImportError) or "NotFound" in type(error).__name__
            advice = f"; for CUDA's libraries, {INSTALL}" if missing else ""
            raise DeviceError(f"{self.device!r} {failure}: {str(error).strip()}{advice}") from error

    def allocate(self, nbytes: int) -> Any | None:
        if nbytes > self.properties.memory:
            return None
        with self.selected(), contextlib.suppress(MemoryError):
            return cupy.cuda.alloc(nbytes)
        return None

    def free_pool(self) -> None:
        with self.selected():
            cupy.get_default_memory_pool().free_all_blocks()

    def write(self, buffer: Any, values: NDArray[Any]) -> None:
        with self.selected():
            buffer.copy_from_host(values.ctypes.data, values.nbytes)

    def read(self, buffer: Any, start: int, values: NDArray[Any]) -> None:
        with self.selected():
            (buffer + start).copy_to_host(values.ctypes.data, values.nbytes)

    def synchronize(self) -> None:
        with self.selected():
            cupy.cuda.Stream.null.synchronize()

    def build(self, source: Source) -> Enqueue:
        with self.selected(f"could not build the kernel {source.name}"):
            kernel = cupy.RawKernel(source.text, source.name)
            kernel.compile()  # CuPy would otherwise wait for the first launch.
        failure = f"could not run {source.name}"

        def enqueue(groups: int, buffers: Sequence[Any], arguments: bytes) -> None:
            # CuPy passes a NumPy array of one element by value.
            struct = np.frombuffer(arguments, f"V{len(arguments)}")
            with self.selected(failure):
                kernel((groups,), (_LANES,), (*buffers, struct))

        return enqueue
