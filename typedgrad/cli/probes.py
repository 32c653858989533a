"""What the check learns while the script runs."""

import ast
import collections
import mmap
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from typedgrad.cli import places
from typedgrad.cli.places import Place
from typedgrad.context import context
from typedgrad.core.dry import script_check
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import MismatchError

_SLOTS = 1 << 22
_HAS_RUN_OPS, _HAS_RUN_LAYERS, _FIRST_FREE = range(3)
_HOPELESS_TURNS = 200  # A loop that never takes a step is never cut short.
_MAKE_VALUES = (os.path.join("nn", "init.py"), os.path.join("ops", "creation.py"))


class Attempt:
    """The body of one `try` or `suppress`, and the mismatches that have left it."""

    def __init__(self, is_in_loop: bool, give_up: Callable[[], None]) -> None:
        self.is_in_loop, self.give_up = is_in_loop, give_up
        self.has_passed = False
        self.first: MismatchError | None = None
        self.failures: collections.Counter[str] = collections.Counter()  # For each line.

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.has_passed |= error is None
        if isinstance(error, MismatchError):
            self.first = self.first or error
            self.failures[places.innermost(places.of_error(error))] += 1
            if not self.has_passed and self.failures.total() >= _HOPELESS_TURNS:
                self.give_up()

    def has_failed_each_turn(self) -> bool:
        most = max(self.failures.values(), default=0)
        return not self.has_passed and most >= (1 if self.is_in_loop else 2)


class Probes:
    """The rewritten code calls it. Its marks are in a file, so all processes set the same ones."""

    shortened = staticmethod(script_check.shortened)
    Loop = script_check.Loop

    def __init__(self, scratch: str, give_up: Callable[[], None] = lambda: None) -> None:
        self.scratch, self.give_up = scratch, give_up
        with open(os.path.join(scratch, "marks"), "a+b") as file:
            if not file.tell():
                file.truncate(_SLOTS)
            self.marks = mmap.mmap(file.fileno(), _SLOTS)
        self.sources: dict[str, bytes] = {}
        self.attempts: dict[Place, Attempt] = {}
        self.skips: set[Place] = set()  # The lines that were running when turns were left out.
        self._slots: dict[tuple[object, ...], int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Probes, (self.scratch,)  # Libraries like joblib pickle a function's code.

    def new_slot(self, filename: str, node: ast.stmt | ast.expr) -> int:
        return self._slots.setdefault(_key(filename, node), _FIRST_FREE + len(self._slots))

    def has_run(self, filename: str, node: ast.AST) -> bool | None:
        """None if it has no mark of its own, and runs with what is around it."""
        slot = self._slots.get(_key(filename, node))
        return None if slot is None else bool(self.marks[slot])

    def attempt(self, filename: str, line: int, is_in_loop: bool) -> Attempt:
        place, known = Place(filename, line), self.attempts
        return known.get(place) or known.setdefault(place, Attempt(is_in_loop, self.give_up))

    def note_skip(self) -> None:
        self.skips.update(places.on_stack())

    @property
    def has_run_ops(self) -> bool:
        return bool(self.marks[_HAS_RUN_OPS])

    @property
    def has_run_layers(self) -> bool:
        return bool(self.marks[_HAS_RUN_LAYERS])

    def watch_ops(self) -> None:
        """Look at each new Variable, until a layer has run."""
        original = Variable.__init__

        def watched(variable: Variable, *args: Any) -> None:
            original(variable, *args)
            if context.flops_skipped or script_check.has_run_backward():
                self.marks[_HAS_RUN_OPS] = self.marks[_HAS_RUN_LAYERS] = 1
                Variable.__init__ = original  # type: ignore[method-assign]
            elif not self.has_run_ops and _is_an_op(sys._getframe(1)):
                self.marks[_HAS_RUN_OPS] = 1

        Variable.__init__ = watched  # type: ignore[method-assign, assignment]


def span_of(node: ast.AST) -> tuple[int, ...]:
    ends = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    return tuple(getattr(node, name, 0) for name in ends)


def _key(filename: str, node: ast.AST) -> tuple[object, ...]:
    return filename, isinstance(node, ast.stmt), span_of(node)


def _is_an_op(frame: FrameType) -> bool:
    """Whether typedgrad was given a Variable to compute with. Making a layer or data is no op."""
    while frame.f_back and frame.f_back.f_code.co_filename.startswith(places.PACKAGE):
        frame = frame.f_back
    code = frame.f_code
    if code.co_name == "__init__" or code.co_filename.endswith(_MAKE_VALUES):
        return False
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
    groups = (x if isinstance(x, list | tuple) else [x] for x in arguments)
    return any(isinstance(x, Variable) for group in groups for x in group[:2])
