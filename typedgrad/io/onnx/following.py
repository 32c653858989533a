"""Makes one graph of traces at several sizes, in which each number that differs is a formula."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.context import real_work
from typedgrad.io.onnx import ExportError
from typedgrad.io.onnx.arrays import literal
from typedgrad.io.onnx.fitting import Doubt, Samples, formula_for, is_close
from typedgrad.io.onnx.sizes import Size
from typedgrad.io.onnx.tracing import Trace, refusal
from typedgrad.jit.graph import Graph, Line, Node, Value, kind_of, leaves, mapped
from typedgrad.ops import indexing, resizing, searching
from typedgrad.ops.support.borders import AddBorders
from typedgrad.ops.support.broadcasting import Broadcast, Reshape, Sum
from typedgrad.ops.support.pointwise import CONVERT
from typedgrad.ops.support.regions import Place, Read
from typedgrad.rules.spec import as_tuple

_NUMBER = int | float | np.integer | np.floating


class NotFollowed(ExportError):
    """No formula was found for a number that the file needs. More traces may help."""


class Reading(NamedTuple):
    """All that may differ between traces that have the same ops."""

    numbers: list[list[Any]]  # Of each node.
    shapes: list[tuple[int, ...]]  # Of the inputs, and then of each node's results.


class Mismatch(NamedTuple):
    """Where a trace does something else than a graph."""

    line: Line | None
    is_constant: bool = False
    is_formula: bool = False  # Then it may be wrong at smaller sizes too.

    def error(self, label: str) -> ExportError:
        if self.is_constant:
            what = (
                f"a constant that is another at {label}. Make what depends on a size with ops such "
                "as tg.arange, tg.full and tg.tril, not with NumPy or lists; pass state in as an "
                "input"
            )
        elif self.is_formula:
            what = (
                f"a number that follows a free size in a way that it cannot work out at {label}. "
                "Compute it with ops, or fix that size with dynamic="
            )
        else:
            what = (
                f"a model whose ops depend on a free size: they are others at {label}. Do without "
                "loops and branches on that size, or fix it with dynamic="
            )
        return ExportError(refusal(what, self.line))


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


def graphs_of(traces: Sequence[Trace]) -> Iterator[SizedGraph]:
    """One of the traces whose ops are the commonest, and one of those that have the most ops."""
    groups: dict[object, list[Trace]] = {}
    for trace in traces:
        groups.setdefault(_outline(trace.graph), []).append(trace)
    common = max(groups.values(), key=len)
    longest = max(groups.values(), key=lambda alike: (len(alike[0].graph.nodes), len(alike)))
    yield SizedGraph(common[0], [_reading(trace.graph) for trace in common])
    if longest is not common:
        with contextlib.suppress(NotFollowed):  # These few may not show what a mask selects.
            yield SizedGraph(longest[0], [_reading(trace.graph) for trace in longest])


class SizedGraph:
    """The graph of a trace, with a `Size` for each number that differs between the readings."""

    def __init__(self, trace: Trace, readings: Sequence[Reading]) -> None:
        self.trace, graph = trace, trace.graph
        self.shapes: dict[Value, tuple[Size | int, ...]] = {}
        self.doubts: set[tuple[Size, int]] = set()  # The arguments of each `Doubt`.
        self._outline = _outline(graph)
        self._samples: dict[Size, Samples] = {}  # Of each size that a shape has had. Latest last.
        self._unfound: set[object] = set()  # Layers repeat, and a search in vain takes time.
        shapes = zip(*(reading.shapes for reading in readings), strict=True)
        self._seen = dict(zip(_values(graph), shapes, strict=True))
        for value in graph.inputs:
            self._note_shape(value, {})
        self._free = list(self._samples)
        numbers = zip(*(reading.numbers for reading in readings), strict=True)
        nodes = [self._sized(*pair) for pair in zip(graph.nodes, numbers, strict=True)]
        self.graph = Graph(graph.inputs, nodes, graph.outputs)

    def _sized(self, first: Node, numbers: Sequence[list[Any]]) -> Node:
        own = [size for x in first.operands for size in self.shapes.get(x, ())]
        near = self._by_samples([size for size in own if isinstance(size, Size)])
        sizes: list[Any] = []
        for samples in zip(*numbers, strict=True):
            if all(is_close(sample, samples[0]) for sample in samples):
                sizes.append(samples[0])
                continue
            found = self._formula(samples, near)
            sizes.append(found or Size("Unknown", (samples, first)))
            if found is not None and not found.is_float:
                near.setdefault(samples, found)
                self._samples.setdefault(found, samples)
        # A slice may take all of an axis at the sizes that were tried, and not at others.
        is_cut = any(part != slice(None) for part in leaves(first.inputs, slice))
        if _selects(first) and len(set(self._seen[first.outputs[0]])) == 1:
            what = (
                "a size that depends on values, yet was the same in every trial; vary the example"
            )
            raise NotFollowed(refusal(what, first.line))
        for value in first.outputs:
            self._note_shape(value, {} if is_cut or _selects(first) else near)
        remaining = iter(sizes)
        return first.changed(_NUMBER, lambda _: next(remaining))

    def _formula(self, wanted: Samples, near: dict[Samples, Size]) -> Size | None:
        if wanted in near:
            return near[wanted]
        latest = [*self._by_samples([n for n in reversed(self._samples) if n.op == "Dim"]).values()]
        sources = self._by_samples([*near.values(), *latest[:3], *self._free, *latest])
        if (key := (wanted, *sources)) not in self._unfound:
            try:
                if found := formula_for(wanted, sources):
                    return found
                # The end of a slice is often its start and then some.
                for samples, start in near.items():
                    rest = tuple(map(operator.sub, wanted, samples))
                    if start.op != "Dim" and (found := formula_for(rest, sources)):
                        return start + found
            except Doubt as doubt:
                self.doubts.add((doubt.args[0], doubt.args[1]))
        self._unfound.add(key)
        return None

    def _by_samples(self, sizes: Sequence[Size]) -> dict[Samples, Size]:
        found: dict[Samples, Size] = {}
        for size in sizes:
            found.setdefault(self._samples[size], size)
        return found

    def _note_shape(self, value: Value, known: dict[Samples, Size]) -> None:
        shape: list[Size | int] = []
        for axis, samples in enumerate(zip(*self._seen[value], strict=True)):
            if len(set(samples)) == 1:
                shape.append(samples[0])
            else:
                shape.append(size := known.get(samples, Size("Dim", (value, axis))))
                self._samples.setdefault(size, samples)
        self.shapes[value] = tuple(shape)

    def samples_of(self, size: Size) -> Samples:
        """Its value in each reading."""
        seen = {leaf: self._seen[leaf.args[0]] for leaf in size.leaves()}
        rows = (dict(zip(seen, row, strict=True)) for row in zip(*seen.values(), strict=True))
        sizes = ({leaf: shape[leaf.args[1]] for leaf, shape in row.items()} for row in rows)
        return tuple(size.at(known.__getitem__) for known in sizes)

    def misfit(self, reading: Reading) -> Mismatch | None:
        """The first node whose numbers or sizes are not those that the formulas give."""
        shapes = dict(zip(_values(self.graph), reading.shapes, strict=True))

        def fits(ours: Any, theirs: float) -> bool:
            if isinstance(ours, Size) and not _is_unknown(ours):
                ours = ours.at(lambda leaf: shapes[leaf.args[0]][leaf.args[1]])
            return isinstance(ours, Size) or is_close(ours, theirs)

        for node, numbers in zip(self.graph.nodes, reading.numbers, strict=True):
            ours = itertools.chain(_numbers_in(node), *(self.shapes[y] for y in node.outputs))
            theirs = itertools.chain(numbers, *(shapes[y] for y in node.outputs))
            for a, b in zip(ours, theirs, strict=True):
                if not fits(a, b):
                    is_formula = isinstance(a, Size) and a.op != "Dim"
                    return Mismatch(node.line, node.kind is literal, is_formula)
        return None

    def read(self, trace: Trace) -> Reading | Mismatch:
        """A trace must have this graph's ops, but for those that change nothing at its sizes."""
        found = None if _outline(trace.graph) == self._outline else self._read(trace, False)
        return found if isinstance(found, Reading) else self._read(trace, True)

    def _read(self, trace: Trace, is_eager: bool) -> Reading | Mismatch:
        """With `is_eager`, nodes that look alike are paired even where they change nothing."""
        twins = dict(zip(self.graph.inputs, trace.graph.inputs, strict=True))
        passed: dict[Value, Value] = {}  # The results of the trace's idle nodes.
        waiting, numbers = trace.graph.nodes[::-1], []

        def size_of(leaf: Size) -> float:
            return twins[leaf.args[0]].shape[leaf.args[1]] if leaf.op == "Dim" else math.nan

        def differing(these: list[Value], those: list[Value], line: Line | None) -> Mismatch | None:
            for ours, other in zip(these, those, strict=False):
                ours, other = twins.get(ours, ours), passed.get(other, other)
                a, b = ours.constant, other.constant
                if ours is not other and (a is None or b is None or _differ(a, b)):
                    return Mismatch(line, a is not None and b is not None)
            return None

        def unlike(node: Node) -> Mismatch | None:
            if waiting and _form(node) == _form(waiting[-1]):
                return differing(node.operands, waiting[-1].operands, node.line)
            return Mismatch(node.line, literal in (node.kind, waiting and waiting[-1].kind))

        def passes_one() -> bool:
            if is_idle := bool(waiting) and _is_idle(waiting[-1]):
                node = waiting.pop()
                passed[node.outputs[0]] = passed.get(node.inputs[0], node.inputs[0])
            return is_idle

        line = None
        for node in self.graph.nodes:
            line = node.line
            if not is_eager or unlike(node):
                ours = node.changed(Size, lambda n: n if _is_unknown(n) else n.at(size_of))
                if _is_idle(ours := ours.changed(Value, lambda x: twins.get(x, x))):
                    twins[node.outputs[0]] = ours.inputs[0]
                    numbers.append(_idle_numbers(ours))
                    continue
                while (not is_eager or unlike(node)) and passes_one():
                    pass
                if mismatch := unlike(node):
                    return mismatch
            other = waiting.pop()
            twins.update(zip(node.outputs, other.outputs, strict=True))
            numbers.append(_numbers_in(other))
        while passes_one():
            pass
        if waiting or trace.output_names != self.trace.output_names:
            return Mismatch(waiting[-1].line if waiting else line)
        shapes = [twins[value].shape for value in _values(self.graph)]
        return differing(self.graph.outputs, trace.graph.outputs, line) or Reading(numbers, shapes)


def _values(graph: Graph) -> list[Value]:
    return [*graph.inputs, *(y for node in graph.nodes for y in node.outputs)]


def _reading(graph: Graph) -> Reading:
    return Reading([*map(_numbers_in, graph.nodes)], [value.shape for value in _values(graph)])


def _outline(graph: Graph) -> object:
    """All of a graph but its numbers and its constants."""
    numbers = {value: number for number, value in enumerate(_values(graph))}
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


def _is_unknown(size: Size) -> bool:
    return size.op == "Unknown"


def _is_idle(node: Node) -> bool:
    """Whether it gives its operand as it is. Ops are left out at the sizes where they would."""
    options = node.options
    if node.kind in (Reshape, Broadcast):
        shape = node.inputs[0].shape
        both = zip(options["shape"], shape, strict=False)
        same = len(options["shape"]) == len(shape)
        return same and all(isinstance(a, Size) or a == b for a, b in both)
    if leaves(_arguments(node), Size):
        return False
    if node.kind is kind_of(indexing.getitem):
        x, key = node.inputs[0], as_tuple(node.inputs[1])
        if not all(item is ... or isinstance(item, slice) for item in key):
            return False
        place = key.index(...) if ... in key else len(key)
        pairs = [*zip(key[:place], x.shape, strict=False)]
        pairs += zip(key[:place:-1], x.shape[::-1], strict=False)
        return all(part.indices(size) == (0, size, 1) for part, size in pairs)
    if node.kind is kind_of(resizing.interpolate):
        return bool(node.inputs[1] == node.inputs[0].shape[2:])
    if node.kind is AddBorders:
        return not any(leaves(options["widths"], _NUMBER))
    if node.kind is Sum:
        return all(node.inputs[0].shape[axis] == 1 for axis in options["axes"])
    if isinstance(node.op, Read | Place):
        shape = node.inputs[0].shape
        is_whole = options["part"].region == tuple((0, size, 1) for size in shape)
        return is_whole and not options["part"].indices and options.get("shape", shape) == shape
    return options.get("of") is CONVERT and node.inputs[0].layout.dtype == options["dtype"]


def _idle_numbers(node: Node) -> list[Any]:
    """The shape of a reshape or a broadcast may have had no formula."""
    return [*node.inputs[0].shape] if node.kind in (Reshape, Broadcast) else _numbers_in(node)


def _differ(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return True
    is_one = (a.storage, a.strides, a.offset) == (b.storage, b.strides, b.offset)
    return not is_one and bool(_bytes_differ(a, b))


@real_work
def _bytes_differ(a: Array, b: Array) -> bool | None:
    return a.backend.download(a).tobytes() != b.backend.download(b).tobytes()
