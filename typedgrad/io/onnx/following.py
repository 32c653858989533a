"""Makes one graph of traces at several sizes, in which each number that differs is a formula."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.context import real_work
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.free_axes import FreeAxis
from typedgrad.io.onnx.sizes import Samples, Size, formula_for
from typedgrad.io.onnx.tracing import Trace, refusal
from typedgrad.jit.graph import Graph, Line, Node, Value, kind_of, leaves, mapped
from typedgrad.ops import indexing, searching
from typedgrad.ops.support.broadcasting import Broadcast, Reshape, Sum
from typedgrad.ops.support.pointwise import CONVERT
from typedgrad.ops.support.regions import Place, Read

_NUMBER = int | float | np.integer | np.floating


class NotFollowed(ExportError):
    """No formula was found for a number that the file needs. More traces may help."""


def other_path(label: str, line: Line | None) -> ExportError:
    what = (
        f"a model whose ops depend on a free size: they are others at {label}. Do without loops "
        "and branches on that size, or fix it with dynamic="
    )
    return ExportError(refusal(what, line))


def has_selection(graph: Graph) -> bool:
    return any(map(_selects, graph.nodes))


def _selects(node: Node) -> bool:
    """Whether the values of its operands decide the size of its result."""
    if node.kind is kind_of(searching.bincount):
        return bool(node.inputs[0].varies and node.inputs[0].layout.size and not node.inputs[2])
    is_uncounted = node.kind is indexing.Nonzero and node.options["count"] == 1
    if not is_uncounted and node.kind is not indexing.MaskedSelect:
        return False
    mask: Value = node.inputs[-1]
    return mask.varies and mask.layout.size > 0


class SizedGraph:
    """The graph of the traces whose ops are the commonest. Its numbers may be `Size`s.

    The other traces must agree with it, but for ops that change nothing at their sizes.
    """

    def __init__(self, traces: Sequence[Trace], axes: Sequence[FreeAxis]) -> None:
        outlines = [_outline(trace.graph) for trace in traces]
        counts = Counter(outlines)
        common = max(reversed(outlines), key=counts.__getitem__)
        alike = [trace for trace, own in zip(traces, outlines, strict=True) if own == common]
        self.axes, self.output_names = axes, alike[0].output_names
        self.shapes: dict[Value, tuple[Size | int, ...]] = {}
        self._samples: dict[Size, Samples] = {}  # Of each size that a shape has had. Latest last.
        graphs = [trace.graph for trace in alike]
        for values in zip(*(graph.inputs for graph in graphs), strict=True):
            self._note_shape(values, {})
        nodes = [self._sized(same) for same in zip(*(g.nodes for g in graphs), strict=True)]
        self.graph = Graph(graphs[0].inputs, nodes, graphs[0].outputs)

    def _sized(self, same: Sequence[Node]) -> Node:
        """One node for the same node of each trace."""
        first = same[0]
        own = [size for x in first.operands for size in self.shapes.get(x, ())]
        near = self._by_samples([size for size in own if isinstance(size, Size)])
        sizes: list[Any] = []
        for samples in zip(*map(_numbers_in, same), strict=True):
            if all(_equal(sample, samples[0]) for sample in samples):
                sizes.append(samples[0])
                continue
            found = formula_for(samples, self._by_samples([*near.values(), *self._latest()]))
            sizes.append(found or Size("Unknown", (samples, first)))
            if found is not None and not found.is_float:
                near.setdefault(samples, found)
                self._samples.setdefault(found, samples)
        # A slice may take all of an axis at the sizes that were tried, and not at others.
        is_cut = any(part != slice(None) for part in leaves(first.inputs, slice))
        if _selects(first) and len({node.outputs[0].shape for node in same}) == 1:
            what = (
                "a size that depends on values, yet was the same in every trial; vary the example"
            )
            raise NotFollowed(refusal(what, first.line))
        for values in zip(*(node.outputs for node in same), strict=True):
            self._note_shape(values, {} if is_cut or _selects(first) else near)
        remaining = iter(sizes)
        return first.changed(_NUMBER, lambda _: next(remaining))

    def _latest(self) -> Iterator[Size]:
        return (size for size in reversed(self._samples) if size.op == "Dim")

    def _by_samples(self, sizes: Sequence[Size]) -> dict[Samples, Size]:
        found: dict[Samples, Size] = {}
        for size in sizes:
            found.setdefault(self._samples[size], size)
        return found

    def _note_shape(self, same: Sequence[Value], known: dict[Samples, Size]) -> None:
        shape: list[Size | int] = []
        for axis, samples in enumerate(zip(*(value.shape for value in same), strict=True)):
            if len(set(samples)) == 1:
                shape.append(samples[0])
            else:
                shape.append(size := known.get(samples, Size("Dim", (same[0], axis))))
                self._samples.setdefault(size, samples)
        self.shapes[same[0]] = tuple(shape)

    def disagreement(self, trace: Trace, strict: bool = False) -> Node | None:
        """The first node at which this graph, at the trace's sizes, computes something else."""
        twins = dict(zip(self.graph.inputs, trace.graph.inputs, strict=True))
        theirs = _without_idle_nodes(trace.graph)
        waiting = iter(theirs.nodes)

        def size_of(leaf: Size) -> float:
            return twins[leaf.args[0]].shape[leaf.args[1]] if leaf.op == "Dim" else math.nan

        def is_twin(ours: Value, other: Value, node: Node) -> bool:
            if ours.constant is None or other.constant is None:
                return twins.get(ours) is other
            if not (same := _same_values(ours.constant, other.constant)) and strict:
                _refuse_constant(node, trace)
            return same

        node = None
        for node in self.graph.nodes:
            ours = node.changed(Size, lambda size: size if _is_unknown(size) else size.at(size_of))
            if _is_idle(ours.changed(Value, lambda x: twins.get(x, x))):
                twins[node.outputs[0]] = twins.get(node.inputs[0], node.inputs[0])
                continue
            other = next(waiting, None)
            if other is None or _form(ours) != _form(other):
                return node
            operands = zip(ours.operands, other.operands, strict=True)
            numbers = zip(_numbers_in(ours), _numbers_in(other), strict=True)
            if not all(is_twin(_through(twins, a), b, node) for a, b in operands):
                return node
            if not all(isinstance(a, Size) or _equal(a, b, 1e-9) for a, b in numbers):
                return node
            twins.update(zip(node.outputs, other.outputs, strict=True))
        last = next(waiting, None)
        node = last or node or Node(str, (), {}, ())
        outputs = zip(self.graph.outputs, theirs.outputs, strict=False)
        agrees = all(is_twin(_through(twins, a), b, node) for a, b in outputs)
        return None if agrees and not last and trace.output_names == self.output_names else node


def _through(twins: dict[Value, Value], value: Value) -> Value:
    """The constant that an idle node has passed on, or else the value itself."""
    return twins[value] if value in twins and twins[value].constant is not None else value


def _refuse_constant(node: Node, trace: Trace) -> NoReturn:
    what = (
        f"a constant that is another at {trace.label}. Make what depends on a size with ops such "
        "as tg.arange, tg.full and tg.tril, not with NumPy or lists; pass state in as an input"
    )
    raise ExportError(refusal(what, node.line))


def _outline(graph: Graph) -> object:
    """All of a graph but its numbers and its constants."""
    made = [*graph.inputs, *(y for node in graph.nodes for y in node.outputs)]
    numbers = {value: number for number, value in enumerate(made)}
    return tuple((_form(node), *map(numbers.get, node.operands)) for node in graph.nodes)


def _form(node: Node) -> object:
    """All of a node but its numbers and operands. A flag is no number."""

    def blank(leaf: object) -> object:
        return leaf if isinstance(leaf, bool) else Value if isinstance(leaf, Value) else Size

    arguments = mapped(_arguments(node), _NUMBER | Size | Value, blank)
    return node.kind, repr(arguments), tuple(len(y.shape) for y in node.outputs)


def _arguments(node: Node) -> object:
    return node.inputs, node.options


def _numbers_in(node: Node) -> list[Any]:
    return [
        x.item() if isinstance(x, np.generic) else x
        for x in leaves(_arguments(node), _NUMBER | Size)
    ]


def _equal(a: float, b: float, tolerance: float = 0) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return math.isclose(a, b, rel_tol=tolerance) or (math.isnan(a) and math.isnan(b))


def _is_unknown(size: Size) -> bool:
    return size.op == "Unknown"


def _is_idle(node: Node) -> bool:
    """Whether it gives its operand as it is. Ops are left out at the sizes where they would."""
    options = node.options
    if node.kind in (Reshape, Broadcast):
        shape = node.inputs[0].shape
        pairs = zip(options["shape"], shape, strict=False)
        same = len(options["shape"]) == len(shape)
        return same and all(isinstance(a, Size) or a == b for a, b in pairs)
    if node.kind is Sum:
        return all(node.inputs[0].shape[axis] == 1 for axis in options["axes"])
    if isinstance(node.op, Read | Place):
        shape = node.inputs[0].shape
        is_whole = options["part"].region == tuple((0, size, 1) for size in shape)
        return is_whole and not options["part"].indices and options.get("shape", shape) == shape
    return options.get("of") is CONVERT and node.inputs[0].layout.dtype == options["dtype"]


def _without_idle_nodes(graph: Graph) -> Graph:
    passed: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        node = node.changed(Value, lambda x: passed.get(x, x))
        if _is_idle(node):
            passed[node.outputs[0]] = node.inputs[0]
        else:
            nodes.append(node)
    return Graph(graph.inputs, nodes, [passed.get(y, y) for y in graph.outputs])


def _same_values(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    is_one = (a.storage, a.strides, a.offset) == (b.storage, b.strides, b.offset)
    return is_one or not _bytes_differ(a, b)


@real_work
def _bytes_differ(a: Array, b: Array) -> bool | None:
    return a.backend.download(a).tobytes() != b.backend.download(b).tobytes()
