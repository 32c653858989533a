"""`tg.profile()`: the time that each kernel takes, and what moves between host and device."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device, _routing, own_backend, routed_to
from typedgrad.backends.fused import Fused, FusedKernels
from typedgrad.backends.program import lower
from typedgrad.rules.dtypes import DTYPES

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend


@dataclasses.dataclass
class KernelTotals:
    """All the calls of one kernel on one device. `flops` is 0 where there is no usual count."""

    name: str
    device: Device
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0
    nbytes: int = 0  # Of its arguments and results, each counted once a call.


class Transfer(NamedTuple):
    """One copy between the host and a device."""

    direction: Literal["upload", "download"]
    device: Device
    dtype: str
    shape: tuple[int, ...]
    nbytes: int


class Profile:
    """What `tg.profile()` saw. Print it for a table."""

    def __init__(self) -> None:
        self.transfers: list[Transfer] = []
        self._totals: dict[tuple[str, Device], KernelTotals] = {}
        self._in_kernel = False

    @property
    def kernels(self) -> list[KernelTotals]:
        """The slowest first."""
        return sorted(self._totals.values(), key=lambda totals: -totals.seconds)

    def __str__(self) -> str:
        rows: list[Sequence[object]] = [("kernel", "device", "calls", "ms", "GFLOP/s", "GB/s")]
        for one in self.kernels:
            rates = (f"{n / one.seconds / 1e9:.2f}" if n else "-" for n in (one.flops, one.nbytes))
            rows.append((one.name, one.device.label, one.calls, f"{one.seconds * 1e3:.3f}", *rates))
        moves: list[Sequence[object]] = [("transfer", "device", "calls", "bytes")]
        for move, calls in collections.Counter(self.transfers).items():
            what = f"{move.direction} {move.dtype} {move.shape}"
            moves.append((what, move.device.label, calls, f"{calls * move.nbytes:,}"))
        last = _table(moves) if self.transfers else "no transfers between host and device"
        return f"{_table(rows)}\n\n{last}"


class _Active(threading.local):
    profiles: tuple[Profile, ...] = ()


_active = _Active()


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record this thread's kernels, and its transfers between host and device.

    It waits for the device around each kernel, so the code inside runs more slowly than usual. A
    kernel's first call may include its build: profile a step after the first.
    """
    report, outside, outer_backend = Profile(), _active.profiles, _routing.stand_in or own_backend
    _active.profiles = (*outside, report)
    try:
        with routed_to(functools.cache(lambda device: _watched(outer_backend(device), report))):
            yield report
    finally:
        _active.profiles = outside


def note_transfer(direction: Literal["upload", "download"], x: Layout) -> None:
    for report in _active.profiles:
        report.transfers.append(Transfer(direction, x.device, x.dtype, x.shape, x.nbytes))


def _formula_flops(y: Sequence[Array], formula: Any, operands: Any, dtype: str, *_: object) -> int:
    dtypes = tuple(x.dtype if isinstance(x, Array) else None for x in operands)
    steps = lower(formula, dtypes, dtype).steps
    return y[0].size * sum(step.op not in ("operand", "constant", "convert") for step in steps)


# The arithmetic of a call, from its result and its arguments.
_FLOPS: dict[str, Callable[..., int]] = {
    "elementwise": _formula_flops,
    "reduce": lambda y, kind, x, *_: x.size,
    "scan": lambda y, *_: y.size,
    "scatter_add": lambda y, target, index, *_: index.size,
    "matmul": lambda y, a, *_: 2 * y.size * a.shape[-1],
    "linear": lambda y, x, *_: 2 * y.size * x.shape[-1],
    "conv2d": lambda y, x, weight, *_: 2 * y.size * math.prod(weight.shape[1:]),
    "conv2d_data_grad": lambda gx, gy, weight, *_: 2 * gy.size * math.prod(weight.shape[1:]),
    "conv2d_filter_grad": lambda grad, gy, *_: 2 * gy.size * math.prod(grad.shape[1:]),
}
_KERNELS = (
    *_FLOPS,
    *("arg_reduce", "sort", "top", "gather", "scatter", "random", "arange"),
    *("masked_select", "flatnonzero"),
    *(name for name in vars(FusedKernels) if not name.startswith("_")),
)


def _watched(backend: Backend, report: Profile) -> Backend:
    """A twin of the backend whose kernels are timed, also where it calls them itself."""
    twin = copy.copy(backend)
    for name in _KERNELS:
        setattr(twin, name, _timed(getattr(twin, name), name, backend, report))
    return twin


def _timed(
    kernel: Callable[..., Any], name: str, backend: Backend, report: Profile
) -> Callable[..., Any]:
    def run(*args: Any, **options: Any) -> Any:
        if report._in_kernel or report not in _active.profiles:
            return kernel(*args, **options)
        backend.synchronize()
        report._in_kernel, start = True, time.perf_counter_ns()
        try:
            result = kernel(*args, **options)
            backend.synchronize()
        finally:
            report._in_kernel = False
        seconds = max(time.perf_counter_ns() - start, 1) / 1e9
        if result is None and hasattr(FusedKernels, name):  # The backend declined.
            return None
        given = (*args, *options.values())
        key = (given[0].name if name == "elementwise" else name, backend.device)
        totals = report._totals.setdefault(key, KernelTotals(*key))
        totals.calls += 1
        totals.seconds += seconds
        totals.flops += _FLOPS[name](result, *given) if name in _FLOPS else 0
        totals.nbytes += _bytes_in((given[:3] if name == "elementwise" else given, result))
        if isinstance(result, Fused):
            backward = _timed(result.backward, f"{name}_grad", backend, report)
            return result._replace(backward=backward)
        return result

    return run


def _bytes_in(value: object) -> int:
    if isinstance(value, Array):
        sizes = (size for size, step in zip(value.shape, value.strides, strict=True) if step)
        return math.prod(sizes) * DTYPES[value.dtype].itemsize
    if isinstance(value, Fused):
        return _bytes_in(value.outputs)
    return sum(map(_bytes_in, value)) if isinstance(value, list | tuple) else 0


def _table(rows: Sequence[Sequence[object]]) -> str:
    """Two columns of names, then numbers."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<' if i < 2 else '>'}{widths[i]}}" for i, cell in enumerate(row))
        for row in cells
    )
