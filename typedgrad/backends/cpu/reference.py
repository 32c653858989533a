"""Every required kernel in plain NumPy: the reference, and what serves without a C compiler."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.contract import (
    ElementwiseKernel,
    Operand,
    Properties,
    Reduction,
    Replacement,
)
from typedgrad.backends.cpu import machine, storage
from typedgrad.backends.cpu.lapack import LapackKernels
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.dlpack import export_host, import_host
from typedgrad.backends.dtypes import NUMPY_TYPES, kind_of
from typedgrad.backends.program import Plan, Step
from typedgrad.context import live_step
from typedgrad.rules.dtypes import computed_as


class ReferenceBackend(LapackKernels):
    def properties(self) -> Properties:
        return Properties(machine.processor_name(), storage.MEMORY, frozenset({"f16", "f64"}))

    def allocate(self, layout: Layout) -> Array:
        return storage.allocate(layout)

    def upload(self, values: NDArray[Any]) -> Array:
        return adopt(np.array(values, order="C"))

    def download(self, x: Array) -> NDArray[Any]:
        return as_numpy(x)

    def to_dlpack(self, x: Array) -> Any:
        return export_host(as_numpy(x))

    def from_dlpack(self, data: Any) -> Array:
        values = import_host(data)
        order = sorted(range(values.ndim), key=lambda axis: -values.strides[axis])
        return adopt(values.transpose(order)).permute(np.argsort(order).tolist())

    def synchronize(self) -> None:
        pass

    def elementwise_kernel(self, plan: Plan) -> ElementwiseKernel:
        program = plan.program

        @live_step
        def run(operands: Sequence[Operand], results: Sequence[Array]) -> None:
            values: list[Any] = []
            with np.errstate(all="ignore"):
                for step in program.steps:
                    values.append(_evaluate(step, operands, [values[arg] for arg in step.args]))
                final = [values[position] for position in program.results]
                if len(results) > 1:  # A result may be an operand that another one overwrites.
                    final = [np.array(value) for value in final]
                for result, value in zip(results, final, strict=True):
                    as_numpy(result)[...] = value

        return run

    @live_step
    @np.errstate(all="ignore")
    def reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        values = as_numpy(x)
        wide = _accumulator(values) if kind in ("sum", "prod") else None
        reduced = _REDUCERS[kind].reduce(values, axes, wide, keepdims=True)
        return adopt(np.array(reduced, values.dtype))

    @live_step
    def arg_reduce(self, kind: Literal["max", "min"], x: Array, axis: int) -> Array:
        values = as_numpy(x)
        find = values.argmax if kind == "max" else values.argmin
        return adopt(find(axis, keepdims=True).astype(np.int64))

    @live_step
    @np.errstate(all="ignore")
    def scan(self, x: Array, axis: int) -> Array:
        values = as_numpy(x)
        return adopt(values.cumsum(axis, _accumulator(values)).astype(values.dtype, copy=False))

    @live_step
    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        values = _widened(x)  # Before version 0.7, ml_dtypes cannot sort a NaN.
        if not descending:
            return adopt(values.argsort(axis, kind="stable").astype(np.int64, copy=False))
        backwards = np.flip(np.flip(values, axis).argsort(axis, kind="stable"), axis)
        return adopt((x.shape[axis] - 1 - backwards).astype(np.int64, copy=False))

    @live_step
    @np.errstate(all="ignore")
    def matmul(self, a: Array, b: Array) -> Array:
        return adopt((_widened(a) @ _widened(b)).astype(NUMPY_TYPES[a.dtype], copy=False))

    @live_step
    def gather(self, x: Array, index: Array, axis: int) -> Array:
        return adopt(as_numpy(x)[_selection(index, axis, x.shape[axis])])

    @live_step
    @np.errstate(all="ignore")
    def scatter_add(self, target: Array, index: Array, values: Array, axis: int) -> None:
        total, selection = as_numpy(target), [*_selection(index, axis, target.shape[axis])]
        if not (total.size and index.size):
            return
        # Only the positions that are named are widened, summed and written back.
        named, renumbered = np.unique(selection[axis] % total.shape[axis], return_inverse=True)
        selection[axis] = renumbered.reshape(selection[axis].shape)
        touched: Any = (*[slice(None)] * axis, named)
        wide = total[touched].astype(_accumulator(total))
        np.add.at(wide, tuple(selection), as_numpy(values))
        total[touched] = wide

    @live_step
    @np.errstate(all="ignore")
    def scatter(
        self, how: Replacement, target: Array, index: Array, values: Array, axis: int
    ) -> None:
        table, selection = as_numpy(target), _selection(index, axis, target.shape[axis])
        if how == "set":
            # Otherwise NumPy may write in reverse order, and the first value would win.
            table[selection] = np.ascontiguousarray(as_numpy(values))
        else:
            _REDUCERS[how].at(table, selection, as_numpy(values))

    @live_step
    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        if dtype == "f32":
            return adopt((_philox(key, draw, count) >> 8).astype(np.float32) * np.float32(2**-24))
        words = _philox(key, draw, 2 * count)
        wide = words[::2] | words[1::2] << 32
        return adopt((wide >> 11) * 2.0**-53 if dtype == "f64" else (wide >> 1).astype(np.int64))


def _erf(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _power(a: NDArray[Any], b: NDArray[Any]) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    # NumPy refuses negative powers of integers, which truncate to 0 unless the base is 1 or -1.
    return np.where(b < 0, np.power(a, b & 1) * (abs(a) == 1), np.power(a, np.maximum(b, 0)))


_OWN_PRIMITIVES: dict[str, Callable[..., Any]] = {"erf": _erf, "power": _power}
_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _evaluate(step: Step, operands: Sequence[Operand], args: list[Any]) -> Any:
    dtype = NUMPY_TYPES[step.dtype]
    if step.op == "operand":
        operand = operands[int(step.value)]
        return np.asarray(as_numpy(operand) if isinstance(operand, Array) else operand, dtype)
    if step.op == "constant":
        return np.asarray(step.value, dtype)
    if step.op == "convert":
        (value,) = args
        if value.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
            value = np.where(abs(value) < 2.0**63, value, 0).astype(np.int64)
        return value.astype(dtype)
    return (_OWN_PRIMITIVES.get(step.op) or getattr(np, step.op))(*args)


def _widened(x: Array) -> NDArray[Any]:
    return np.asarray(as_numpy(x), NUMPY_TYPES[computed_as(x.dtype)])


def _accumulator(values: NDArray[Any]) -> np.dtype[Any]:
    # A float32 total stops growing at 2**24.
    return np.dtype(np.float64) if kind_of(values.dtype) == "f" else values.dtype


def _selection(index: Array, axis: int, size: int) -> tuple[Any, ...]:
    """The NumPy index that picks what `index` names along `axis`."""
    positions = as_numpy(index)
    others = [other for other in range(positions.ndim) if other != axis]
    if index.size and all(index.strides[o] == 0 or index.shape[o] == 1 for o in others):
        row = positions[tuple(0 if o in others else slice(None) for o in range(positions.ndim))]
        return (*[slice(None)] * axis, row.clip(-size, size - 1))
    grid = list(np.indices(index.shape, sparse=True))
    grid[axis] = positions.clip(-size, size - 1)
    return tuple(grid)


def _philox(key: int, draw: int, count: int) -> NDArray[np.uint64]:
    """`count` words of 32 bits."""
    low = 0xFFFFFFFF
    block: NDArray[Any] = np.arange((count + 3) // 4, dtype=np.uint64)
    a, b = block & low, block >> 32
    c, d = np.full_like(block, draw & low), np.full_like(block, draw >> 32)
    key0, key1 = key & low, key >> 32
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ key0, second & low, (first >> 32) ^ d ^ key1, first & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    return np.stack([a, b, c, d], axis=1).reshape(-1)[:count]
