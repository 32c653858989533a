"""One recorded call of a function: when it holds, and how to repeat it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.backends import tape
from typedgrad.backends.array import Array, latest_write, tick
from typedgrad.backends.devices import own_backend
from typedgrad.core.function import NoDerivative
from typedgrad.core.graph import Node
from typedgrad.core.variable import Borrowed, Variable
from typedgrad.jit import trees
from typedgrad.jit.aliases import Aliases
from typedgrad.jit.binding import bind
from typedgrad.jit.fusion import fuse
from typedgrad.jit.memory import plan_memory
from typedgrad.jit.recorder import Recorder
from typedgrad.jit.steps import Elementwise, Slot, View

_BORDER = NoDerivative(
    "a gradient cannot cross the border of a jitted function; call backward() inside it, on what "
    "it computed from leaves, or detach() the Variable"
)
_REPLAYED = ("_grad", "_requires_grad", "_training")


class Record:
    """Make one, call `take` once, and then `replay` for as long as it `holds`."""

    def take(
        self, function: Callable[..., Any], given: Sequence[Variable], form: trees.Form
    ) -> Any:
        """Call the function on its arguments, which are `form` filled with `given`."""
        recorder, toggled = Recorder(), set(tape.toggled)
        copies = [recorder.input_for(x._array) for x in given]
        self._inputs = [view.array() for _, view in copies]
        try:
            result = self._run(recorder, function, given, form)
        finally:
            self._written_inputs = [
                i for i, x in enumerate(self._inputs) if x.storage.version > self._start
            ]
            self._write_back(given)
        self._note_state(recorder)
        self._keep_survivors(recorder)
        self._outside = {slot.storage for slot in recorder.outside}
        self._toggled = toggled & self._outside
        self._replacements = tape.replacements[0]
        self._bounds = [
            (s.storage, seen) for s, seen in recorder.outside.items() if s.storage and seen
        ]
        if not self.keeps_state:
            self._aliases = Aliases(recorder.steps, [view for _, view in copies], self._outputs)
            self._aliases.refuse_in([x._array for x in given])
            self._compile(recorder)
        return result

    def _run(
        self,
        recorder: Recorder,
        function: Callable[..., Any],
        given: Sequence[Variable],
        form: trees.Form,
    ) -> Any:
        self._start = tick()
        stand_ins = [
            _at_border(own, x.requires_grad) for own, x in zip(self._inputs, given, strict=True)
        ]
        args, kwargs = trees.fill(form, iter(stand_ins))
        with recorder.running():
            returned = function(*args, **kwargs)
        outputs: list[Variable] = []
        self._result_form = trees.flatten(returned, outputs, lambda x: True)
        self._outputs = [recorder.view(y._array) for y in outputs]
        self._have_graphs = [y.requires_grad for y in outputs]
        return self._result([y._array for y in outputs])

    def _note_state(self, recorder: Recorder) -> None:
        self._conditions = [
            (owner, name, found) for (_, name), (owner, found) in recorder.read.items()
        ]
        self._effects: list[tuple[Any, str, Any]] = []
        for (_, name), owner in recorder.written.items():
            value = getattr(owner, name)
            if name == "_grad" and value is not None:
                value = Borrowed(value._array)
                recorder.view(value._array).slot.storage = value._array.storage
                setattr(owner, name, value)
            self._effects.append((owner, name, value))

    def _keep_survivors(self, recorder: Recorder) -> None:
        """Storage that outlives the call stays where it is. Only gradients may be new."""

        def leaks() -> bool:
            return any(slot.made_inside and not slot.storage for slot in recorder.slots.values())

        if leaks():
            gc.collect()
        leaked = leaks()
        for storage, slot in dict(recorder.slots).items():
            slot.storage = storage
        replaced = any(slot.storage is None for slot in recorder.outside)
        other_writes = any(name not in _REPLAYED for _, name in recorder.written)
        self.keeps_state = leaked or replaced or other_writes

    def _compile(self, recorder: Recorder) -> None:
        kept: set[Slot] = set(recorder.slots.values())
        outliving = kept | {view.slot for view in self._outputs}
        steps = fuse(recorder.steps, outliving)
        plan_memory(steps, outliving)
        self._runs = bind(steps)
        self._output_arrays = [view.array() for view in self._outputs]
        written = {v.slot for step in steps if isinstance(step, Elementwise) for v in step.results}
        changing = (slot for slot in kept if slot in written or slot.made_inside)
        self._changing = [slot.storage for slot in changing if slot.storage is not None]

    def holds(self) -> bool:
        if self._replacements != tape.replacements[0]:
            return False
        for owner, name, found in self._conditions:
            now = getattr(owner, name)
            if (now is None) != (found is None) or (name != "_grad" and now != found):
                return False
        if (self._toggled or tape.toggled) and self._toggled != self._outside.intersection(
            tape.toggled
        ):
            return False
        return all(storage.bounds == bounds for storage, bounds in self._bounds)

    def replay(self, given: Sequence[Variable]) -> Any:
        arrays = [x._array for x in given]
        self._aliases.refuse_in(arrays)
        for own, x in zip(self._inputs, arrays, strict=True):
            _write(own, x)
            own.storage.bounds = x.storage.bounds
        for position in self._written_inputs:  # Replayed kernels do not clear them.
            self._inputs[position].storage.bounds = None
        for owner, _, found in self._conditions:
            if isinstance(found, View):
                _write(found.array(), owner._grad._array)
        for storage in self._changing:
            storage.version = latest_write[0] = tick()
        for run in self._runs:
            run()
        for owner, name, value in self._effects:
            setattr(owner, "requires_grad" if name == "_requires_grad" else name, value)
        self._write_back(given)
        return self._result(self._output_arrays)

    def _write_back(self, given: Sequence[Variable]) -> None:
        for position in self._written_inputs:
            _write(given[position]._array, self._inputs[position])

    def _result(self, arrays: Sequence[Array]) -> Any:
        """Copies, so that the results of two calls share no memory."""
        outputs = [
            _at_border(own_backend(array.layout.device).copy(array), has_graph)
            for array, has_graph in zip(arrays, self._have_graphs, strict=True)
        ]
        return trees.fill(self._result_form, iter(outputs))


def _write(target: Array, source: Array) -> None:
    own_backend(target.layout.device).write(target, source)


def _at_border(array: Array, has_graph: bool) -> Variable:
    return Node(_BORDER, (), (array.layout,)).attach(array) if has_graph else Variable(array)
