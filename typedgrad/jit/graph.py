"""A graph of ops: what one call of a function computed, as export and the rewrites see it."""

from __future__ import annotations

import dataclasses
import inspect
import linecache
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from typedgrad.backends.array import Array, Layout
from typedgrad.core.op import Op

_NOT_THE_PROGRAM = ("typedgrad", "beartype", "jaxtyping", "contextlib", "functools")


@dataclasses.dataclass(eq=False)
class Value:
    """An input, a result of a node, or a constant: an array that the function found or uploaded."""

    layout: Layout
    constant: Array | None = None
    varies: bool = False  # Whether it depends on the inputs' values, or on a random draw.
    is_view: bool = False  # Whether it lies in the storage of an earlier value.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape


class Line(NamedTuple):
    """A line of the user's program."""

    file: str
    number: int

    @classmethod
    def first_in(cls, frames: Iterable[tuple[FrameType, int]]) -> Line | None:
        for frame, number in frames:
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_PROGRAM:
                return cls(frame.f_code.co_filename, number)
        return None

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.file}, line {self.number}" + (f": {text}" if text else "")


@dataclasses.dataclass(eq=False)
class Node:
    """One call, with Values in place of its Variables and arrays.

    `op` is an `Op`, whose attributes are the `options`; or a `@composite` function; or an
    `@effect`, which has no outputs.
    """

    op: Callable[..., Any]
    inputs: tuple[Any, ...]
    options: dict[str, Any]
    outputs: tuple[Value, ...]
    line: Line | None = None

    @property
    def kind(self) -> object:
        return kind_of(self.op)

    @property
    def name(self) -> str:
        return str(self.op) if isinstance(self.op, Op) else self.op.__name__.lstrip("_")

    @property
    def operands(self) -> list[Value]:
        return leaves((self.inputs, self.options), Value)

    def changed(self, kind: Any, change: Callable[[Any], Any]) -> Node:
        """A copy in which each argument of this kind is changed."""
        inputs, options = mapped((self.inputs, self.options), kind, change)
        return Node(self.op, inputs, options, self.outputs, self.line)


@dataclasses.dataclass
class Graph:
    inputs: list[Value]
    nodes: list[Node]  # In the order in which they ran.
    outputs: list[Value]

    def pruned(self, needs: Callable[[Node], Iterable[Value]] = lambda n: n.operands) -> Graph:
        """Without the nodes that neither an output nor an effect depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not node.outputs or needed.intersection(node.outputs):
                kept.append(node)
                needed.update(needs(node))
        return Graph(self.inputs, kept[::-1], self.outputs)


def kind_of(op: Callable[..., Any]) -> object:
    """The class of an Op, or a function without its decorators."""
    return type(op) if isinstance(op, Op) else inspect.unwrap(op)


def mapped(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """`tree` with each instance of `kind` changed, through tuples, lists, dicts and slices."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", tuple)([mapped(item, kind, change) for item in tree])
    if isinstance(tree, dict):
        return {key: mapped(item, kind, change) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped((tree.start, tree.stop, tree.step), kind, change))
    return tree


def leaves(tree: Any, kind: Any) -> list[Any]:
    """The instances of `kind` in `tree`, in the order in which `mapped` meets them."""
    found: list[Any] = []
    mapped(tree, kind, lambda leaf: found.append(leaf))
    return found
