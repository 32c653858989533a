"""From the graph of a recorded call to steps: rewrite it, and run it under a new recorder."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.array import Array, Storage
from typedgrad.context import Run, announce, observing
from typedgrad.core import random_stream
from typedgrad.core.modes import no_grad
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.jit import rewrites
from typedgrad.jit.graph import Graph, Node, Value, leaves
from typedgrad.jit.graph_recorder import Escape, GraphRecorder, written_by
from typedgrad.jit.packing import Packer
from typedgrad.jit.recorder import Recorder
from typedgrad.jit.steps import Slot, Step, View
from typedgrad.ops.support.pointwise import Elementwise

_MOST_BYTES = 2**28  # That one record keeps of what it computed from weights.


class PureGraph(GraphRecorder):
    """The graph of a call that only computes its results. Any other call leaves it incomplete."""

    def __init__(self) -> None:
        super().__init__()
        self.is_complete = True
        self._constants: dict[Value, View] = {}
        self._operands: set[Storage] = set()  # Of the node that is running.

    def give_up(self) -> None:
        self.is_complete, self.graph = False, Graph([], [], [])
        self._values.clear()
        self._operands.clear()
        self.depth += 1  # From here on, all counts as the inside of a node.

    def escaped(self, how: Escape, name: str) -> None:
        self.give_up()

    def value_of(self, x: Variable | Array) -> Value:
        self._operands.add((x.raw if isinstance(x, Variable) else x).storage)
        return super().value_of(x)

    def gradient(self, run: Run, node: Any) -> Any:
        self.give_up()
        return run()

    def reads(self, owner: Any, attribute: str) -> None:
        if attribute == "_grad":
            self.give_up()

    def writes(self, owner: Any, attribute: str) -> None:
        if attribute != "_training":
            self.give_up()

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if inspect.getmodule(function) is random_stream:  # Running the graph would draw again.
            self.give_up()
        return super().step(run, function, arguments)

    def effect(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if inspect.getmodule(function) is random_stream:
            self.give_up()
        try:
            return super().effect(run, function, arguments)
        finally:
            if not self.depth:
                self._operands.clear()

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if self.depth and self.is_complete:
            # A node must not write to a value, nor read one that is not among its operands.
            known = {x.storage for x in leaves(arguments, Array) if x.storage in self._values}
            written = {y.storage for y in written_by(name, arguments)}
            if known - self._operands or known & written:
                self.give_up()
        return super().kernel(run, backend, name, arguments)

    def _add(self, node: Node, run: Run) -> Any:
        try:
            return super()._add(node, run)
        finally:
            self._operands.clear()

    def _apart(self, y: Variable | Array) -> Variable | Array:
        return y  # At fixed sizes it does not matter which of two equal values a node reads.

    def finish(self, outputs: Sequence[Variable], recorder: Recorder) -> None:
        """Let go of all storage, since the record must see which of it outlives the call."""
        self.graph.outputs = [*map(self.value_of, outputs)]
        if not self.is_complete:
            self.give_up()  # A node that was running has still been noted.
        operands = {x for node in self.graph.nodes for x in node.operands}
        for value in operands.union(self.graph.outputs):
            if (array := value.constant) is not None:
                view, value.constant = recorder.view(array), None
                if view.slot.made_inside:  # The call uploaded it, so the record takes a copy.
                    _, view = recorder.input_for(array)
                self._constants[value] = view
        self._values.clear()
        self._operands.clear()

    def lowered(self, inputs: Sequence[Array], exact: bool) -> Lowered | None:
        """None if there is nothing to rewrite, or if that would take too much memory."""
        for passes in ([*rewrites.EXACT, *rewrites.ROUNDING], rewrites.EXACT)[exact:]:
            graph = self.graph.pruned()
            for rewrite in passes:
                graph = rewrite(graph)
            fixed, main = rewrites.split_constants(graph)
            made = [y for node in fixed.nodes for y in node.outputs if not y.is_view]
            room = _MOST_BYTES - sum(y.layout.nbytes for y in made)
            if room >= 0:
                break
        else:
            return None
        is_rewritten = made or len(graph.nodes) != len(self.graph.nodes)  # All show in these.
        if not is_rewritten and (exact or not rewrites.has_weights(main)):
            return None
        arrays = {value: view.array() for value, view in self._constants.items()}
        arrays.update(zip(graph.inputs, inputs, strict=True))
        lowered = _recorded(graph, arrays, Packer(0 if exact else room))
        return lowered if is_rewritten or lowered.before.steps else None


class Tape(NamedTuple):
    steps: list[Step]
    kept: set[Slot]  # The slots that have memory of their own.
    sources: list[Storage]  # What it reads but did not make.


class Lowered(NamedTuple):
    before: Tape  # To be run whenever one of its sources has changed.
    main: Tape
    outputs: list[View]


def _recorded(graph: Graph, alive: dict[Value, Array], main: Packer) -> Lowered:
    """Run a graph. Folded weights that only their packing reads are let go on the way."""
    last_use = {x: node for node in graph.nodes for x in (*node.outputs, *node.operands)}
    for node in graph.nodes:
        for x in node.operands:
            if not x.varies:
                main.note_constant(alive[x])
        with no_grad(), observing(main.before if rewrites.is_fixed(node) else main):
            alive.update(zip(node.outputs, _results(node, alive), strict=True))
        for x in {*node.outputs, *node.operands}.difference(graph.outputs):
            if last_use[x] is node:
                del alive[x]
    outputs = [main.view(alive[y]) for y in graph.outputs]
    return Lowered(_tape_of(main.before), _tape_of(main), outputs)


def _tape_of(recorder: Recorder) -> Tape:
    for storage, slot in dict(recorder.slots).items():
        slot.storage = storage
    sources = [slot.storage for slot in recorder.outside if slot.storage is not None]
    return Tape(recorder.steps, set(recorder.slots.values()), sources)


def _results(node: Node, arrays: dict[Value, Array]) -> list[Array]:
    if not node.outputs:  # An effect takes arrays.
        inputs = node.changed(Value, arrays.__getitem__).inputs
        announce("effect", lambda: node.op(*inputs), node.op, inputs)
        return []
    given, op = node.changed(Value, lambda x: Variable(arrays[x])), node.op
    if isinstance(op, Elementwise):
        result: Any = op.of.run(op.device, op.dtype, given.inputs)
    elif isinstance(op, Op):
        result = type(op).__new__(type(op))
        vars(result).update(vars(op) | given.options)
        result = result(*given.inputs)
    else:
        result = op(*given.inputs, **given.options)
    return [y.raw if isinstance(y, Variable) else y for y in leaves(result, Variable | Array)]
