"""Linear algebra and Fourier transforms through NumPy, which has LAPACK and pocketfft."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.cpu.storage import as_numpy
from typedgrad.backends.matrices import unless_swamped
from typedgrad.context import live_step

_Values: TypeAlias = NDArray[Any]
_Function: TypeAlias = Callable[..., Sequence[_Values]]


class LapackKernels(Backend):
    def cholesky(self, a: Array) -> Array:
        return self._results(_cholesky, [a], a.shape)[0]

    def solve(self, a: Array, b: Array) -> tuple[Array, Array]:
        x, pivots = self._results(_solve, [a, b], b.shape, (a.shape[0], 1))
        return x, unless_swamped(self, pivots, a, b, x, "f64")  # NumPy widens f32.

    def det(self, a: Array) -> Array:
        return self._results(lambda a: [np.linalg.det(a)], [a], a.shape[:1])[0]

    def slogdet(self, a: Array) -> tuple[Array, Array]:
        sign, logs = self._results(np.linalg.slogdet, [a], a.shape[:1], a.shape[:1])
        return sign, logs

    def adjugate(self, a: Array) -> Array:
        return self._results(_adjugate, [a], a.shape)[0]

    def qr(self, a: Array, columns: int) -> tuple[Array, Array]:
        batch, height, width = a.shape
        factor = functools.partial(np.linalg.qr, mode="complete" if columns > width else "reduced")
        q, r = self._results(factor, [a], (batch, height, columns), (batch, columns, width))
        return q, r

    def eigh(self, a: Array, upper: bool) -> tuple[Array, ...]:
        factor = functools.partial(np.linalg.eigh, UPLO="U" if upper else "L")
        return self._results(_of_finite(factor), [a], a.shape[:2], a.shape)

    def svd(self, a: Array, full: bool, vectors: bool) -> tuple[Array, ...]:
        batch, height, width = a.shape
        rank = min(height, width)
        if not vectors:
            return self._results(_of_finite(lambda a: [np.linalg.svdvals(a)]), [a], (batch, rank))
        left, right = (height, width) if full else (rank, rank)
        shapes = (batch, height, left), (batch, rank), (batch, right, width)
        return self._results(_of_finite(lambda a: np.linalg.svd(a, full)), [a], *shapes)

    def fft(self, real: Array, imag: Array | None, scale: float) -> tuple[Array, Array]:
        def transform(*parts: _Values) -> Sequence[_Values]:
            return _scaled_parts(np.fft.fft(_complex(*parts)), scale)

        given = [real] if imag is None else [real, imag]
        new_real, new_imag = self._results(transform, given, real.shape, real.shape)
        return new_real, new_imag

    def rfft(self, x: Array, scale: float) -> tuple[Array, Array]:
        shape = (x.shape[0], x.shape[1] // 2 + 1)
        real, imag = self._results(
            lambda x: _scaled_parts(np.fft.rfft(x), scale), [x], shape, shape
        )
        return real, imag

    def irfft(self, real: Array, imag: Array, size: int, scale: float) -> Array:
        def transform(*parts: _Values) -> Sequence[_Values]:
            return [np.fft.irfft(_complex(*parts), size, norm="forward") * scale]

        return self._results(transform, [real, imag], (real.shape[0], size))[0]

    def _results(
        self, function: _Function, inputs: Sequence[Array], *shapes: tuple[int, ...]
    ) -> tuple[Array, ...]:
        outputs = tuple(self.empty(shape, inputs[0].dtype) for shape in shapes)
        _fill(function, inputs, outputs)
        return outputs


@live_step
@np.errstate(all="ignore")
def _fill(function: _Function, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    for output, values in zip(outputs, function(*map(as_numpy, inputs)), strict=True):
        as_numpy(output)[...] = values


def _cholesky(a: _Values) -> Sequence[_Values]:
    try:
        return [np.linalg.cholesky(a)]
    except np.linalg.LinAlgError:  # It does not say which matrix failed.
        if len(a) == 1:
            return [np.full_like(a, np.nan)]
        return [np.concatenate([_cholesky(half)[0] for half in np.array_split(a, 2)])]


def _solve(a: _Values, b: _Values) -> Sequence[_Values]:
    try:
        return np.linalg.solve(a, b), np.ones(())
    except np.linalg.LinAlgError:
        signs = np.linalg.slogdet(a).sign[:, None]
        return np.linalg.solve(np.where(signs[..., None], a, np.eye(a.shape[1])), b), signs


def _adjugate(a: _Values) -> Sequence[_Values]:
    """`det(a) * inv(a)`, which is accurate however nearly singular `a` is, as long as it is not."""
    a = a.astype(np.float64)
    dets = np.linalg.det(a)[:, None, None]
    singular = (abs(dets[:, 0, 0]) < np.finfo(np.float64).tiny) & np.isfinite(a).all((1, 2))
    result = np.empty_like(a)
    result[~singular] = dets[~singular] * _solve(a[~singular], np.eye(a.shape[1]))[0]
    u, values, vh = np.linalg.svd(a[singular])
    others = np.where(np.eye(a.shape[1], dtype=bool), 1, values[:, None]).prod(2)
    result[singular] = np.linalg.det(u @ vh)[:, None, None] * (vh.mT * others[:, None]) @ u.mT
    return [result]


def _of_finite(factor: _Function) -> _Function:
    """Gives NaN for a matrix with inf or NaN, on which LAPACK's iterations may never end."""

    def guarded(a: _Values) -> Sequence[_Values]:
        broken: _Values = np.asarray(~np.isfinite(a).all((1, 2)))
        results = factor(np.where(broken[:, None, None], 0, a) if broken.any() else a)
        for values in results:
            values[broken] = np.nan
        return results

    return guarded


def _complex(real: _Values, imag: _Values | float = 0) -> _Values:
    z = real.astype(np.result_type(real, np.complex64))
    z.imag = imag
    return z


def _scaled_parts(z: _Values, scale: float) -> Sequence[_Values]:
    return (z.real, z.imag) if scale == 1 else (z.real * scale, z.imag * scale)
