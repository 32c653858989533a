"""Runs a function for real, and notes each kernel and each piece of state that it touches."""

from __future__ import annotations

import contextlib
import copy
import functools
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from typedgrad.backends import tape
from typedgrad.backends.array import Array, Layout, Storage
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.devices import Device, own_backend, routed_to
from typedgrad.backends.formula import Formula
from typedgrad.core.variable import Variable
from typedgrad.jit.reads import Reads
from typedgrad.jit.steps import Call, Elementwise, Launch, Slot, Step, View, mapped
from typedgrad.jit.tracing import Tracer

_PACKAGE = Path(__file__).parents[1]


class taping:
    """Not a generator, which Ctrl-C can leave suspended, to bring back an old tape much later."""

    def __init__(self, new: tape.Tape | None) -> None:
        self.new = new

    def __enter__(self) -> None:
        self.previous, tape.current.tape = tape.current.tape, self.new

    def __exit__(self, *error: object) -> None:
        tape.current.tape = self.previous


class Recorder(tape.Tape):
    """It holds no storage alive, so the recorded call needs no more memory than a plain one."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.slots: weakref.WeakKeyDictionary[Storage, Slot] = weakref.WeakKeyDictionary()
        self.outside: dict[Slot, tuple[int, int] | None] = {}  # With the bounds first seen.
        self.python = Reads()
        self.tracer = Tracer(self.python, self)
        # By the owner's id and the attribute: the owner, and for a read what was found there.
        # A Variable that the call makes and drops is no state, and leaves them when it goes.
        self.read: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}
        self.written: dict[tuple[int, str], Callable[[], Any]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        watched = functools.cache(self._watched)

        def backend_of(device: Device) -> Backend:
            return watched(device) if tape.current.tape is self else own_backend(device)

        with routed_to(backend_of), taping(self):
            yield

    def view(self, array: Array, made_inside: bool = False) -> View:
        slot = self.slots.get(array.storage)
        if slot is None:
            slot = self.slots[array.storage] = Slot(array.layout.device, made_inside)
            if not made_inside:
                self.outside[slot] = array.storage.bounds
        return View(slot, array)

    def input_for(self, array: Array) -> tuple[Array, View]:
        """A copy to compute on. Each replay fills it anew."""
        backend = own_backend(array.layout.device)
        with taping(None):
            own = backend.copy(array)
        view = self.view(own, made_inside=True)
        view.slot.storage = own.storage
        return own, view

    def defers(self, prepare: tape.Prepare, arguments: tuple[Any, ...]) -> bool:
        views = self.tracer.untraced(mapped, arguments, Array, self.view)
        self.steps.append(Launch(prepare, views))
        return False

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        views = mapped(arguments, Array, self.view)
        self.note_counts()  # A live step may read one, as the function of a schedule does.
        with taping(None):
            result = self.tracer.untraced(function, *arguments)
        self.python.counters.additions()  # What the live step added, it will add again.
        view = None
        if isinstance(result, Array):
            result.storage.bounds = None  # They hold for this call alone.
            view = self.view(result, made_inside=True)
        self.steps.append(Call(function, views, view))
        return result

    def note_counts(self) -> None:
        self.steps += self.python.counters.additions()

    def reads(self, owner: Any, attribute: str) -> None:
        key = (id(owner), attribute)
        if key in self.read or key in self.written:
            return
        found = getattr(owner, attribute)
        if isinstance(found, Variable):  # A gradient from before the call is one more input.
            own, found = self.input_for(found._array)
            setattr(owner, attribute, Variable(own))
            self.writes(owner, attribute)
        self.read[key] = _reference(owner, self.read, key), found

    def writes(self, owner: Any, attribute: str) -> None:
        key = (id(owner), attribute)
        self.written[key] = _reference(owner, self.written, key)

    def computes(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with taping(None):
            self.tracer.untraced(self.python.computed, function, arguments)
            return self.tracer.untraced(function, *arguments)

    def _watched(self, device: Device) -> Backend:
        """A twin of the device's backend that tells this recorder, unless a step is running."""
        real = own_backend(device)
        twin = copy.copy(real)

        def allocate(layout: Layout) -> Array:
            array = real.allocate(layout)
            if tape.current.tape is self:
                self.view(array, made_inside=True)
            return array

        def upload(values: Any) -> Array:
            constant = real.upload(values)
            if tape.current.tape is not self:
                return constant
            self.view(constant, made_inside=True).slot.storage = constant.storage
            return twin.copy(constant)  # The function may write to what it gets.

        def elementwise(
            formula: Formula, operands: Sequence[Operand], dtype: str, out: Sequence[Array] = ()
        ) -> Any:
            return self.tracer.untraced(noted_elementwise, formula, operands, dtype, out)

        def noted_elementwise(
            formula: Formula, operands: Sequence[Operand], dtype: str, out: Sequence[Array]
        ) -> Sequence[Array]:
            noting = tape.current.tape is self
            with taping(None):
                results = real.elementwise(formula, operands, dtype, out)
            if noting:
                views = tuple(self.view(y, made_inside=not out) for y in results)
                self.steps.append(
                    Elementwise(formula, mapped(operands, Array, self.view), dtype, views)
                )
            return results

        def unless_recording(read: Callable[[Array], Any]) -> Callable[[Array], Any]:
            return lambda x: refuse_read() if tape.current.tape is self else read(x)

        vars(twin).update(allocate=allocate, upload=upload, elementwise=elementwise)
        for name in ("download", "bounds", "to_dlpack"):
            setattr(twin, name, unless_recording(getattr(real, name)))
        return twin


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
        "for a branch on a value, or for a mask."
    )
