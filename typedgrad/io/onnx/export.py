"""The steps of `export_onnx`, in order."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.context import observing
from typedgrad.core.modes import is_dry
from typedgrad.io.extras import import_extra
from typedgrad.io.files import PathLike
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.builder import Builder
from typedgrad.io.onnx.checking import checked
from typedgrad.io.onnx.following import NotFollowed
from typedgrad.io.onnx.free_axes import FreeAxis, free_axes
from typedgrad.io.onnx.probing import Probes
from typedgrad.io.onnx.tracing import Call
from typedgrad.io.onnx.translation import need_translations
from typedgrad.io.onnx.writing import write

# How many other sizes each free axis takes: at first, and if that leaves a size in doubt.
_FEW, _MANY = 4, 24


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
    need_translations(call.trace().graph)
    # The first call may have filled a cache, such as a table of positions, which is now a constant.
    probes = Probes(call, call.trace(), axes)
    probes.extend(_FEW, flat=False)
    with contextlib.suppress(NotFollowed):
        return checked(call, probes)
    probes.extend(_MANY, flat=True)
    try:
        return checked(call, probes)
    except NotFollowed as error:
        raise ExportError(*error.args) from None
