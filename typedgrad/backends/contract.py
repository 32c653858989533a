"""What a backend must provide, and what follows from it.

Arguments have passed their rule. Any array may be a view: strided, broadcast, reversed, empty or
of rank 0. A result is new and dense, in whatever axis order suits the kernel. f16 is computed in
f32. The same arguments give the same bits twice.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends import fourier, matrices, volumes, windows
from typedgrad.backends.array import UNSEEN, Array, Layout, Storage, layout_in_order, layout_of
from typedgrad.backends.formula import ADD, COPY, Formula, where
from typedgrad.backends.fused import FusedKernels
from typedgrad.backends.program import Plan, plan_elementwise
from typedgrad.backends.windows import Window
from typedgrad.rules.errors import DeviceError

if TYPE_CHECKING:
    from typedgrad.backends.devices import Device

Operand: TypeAlias = Array | float
Reduction: TypeAlias = Literal["sum", "max", "min"]
Replacement: TypeAlias = Literal["set", "max", "min"]
# Takes the operands and the arrays to write. It is never called for empty results.
ElementwiseKernel: TypeAlias = Callable[[Sequence[Operand], Sequence[Array]], None]

_KERNELS_KEPT = 8192
# Where each position goes when the true ones come first: no two collide.
_PARTITION = Formula(
    "partition", lambda mask, seen, position, count: where(mask, seen - 1, count + position - seen)
)


class Properties(NamedTuple):
    name: str
    memory: int  # In bytes.
    features: frozenset[str]  # Of "f16" and "f64".
    capability: tuple[int, int] | None = None  # CUDA's compute capability.


class Repeated(NamedTuple):
    """Launches for a replay. Their scalars lie on the device, and so can change between runs."""

    put: Callable[..., object]  # Takes the scalars for the next run.
    launch: Callable[[], None]


class Backend(FusedKernels, ABC):
    """The kernels of one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._elementwise: dict[object, tuple[tuple[Layout, ...], ElementwiseKernel]] = {}

    # Required.

    @abstractmethod
    def properties(self) -> Properties: ...

    @abstractmethod
    def allocate(self, layout: Layout) -> Array:
        """An uninitialised array with this dense layout."""

    @abstractmethod
    def upload(self, values: NDArray[Any]) -> Array:
        """A contiguous copy of host values, which are in native byte order."""

    @abstractmethod
    def download(self, x: Array) -> NDArray[Any]:
        """The values on the host: a view on the CPU, and a copy from elsewhere."""

    @abstractmethod
    def elementwise_kernel(self, plan: Plan) -> ElementwiseKernel: ...

    @abstractmethod
    def reduce(self, kind: Reduction, x: Array, axes: tuple[int, ...]) -> Array:
        """Reduce over ascending `axes`, which stay with size 1. The dtype stays.

        Long float sums do not saturate, and a NaN wins max and min. Only those two take bool_,
        and they never get an empty axis.
        """

    @abstractmethod
    def arg_reduce(self, kind: Literal["max", "min"], x: Array, axis: int) -> Array:
        """The i64 position of the first extreme, or first NaN, on an axis that stays as size 1."""

    @abstractmethod
    def scan(self, x: Array, axis: int) -> Array:
        """The inclusive running sum, in the dtype of `x`, which is not bool_."""

    @abstractmethod
    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        """The i64 positions that sort an axis. Ties keep their order, and NaN is the largest."""

    @abstractmethod
    def matmul(self, a: Array, b: Array) -> Array:
        """(*batch, M, K) times (*batch, K, N), with equal batch axes, for any dtype but bool_."""

    @abstractmethod
    def gather(self, x: Array, index: Array, axis: int) -> Array:
        """NumPy's take_along_axis, with an i64 `index` that has the other sizes of `x`.

        Taking whole rows comes as an index with strides of 0, which deserves a fast path. A
        negative index counts from the end. Ops check the range, but a kernel still clamps, so that
        nothing can make it leave the array.
        """

    @abstractmethod
    def scatter_add(self, target: Array, index: Array, values: Array, axis: int) -> None:
        """The adjoint of `gather`: add `values`, shaped as `index`, into `target`.

        The target may be any view in which the indexed elements are distinct. Nothing else of it
        changes, and a few indices cost little, however large it is.
        """

    @abstractmethod
    def scatter(
        self, how: Replacement, target: Array, index: Array, values: Array, axis: int
    ) -> None:
        """As `scatter_add`, but it keeps the last value, or the extreme one. A NaN is extreme."""

    @abstractmethod
    def random(self, key: int, draw: int, count: int, dtype: str) -> Array:
        """`count` values of the Philox4x32-10 stream, which is the same on every backend.

        Block `i` of four words has the counter (low(i), high(i), low(draw), high(draw)) and the
        key (low(key), high(key)). An f32 is `(word >> 8) / 2**24`. Two words make
        `wide = first | second << 32`; an f64 is `(wide >> 11) / 2**53`, and an i64 is `wide >> 1`.
        """

    @abstractmethod
    def synchronize(self) -> None: ...

    # Composed from the above. A backend may override these with kernels of its own.

    def table(self, values: NDArray[Any]) -> Array:
        """As `upload`, for values that follow from sizes and are only read. A device keeps them."""
        return self.upload(values)

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        """(M, K) times the transpose of (N, K), plus (N,)."""
        y = self.matmul(x, weight.swapaxes(0, 1))
        return y if bias is None else self.elementwise(ADD, (y, bias), y.dtype, (y,))[0]

    def conv2d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        return windows.conv2d(self, x, weight, bias, window)

    def conv2d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        return windows.conv2d_data_grad(self, gy, weight, window)

    def conv2d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        return windows.conv2d_filter_grad(self, gy, x, window)

    def conv3d(self, x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
        return volumes.conv3d(self, x, weight, bias, window)

    def conv3d_data_grad(self, gy: Array, weight: Array, window: Window) -> Array:
        return volumes.conv3d_data_grad(self, gy, weight, window)

    def conv3d_filter_grad(self, gy: Array, x: Array, window: Window) -> Array:
        return volumes.conv3d_filter_grad(self, gy, x, window)

    def top(self, x: Array, axis: int, descending: bool, count: int) -> Array:
        """The first `count` positions that `sort` gives."""
        return self.sort(x, axis, descending).narrow(axis, 0, count)

    def arange(self, count: int) -> Array:
        """0 to `count` - 1, as i64."""
        ones = self.full((), 1, "i64").broadcast_to((count,))
        return self.elementwise(ADD, (self.scan(ones, 0), -1), "i64")[0]

    def masked_select(self, x: Array, mask: Array) -> Array:
        """The elements of `x` where a mask of its shape is true, in one row."""
        return self.gather(self.reshape(x, (x.size,)), self.flatnonzero(mask), 0)

    def flatnonzero(self, mask: Array) -> Array:
        """The i64 positions at which a flattened bool_ mask is true. A device waits."""
        flat = self.reshape(mask, (mask.size,))
        seen = self.scan(self.copy(flat, "i64"), 0)
        count = int(self.download(seen.narrow(0, flat.size - 1, 1))[0]) if flat.size else 0
        positions = self.arange(flat.size)
        (places,) = self.elementwise(_PARTITION, (flat, seen, positions, count), "i64")
        parted = self.full(flat.shape, 0, "i64")
        self.scatter_add(parted, places, positions, 0)
        return parted.narrow(0, 0, count)

    def cholesky(self, a: Array) -> Array:
        """The lower factors, from the lower triangles. One that fails has NaN on its diagonal.

        Here and below, matrices are (batch, rows, columns) in f32 or f64, and are not empty.
        """
        return matrices.cholesky(self, a)

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        """It reads one triangle of `a`, and with `unit` takes the diagonal to be ones."""
        return matrices.solve_triangular(self, a, b, upper, unit)

    def solve(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The solutions, and for each matrix a row that has a 0 if it is singular."""
        return matrices.solve(self, a, b)

    def det(self, a: Array) -> Array:
        return matrices.det(self, a)

    def slogdet(self, a: Array) -> tuple[Array, Array]:
        return matrices.slogdet(self, a)

    def adjugate(self, a: Array) -> Array:
        """The inverse times the determinant, or for a singular matrix the limit of that."""
        return matrices.adjugate(self, a)

    def qr(self, a: Array, columns: int) -> tuple[Array, Array]:
        """With LAPACK's signs. Q has `columns`: as many as `a` has rows, or as its shorter side."""
        return matrices.qr(self, a, columns)

    def eigh(self, a: Array, upper: bool) -> tuple[Array, ...]:
        """As NumPy's, with NaN for a matrix that is not finite. Rules keep it to the CPU."""
        raise NotImplementedError

    def svd(self, a: Array, full: bool, vectors: bool) -> tuple[Array, ...]:
        """As `eigh`. Without `vectors`, the values come alone."""
        raise NotImplementedError

    def fft(self, real: Array, imag: Array | None, scale: float) -> tuple[Array, Array]:
        """The transforms of the rows of a matrix in f32 or f64 that is not empty, times `scale`."""
        return fourier.fft(self, real, imag, scale)

    def rfft(self, x: Array, scale: float) -> tuple[Array, Array]:
        return fourier.rfft(self, x, scale)

    def windowed_rfft(self, x: Array, window: Array, scale: float) -> tuple[Array, Array] | None:
        """`rfft` of (batch, frames, size) times (size,); or None, and the op then multiplies."""
        return None

    def irfft(self, real: Array, imag: Array, size: int, scale: float) -> Array:
        """From `size // 2 + 1` terms. Only `scale` divides it."""
        return fourier.irfft(self, real, imag, size, scale)

    def update(
        self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float], dtype: str
    ) -> None:
        """An optimizer's step. `arrays` holds row after row of the formula's first operands.

        The scalars are its others. Its results replace the arrays of a row, except the first.
        """
        for row in rows_of(arrays, formula.arity - len(scalars)):
            self.elementwise(formula, (*row, *scalars), dtype, row[1:])

    def repeated_update(
        self, formula: Formula, arrays: Sequence[Array], scalars: Sequence[float], dtype: str
    ) -> Repeated:
        """`update` for a replay, which itself marks the arrays as written."""
        held, put = self.held_scalars(len(scalars), dtype)

        def launch() -> None:
            for row in rows_of(arrays, formula.arity - len(held)):
                operands = (*row, *held)
                self.prepare(formula, operands, dtype, row[1:])[1](operands, row[1:])

        return Repeated(lambda *numbers: put(*map(float, numbers)), launch)

    def repeated_random(self, y: Array) -> Repeated | None:
        """`random` into `y`, whose scalars are the key and the draw. None keeps it a live step."""
        return None

    def range_check(
        self, x: Array, low: float, high: float, ignored: int | None
    ) -> Callable[[], None] | None:
        """What launches a check that `x`, which is not empty, lies from `low` to `high`.

        A run of prepared launches stops at one that fails, and returns how many it has made. None
        keeps the check a live step.
        """
        return None

    def to_dlpack(self, x: Array) -> Any:
        """An object with `__dlpack__`, on the memory of `x`."""
        raise DeviceError(f"{self.device.label} has no DLPack; use .to(CPU())")

    def from_dlpack(self, data: Any) -> Array:
        raise DeviceError(f"{self.device.label} has no DLPack; move the array to the CPU")

    # The same for every backend.

    def elementwise(
        self, formula: Formula, operands: Sequence[Operand], dtype: str, out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        """Run a formula in the working `dtype` on operands that broadcast as in NumPy.

        An array in `out` may be one of the operands, but may not otherwise overlap them. It may
        be a half where its result is f32, which is then rounded.
        """
        layouts = [x.layout if isinstance(x, Array) else None for x in operands]
        targets = [y.layout for y in out] if out else ()
        key = (formula, dtype, *layouts, *targets)
        prepared = self._elementwise.get(key)
        if prepared is None:
            if len(self._elementwise) >= _KERNELS_KEPT:
                self._elementwise.clear()
            prepared = self._elementwise[key] = self.prepare(formula, operands, dtype, out)
        results = out or [*map(self.allocate, prepared[0])]
        prepared[1](operands, results)
        for y in out:
            self.mark_written(y.storage)
        return results

    def prepare(
        self, formula: Formula, operands: Sequence[Operand], dtype: str, out: Sequence[Array]
    ) -> tuple[tuple[Layout, ...], ElementwiseKernel]:
        """The layouts of a formula's results, and its kernel for operands laid out as these."""
        layouts = [x.layout if isinstance(x, Array) else None for x in operands]
        plan = plan_elementwise(self.device, formula, dtype, layouts, [y.layout for y in out])
        return plan.results, self.elementwise_kernel(plan) if plan.results[0].size else _do_nothing

    def held_scalars(self, count: int, dtype: str) -> tuple[list[Array], Callable[..., None]]:
        """Neighbouring arrays of rank 0, and a function that gives them its arguments."""
        whole = self.empty((count,), dtype)
        held = [whole.view((), (), position) for position in range(count)]
        _, fill = self.prepare(_copies(count), [0] * count, dtype, held)
        latest: list[str] = []

        def put(*values: float) -> None:
            if latest != [text := repr(values)]:  # By their text, since 0.0 equals -0.0.
                fill(values, held)
                latest[:] = [text]

        return held, put

    def mark_written(self, storage: Storage) -> None:
        storage.mark_written()

    def empty(self, shape: tuple[int, ...], dtype: str, order: Sequence[int] = ()) -> Array:
        """An uninitialised array. `order` lists its axes in memory, outermost first."""
        if order:
            return self.allocate(layout_in_order(self.device, dtype, shape, tuple(order)))
        return self.allocate(layout_of(self.device, dtype, shape, None))

    def full(
        self, shape: tuple[int, ...], value: float, dtype: str, order: Sequence[int] = ()
    ) -> Array:
        return self.initialise(self.empty(shape, dtype, order), value)

    def announce_write(self, x: Array) -> None:
        """Call after a scatter into `x`, which is not empty.

        The backward pass, a dry run and `tg.jit` all learn of writes from `elementwise`, so this
        writes one element onto itself.
        """
        if x.storage.version != UNSEEN:
            first = x.view((), ())
            self.write(first, first)

    def filling(self, new: Array) -> _Filling:
        """A context for writes to storage that no graph holds, which no graph needs to check."""
        return _Filling(new.storage)

    def initialise(self, new: Array, source: Operand) -> Array:
        """Fill new storage. Unlike `write`, this does not bump its version."""
        new.storage.version = UNSEEN
        self.elementwise(COPY, (source,), new.layout.dtype, (new,))
        new.storage.version = 0
        return new

    def write(self, target: Array, source: Operand) -> Array:
        """Copy `source` into `target`, broadcasting and converting it."""
        return self.elementwise(COPY, (source,), target.layout.dtype, (target,))[0]

    def copy(self, x: Array, dtype: str | None = None) -> Array:
        """A dense copy in the memory order of `x`, converted if a dtype is given."""
        return self.elementwise(COPY, (x,), dtype or x.layout.dtype)[0]

    def contiguous(self, x: Array) -> Array:
        return x if x.layout.contiguous else self.initialise(self.empty(x.shape, x.dtype), x)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        """A view where there is one, and otherwise a copy."""
        return x.reshaped(shape) or self.reshape(self.contiguous(x), shape)

    def bounds(self, x: Array) -> tuple[int, int]:
        """The least and the greatest integer in an array that is not empty. A device waits."""
        axes = tuple(range(len(x.shape)))
        low, high = self.reduce("min", x, axes), self.reduce("max", x, axes)
        return int(np.ravel(self.download(low))[0]), int(np.ravel(self.download(high))[0])


class _Filling(NamedTuple):
    storage: Storage

    def __enter__(self) -> None:
        self.storage.version = UNSEEN

    def __exit__(self, *error: object) -> None:
        self.storage.version = 0


def rows_of(arrays: Sequence[Array], width: int) -> Iterator[Sequence[Array]]:
    return (arrays[start : start + width] for start in range(0, len(arrays), width))


@functools.cache
def _copies(count: int) -> Formula:
    return Formula("copy", lambda *operands: operands, count)


def _do_nothing(operands: Sequence[Operand], results: Sequence[Array]) -> None:
    pass
