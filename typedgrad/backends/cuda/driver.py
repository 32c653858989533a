"""One NVIDIA GPU, with CuPy's memory pool, compiler and cache of kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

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
_Result = TypeVar("_Result")
_FAILURES = (ImportError, RuntimeError, cupy.cuda.compiler.CompileException)


class CudaDriver(Driver):
    """All work goes to the driver's own stream, whichever stream the caller has chosen.

    It is a blocking stream, so it keeps its order with what others put on CUDA's default one.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        facts = self._on_device(
            "could not be opened", cupy.cuda.runtime.getDeviceProperties, device.index
        )
        self.stream = self._on_device("could not be opened", cupy.cuda.Stream)
        name, capability = facts["name"].decode(), (facts["major"], facts["minor"])
        features = frozenset({"f16", "f64"})
        properties = Properties(name, facts["totalGlobalMem"], features, capability)
        traits = Traits(_LANES, facts["multiProcessorCount"])
        super().__init__(device, properties, traits, read(__package__, "prelude.cu"), GUARD)

    def on_stream(self, failure: str, work: Callable[..., _Result], *args: object) -> _Result:
        """Call a function of CuPy's that takes no stream, and so uses the thread's current one."""
        result: _Result = self._on_device(failure, self._with_own_stream, work, args)
        return result

    def _with_own_stream(self, work: Callable[..., _Result], args: Sequence[object]) -> _Result:
        theirs = cupy.cuda.get_current_stream()  # `with` would forget one that `use()` has chosen.
        try:
            self.stream.use()
            return work(*args)
        finally:
            theirs.use()

    def _on_device(self, failure: str, work: Callable[..., _Result], *args: object) -> _Result:
        """The current device belongs to the thread, so it is set around a call if it differs."""
        runtime, index = cupy.cuda.runtime, self.device.index
        try:
            theirs = runtime.getDevice()
            if theirs == index:
                return work(*args)
            try:
                runtime.setDevice(index)
                return work(*args)
            finally:
                runtime.setDevice(theirs)
        except _FAILURES as error:
            # CuPy loads NVRTC and cuBLAS on first use, and may have been installed without them.
            missing = isinstance(error, ImportError) or "NotFound" in type(error).__name__
            advice = f"; for CUDA's libraries, {INSTALL}" if missing else ""
            raise DeviceError(f"{self.device!r} {failure}: {str(error).strip()}{advice}") from error

    def allocate(self, nbytes: int) -> Any | None:
        if nbytes > self.properties.memory:
            return None
        try:  # The pool reuses a block only on the stream that it was allocated on.
            return self.on_stream("failed", cupy.cuda.alloc, nbytes)
        except MemoryError:
            return None

    def free_pool(self) -> None:
        self._on_device("failed", cupy.get_default_memory_pool().free_all_blocks)

    def write(self, buffer: Any, values: NDArray[Any]) -> None:
        self._copy(buffer.copy_from_host_async, values)

    def read(self, buffer: Any, start: int, values: NDArray[Any]) -> None:
        self._copy((buffer + start).copy_to_host_async, values)

    def _copy(self, copy: Callable[..., None], values: NDArray[Any]) -> None:
        self._on_device("failed", copy, values.ctypes.data, values.nbytes, self.stream)
        self.synchronize()  # With pinned host memory, even an upload would still be under way.

    def synchronize(self) -> None:
        self._on_device("failed", self.stream.synchronize)

    def build(self, source: Source) -> Enqueue:
        # Asking for the function compiles it. Its launch bounds make any kernel fit its lanes.
        raw = cupy.RawKernel(source.text, source.name)
        function = self._on_device(f"could not build the kernel {source.name}", lambda: raw.kernel)
        on_device, failure = self._on_device, f"could not run {source.name}"
        block, stream, struct = (source.lanes,), self.stream, np.dtype(f"V{source.struct_bytes}")

        def enqueue(groups: int, buffers: Sequence[Any], arguments: bytes) -> None:
            # CuPy passes a NumPy array of one element by value.
            given = (*buffers, np.frombuffer(arguments, struct))
            on_device(failure, function, (groups,), block, given, 0, stream)

        return enqueue
