"""The backend of a dry run. It has no storage and no kernels, and gives each result its layout."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout, Storage, layout_of
from typedgrad.backends.contract import Backend, ElementwiseKernel, Properties, Reduction
from typedgrad.backends.devices import CPU, CUDA, Device
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.backends.fused import Fused
from typedgrad.backends.program import Plan
from typedgrad.backends.windows import Window
from typedgrad.rules.spec import INTEGER

_Shape = tuple[int, ...]


class NoValuesError(RuntimeError):
    """A real kernel was given a Variable from a dry run."""


class DryStorage(Storage):
    """Has no buffer. It refers to the host values that it was made from, until it is written."""

    __slots__ = ("source",)

    def __init__(self, source: NDArray[Any] | None = None) -> None:
        self.source = source
        self.version = 0
        self.bounds = None

    def __reduce__(self) -> tuple[Any, ...]:
        return DryStorage, (self.source,)

    def __getattr__(self, name: str) -> NoReturn:
        # Each real backend asks for `buffer`, or for an attribute of its own kind of storage.
        if name.startswith("__"):
            raise AttributeError(name)
        raise NoValuesError(
            "this Variable was made in a dry run and has no values; make it outside tg.dry_run()"
        )


class DryBackend(Backend):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.flops = 0  # Two for each multiply-add of a matrix product or a convolution.
        self.placeholders_read = 0
        self.sizes_guessed = 0

    def properties(self) -> Properties:
        if self.device._backend is not None:
            return self.device._backend.properties()
        capability = (9, 0) if isinstance(self.device, CUDA) else None
        name = f"{self.device.label} in a dry run"
        return Properties(name, 2**40, frozenset({"f16", "f64"}), capability)

    def allocate(self, layout: Layout) -> Array:
        return Array(DryStorage(), layout)

    def upload(self, values: NDArray[Any]) -> Array:
        layout = layout_of(self.device, dtype_name(values.dtype), values.shape)
        return Array(DryStorage(values), layout)

    def download(self, x: Array) -> NDArray[Any]:
        """Values that came from the host, as they are. What a kernel would compute is all ones,
        which can be divided by, and be a length or an index; or the nearest that it may be."""
        known = _known_values(x)
        if known is not None:
            return known
        self.placeholders_read += 1
        low, high = x.storage.bounds or (1, 1)
        return np.broadcast_to(np.array(max(low, min(1, high)), NUMPY_TYPES[x.dtype]), x.shape)

    def to_dlpack(self, x: Array) -> Any:
        return self.download(x).copy()

    def from_dlpack(self, data: Any) -> Array:
        if isinstance(self.device, CPU):
            return self.upload(np.from_dlpack(data))
        dtype = np.dtype(str(data.dtype).rpartition(".")[2])  # As in "torch.float32".
        return self.empty(tuple(data.shape), dtype_name(dtype))

    def mark_written(self, storage: Storage) -> None:
        if isinstance(storage, DryStorage):
            storage.source = None
            storage.mark_written()

    def elementwise_kernel(self, plan: Plan) -> ElementwiseKernel:
        return lambda operands, results: None

    def reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        # Scripts take their number of classes from `labels.max()`, so that is worth knowing.
        known = _known_values(x) if kind != "sum" and x.dtype in INTEGER.dtypes else None
        if known is not None:
            return self.upload(np.asarray(getattr(known, kind)(axes, keepdims=True)))
        return self.empty(_reduced(x.shape, axes), x.dtype)

    def arg_reduce(self, kind: Literal["max", "min"], x: Array, axis: int) -> Array:
        return self.empty(_reduced(x.shape, (axis,)), "i64")

    def scan(self, x: Array, axis: int) -> Array:
        return self._like(x)

    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        return self.empty(x.shape, "i64")

    def matmul(self, a: Array, b: Array) -> Array:
        self.flops += 2 * a.size * b.shape[-1]
        return self.empty((*a.shape[:-1], b.shape[-1]), a.dtype)

    def gather(self, x: Array, index: Array, axis: int) -> Array:
        return self.empty(index.shape, x.dtype)

    def scatter_add(self, target: Array, index: Array, values: Array, axis: int) -> None:
        pass

    def scatter(self, how: str, target: Array, index: Array, values: Array, axis: int) -> None:
        pass

    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        return self.empty((count,), dtype)

    def synchronize(self) -> None:
        pass

    def flatnonzero(self, mask: Array) -> Array:
        """A size that depends on data takes its upper bound."""
        self.sizes_guessed += 1
        return self.empty((mask.size,), "i64")

    # Composing these would give the same layouts, only more slowly.

    def conv2d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        self.flops += 2 * x.shape[0] * math.prod(window.output) * weight.size
        return self.empty((x.shape[0], weight.shape[0], *window.output), x.dtype)

    def conv2d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        self.flops += 2 * gy.shape[0] * math.prod(window.output) * weight.size
        return self.empty((gy.shape[0], weight.shape[1] * window.groups, *window.input), gy.dtype)

    def conv2d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        shape = (gy.shape[1], x.shape[1] // window.groups, *window.kernel)
        self.flops += 2 * gy.size * math.prod(shape[1:])
        return self.empty(shape, gy.dtype)

    def max_pool2d(self, x: Array, window: Window) -> Fused:
        return self._fused([(*x.shape[:2], *window.output)], x)

    def avg_pool2d(self, x: Array, window: Window) -> Fused:
        return self.max_pool2d(x, window)

    def batch_norm(self, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Fused:
        return self._fused([x.shape, x.shape[1:2], x.shape[1:2]], x, weight, bias)

    def layer_norm(self, x: Array, weight: Array | None, bias: Array | None, eps: float) -> Fused:
        return self._fused([x.shape], x, weight, bias)

    def lstm(
        self, x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, bias: Array | None
    ) -> Fused:
        y = self._recur(x, w_ih, w_hh)
        return self._fused([y, h.shape, c.shape], x, h, c, w_ih, w_hh, bias)

    def gru(
        self, x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None
    ) -> Fused:
        return self._fused([self._recur(x, w_ih, w_hh), h.shape], x, h, w_ih, w_hh, b_ih, b_hh)

    def _recur(self, x: Array, w_ih: Array, w_hh: Array) -> _Shape:
        self.flops += 2 * x.shape[0] * x.shape[1] * (w_ih.size + w_hh.size)
        return (*x.shape[:2], w_hh.shape[1])

    def _like(self, x: Array) -> Array:
        return self.empty(x.shape, x.dtype)

    def _fused(self, shapes: Sequence[_Shape], x: Array, *others: Array | None) -> Fused:
        def backward(gradients: object, needed: Sequence[bool]) -> list[Array | None]:
            pairs = zip((x, *others), needed, strict=True)
            return [self._like(one) if one is not None and need else None for one, need in pairs]

        return Fused(tuple(self.empty(shape, x.dtype) for shape in shapes), backward)


def _reduced(shape: _Shape, axes: Sequence[int]) -> _Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _known_values(x: Array) -> NDArray[Any] | None:
    storage = x.storage
    if not isinstance(storage, DryStorage) or storage.source is None or not x.size:
        return None
    flat = storage.source = storage.source.ravel()
    strides = [stride * flat.itemsize for stride in x.strides]
    return np.lib.stride_tricks.as_strided(flat[x.offset :], x.shape, strides, writeable=False)
