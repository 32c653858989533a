"""The observer that notes a call's ops as a graph, and notices whatever is not an op."""

from __future__ import annotations

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from typedgrad.annotations.evaluation import signature_of
from typedgrad.backends.array import Array, Storage
from typedgrad.context import Observer, Run
from typedgrad.core.autograd import Alias
from typedgrad.core.op import Op
from typedgrad.core.random_stream import draw
from typedgrad.core.variable import Variable
from typedgrad.jit.graph import Graph, Line, Node, Value, leaves, mapped
from typedgrad.ops.support.pointwise import Elementwise

# What a graph cannot hold: a value read by the host, a write in place, a live step such as a
# draw, a kernel or a view that no op made, and the same on nothing but constants.
Escape: TypeAlias = Literal["read", "write", "step", "kernel", "constant"]

_READS = ("download", "bounds", "to_dlpack")
_UPLOADS = ("upload", "table", "from_dlpack")
_signature = functools.cache(signature_of)


class GraphRecorder(Observer):
    """It keeps only constants alive, so the call needs no more memory than a plain one."""

    def __init__(self) -> None:
        self.graph = Graph([], [], [])
        self._values: weakref.WeakKeyDictionary[Storage, dict[object, Value]]
        self._values = weakref.WeakKeyDictionary()
        self._scratch: weakref.WeakSet[Storage] = weakref.WeakSet()  # Made outside any op.
        self._draws = 0
        self.depth = 0  # Above 0 while the inside of a node runs.

    def keeps(self, node: Node) -> bool:
        """Whether an op or a composite that is made of other ops is to be one node."""
        return True

    def escaped(self, how: Escape, name: str) -> None:
        """The function is about to do something that the graph will lack."""
        raise NotImplementedError

    def line(self) -> Line | None:
        """Where the program is, if nodes are to know."""
        return None

    def add_input(self, array: Array) -> None:
        self.graph.inputs.append(self._note(array, Value(array.layout, varies=True)))

    def value_of(self, x: Variable | Array) -> Value:
        array = x.raw if isinstance(x, Variable) else x
        views = self._values.get(array.storage, {})
        if (known := views.get(_key(array))) is not None:
            return known
        if any(value.constant is None for value in views.values()):
            self.escaped("kernel" if self._varies(array) else "constant", "a view")
        return self._note(array, Value(array.layout, constant=array))

    def op(self, run: Run, op: Op[Any], arrays: Sequence[Any]) -> Any:
        if self.depth:
            return run()
        options = {"of": op.of, "dtype": op.dtype} if isinstance(op, Elementwise) else vars(op)
        node = self._node(op, arrays, options)
        if not isinstance(op, Elementwise):  # A kernel may leave arrays on its op, for `backward`.
            node.op = copy.copy(op)
            vars(node.op).update(node.options)
        if hasattr(op, "composed") and not self.keeps(node):
            return None  # Then `apply` runs the composition.
        return self._add(node, run)

    def composite(
        self, run: Run, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if self.depth:
            return run()
        try:
            bound = _signature(function).bind(*args, **kwargs)
        except TypeError:
            return run()  # It raises with the function's name.
        bound.apply_defaults()
        node = self._node(function, bound.args, bound.kwargs)
        return self._add(node, run) if self.keeps(node) else run()

    def effect(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not self.depth:
            self.graph.nodes.append(self._node(function, arguments, {}))
        return self._inside(run)

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not self.depth:
            self.escaped("step", getattr(function, "__name__", "a step"))
        self._draws += function is inspect.unwrap(draw)
        return self._inside(run)

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if self.depth:
            return run()
        written = written_by(name, arguments)
        if any(y.storage not in self._scratch or y.storage in self._values for y in written):
            self.escaped("write", name)
        elif any(map(self._varies, leaves(arguments, Array))):
            self.escaped("read" if name in _READS else "kernel", name)
        elif name not in _UPLOADS:
            self.escaped("constant", name)
        result = self._inside(run)
        if name != "table":  # A device keeps those.
            self._scratch.update(y.storage for y in leaves(result, Array))
        return result

    def _node(self, op: Callable[..., Any], inputs: Sequence[Any], options: Any) -> Node:
        inputs, options = mapped((inputs, options), Variable | Array, self.value_of)
        return Node(op, tuple(inputs), options, (), self.line())

    def _add(self, node: Node, run: Run) -> Any:
        draws = self._draws
        result = mapped(self._inside(run), Variable | Array, self._apart)
        if result is None:  # The kernel has declined, and the ops of the composition follow.
            return None
        varies = self._draws > draws or any(value.varies for value in node.operands)
        arrays = [y.raw if isinstance(y, Variable) else y for y in leaves(result, Variable | Array)]
        made = [Value(y.layout, None, varies, y.storage in self._values) for y in arrays]
        node.outputs = tuple(map(self._note, arrays, made))
        self.graph.nodes.append(node)
        return result

    def _apart(self, y: Variable | Array) -> Variable | Array:
        """A result that is one of the operands gets an Array of its own, to be told from it."""
        array = y.raw if isinstance(y, Variable) else y
        if _key(array) not in self._values.get(array.storage, ()):
            return y
        twin = Array(array.storage, array.layout, array.offset)
        if not isinstance(y, Variable):
            return twin
        alias: Variable = self._inside(functools.partial(Alias(), y))
        alias.raw = twin
        return alias

    def _inside(self, run: Run) -> Any:
        self.depth += 1
        try:
            return run()
        finally:
            self.depth -= 1

    def _note(self, array: Array, value: Value) -> Value:
        self._values.setdefault(array.storage, {})[_key(array)] = value
        return value

    def _varies(self, array: Array) -> bool:
        return any(value.varies for value in self._values.get(array.storage, {}).values())


def _key(array: Array) -> object:
    """An id may be used again once its Array is gone, so the view itself is part of the key."""
    return id(array), array.layout, array.offset


def written_by(kernel: str, arguments: tuple[Any, ...]) -> Sequence[Array]:
    if kernel == "elementwise":
        return leaves(arguments[3:], Array)
    return leaves(arguments, Array)[:1] if kernel.startswith("scatter") else ()
