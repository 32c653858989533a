"""The answer: faults, what is known of each expression, and where track was lost."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from typedgrad.rules.joins import join_shapes
from typedgrad.rules.patterns import Run
from typedgrad.rules.spec import Spec

Written = ast.expr | ast.stmt | ast.arg
BARE = Spec(None, (Run(),), None)  # A Variable of which nothing is known.
_MOST_SHAPES = 256
# Called whenever a shape is noted. It may end the analysis, with what is no `Exception`.
on_progress: ContextVar[Callable[[], object]] = ContextVar("on_progress", default=bool)


class Span(NamedTuple):
    """A piece of a file. Lines count from 1, and columns are bytes of UTF-8 from 0, as in `ast`."""

    path: Path
    line: int
    column: int
    end_line: int
    end_column: int


def span_of(path: Path, node: Written) -> Span:
    end = (node.end_lineno or node.lineno, node.end_col_offset or node.col_offset)
    return Span(path, node.lineno, node.col_offset, *end)


@dataclasses.dataclass(frozen=True)
class Fault:
    """A mismatch that a run raises. `related` are the calls to it, and where its operands arose."""

    span: Span
    line: int  # In a chain of methods over several lines, that of the faulty one.
    code: str
    message: str
    notes: tuple[str, ...]
    related: tuple[Span, ...]


@dataclasses.dataclass
class Findings:
    """Whenever an expression gives a Variable, one of its `shapes` holds of that."""

    faults: list[Fault] = dataclasses.field(default_factory=list)
    shapes: dict[Span, tuple[Spec, ...]] = dataclasses.field(default_factory=dict)
    lost: dict[Span, str] = dataclasses.field(default_factory=dict)
    reached: set[tuple[Path, int]] = dataclasses.field(default_factory=set)  # Lines of definitions.
    failures: dict[Path, Exception] = dataclasses.field(default_factory=dict)  # Our own.

    def add(self, other: Findings) -> None:
        """Take in what another script's runs have found."""
        lines = {(fault.span.path, fault.line, fault.code) for fault in self.faults}
        self.faults += [x for x in other.faults if (x.span.path, x.line, x.code) not in lines]
        for span, specs in other.shapes.items():
            self.shapes[span] = tuple(dict.fromkeys(self.shapes.get(span, ()) + specs))
        self.lost = other.lost | self.lost
        self.reached |= other.reached
        self.failures |= other.failures


@dataclasses.dataclass
class Progress(Findings):
    """What the runs of one script keep between them. `seen` is None if no shapes are wanted."""

    seen: dict[tuple[Path, Written], dict[Spec | None, None]] | None = None
    blamed: set[object] = dataclasses.field(default_factory=set)
    files_read: set[str] = dataclasses.field(default_factory=set)
    files_written: set[str] = dataclasses.field(default_factory=set)

    def note_shape(self, path: Path, node: Written, spec: Spec | None) -> None:
        """None stands for a value that may or may not be a Variable."""
        if self.seen is not None:
            on_progress.get()()
            specs = self.seen.setdefault((path, node), {})
            specs[spec] = None
            if len(specs) > _MOST_SHAPES:
                self.seen[path, node] = {common(x or BARE for x in specs): None}

    def result(self) -> Findings:
        shapes = {
            span_of(*place): tuple(spec or BARE for spec in specs)
            for place, specs in (self.seen or {}).items()
            if any(specs)
        }
        return Findings(self.faults, shapes, self.lost, self.reached)


def common(specs: Iterable[Spec]) -> Spec:
    """What holds of them all."""
    return functools.reduce(join_specs, specs)


def join_specs(a: Spec, b: Spec) -> Spec:
    if a == b:
        return a
    dtype, device = a.dtype if a.dtype == b.dtype else None, a.device
    return Spec(dtype, join_shapes(a.shape, b.shape), device if device == b.device else None)
