"""`tg.profile()`: the time that each kernel takes, and what moves between host and device."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from typedgrad.backends.announcing import FUSED, MOVES
from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device
from typedgrad.backends.fused import Fused
from typedgrad.backends.program import lower
from typedgrad.context import Observer, Run, context, observing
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


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record this thread's kernels, and its transfers between host and device.

    It waits for the device around each kernel, so the code inside runs more slowly than usual. A
    kernel's first call may include its build: profile a step after the first.
    """
    report = Profile()
    with observing(*context.observers, _Profiler(report)):
        yield report


class _Profiler(Observer):
    def __init__(self, report: Profile) -> None:
        self.report = report
        self.in_kernel = False  # The kernels that a kernel calls count as part of it.

    def transferred(self, direction: Literal["upload", "download"], x: Layout) -> None:
        self.report.transfers.append(Transfer(direction, x.device, x.dtype, x.shape, x.nbytes))

    def kernel(self, run: Run, backend: Backend, name: str, given: tuple[Any, ...]) -> Any:
        if self.in_kernel or name in MOVES:
            return run()
        backend.synchronize()
        self.in_kernel, start = True, time.perf_counter_ns()
        try:
            result = run()
            backend.synchronize()
        finally:
            self.in_kernel = False
        seconds = max(time.perf_counter_ns() - start, 1) / 1e9
        if result is None and name in FUSED:  # The backend declined.
            return None
        key = (given[0].name if name == "elementwise" else name, backend.device)
        totals = self.report._totals.setdefault(key, KernelTotals(*key))
        totals.calls += 1
        totals.seconds += seconds
        totals.flops += _FLOPS[name](result, *given) if name in _FLOPS else 0
        totals.nbytes += _bytes_in((given[:3] if name == "elementwise" else given, result))
        return result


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
_FLOPS |= {name.replace("2d", "3d"): count for name, count in _FLOPS.items() if "2d" in name}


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
