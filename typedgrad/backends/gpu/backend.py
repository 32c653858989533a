"""The backend contract, met by the shared kernels on any driver."""

import functools
import gc
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout, Storage, layout_in_order
from typedgrad.backends.contract import (
    Backend,
    ElementwiseKernel,
    Properties,
    Reduction,
    Repeated,
    Replacement,
)
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.backends.fused import Fused
from typedgrad.backends.gpu import (
    convolutions,
    elementwise,
    indexing,
    norms,
    pools,
    products,
    reductions,
)
from typedgrad.backends.gpu.driver import Driver, ceil_divide
from typedgrad.backends.program import Plan
from typedgrad.backends.windows import Window
from typedgrad.context import context, will_replay
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DeviceError

_TABLES_KEPT, _LARGEST_TABLE = 512, 1 << 18


class DeviceMemoryError(DeviceError, MemoryError):
    """A device has no room for an array."""


class GpuBackend(Backend):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.device)
        self.driver = driver
        self._tables: dict[object, Array] = {}

    def properties(self) -> Properties:
        return self.driver.properties

    def synchronize(self) -> None:
        self.driver.guard.check()
        self.driver.synchronize()

    def allocate(self, layout: Layout) -> Array:
        driver = self.driver
        if driver.guard.forked or layout.dtype == "f64":
            driver.guard.check()
            driver.require(layout.dtype)
        buffer = driver.allocate(layout.nbytes or 1)  # OpenCL has no empty buffers.
        if buffer is None:
            self._tables.clear()
            gc.collect()
            driver.free_pool()
            buffer = driver.allocate(layout.nbytes or 1)
        if buffer is None:
            raise self._out_of_memory(layout)
        return Array(Storage(buffer), layout)

    def _out_of_memory(self, layout: Layout) -> DeviceMemoryError:
        memory, largest = self.properties().memory, self.driver.largest_buffer
        limit, advice = (
            f"has {memory / 2**20:,.0f} MiB in all",
            "drop Variables that are not needed",
        )
        if largest < layout.nbytes <= memory:
            limit, advice = f"allows {largest / 2**20:,.0f} MiB in one array", "split the array"
        return DeviceMemoryError(
            f"{self.device!r} is out of memory: it {limit}, and has no room for "
            f"{layout.nbytes / 2**20:,.0f} MiB ({layout.dtype} of shape {layout.shape}); use a "
            f"smaller batch, or {advice}"
        )

    def upload(self, values: NDArray[Any]) -> Array:
        x = self.empty(values.shape, dtype_name(values.dtype))
        if x.size:
            self.driver.write(x.storage.buffer, np.ascontiguousarray(values).reshape(-1))
            for observer in context.observers:
                observer.transferred("upload", x.layout)
        return x

    def table(self, values: NDArray[Any]) -> Array:
        if will_replay() or values.nbytes > _LARGEST_TABLE:  # A jitted function keeps its own copy.
            return self.upload(values)
        key = (values.dtype, values.shape, values.tobytes())
        kept = self._tables.get(key)
        if kept is None:
            if len(self._tables) >= _TABLES_KEPT:
                self._tables.clear()
            kept = self._tables[key] = self.upload(values)
        return kept

    def download(self, x: Array) -> NDArray[Any]:
        self.driver.guard.check()
        values = np.empty(x.size, NUMPY_TYPES[x.dtype])
        if x.size:
            x = self.contiguous(x)
            self.driver.read(x.storage.buffer, x.offset * values.itemsize, values)
            for observer in context.observers:
                observer.transferred("download", x.layout)
        return values.reshape(x.shape)

    def layout(self, shape: tuple[int, ...], dtype: str, order: tuple[int, ...]) -> Layout:
        """The dense layout whose axes lie in memory in this order."""
        return _ordered(self.device, dtype, shape, order)

    def in_order(self, x: Array, order: tuple[int, ...]) -> Array:
        """`x`, or a copy of it, with its axes in memory in this order."""
        if _has_order(x.layout, order):
            return x
        return self.write(self.allocate(self.layout(x.shape, x.dtype, order)), x)

    def empty(self, shape: tuple[int, ...], dtype: str, order: Sequence[int] = ()) -> Array:
        return self.allocate(_ordered(self.device, dtype, shape, tuple(order)))

    def dense(self, x: Array) -> Array:
        return x if x.layout.dense else self.copy(x)

    def elementwise_kernel(self, plan: Plan) -> ElementwiseKernel:
        return elementwise.prepare(self.driver, plan)

    def reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        return reductions.reduce(self, kind, x, axes, x.dtype)

    def arg_reduce(self, kind: Literal["max", "min"], x: Array, axis: int) -> Array:
        return reductions.arg_reduce(self, kind, x, axis)

    def scan(self, x: Array, axis: int) -> Array:
        return reductions.scan(self, x, axis)

    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        return reductions.sort_rows(self, x.swapaxes(axis, -1), descending)[1].swapaxes(axis, -1)

    def gather(self, x: Array, index: Array, axis: int) -> Array:
        return indexing.gather(self, x, index, axis)

    def scatter_add(self, target: Array, index: Array, values: Array, axis: int) -> None:
        indexing.scatter(self, "add", target, index, values, axis)

    def scatter(
        self, how: Replacement, target: Array, index: Array, values: Array, axis: int
    ) -> None:
        indexing.scatter(self, how, target, index, values, axis)

    def masked_select(self, x: Array, mask: Array) -> Array:
        return indexing.compact(self, x, mask)

    def flatnonzero(self, mask: Array) -> Array:
        return indexing.compact(self, None, mask)

    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        per_block = 16 // DTYPES[dtype].itemsize
        blocks = ceil_divide(count, per_block)
        y = self.empty((blocks * per_block,), dtype)
        kernel = self.driver.kernel("random.random_blocks", {"X": dtype})
        kernel.bind_items(blocks, 32, blocks=blocks)(y, scalars=(key, draw))
        return y.narrow(0, 0, count)

    def repeated_random(self, y: Array) -> Repeated | None:
        blocks = ceil_divide(y.layout.nbytes, 16)
        kernel = self.driver.kernel("random.random_at", {"X": y.dtype})
        launch = kernel.bind_items(blocks, 32, blocks=blocks, count=y.size)
        place, put = self.held_scalars(2, "i64")
        return Repeated(
            lambda *words: put(*[word - (word >> 63 << 64) for word in words]),  # As signed.
            functools.partial(launch, y, place[0]),
        )

    def arange(self, count: int) -> Array:
        y = self.empty((count,), "i64")
        self.driver.kernel("random.arange", {"X": "i64"}).bind_items(count, count=count)(y)
        return y

    def matmul(self, a: Array, b: Array) -> Array:
        return products.matmul(self, a, b)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return products.matmul(self, x, weight.swapaxes(0, 1), bias)

    def conv2d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        return convolutions.forward(self, x, weight, bias, window)

    def conv2d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        return convolutions.data_grad(self, gy, weight, window)

    def conv2d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        return convolutions.filter_grad(self, gy, x, window)

    def max_pool2d(self, x: Array, window: Window) -> Fused | None:
        return pools.pool(self, x, window, maximum=True)

    def avg_pool2d(self, x: Array, window: Window) -> Fused | None:
        return pools.pool(self, x, window, maximum=False)

    def batch_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        return norms.batch_norm(self, x, weight, bias, eps) if x.size else None

    def layer_norm(
        self, x: Array, weight: Array | None, bias: Array | None, eps: float
    ) -> Fused | None:
        return norms.layer_norm(self, x, weight, bias, eps) if x.size else None

    def softmax(self, x: Array, log: bool) -> Fused | None:
        return norms.softmax(self, x, log) if x.size and x.shape else None

    def cross_entropy(self, logits: Array, labels: Array, ignore_index: int) -> Fused | None:
        return norms.cross_entropy(self, logits, labels, ignore_index) if logits.size else None


@functools.lru_cache(maxsize=8192)
def _ordered(device: Device, dtype: str, shape: tuple[int, ...], order: tuple[int, ...]) -> Layout:
    return layout_in_order(device, dtype, shape, tuple(order or range(len(shape))))


_has_order = functools.lru_cache(maxsize=4096)(Layout.has_order)
