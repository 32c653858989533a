"""One recorded call of a function: when it holds, and how to repeat it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from typedgrad.backends.array import Array, stamp, tick
from typedgrad.backends.devices import own_backend
from typedgrad.backends.formula import COPY
from typedgrad.context import observing
from typedgrad.core.modes import toggled
from typedgrad.core.variable import Borrowed, Variable
from typedgrad.jit import trees
from typedgrad.jit.aliases import Aliases
from typedgrad.jit.arguments import Arguments
from typedgrad.jit.binding import bind
from typedgrad.jit.border import Sources, stand_in
from typedgrad.jit.copies import drop_copies
from typedgrad.jit.endings import end_launches
from typedgrad.jit.fusion import fuse
from typedgrad.jit.lowering import PureGraph
from typedgrad.jit.memory import plan_memory
from typedgrad.jit.recorder import Recorder
from typedgrad.jit.refresh import Refresh
from typedgrad.jit.steps import Elementwise, Slot, Step, View

# What it takes to copy from an array or into it, looked up once: a small replay is mostly Python.
_Copy: TypeAlias = tuple[Callable[..., Sequence[Array]], str, tuple[Array]]

_REPLAYED = ("_grad", "_requires_grad", "_training")


class Record:
    """Call `take` once. Unless that changed state, `replay` it while nothing has `changed`."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._graph = PureGraph()
        self._refresh: Refresh | None = None

    def take(
        self, function: Callable[..., Any], given: Sequence[Variable], args: Any, kwargs: Any
    ) -> Any:
        """Call the function. `given` are the Variables in its arguments that vary."""
        recorder = Recorder()
        self._toggles = toggled.changes
        before = set(toggled)
        copies = [recorder.input_for(x.raw) for x in given]
        self._input_views = [view for _, view in copies]
        self._inputs = [view.array() for view in self._input_views]
        for own in self._inputs:
            self._graph.add_input(own)
        self._start = tick()
        try:
            result = self._run(recorder, function, given, args, kwargs)
        finally:
            self._written_inputs = [
                i for i, x in enumerate(self._inputs) if x.storage.version > self._start
            ]
            self._write_back(given)
        self.is_watched = recorder.is_watched
        self._keep_survivors(recorder)
        self._outside = {slot.storage for slot in recorder.outside}
        self._toggled = before & self._outside
        self._bounds = [
            (s.storage, seen) for s, seen in recorder.outside.items() if s.storage and seen
        ]
        self._watches, self.items_watched = recorder.python.watches, recorder.python.items_watched
        if not self.keeps_state:
            self._aliases = Aliases(recorder.steps, self._input_views, self._outputs)
            self._aliases.refuse_in([x.raw for x in given])
            self._steps, self._kept = recorder.steps, set(recorder.slots.values())
            self._counts = recorder.counts
            self._runs: list[Callable[[], object]] | None = None
        return result

    def _run(
        self,
        recorder: Recorder,
        function: Callable[..., Any],
        given: Sequence[Variable],
        args: Any,
        kwargs: Any,
    ) -> Any:
        stand_ins = [stand_in(own, x) for own, x in zip(self._inputs, given, strict=True)]
        arguments = Arguments(args, kwargs, given, stand_ins, recorder.python)
        recorder.python.given(function, getattr(function, "__name__", "the function"))
        with observing(recorder, self._graph):
            try:
                recorder.tracer.start()
                returned = function(*arguments.args, **arguments.kwargs)
            finally:
                saw_all = recorder.tracer.stop()
                self.changed_argument = arguments.write_back()
        recorder.note_counts()
        # What the call changed that it, or its caller, would miss in a replay.
        self.changed_state = recorder.python.changed() if saw_all else "Python's trace function"
        outputs: list[Variable] = []
        self._result_form = trees.flatten(returned, outputs, lambda x: True)
        # An argument that the call made a leaf stays one, and its gradient is one more result.
        self._leaves = [
            (position, x._grad is not None)
            for position, x in enumerate(stand_ins)
            if x._requires_grad and x._node is None
        ]
        outputs += [x._grad for x in stand_ins if x._requires_grad and x._grad is not None]
        self._outputs = [recorder.view(y.raw) for y in outputs]
        self._sources = [
            Sources(y, stand_ins, self._start) if y.requires_grad else None for y in outputs
        ]
        if self._exact and any(self._sources):  # Some ops round otherwise under `no_grad`.
            self._graph.give_up()
        self._graph.finish(outputs, recorder)
        return self._result([_copy_of(y.raw) for y in outputs], given)

    def _note_state(self, recorder: Recorder) -> None:
        self._conditions = [
            (owner, name, found)
            for (_, name), (reference, found) in recorder.read.copy().items()
            if (owner := reference()) is not None
        ]
        self._effects: list[tuple[Any, str, Any]] = []
        for (_, name), reference in recorder.written.copy().items():
            if (owner := reference()) is None:
                continue
            value = getattr(owner, name)
            if name == "_grad" and value is not None:
                value = Borrowed(value.raw)
                recorder.view(value.raw).slot.storage = value.raw.storage
                setattr(owner, name, value)
            self._effects.append((owner, name.replace("_requires", "requires"), value))

    def _keep_survivors(self, recorder: Recorder) -> None:
        """Storage that outlives the call stays where it is. Only gradients may be new."""

        def leaks() -> bool:
            gradients = {
                x._grad.raw.storage
                for (_, name), owner in recorder.written.copy().items()
                if name == "_grad" and (x := owner()) is not None and x._grad is not None
            }
            return any(
                slot.made_inside and not slot.storage and storage not in gradients
                for storage, slot in recorder.slots.items()
            )

        if leaks():
            gc.collect()
        if self._graph.is_complete and leaks():  # A closure in a node may hold what is left.
            self._graph.give_up()
            gc.collect()
        self._note_state(recorder)
        leaked = leaks()
        for storage, slot in dict(recorder.slots).items():
            slot.storage = storage
        replaced = any(slot.storage is None for slot in recorder.outside)
        other_writes = any(name not in _REPLAYED for _, name in recorder.written)
        self.keeps_state = leaked or replaced or other_writes

    def _compile(self) -> list[Callable[[], object]]:
        """Left to the first replay, since a record may never have one."""
        graph, start = self._graph, tick()
        if graph.is_complete and (lowered := graph.lowered(self._inputs, self._exact)):
            self._steps, self._outputs = lowered.main.steps + self._counts, lowered.outputs
            self._kept, (before, kept, sources) = lowered.main.kept, lowered.before
            self._refresh = Refresh(_planned(before, kept), sources, start, bind)
        graph.give_up()
        steps = _planned(self._steps, self._kept | {view.slot for view in self._outputs})
        self._copies_in = [*map(_copy_of, self._inputs)]
        self._copies_out = [_copy_of(view.array()) for view in self._outputs]
        self._gradients_in = [(x, v.array()) for x, _, v in self._conditions if isinstance(v, View)]
        written = {v.slot for step in steps if isinstance(step, Elementwise) for v in step.results}
        changing = (slot for slot in self._kept if slot in written or slot.made_inside)
        self._changing = [slot.storage for slot in changing if slot.storage is not None]
        self._written_state = [x.storage for x in written if x.storage and not x.made_inside]
        self._runs, self._steps = bind(steps), []
        return self._runs

    def changed(self) -> str | None:
        """Something that is not as the recorded call found it."""
        for owner, name, found in self._conditions:
            now = getattr(owner, name)
            if (now is None) != (found is None) or (name != "_grad" and now != found):
                labels = {"_grad": "a gradient", "_training": f"{type(owner).__name__}.training"}
                return labels.get(name, f"the setting of {name}")
        if self._toggles != toggled.changes:
            if self._toggled != self._outside.intersection(toggled):
                return "which parameters are frozen"
            self._toggles = toggled.changes
        for storage, bounds in self._bounds:
            if storage.bounds != bounds:
                return "the range of an integer Variable"
        return self._watches.changed()

    def replay(self, given: Sequence[Variable]) -> Any:
        runs = self._compile() if self._runs is None else self._runs
        if self._aliases.can_be_stale:
            self._aliases.refuse_in([x.raw for x in given])
        for x, (elementwise, dtype, own) in zip(given, self._copies_in, strict=False):
            elementwise(COPY, (x.raw,), dtype, own)
            own[0].storage.bounds = x.raw.storage.bounds
        for position in self._written_inputs:  # Replayed kernels do not clear them.
            self._inputs[position].storage.bounds = None
        for owner, own_gradient in self._gradients_in:
            _write(own_gradient, owner._grad.raw)
        if self._changing:
            stamp(self._changing)
        if self._refresh is not None:
            self._refresh()
        try:
            for run in runs:
                run()
        finally:
            if self._written_state:  # A live step, or another thread, may have packed it meanwhile.
                stamp(self._written_state)
            if self._written_inputs:
                self._write_back(given)
        for owner, name, value in self._effects:
            setattr(owner, name, value)
        return self._result(self._copies_out, given)

    def _write_back(self, given: Sequence[Variable]) -> None:
        for position in self._written_inputs:
            _write(given[position].raw, self._inputs[position])

    def _result(self, copies: Sequence[_Copy], given: Sequence[Variable]) -> Any:
        """Copies, so that the results of two calls share no memory."""
        outputs: list[Variable] = []
        for elementwise, dtype, operands in copies:
            array, sources = elementwise(COPY, operands, dtype)[0], self._sources[len(outputs)]
            outputs.append(sources.attach(array, given) if sources else Variable(array))
        if self._result_form[0] == "variable" and not self._leaves:
            return outputs[0]
        remaining = iter(outputs)
        result = trees.fill(self._result_form, remaining)
        for position, has_gradient in self._leaves:
            given[position].requires_grad = True
            given[position].grad = next(remaining) if has_gradient else None
        return result


def _planned(steps: Sequence[Step], outliving: set[Slot]) -> list[Step]:
    steps = end_launches(drop_copies(fuse(steps, outliving), outliving), outliving)
    plan_memory(steps, outliving)
    return steps


def _copy_of(x: Array) -> _Copy:
    return own_backend(x.layout.device).elementwise, x.dtype, (x,)


def _write(target: Array, source: Array) -> None:
    own_backend(target.layout.device).write(target, source)
