"""Tries the formulas at sizes far from the example's, and fits them again where they fail."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from typedgrad.core.dry.isolation import Inconclusive
from typedgrad.core.dry.observer import guesses_so_far, traceless_dry_run
from typedgrad.core.overflow import warn
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.builder import Builder
from typedgrad.io.onnx.following import Mismatch, NotFollowed, Reading, SizedGraph, graphs_of
from typedgrad.io.onnx.free_axes import FreeAxis
from typedgrad.io.onnx.probing import Probes
from typedgrad.io.onnx.sizes import Size
from typedgrad.io.onnx.tracing import Call, Trace
from typedgrad.io.onnx.translation import translate
from typedgrad.jit.graph import leaves

_USUAL_SIZE = 128  # A file that is right up to here still has its uses.
_MOST_ROUNDS = 6  # Of trials that tell rival formulas apart.


class _Trial(NamedTuple):
    label: str
    found: Reading | Mismatch
    axis: str = ""  # That it has changed, if it is far from the example.
    is_usual: bool = True  # Whether the file is likely to meet these sizes.
    size: int = 0  # Of that axis.


def checked(call: Call, probes: Probes) -> Builder:
    """The translation, which agrees with the model at every usual size that was tried."""
    sized, near = _common_graph(probes.traces)
    ones = [
        _Trial(trace.label, sized.read(trace), "", any(n == 0 for _, n in axis.places))
        for axis in probes.axes
        for trace in probes.at_size(axis, 1)
    ]
    sizes = leaves([(node.inputs, node.options) for node in sized.graph.nodes], Size)
    is_smooth = all(size.is_smooth for size in sizes)
    large = _at_large_sizes(probes, sized, densely=not is_smooth)
    for trial, axis in itertools.product(large, probes.axes):
        # An op that only large sizes need, such as a crop, may change nothing at the others.
        is_other = trial.axis == axis.name and isinstance(trial.found, Mismatch)
        if is_other and trial.is_usual and probes.moves([axis], trial.size):
            return checked(call, probes)
    if not any(map(sized.misfit, _readings([*near, *ones, *large]))):
        with contextlib.suppress(NotFollowed):
            built = translate(sized, call, probes.axes)
            return _reported(built, sized, [*ones, *large])
    large = _at_large_sizes(probes, sized, densely=True) if is_smooth else large
    # What has no formula at all sizes may have one at the usual sizes.
    choices = {len(_readings(far)): far for far in ([*large, *ones], large, ones, [])}
    errors = []
    for far in choices.values():
        try:
            sized = _without_doubts(probes, sized, _readings([*near, *far]))
            built = translate(sized, call, probes.axes)
        except ExportError as error:
            errors.append(error)
        else:
            return _reported(built, sized, [*near, *ones, *large])
    raise errors[-1]


def _common_graph(traces: Sequence[Trace]) -> tuple[SizedGraph, list[_Trial]]:
    """A graph that has the ops of all the traces."""
    errors = []
    for sized in graphs_of(traces):
        trials = [_Trial(trace.label, sized.read(trace)) for trace in traces]
        failed = [found.error(label) for label, found, *_ in trials if isinstance(found, Mismatch)]
        if not failed:
            return sized, trials
        errors.append(failed[0])
    raise errors[0]


def _readings(trials: Sequence[_Trial]) -> list[Reading]:
    return [trial.found for trial in trials if isinstance(trial.found, Reading)]


def _reported(built: Builder, sized: SizedGraph, trials: Sequence[_Trial]) -> Builder:
    """Refuse a file that is wrong at a usual size, and warn of one that is wrong at another."""
    wrong: dict[str, tuple[str, str]] = {}
    right: dict[str, str] = {}
    for label, found, axis, is_usual, _ in trials:
        mismatch = sized.misfit(found) if isinstance(found, Reading) else found
        if mismatch is None:
            right[axis] = f"; the two agree at {label}"
        elif is_usual or (axis and mismatch.is_formula):
            raise mismatch.error(label)
        else:
            note = right.get(axis, "") if axis else ""
            wrong.setdefault(axis or label, (label, f"{note}\n  at {mismatch.line}"))
    for label, details in wrong.values():
        warn(
            f"export_onnx: at {label} the model takes another path than at the example's sizes, "
            f"and the file does not{details}",
            UserWarning,
        )
    return built


def _at_large_sizes(probes: Probes, sized: SizedGraph, densely: bool) -> list[_Trial]:
    def trials() -> Iterator[_Trial]:
        for axis in probes.axes:
            for size, trace in probes.at_large_sizes(axis, densely):
                yield _Trial(
                    trace.label, found := sized.read(trace), axis.name, size <= _USUAL_SIZE, size
                )
                if isinstance(found, Mismatch):
                    break

    return _dry(trials) if probes.axes else []


def _without_doubts(probes: Probes, sized: SizedGraph, readings: list[Reading]) -> SizedGraph:
    """Where several formulas fit, try the model at a size at which they part."""
    fitted = SizedGraph(sized.trace, readings)

    def trials() -> Iterator[_Trial]:
        for axis in probes.axes:
            for size in _telling_sizes(axis, fitted, readings):
                yield from (_Trial("", fitted.read(trace)) for trace in probes.at_size(axis, size))

    for _ in range(_MOST_ROUNDS):
        more = _readings(_dry(trials)) if fitted.doubts else []
        if not (more := [reading for reading in more if reading not in readings]):
            break
        readings = readings + more
        fitted = SizedGraph(sized.trace, readings)
    return fitted


def _telling_sizes(axis: FreeAxis, sized: SizedGraph, readings: Sequence[Reading]) -> set[int]:
    """Sizes of the axis near which a term that it alone decides has the value in doubt."""
    position, number = axis.places[0]
    sizes = [reading.shapes[position][number] for reading in readings]
    found: set[int] = set()
    for term, value in sized.doubts:
        pairs = sorted(set(zip(sized.samples_of(term), sizes, strict=True)))
        if len(pairs) == len(set(sizes)):
            guess = round(float(np.interp(value, *np.array([(0, 0), *pairs]).T)))
            found.update((guess - 1, guess, guess + 1))
    return found


def _dry(trials: Callable[[], Iterator[_Trial]]) -> list[_Trial]:
    """A dry run reaches sizes that no memory would hold."""

    def run() -> list[_Trial]:
        guesses = guesses_so_far()
        found = list(trials())
        return found if guesses == guesses_so_far() else []

    with contextlib.suppress(Inconclusive):
        return traceless_dry_run(run)
    return []
