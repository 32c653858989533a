"""Calls the model under a graph recorder, and refuses at its line whatever a file cannot hold."""

import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from typedgrad.annotations.evaluation import signature_of
from typedgrad.backends.array import Array, Storage
from typedgrad.context import Run, context, observing
from typedgrad.core import random_stream
from typedgrad.core.modes import enable_grad, no_grad
from typedgrad.core.variable import Variable
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.arrays import literal
from typedgrad.io.onnx.builder import translation_of
from typedgrad.jit import trees
from typedgrad.jit.graph import Graph, Line, Node, Value
from typedgrad.jit.graph_recorder import Escape, GraphRecorder
from typedgrad.nn.module import Module

_MOST_NUMBERS = 8  # Of an upload whose numbers may follow sizes.
_REFUSED = {
    "read": "a branch on a value, or any other read of one, since the file would hold only what "
    "the example gave; use tg.where",
    "write": "a write in place; use x = x.at[index].set(value), and return state as an output",
    "step": "this random draw, which ONNX lacks; for dropout, pass training=self.training",
    "kernel": "this op, which ONNX lacks (it runs {})",
}


def refusal(what: str, line: Line | None) -> str:
    return f"export_onnx cannot export {what}" + (f"\n  at {line}" if line else "")


def _current_line() -> Line | None:
    return Line.first_in(traceback.walk_stack(sys._getframe()))


class Trace(NamedTuple):
    graph: Graph
    output_names: list[str]
    label: str  # The sizes of its free axes, for messages.


class Call:
    """A model with its example inputs. Only the Variables among them become inputs of the file."""

    def __init__(self, model: Callable[..., Any], inputs: Sequence[Any]) -> None:
        if not callable(model):
            raise TypeError(f"export_onnx takes a module or a function first, not {model!r}")
        if any(isinstance(x, np.ndarray) for x in inputs):
            raise TypeError("export_onnx takes Variables as inputs; use tg.variable(array)")
        self.model = model
        self.variables: list[Variable] = []
        self._form = trees.flatten(tuple(inputs), self.variables, lambda x: True)
        if not self.variables:
            raise TypeError("export_onnx needs an example input: export_onnx(model, path, x)")
        named = zip(_parameter_names(model), inputs, strict=False)
        self.names = [name for root, x in named for name in _names_in(x, root)]
        owner = getattr(model, "__self__", model)
        self.module = owner if isinstance(owner, Module) else None
        self._left: weakref.WeakSet[Storage] = weakref.WeakSet()  # Made from earlier inputs.

    def run(self, variables: Sequence[Variable]) -> Any:
        with no_grad(), random_stream.private(0):
            return self.model(*trees.fill(self._form, iter(variables)))

    def trace(self, arrays: Sequence[Array] = (), label: str = "the example's sizes") -> Trace:
        """Of the example, or of made-up inputs, whose values are not checked."""
        recorder = _Recorder(not arrays, self._left)
        for module in self.module.modules() if self.module is not None else ():
            if module.training:
                recorder.refuse_training(module)
        arrays = arrays or [x.raw.backend.copy(x.raw) for x in self.variables]
        for array in arrays:
            array.storage.bounds = None  # Ops must not take a short cut for these values.
            recorder.add_input(array)
        with observing(*context.observers, recorder):
            result = self.run([*map(Variable, arrays)])
        if recorder.refused is not None:  # The model has caught it.
            raise recorder.refused
        outputs: list[Variable] = []
        trees.flatten(result, outputs, lambda x: True)
        names = list(_names_in(result, "output", numbers=False))
        if not outputs:
            recorder.refuse(f"a model that returns no Variable, but {type(result).__name__}")
        recorder.graph.outputs = [*map(recorder.value_of, outputs)]
        recorder.graph.nodes = [node for node in recorder.graph.nodes if node.outputs]
        self._left.update(recorder.varying())
        return Trace(recorder.graph, names, label)


class _Recorder(GraphRecorder):
    def __init__(self, checks_values: bool, left: weakref.WeakSet[Storage]) -> None:
        super().__init__()
        self._checks_values, self._left = checks_values, left
        self.refused: ExportError | None = None

    def refuse(self, what: str) -> NoReturn:
        self.refused = ExportError(refusal(what, _current_line()))
        raise self.refused

    def refuse_training(self, module: object) -> NoReturn:
        self.refuse(f"{type(module).__name__} in training mode; call model.eval() first")

    def varying(self) -> list[Storage]:
        """Those that are still alive, of the storages whose values depend on the inputs."""
        views = self._values.items()
        return [storage for storage, values in views if any(x.varies for x in values.values())]

    def value_of(self, x: Variable | Array) -> Value:
        value = super().value_of(x)
        if value.constant is not None and value.constant.storage in self._left:
            self.refuse("state that one call leaves for the next; pass it in, and return it")
        return value

    def line(self) -> Line | None:
        return _current_line()

    def keeps(self, node: Node) -> bool:
        return translation_of(node) is not None

    def _add(self, node: Node, run: Run) -> Any:
        if self.keeps(node) or any(x.varies for x in node.operands):
            return super()._add(node, run)
        # An op that ONNX lacks, such as a weight's inverse, is a constant.
        return self._inside(run)

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        y = super().kernel(run, backend, name, arguments)
        if name == "upload" and not self.depth and 0 < y.layout.size <= _MOST_NUMBERS:
            numbers = (tuple(arguments[0].ravel().tolist()), y.shape, y.dtype)
            made = (self._note(y, Value(y.layout)),)
            self.graph.nodes.append(Node(literal, numbers, {}, made, self.line()))
        return y

    def gradient(self, run: Run, node: Any) -> Any:
        with enable_grad():  # Then gradients are made of ops, as for a second derivative.
            return run()

    def escaped(self, how: Escape, name: str) -> None:
        # What is made of constants is a constant, and the traces are compared for those.
        if how != "constant":
            self.refuse(
                _REFUSED["kernel" if how == "step" and name != "draw" else how].format(name)
            )

    def effect(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self._inside(run) if self._checks_values else None

    def module(self, run: Run, module: Module) -> Any:
        # One without weights may have been made on the spot, as in `nn.ReLU()(x)`.
        if module._training and next(module.parameters(), None) is not None:
            self.refuse_training(module)
        return run()

    def reads(self, owner: Any, attribute: str) -> None:
        if attribute == "_training" and owner._training:
            self.refuse_training(owner)


def _parameter_names(model: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = list(signature_of(getattr(model, "forward", model)).parameters.values())
    except ValueError:
        parameters = []
    names = [one.name for one in parameters if one.kind < one.VAR_POSITIONAL]
    yield from names
    yield from (f"input_{position}" if position else "input" for position in range(len(names), 999))


def _names_in(value: object, name: str, numbers: bool = True) -> Iterator[str]:
    """A name for each Variable, in the order of `trees.flatten`."""
    if isinstance(value, Variable):
        yield name
    elif not numbers and isinstance(value, int | float | np.ndarray):
        what = f"the {type(value).__name__} that the model returns; return only Variables"
        raise ExportError(refusal(what, _current_line()))
    fields = getattr(value, "_fields", None)
    for key, part in (trees.parts_of(value) or {}).items():
        key = fields[key] if fields else key
        is_top = name == "output" and isinstance(key, str)
        yield from _names_in(part, key if is_top else f"{name}_{key}", numbers)
