"""The backend of a dry run. It has no storage, and the rules answer for its primitives.

Products, convolutions and fused kernels never get here: their ops have rules of their own.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout, NoValues, Storage, layout_of
from typedgrad.backends.contract import Backend, ElementwiseKernel, Properties, Reduction
from typedgrad.backends.devices import CPU, CUDA
from typedgrad.backends.dlpack import export_host, import_host
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.backends.program import Plan
from typedgrad.context import context
from typedgrad.rules import indexing, reductions
from typedgrad.rules.spec import INTEGER, Spec


class NoValuesError(RuntimeError):
    """A real kernel was given a Variable from a dry run."""


class DryStorage(NoValues):
    """It refers to the host values that it was made from, until it is written."""

    __slots__ = ("source",)
    in_words = "without values, from a dry run"

    def __init__(self, source: NDArray[Any] | None = None) -> None:
        super().__init__()
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return DryStorage, (self.source,)

    def error(self) -> Exception:
        return NoValuesError(
            "this Variable was made in a dry run and has no values; make it outside tg.dry_run()"
        )


def placeholder(layout: Layout) -> Array:
    return Array(DryStorage(), layout)


class DryBackend(Backend):
    allocate = staticmethod(placeholder)

    def properties(self) -> Properties:
        if self.device._backend is not None:
            return self.device._backend.properties()
        capability = (9, 0) if isinstance(self.device, CUDA) else None
        name = f"{self.device.label} in a dry run"
        return Properties(name, 2**40, frozenset({"f16", "f64"}), capability)

    def upload(self, values: NDArray[Any]) -> Array:
        layout = layout_of(self.device, dtype_name(values.dtype), values.shape)
        return Array(DryStorage(values), layout)

    def download(self, x: Array) -> NDArray[Any]:
        """Values that came from the host, as they are. What a kernel would compute is all ones,
        which can be divided by, and be a length or an index; or the nearest that it may be."""
        known = _known_values(x)
        if known is not None:
            return known
        context.placeholders_read += 1
        low, high = x.storage.bounds or (1, 1)
        return np.broadcast_to(np.array(max(low, min(1, high)), NUMPY_TYPES[x.dtype]), x.shape)

    def to_dlpack(self, x: Array) -> Any:
        return export_host(self.download(x).copy())

    def from_dlpack(self, data: Any) -> Array:
        if isinstance(self.device, CPU):
            return self.upload(import_host(data))
        name = str(data.dtype).rpartition(".")[2]  # As in "torch.float32".
        dtype = "bf16" if name == "bfloat16" else dtype_name(np.dtype(name))
        return self.empty(tuple(data.shape), dtype)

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
        return placeholder(_answer(reductions.reduced, x.layout, axes, True))

    def arg_reduce(self, kind: Reduction, x: Array, axis: int) -> Array:
        return placeholder(_answer(reductions.extreme_position, x.layout, axis, True))

    def scan(self, x: Array, axis: int) -> Array:
        return placeholder(_answer(reductions.cumsum, x.layout, axis))

    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        return placeholder(_answer(reductions.argsort, x.layout, axis))

    def gather(self, x: Array, index: Array, axis: int) -> Array:
        return placeholder(_answer(indexing.take_along_axis, x.layout, index.layout.spec, axis))

    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        return self.empty((count,), dtype)

    def synchronize(self, *arguments: Any, **options: Any) -> None:
        pass

    scatter = scatter_add = synchronize

    def flatnonzero(self, mask: Array) -> Array:
        """A size that depends on data takes its upper bound."""
        context.sizes_guessed += 1
        return self.empty((mask.size,), "i64")

    def matmul(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("a dry run gets this result from the rule of an Op")


@functools.lru_cache(maxsize=4096)
def _answer(rule: Callable[..., Spec], x: Layout, *others: object) -> Layout:
    y = rule(x.spec, *others)
    return layout_of(x.device, y.dtype, y.shape)


def _known_values(x: Array) -> NDArray[Any] | None:
    storage = x.storage
    if not isinstance(storage, DryStorage) or storage.source is None or not x.size:
        return None
    flat = storage.source = storage.source.ravel()
    strides = [stride * flat.itemsize for stride in x.strides]
    return np.lib.stride_tricks.as_strided(flat[x.offset :], x.shape, strides, writeable=False)
