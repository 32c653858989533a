"""The state of one run through a program, and its budgets."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from typedgrad.infer.engine.heap import Heap, Moment
from typedgrad.infer.engine.values import (
    Assumptions,
    Class,
    Function,
    Instance,
    Object,
    Place,
    Scope,
    Tensor,
    Unknown,
    Value,
    has_rank,
)
from typedgrad.infer.findings import Progress, span_of
from typedgrad.infer.sources import Project, Source
from typedgrad.rules.spec import Spec

# A step is one statement or one call. Past the first budget, calls and loops give unknown values.
MOST_STEPS = 250_000
LAST_STEP = 400_000


class OutOfSteps(Exception):
    """Even with unknown values, the run does not come to an end."""


class Outcome(NamedTuple):
    """Where one path has got to. `target` is None if it goes on, or else what it jumps to."""

    target: object
    value: Value
    moment: Moment
    assumed: Assumptions


class Frame(NamedTuple):
    """A call that is under way, of a Function or of a module."""

    callee: Value
    place: Place
    receiver: Value = None
    steps: int = 0
    assumed: Assumptions | None = None


@dataclasses.dataclass(eq=False)
class Execution:
    project: Project
    findings: Progress
    place: Place  # The call or the operator at hand.
    arguments: tuple[str, ...] = ()  # The command line.
    heap: Heap = dataclasses.field(default_factory=Heap)

    # The path at hand, and those that wait for the place that they jump to.
    assumed: Assumptions = dataclasses.field(default_factory=dict)
    waiting: list[Outcome] = dataclasses.field(default_factory=list)
    stack: list[Frame] = dataclasses.field(default_factory=list)
    catchers: list[Value] = dataclasses.field(default_factory=list)  # What would be caught.
    handling: list[Outcome] = dataclasses.field(default_factory=list)  # What has been.
    # Each value that a merge of paths has put in a cell, as it would stand among the reads.
    merged: set[tuple[Object, Any, int]] = dataclasses.field(default_factory=set)

    # How far a mismatch here can be believed; see `flow.is_doubtful`.
    open_choices: int = 0
    doubts: int = 0
    is_ahead: bool = False  # Whether items are being made that the program may never take.
    summarised_loops: int = 0

    steps: int = 0
    guesses: int = 0  # Counts the moments at which an exception might be raised unseen.
    forks: int = 0
    yields: int = 0
    mismatches: int = 0
    unseen_calls: int = 0
    wrote_somewhere: bool = False  # Whether it has written a file whose name is not known.
    layers: int = 0
    backward_passes: int = 0

    modules: Object = dataclasses.field(default_factory=Object)  # By their files.
    main: Scope | None = None
    libraries: dict[str, Instance] = dataclasses.field(default_factory=dict)
    ranks: Object = dataclasses.field(default_factory=Object)  # Of Tensors, once they are seen.
    saved: Object = dataclasses.field(default_factory=Object)  # Checkpoints, by their paths.
    reached: set[ast.AST] = dataclasses.field(default_factory=set)
    escaped: dict[ast.AST, Function] = dataclasses.field(default_factory=dict)
    expected_to_raise: set[ast.AST] = dataclasses.field(default_factory=set)
    remembered: dict[Any, list[Any]] = dataclasses.field(default_factory=dict)
    flags: dict[tuple[str, ...], None] = dataclasses.field(default_factory=dict)  # Others to try.

    def step(self) -> None:
        self.steps += 1
        if self.steps > LAST_STEP:
            raise OutOfSteps

    def reach(self, source: Source, definition: ast.stmt | ast.expr) -> None:
        if definition not in self.reached:
            self.reached.add(definition)
            self.findings.reached.add((source.path, definition.lineno))

    @contextlib.contextmanager
    def doubting(self, is_doubtful: bool = True) -> Iterator[None]:
        """Inside, a mismatch ends its path without a report, as no run may get there."""
        before, self.doubts = self.doubts, self.doubts + is_doubtful
        try:
            yield
        finally:
            self.doubts = before

    def new(self, cls: Class) -> Instance:
        return Instance(cls, self.assumed)

    def spec_of(self, tensor: Tensor) -> Spec:
        """With its rank, if this path has shown that since the Tensor was made."""
        if has_rank(tensor.loose):
            return tensor.spec
        better = self.heap.get(self.ranks, tensor)
        return (better if type(better) is Tensor else tensor).spec

    def note_lost(self, value: Value) -> None:
        """Say where track of `value` was lost, now that it turns out to matter."""
        if type(value) is Unknown and value.why is not None:
            (source, node), why = value.why
            self.findings.lost.setdefault(span_of(source.path, node), why)

    def unknown(self, why: str, kind: type | None = None) -> Unknown:
        """A value of which track is lost here."""
        self.guesses += 1
        value = Unknown(kind)
        value.why = (self.place, why)
        return value
