"""The shared kernels, with cuBLAS for matrix products and DLPack for other libraries."""

import cupy

from typedgrad.backends import tape
from typedgrad.backends.array import Array, Storage, layout_of
from typedgrad.backends.contract import Backend
from typedgrad.backends.cuda.driver import CudaDriver
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import ITEM_SIZES, NUMPY_TYPES, dtype_name
from typedgrad.backends.gpu.backend import GpuBackend
from typedgrad.rules.errors import DeviceError


class CudaBackend(GpuBackend):
    driver: CudaDriver

    def __init__(self, device: Device) -> None:
        super().__init__(CudaDriver(device))

    def matmul(self, a: Array, b: Array) -> Array:
        if not (a.dtype.startswith("f") and a.size and b.size):
            return super().matmul(a, b)
        return self._gemm(a, b)

    @tape.step
    def _gemm(self, a: Array, b: Array) -> Array:
        y = self.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        left, right, out = (self._as_cupy(self.dense(x)) for x in (a, b, y))
        with self.driver.selected("could not multiply matrices"):
            try:
                cupy.matmul(left, right, out=out)
            except MemoryError as error:  # CuPy has freed its pool and tried again.
                raise self.out_of_memory(y.layout) from error
        return y

    linear = Backend.linear

    def to_dlpack(self, x: Array) -> cupy.ndarray:
        """An object with `__dlpack__`, on the memory of `x` unless that runs backwards."""
        self.synchronize()  # The consumer may use any stream.
        if any(stride < 0 for stride in x.strides):  # PyTorch cannot take those.
            return self.to_dlpack(self.copy(x))
        return self._as_cupy(x)

    def from_dlpack(self, data: object) -> Array:
        """An array on the memory of a DLPack object on this device, or a copy if that has gaps."""
        self.driver.guard.check()
        with self.driver.selected():
            theirs = cupy.from_dlpack(data)
        dtype = dtype_name(theirs.dtype)
        if not theirs.size:
            return self.empty(theirs.shape, dtype)
        if theirs.device.id != self.device.index:
            raise DeviceError(f"the array is on CUDA({theirs.device.id}), not on {self.device!r}")
        strides = tuple(stride // ITEM_SIZES[dtype] for stride in theirs.strides)
        layout = layout_of(self.device, dtype, theirs.shape, strides)
        return self.dense(Array(Storage(theirs.data), layout))

    def _as_cupy(self, x: Array) -> cupy.ndarray:
        width = ITEM_SIZES[x.dtype]
        start, strides = x.storage.buffer + x.offset * width, [step * width for step in x.strides]
        return cupy.ndarray(x.shape, NUMPY_TYPES[x.dtype], start, tuple(strides))
