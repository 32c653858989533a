"""`tg.summary`: a table of a model's layers, from a dry run."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from typedgrad.context import Observer, Run, context, observing
from typedgrad.core.dry.isolation import Inconclusive
from typedgrad.core.dry.observer import dry_run, traceless_dry_run
from typedgrad.core.graph import saved_in
from typedgrad.nn.module import Module
from typedgrad.rules.sizes import show_shape


class Row(NamedTuple):
    """A module that was called. Its numbers include the modules inside it, and all its calls."""

    path: str
    layer: str
    shapes: tuple[tuple[int, ...], ...]  # Of the Variables that its last call returned.
    parameters: int
    flops: int
    calls: int


class Summary(str):
    """The table as text, with its numbers as attributes."""

    rows: tuple[Row, ...]
    parameters: int
    trainable: int
    flops: int

    def __new__(cls, whole: Row, rows: Iterable[Row], trainable: int) -> Self:
        rows = tuple(rows)
        lines = _table([*rows, whole._replace(path="Total")])
        self = super().__new__(cls, "\n".join([*lines, f"Trainable parameters: {trainable:,}"]))
        self.rows, self.trainable = rows, trainable
        self.parameters, self.flops = whole.parameters, whole.flops
        return self

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def summary(model: Module, /, *inputs: Any, **options: Any) -> Summary:
    """Each layer's output shape, parameters and FLOPs for the call `model(*inputs, **options)`.

    Nothing is computed, and nothing changes. FLOPs are two for each multiply-add of the
    forward pass's matrix products and convolutions. A shared parameter counts once in a total.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary takes an nn.Module, not {type(model).__name__}")

    def measure() -> tuple[Row, list[Row], int]:
        return _measure(model, inputs, options)

    try:
        return Summary(*traceless_dry_run(measure, echo=True))
    except Inconclusive as reason:
        warnings.warn(
            f"summary calls this model in place, because {reason}. What the call does to files, "
            "iterators and other threads is not taken back",
            stacklevel=2,
        )
    from typedgrad.core.dry.rollback import rolled_back_where_possible  # Most models never need it.

    return Summary(*rolled_back_where_possible(dry_run()(measure)))


def _measure(
    model: Module, inputs: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Row, list[Row], int]:
    rows: dict[int, Row] = {}
    called: list[Module] = []  # Kept alive, so that no other module gets the id of one.

    class Measuring(Observer):
        def module(self, run: Run, module: Module) -> Any:
            called.append(module)
            start = context.flops_skipped
            earlier = rows.setdefault(id(module), Row("", type(module).__name__, (), 0, 0, 0))
            result = run()
            rows[id(module)] = earlier._replace(
                shapes=tuple(x.shape for x in saved_in(result)),
                parameters=sum(parameter.size for parameter in module.parameters()),
                flops=earlier.flops + context.flops_skipped - start,
                calls=earlier.calls + 1,
            )
            return result

    with observing(*context.observers, measuring := Measuring()):
        measuring.module(lambda: model(*inputs, **options), model)  # It may have its own __call__.
    # Only now, since the call may have made layers.
    paths = {id(module): path for path, module in model.named_modules()}
    trainable = sum(parameter.size for parameter in model.parameters() if parameter.requires_grad)
    whole = rows.pop(id(model))._replace(calls=1)
    inner = [row._replace(path=paths[key]) for key, row in rows.items() if key in paths]
    return whole, inner, trainable


def _table(rows: list[Row]) -> list[str]:
    cells = [("Layer", "Type", "Output", "Parameters", "FLOPs")]
    for row in rows:
        layer = row.layer if row.calls == 1 else f"{row.layer}, {row.calls} calls"
        shapes = ", ".join(map(show_shape, row.shapes))
        cells.append((row.path, layer, shapes, f"{row.parameters:,}", f"{row.flops:,}"))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(line, "<<<>>", widths, strict=True)
        )
        for line in cells
    ]
    rule = "-" * len(lines[0])
    return [lines[0], rule, *lines[1:-1], *[rule][: len(lines) - 2], lines[-1]]
