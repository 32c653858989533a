"""Runs a function for real, and notes each kernel and each piece of state that it touches."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from typedgrad.backends.array import Array, Storage, latest_write
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.devices import own_backend
from typedgrad.backends.formula import Formula
from typedgrad.context import Observer, Prepare, Run, context, observing
from typedgrad.core.hooks import Hook
from typedgrad.core.variable import Variable
from typedgrad.jit.reads import Reads
from typedgrad.jit.steps import Call, Elementwise, Launch, Slot, Step, View, mapped
from typedgrad.jit.tracing import Tracer

_PACKAGE = Path(__file__).parents[1]


class Recorder(Observer):
    """The observer that records a call. It keeps no storage alive, so that costs no extra
    memory."""

    replays = True

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.counts: list[Step] = []  # The steps that add to counters.
        self.slots: weakref.WeakKeyDictionary[Storage, Slot] = weakref.WeakKeyDictionary()
        self.outside: dict[Slot, tuple[int, int] | None] = {}  # With the bounds first seen.
        self.python = Reads()
        self.tracer = Tracer(self.python, self)
        # By the owner's id and the attribute: the owner, and for a read what was found there.
        # A Variable that the call makes and drops is no state, and leaves them when it goes.
        self.read: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}
        self.written: dict[tuple[int, str], Callable[[], Any]] = {}
        self.own_hooks: weakref.WeakSet[Hook] = weakref.WeakSet()  # Those that the call registers.
        self.is_watched = False  # Whether a hook from outside does all its work in Python.

    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function without noting what it does."""
        with observing(*context.observers[1:]):  # A recorder is always the outermost.
            return self.tracer.untraced(function, *arguments)

    def view(self, array: Array, made_inside: bool = False) -> View:
        slot = self.slots.get(array.storage)
        if slot is None:
            slot = self.slots[array.storage] = Slot(array.layout.device, made_inside)
            if not made_inside:
                self.outside[slot] = array.storage.bounds
        return View(slot, array)

    def input_for(self, array: Array) -> tuple[Array, View]:
        """A copy to compute on. Each replay fills it anew."""
        own = self._aside(own_backend(array.layout.device).copy, array)
        view = self.view(own, made_inside=True)
        view.slot.storage = own.storage
        return own, view

    def defers(self, prepare: Prepare, arguments: tuple[Any, ...]) -> bool:
        views = self.tracer.untraced(mapped, arguments, Array, self.view)
        self.steps.append(Launch(prepare, views))
        return False

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        views = mapped(arguments, Array, self.view)
        self.note_counts()  # A live step may read one, as the function of a schedule does.
        result = self._aside(run)
        self.python.counters.additions()  # What the live step added, it will add again.
        if arguments and (items_of := getattr(type(arguments[0]), "_live_items", None)):
            self.python.live_items += self._aside(items_of, arguments[0])
        view = None
        if isinstance(result, Array):
            result.storage.bounds = None  # The next replay may give integers in another range.
            view = self.view(result, made_inside=True)
        self.steps.append(Call(function, views, view))
        return result

    def note_counts(self) -> None:
        added = self.python.counters.additions()
        self.steps += added
        self.counts += added

    def reads(self, owner: Any, attribute: str) -> None:
        key = (id(owner), attribute)
        if key in self.read or key in self.written:
            return
        found = getattr(owner, attribute)
        if isinstance(found, Variable):  # A gradient from before the call is one more input.
            own, found = self.input_for(found.raw)
            setattr(owner, attribute, Variable(own))
            self.writes(owner, attribute)
        self.read[key] = _reference(owner, self.read, key), found

    def writes(self, owner: Any, attribute: str) -> None:
        key = (id(owner), attribute)
        self.written[key] = _reference(owner, self.written, key)

    def registered(self, hook: Hook) -> None:
        self.own_hooks.add(hook)

    def hook(self, run: Run, hook: Hook) -> Any:
        if hook in self.own_hooks:
            return run()
        self._aside(self.python.given, hook.function, "a hook")  # No path in the code leads to it.
        before, result = latest_write[0], run()
        self.is_watched |= result is None and latest_write[0] == before
        return result

    def listing(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self._aside(self.python.computed, function, arguments)
        return self._aside(run)

    def kernel(self, run: Run, backend: Backend, name: str, given: tuple[Any, ...]) -> Any:
        """Most kernels need no note here, since they come down to launches and steps."""
        if name == "elementwise":
            return self.tracer.untraced(self._elementwise, run, *given)
        if name == "upload":
            constant = self._aside(run)
            self.view(constant, made_inside=True).slot.storage = constant.storage
            return backend.copy(constant)  # The function may write to what it gets.
        if name in ("download", "bounds", "to_dlpack"):
            refuse_read()
        result = run()
        if name == "allocate":
            self.view(result, made_inside=True)
        return result

    def _elementwise(
        self, run: Run, formula: Formula, operands: Sequence[Operand], dtype: str, out: Any = ()
    ) -> Any:
        results = self._aside(run)
        views = tuple(self.view(y, made_inside=not out) for y in results)
        self.steps.append(Elementwise(formula, mapped(operands, Array, self.view), dtype, views))
        return results


def _reference(owner: object, table: dict[Any, Any], key: object) -> Callable[[], Any]:
    if isinstance(owner, Variable):
        return weakref.ref(owner, lambda _: table.pop(key, None))
    return lambda: owner


def refuse_read() -> None:
    frames = reversed(traceback.extract_stack())
    frame = next(f for f in frames if not Path(f.filename).is_relative_to(_PACKAGE))
    raise RuntimeError(
        f"a jitted function cannot read a value while it is recorded, but {frame.filename}, line "
        f"{frame.lineno} does: {frame.line}\nReturn the Variable and read it outside; use tg.where "
        "for a branch on a value, or for a mask; give a Function a shape_rule."
    )
