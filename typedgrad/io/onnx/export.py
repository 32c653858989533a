"""The steps of `export_onnx`, in order."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.context import observing
from typedgrad.core.dry.isolation import Inconclusive
from typedgrad.core.dry.observer import guesses_so_far, traceless_dry_run
from typedgrad.core.modes import is_dry
from typedgrad.core.overflow import warn
from typedgrad.io.extras import import_extra
from typedgrad.io.files import PathLike
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.builder import Builder
from typedgrad.io.onnx.following import NotFollowed, SizedGraph, other_path
from typedgrad.io.onnx.free_axes import FreeAxis, free_axes
from typedgrad.io.onnx.probing import Probes
from typedgrad.io.onnx.tracing import Call
from typedgrad.io.onnx.translation import need_translations, translate
from typedgrad.io.onnx.writing import write
from typedgrad.jit.graph import Line

# How many other sizes each free axis takes: at first, and if that leaves a size in doubt.
_FEW, _MANY = 4, 24
_USUAL_SIZE = 128  # A file that is right up to here still has its uses.


def export(model: Callable[..., Any], path: PathLike, inputs: Sequence[Any], dynamic: Any) -> None:
    onnx = import_extra("onnx", "onnx", "export_onnx")
    if callable(model) and not isinstance(path, str | os.PathLike):
        raise TypeError("export_onnx takes the path second: export_onnx(model, path, x)")
    call = Call(model, inputs)
    axes = free_axes(dynamic, call.names, [x.shape for x in call.variables])
    if is_dry():  # There are no weights to write.
        call.run(call.variables)
        return
    with observing():  # The traces are not the caller's work, to be profiled or replayed.
        write(onnx, _built(call, axes), path)


def _built(call: Call, axes: list[FreeAxis]) -> Builder:
    example = call.trace()
    need_translations(example.graph)
    probes = Probes(call, example, axes)
    for count in (_FEW, _MANY):
        probes.extend(count, flat=count == _MANY)
        try:
            sized = SizedGraph(probes.traces, probes.axes)
            built = translate(sized, call)
            break
        except NotFollowed as error:
            if count == _MANY:
                raise ExportError(*error.args) from None
    for trace in probes.traces:
        if (node := sized.disagreement(trace, strict=True)) is not None:
            raise other_path(trace.label, node.line)
    for label, line, is_usual in _at_size_one(probes, sized) + _at_large_sizes(probes, sized):
        if is_usual:
            raise other_path(label, line)
        warn(
            f"export_onnx: at {label} the model takes another path than at the example's sizes, "
            f"and the file does not\n  at {line}",
            UserWarning,
        )
    return built


def _at_size_one(probes: Probes, sized: SizedGraph) -> list[tuple[str, Line | None, bool]]:
    """Where the model takes another path, and whether the file is likely to meet that size."""
    found = []
    for axis in probes.axes:
        for trace in probes.at_size_one(axis):
            if (node := sized.disagreement(trace)) is not None:
                is_batch = any(number == 0 for _, number in axis.places)
                found.append((trace.label, node.line, is_batch))
    return found


def _at_large_sizes(probes: Probes, sized: SizedGraph) -> list[tuple[str, Line | None, bool]]:
    """As `_at_size_one`. A dry run reaches sizes that no memory would hold."""

    def search() -> list[tuple[str, Line | None, bool]]:
        found, guesses = [], guesses_so_far()
        for axis in probes.axes:
            for size, trace in probes.at_large_sizes(axis):
                if (node := sized.disagreement(trace)) is not None:
                    found.append((trace.label, node.line, size <= _USUAL_SIZE))
                    break
        return found if guesses == guesses_so_far() else []

    with contextlib.suppress(Inconclusive):
        return traceless_dry_run(search) if probes.axes else []
    return []
