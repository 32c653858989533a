"""The shared kernels, with cuBLAS for matrix products and DLPack for other libraries."""

import functools
import gc
import math
from typing import Any

import cupy
import numpy as np

from typedgrad.backends.array import Array, Storage, layout_of
from typedgrad.backends.contract import Backend
from typedgrad.backends.cuda.driver import CudaDriver
from typedgrad.backends.devices import Device
from typedgrad.backends.dlpack import bfloat16_as_bits, bits_as_bfloat16, is_read_only
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.backends.gpu.backend import DeviceMemoryError, GpuBackend
from typedgrad.context import live_step
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DeviceError

_BLAS_LIMIT = 1 << 31  # cuBLAS takes its sizes as i32, and CuPy does not check them.
# CuPy would multiply a batch of anything else through f32 copies.
_BATCHED_DTYPES = ("f32", "f64")
_UNBATCHED_DTYPES = ("f16", *_BATCHED_DTYPES)


class CudaBackend(GpuBackend):
    driver: CudaDriver

    def __init__(self, device: Device) -> None:
        super().__init__(CudaDriver(device))

    def matmul(self, a: Array, b: Array) -> Array:
        *batch, rows, depth = a.shape
        sizes = (math.prod(batch), rows, depth, b.shape[-1])
        is_dot = not batch and rows == b.shape[-1] == 1
        dtypes = _BATCHED_DTYPES if batch or is_dot else _UNBATCHED_DTYPES
        if not (a.dtype in dtypes and min(sizes) > 0 and max(sizes) < _BLAS_LIMIT):
            return super().matmul(a, b)
        if is_dot:
            # CuPy would take this past cuBLAS, to kernels of its own.
            y = self.matmul(a.broadcast_to((1, 1, depth)), b.broadcast_to((1, depth, 1)))
            return self.reshape(y, (1, 1))
        # CuPy would copy other layouts too, with kernels that need the CUDA Toolkit's headers.
        laid_out = self.contiguous if batch else self.dense
        return self._gemm(laid_out(a), laid_out(b))

    @live_step
    def _gemm(self, a: Array, b: Array) -> Array:
        y = self.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        left, right, out = map(self._as_cupy, (a, b, y))
        multiply = functools.partial(cupy.matmul, left, right, out=out)
        try:
            self.driver.on_stream("could not multiply matrices", multiply)
            return y
        except (DeviceError, MemoryError):  # cuBLAS needs memory too, which the pool may hold.
            gc.collect()
            self.driver.free_pool()
        try:
            self.driver.on_stream("could not multiply matrices", multiply)
        except (DeviceError, MemoryError) as error:
            if not isinstance(error, MemoryError) and "ALLOC_FAILED" not in str(error):
                raise
            raise DeviceMemoryError(
                f"{self.device!r} is out of memory: it has no room to multiply {a.shape} by "
                f"{b.shape}; use a smaller batch, or drop Variables that are not needed"
            ) from error
        return y

    linear = Backend.linear

    def to_dlpack(self, x: Array) -> Any:
        self.synchronize()  # The consumer may use any stream.
        return bits_as_bfloat16(self._as_cupy(x)) if x.dtype == "bf16" else self._as_cupy(x)

    def from_dlpack(self, data: object) -> Array:
        """An array on the memory of a DLPack object, or a copy if that is read-only or has gaps."""
        self.driver.guard.check()
        failure = "could not take the array"
        source = bfloat16_as_bits(data)
        capsule = self.driver.on_stream(failure, _export, source, self.driver.stream.ptr)
        must_copy = is_read_only(capsule)  # CuPy ignores that.
        theirs = self.driver.on_stream(failure, cupy.from_dlpack, capsule)
        dtype = "bf16" if source.was_relabelled else dtype_name(theirs.dtype)
        if not theirs.size:
            return self.empty(theirs.shape, dtype)
        if theirs.device.id != self.device.index:
            raise DeviceError(f"the array is on CUDA({theirs.device.id}), not on {self.device!r}")
        strides = tuple(stride // DTYPES[dtype].itemsize for stride in theirs.strides)
        layout = layout_of(self.device, dtype, theirs.shape, strides)
        x = Array(Storage(theirs.data), layout)
        if layout.dense and not must_copy:
            return x
        copy = self.copy(x)
        self.synchronize()  # The owner may reuse its memory once we let go of it.
        return copy

    def _as_cupy(self, x: Array) -> cupy.ndarray:
        width = DTYPES[x.dtype].itemsize
        start, strides = x.storage.buffer + x.offset * width, [step * width for step in x.strides]
        dtype = np.uint16 if x.dtype == "bf16" else NUMPY_TYPES[x.dtype]
        return cupy.ndarray(x.shape, dtype, start, tuple(strides))


def _export(data: Any, stream: int) -> object:
    """A DLPack capsule, whose values are ready for work on `stream`."""
    try:
        return data.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # The library is older than DLPack's versions.
        return data.__dlpack__(stream=stream)
