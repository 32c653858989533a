"""Translates a graph node by node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from typedgrad.io.onnx import ExportError, arrays, formulas, images, layers, numerics, recurrent  # noqa: F401 - each lists its translations when it is imported.
from typedgrad.io.onnx.builder import Builder, Lacking, OnnxNode, Tensor, Unknown, translation_of
from typedgrad.io.onnx.following import Mismatch, NotFollowed, SizedGraph
from typedgrad.io.onnx.free_axes import FreeAxis
from typedgrad.io.onnx.sizes import Size
from typedgrad.io.onnx.tracing import Call, refusal
from typedgrad.jit.graph import Graph, Node, Value, leaves
from typedgrad.rules.dtypes import computed_as


def need_translations(graph: Graph) -> None:
    for node in graph.pruned().nodes:
        if translation_of(node) is None:
            raise _lacking(node)


def _lacking(node: Node, part: object = "") -> ExportError:
    return ExportError(refusal(f"{node.name}, since ONNX lacks {part or 'that op'}", node.line))


def translate(sized: SizedGraph, call: Call, axes: Sequence[FreeAxis]) -> Builder:
    def needs(node: Node) -> Iterator[Value]:
        yield from node.operands
        shapes = [sized.shapes.get(x, ()) for x in node.operands]
        for size in leaves((node.inputs, node.options, shapes), Size):
            yield from (leaf.args[0] for leaf in size.leaves() if leaf.op == "Dim")

    g, graph = Builder(), sized.graph.pruned(needs)
    for value, name in zip(graph.inputs, call.names, strict=True):
        g.tensors[value] = Tensor(value.layout.dtype, sized.shapes[value], name=name)
    _add_constants(g, graph, call)
    for node in graph.nodes:
        try:
            results = _empty_results(g, node, sized) or _translated(g, node)
        except Lacking as error:
            raise _lacking(node, error) from None
        except Unknown as error:
            samples, source = error.args[0].args
            if source.kind is arrays.literal:
                raise NotFollowed(*Mismatch(source.line, True).error("another call").args) from None
            seen = ", ".join(map(str, [*dict.fromkeys(samples)][:5]))
            what = (
                "a number that follows a free size in a way that it cannot work out: it was "
                f"{seen}. Compute it with ops, or fix that size with dynamic="
            )
            raise NotFollowed(refusal(what, source.line)) from None
        for value, result in zip(node.outputs, results, strict=True):
            g.tensors[value] = y = g.cast(result, value.layout.dtype)
            y.shape = sized.shapes[value]
    labels = {
        Size("Dim", (graph.inputs[position], number)): axis.name
        for axis in axes
        for position, number in axis.places
    }
    for value, name in zip(graph.outputs, sized.trace.output_names, strict=True):
        y = Tensor(value.layout.dtype, sized.shapes.get(value, value.shape), name=name)
        g.nodes.append(OnnxNode("Identity", (g.tensors[value],), (y,), {}))
        g.outputs.append(y)
    g.inputs = [g.tensors[value] for value in graph.inputs]
    for x in (*g.inputs, *g.outputs):
        x.shape = tuple(labels.get(n) if isinstance(n, Size) else n for n in x.shape)
    return g


def _add_constants(g: Builder, graph: Graph, call: Call) -> None:
    """Weights keep the names that they have in the model."""
    module = call.module
    members = [*module.named_parameters(), *module.named_buffers()] if module is not None else []
    names = {x.raw: name for name, x in members}
    uses = Counter([*(x for node in graph.nodes for x in node.operands), *graph.outputs])
    for value, count in uses.items():
        if (array := value.constant) is not None:
            values = array.backend.download(array)
            g.tensors[value] = Tensor(array.dtype, array.shape, values, names.get(array, ""))
            if count > 1:
                g.shared.add(g.tensors[value])


def _empty_results(g: Builder, node: Node, sized: SizedGraph) -> list[Tensor]:
    """Its results, if they have no elements at any size. Runtimes trip over such nodes."""
    shapes = [sized.shapes[y] for y in node.outputs]
    sources = [leaf.args[0] for size in leaves(shapes, Size) for leaf in size.leaves()]
    if not all(0 in shape for shape in shapes) or any(x not in g.tensors for x in sources):
        return []
    return [g.full(shape, 0, "f32") for shape in shapes]


def _translated(g: Builder, node: Node) -> list[Tensor]:
    translation = translation_of(node)
    if translation is None:
        raise Lacking

    def tensor(value: Value) -> Tensor:
        x = g.tensors[value]
        return g.cast(x, computed_as(x.dtype)) if translation.computes else x

    given = node.changed(Value, tensor)
    try:
        results: Any = translation.translate(g, *given.inputs, **given.options)
    except TypeError as error:  # A Size is no plain number.
        if leaves((given.inputs, given.options), Size):
            raise Lacking("one whose options follow a free size") from error
        raise
    return leaves(results, Tensor)
