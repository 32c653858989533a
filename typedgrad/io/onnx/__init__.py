"""Export to ONNX: trace a model at several sizes, find how its sizes follow, and translate it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from typedgrad.io.files import PathLike
from typedgrad.nn.module import Module

Axes: TypeAlias = int | Sequence[int] | Mapping[int, str] | None


class ExportError(RuntimeError):
    """A model cannot be exported. The message gives the cause, and the line of the model."""


def export_onnx(
    model: Module | Callable[..., object],  # pyright does not count a module as a Callable.
    path: PathLike,
    *inputs: object,
    dynamic: bool | Axes | Sequence[Axes] | Mapping[str, Axes] | Mapping[int, Axes] = True,
) -> None:
    """Write what `model(*inputs)` computes as an ONNX file. The model is a module or a function.

    `dynamic` says which axes of the inputs are free: by default the first of each, and with False
    none. `(0, 1)` or `{0: "batch", 1: "time"}` frees these axes of every input. A list has one such
    entry for each input, and a dict one for each input that it names, as in `{"ids": (0, 1)}`.

    The model is also called at a few other sizes, to learn how its own sizes follow the inputs'.
    What the file would get wrong raises `ExportError`, and then nothing is written.
    """
    from typedgrad.io.onnx.export import export  # Most programs never need it.

    export(model, path, inputs, dynamic)
