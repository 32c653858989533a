"""Traces the model at other sizes than the example's, on made-up values."""

import itertools
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device
from typedgrad.context import real_work
from typedgrad.core.variable import to_host
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.following import has_selection
from typedgrad.io.onnx.free_axes import FreeAxis
from typedgrad.io.onnx.tracing import Call, Trace, refusal
from typedgrad.jit.graph import Line
from typedgrad.ops.conversion import uploaded

_Fill = Callable[[NDArray[Any], Sequence[int]], NDArray[Any]]  # From an example and a shape.
_LARGE = (23, 70, 128, 509, 2050, 8195, 2**16)  # Their remainders vary.
_DENSE = sorted({*_LARGE, *(round(2 ** (n / 2)) for n in range(6, 32))})
_MOST_IN_PAIRS = 6  # Among more axes than this, trying each pair would take too many calls.


class _Ladder(NamedTuple):
    """The sizes that an axis takes: multiples, or squares as for the patches of an image."""

    step: int
    power: int = 1
    extra: int = 0

    def size(self, rung: int) -> int:
        return int(self.step * rung**self.power + self.extra)

    def rung(self, size: int) -> int:
        count = (size - self.extra) // self.step
        return count if self.power == 1 else math.isqrt(count)


class Probes:
    """Axes change one at a time, so that no two of them can be mistaken for each other."""

    def __init__(self, call: Call, example: Trace, axes: list[FreeAxis]) -> None:
        self.traces = [example]
        self.axes = axes
        self._call = call
        self._examples = [to_host(x) for x in call.variables]
        self._generator = np.random.default_rng(0)
        self._sizes = {axis: axis.size for axis in axes}
        self._seen = {axis: {axis.size} for axis in axes}
        self._errors: list[tuple[str, Exception]] = []
        self._untried: dict[FreeAxis, Iterator[int]] = {}
        self._ladders: dict[FreeAxis, _Ladder] = {}
        for axis in list(axes):
            if axis in self.axes:  # Else it has been joined to an earlier one.
                self._ladders[axis] = self._first_move(axis)
                self._untried[axis] = _sizes_near(axis.size, self._ladders[axis])

    def extend(self, count: int, flat: bool) -> None:
        """Go on until each axis has had `count` other sizes, or the model takes no more.

        With `flat` it also tries inputs whose values are all equal.
        """
        for _ in range(count):
            for axis in self.axes:
                if len(self._seen[axis]) <= count:
                    fresh = (n for n in self._untried[axis] if n not in self._seen[axis])
                    any(self.moves([axis], size) for size in fresh)
        # Other values show what a mask selects, and what differs from call to call.
        for _ in range(count if has_selection(self.traces[0].graph) else not self.axes):
            self.traces += self._traced({})
        if flat:
            self.traces += filter(_has_no_empty_value, self._traced({}, _flat))

    def at_size(self, axis: FreeAxis, size: int) -> Iterator[Trace]:
        is_new = size > 0 and size not in self._seen[axis]
        return filter(_has_no_empty_value, self._traced({axis: size}) if is_new else ())

    def at_large_sizes(self, axis: FreeAxis, densely: bool) -> Iterator[tuple[int, Trace]]:
        """For a dry run. It ends at the first size that the model does not take."""
        least, ladder = max(self._seen[axis]), self._ladders[axis]
        for most in _DENSE if densely else _LARGE:
            if (size := ladder.size(ladder.rung(most))) > least:
                # A multiple of the example's size is likelier to be taken.
                for least in (size, max(most - most % axis.size, axis.size)):
                    if traces := self._traced({axis: least}):
                        break
                else:
                    return
                yield least, traces[0]

    def _first_move(self, axis: FreeAxis) -> _Ladder:
        """Find the axes that must change with this one, and the sizes that they take."""
        peers = [a for a in self.axes if a.size == axis.size and len(self._seen[a]) == 1]
        peers = [a for a in peers if a is axis or not (a.is_named or axis.is_named)]
        alike = [a for a in peers if a.places[0][1] == axis.places[0][1]]
        # Beside a size of 1 the model may take any other, since that broadcasts.
        first = (alike, [axis]) if axis.size == 1 else ([axis], alike)
        groups: list[tuple[FreeAxis, ...]] = [*dict.fromkeys(map(tuple, (*first, peers)))]
        ladders = [_Ladder(step) for step in range(1, axis.size + 1) if not axis.size % step]
        squares = (_Ladder(1, 2, extra) for extra in (0, 1))  # With a class token, or without.
        ladders += [one for one in squares if one.size(one.rung(axis.size)) == axis.size]
        self._errors.clear()
        for ladder, move, group in itertools.product(ladders, (1, -1), groups):
            size = ladder.size(ladder.rung(axis.size) + move)
            if size > 1 and (traces := self._traced(dict.fromkeys(group, size))):
                tied = self._tied(axis, [other for other in group if other is not axis], size)
                if len(tied) + 1 == len(group):
                    self._keep(group, size, traces)
                else:
                    self.moves([axis, *tied], size)
                for other in tied:
                    axis.places += other.places
                    self.axes.remove(other)
                return ladder
        label, error = self._errors[len(groups) - 1]
        line = Line.first_in(reversed(list(traceback.walk_tb(error.__traceback__))))
        position, number = axis.places[0]
        what = (
            f"a model whose sizes do not follow axis {number} of {self._call.names[position]}. "
            "Take them from x.shape, or say with dynamic= which axes are free. "
            f"At {label} it raises {type(error).__name__}: {error}"
        )
        raise ExportError(refusal(what, line or self.traces[0].graph.nodes[0].line)) from error

    def _tied(self, axis: FreeAxis, others: list[FreeAxis], size: int) -> list[FreeAxis]:
        """Those of the others without which the model does not take this size for the axis."""
        apart = dict.fromkeys(others, 3 if axis.size == 1 else axis.size)
        for count in (1, 2) if len(others) <= _MOST_IN_PAIRS else (1,):
            for some in itertools.combinations(others, count):
                rest = [other for other in others if other not in some]
                is_open = len(rest) + count == len(others)
                if is_open and self._traced(apart | dict.fromkeys([axis, *rest], size)):
                    others = rest
        return others

    def moves(self, group: Sequence[FreeAxis], size: int) -> bool:
        """Whether the model takes this size for these axes."""
        if traces := self._traced(dict.fromkeys(group, size)):
            self._keep(group, size, traces)
        return bool(traces)

    def _keep(self, group: Sequence[FreeAxis], size: int, traces: list[Trace]) -> None:
        for axis in group:
            self._seen[axis].add(size)
            if size <= 2 * axis.size:  # Large sizes on several axes at once would cost too much.
                self._sizes[axis] = size
        self.traces += traces

    def _traced(self, changes: dict[FreeAxis, int], first: _Fill | None = None) -> list[Trace]:
        """The trace, unless the model raises at these sizes."""
        sizes = {axis: changes.get(axis, self._sizes[axis]) for axis in self.axes}
        shapes = [list(example.shape) for example in self._examples]
        for axis, size in sizes.items():
            for position, number in axis.places:
                shapes[position][number] = size
        label = ", ".join(f"{axis.name}={size}" for axis, size in sizes.items()) or "another call"
        # Some values must fit each other, as a mask and what is written through it.
        for fill in (first or self._made_up, _repeated):
            inputs = zip(self._call.variables, self._examples, shapes, strict=True)
            arrays = [
                _filled(fill, example, shape, x.device)
                or x.raw.backend.empty(tuple(shape), x.raw.dtype)
                for x, example, shape in inputs
            ]
            try:
                with warnings.catch_warnings(action="ignore"):
                    return [self._call.trace(arrays, label)]
            except ExportError:
                raise
            except Exception as error:
                traceback.clear_frames(error.__traceback__)
                failure = label, error
        self._errors.append(failure)
        return []

    def _made_up(self, example: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
        """Values in the range of the example's, which vary even if those are all zero."""
        random, values = self._generator, example.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=0), finite.max(initial=1)
        if example.dtype.kind in "biu":
            high = random.integers(1, min(int(high), 2**62), endpoint=True)  # For `unique`.
            drawn = random.integers(int(low), high, shape, endpoint=True)
        else:
            drawn = random.uniform(min(low, -1), high, shape)
        return np.asarray(drawn).astype(example.dtype)


def _has_no_empty_value(trace: Trace) -> bool:
    """Ops take paths of their own for those."""
    return all(y.layout.size for node in trace.graph.nodes for y in node.outputs)


def _flat(example: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    return np.ones(shape, example.dtype)


@real_work  # The sizes of a dry run may be too large to fill.
def _filled(fill: _Fill, example: NDArray[Any], shape: list[int], device: Device) -> Array | None:
    return uploaded(fill(example, shape), device)


def _repeated(example: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    for axis, size in enumerate(shape):
        example = example.take(range(size), axis, mode="wrap") if size else example
    return example


def _sizes_near(size: int, ladder: _Ladder) -> Iterator[int]:
    """Odd and even, small and large ones first. A size of 1 is special."""
    count = ladder.rung(size)
    first = (5, count - 1, 2 * count + 3, 2, 4, 3, count + 2, count // 2)
    around = (count + sign * gap for gap in range(2, 13) for sign in (1, -1))
    return (
        ladder.size(n) for n in dict.fromkeys((*first, *around)) if n > 0 and ladder.size(n) > 1
    )
