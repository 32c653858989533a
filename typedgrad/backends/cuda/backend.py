"""The shared kernels, with cuBLAS for matrix products and DLPack for other libraries."""

import math

import cupy

from typedgrad.backends.array import Array, Storage, layout_of
from typedgrad.backends.contract import Backend
from typedgrad.backends.cuda.driver import CudaDriver
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.backends.gpu.backend import GpuBackend
from typedgrad.context import live_step
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DeviceError

_BLAS_LIMIT = 1 << 31  # cuBLAS takes its sizes as i32, and CuPy does not check them.


class CudaBackend(GpuBackend):
    driver: CudaDriver

    def __init__(self, device: Device) -> None:
        super().__init__(CudaDriver(device))

    def matmul(self, a: Array, b: Array) -> Array:
        *batch, rows, depth = a.shape
        sizes = (math.prod(batch), rows, depth, b.shape[-1])
        if not (DTYPES[a.dtype].is_float and min(sizes) > 0 and max(sizes) < _BLAS_LIMIT):
            return super().matmul(a, b)
        if not batch and rows == b.shape[-1] == 1:
            # CuPy would take this past cuBLAS, and round each product of halves to a half.
            y = self.matmul(a.broadcast_to((1, 1, depth)), b.broadcast_to((1, depth, 1)))
            return self.reshape(y, (1, 1))
        # CuPy would copy other layouts too, with kernels that need the CUDA Toolkit's headers.
        laid_out = self.contiguous if batch else self.dense
        return self._gemm(laid_out(a), laid_out(b))

    @live_step
    def _gemm(self, a: Array, b: Array) -> Array:
        y = self.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        left, right, out = map(self._as_cupy, (a, b, y))
        with self.driver.selected("could not multiply matrices"):
            try:
                cupy.matmul(left, right, out=out)
            except RuntimeError:  # cuBLAS takes its own memory, which the pool may be holding.
                self.driver.free_pool()
                cupy.matmul(left, right, out=out)
        return y

    linear = Backend.linear

    def to_dlpack(self, x: Array) -> cupy.ndarray:
        self.synchronize()  # The consumer may use any stream.
        return self._as_cupy(x)

    def from_dlpack(self, data: object) -> Array:
        """An array on the memory of a DLPack object on this device, or a copy if that has gaps."""
        self.driver.guard.check()
        with self.driver.selected("could not take the array"):
            theirs = cupy.from_dlpack(data)
        dtype = dtype_name(theirs.dtype)
        if not theirs.size:
            return self.empty(theirs.shape, dtype)
        if theirs.device.id != self.device.index:
            raise DeviceError(f"the array is on CUDA({theirs.device.id}), not on {self.device!r}")
        strides = tuple(stride // DTYPES[dtype].itemsize for stride in theirs.strides)
        layout = layout_of(self.device, dtype, theirs.shape, strides)
        return self.dense(Array(Storage(theirs.data), layout))

    def _as_cupy(self, x: Array) -> cupy.ndarray:
        width = DTYPES[x.dtype].itemsize
        start, strides = x.storage.buffer + x.offset * width, [step * width for step in x.strides]
        return cupy.ndarray(x.shape, NUMPY_TYPES[x.dtype], start, tuple(strides))
