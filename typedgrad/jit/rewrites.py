"""Rewrites of a graph of ops. What they compute from weights alone is left to `split_constants`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.backends import formula as f
from typedgrad.backends.array import layout_of
from typedgrad.core.variable import Variable
from typedgrad.jit.graph import Graph, Node, Value, kind_of
from typedgrad.ops.convolution import _convolved, _transposed
from typedgrad.ops.joining import Concat, Split
from typedgrad.ops.normalization import batch_norm
from typedgrad.ops.products import Linear, MatMul
from typedgrad.ops.support.broadcasting import Reshape, with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules.dtypes import HALVES
from typedgrad.rules.spec import FLOAT

# Where the weight stands among the inputs of a layer. The bias comes next.
_WEIGHT_AT = {kind_of(_convolved): 2, Linear: 1}
_LAYERS = (*_WEIGHT_AT, MatMul, kind_of(_transposed))
_SCALED = Pointwise(
    "fold", FLOAT, lambda x, mean, variance, eps, gain, shift: (
        (x - mean) * (gain / f.sqrt(variance + eps)) + shift
    ),
)  # fmt: skip


def is_fixed(node: Node) -> bool:
    """Whether it depends on no input. An effect never counts."""
    return bool(node.outputs) and not node.outputs[0].varies


def has_weights(graph: Graph) -> bool:
    """Whether a product or a convolution has a constant operand, which its kernel may pack."""
    layers = (node for node in graph.nodes if node.kind in _LAYERS)
    return any(not x.varies for node in layers for x in node.operands)


def split_constants(graph: Graph) -> tuple[Graph, Graph]:
    """The nodes that depend on no input, and the others, which take the results of the first."""
    fixed = [node for node in graph.nodes if is_fixed(node)]
    others = [node for node in graph.nodes if not is_fixed(node)]
    read = {x for node in others for x in node.operands} | set(graph.outputs)
    handed = [y for node in fixed for y in node.outputs if y in read]
    return Graph([], fixed, handed), Graph([*graph.inputs, *handed], others, graph.outputs)


def fold_batch_norms(graph: Graph) -> Graph:
    """An evaluating batch norm goes into the weights of the layer that only it reads."""
    readers = Counter([*(x for node in graph.nodes for x in node.operands), *graph.outputs])
    makers = {y: node for node in graph.nodes for y in node.outputs}
    nodes = []
    for node in graph.nodes:
        layer = makers.get(node.inputs[0]) if node.kind is kind_of(batch_norm) else None
        if layer is None or layer.kind not in _WEIGHT_AT or readers[node.inputs[0]] > 1:
            nodes.append(node)
            continue
        x, *statistics, training, _, eps = node.inputs
        at = _WEIGHT_AT[layer.kind]
        weight, bias = layer.inputs[at : at + 2]
        if training or x.layout.dtype in HALVES or _any_varies(weight, bias, *statistics):
            nodes.append(node)
            continue
        folded = Value(weight.layout), _like(weight, weight.shape[:1])
        inputs = (*layer.inputs[:at], *folded, *layer.inputs[at + 2 :])
        nodes.append(Node(_folded, (weight, bias, *statistics, eps), {}, folded))
        nodes.append(Node(layer.op, inputs, layer.options, node.outputs))
    return Graph(graph.inputs, nodes, graph.outputs).pruned()


def _folded(
    weight: Variable,
    bias: Any,
    mean: Variable,
    variance: Variable,
    gain: Any,
    shift: Any,
    eps: float,
) -> tuple[Variable, Variable]:
    def by_output(v: Variable | None) -> Variable | float:
        return 1.0 if v is None else with_shape(v, (v.size, *[1] * (weight.ndim - 1)))

    new_weight = _SCALED.apply(weight, 0.0, by_output(variance), float(eps), by_output(gain), 0.0)
    bias, gain, shift = (own if v is None else v for v, own in ((bias, 0), (gain, 1), (shift, 0)))
    operands = (bias, mean, variance, float(eps), gain, shift)
    return new_weight, _SCALED.run(weight.device, weight.raw.dtype, operands)


def share_repeats(graph: Graph) -> Graph:
    """Equal reshapes become one. So do the weights that a loop would fold or join in each turn."""
    first: dict[object, Node] = {}
    same: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        node = node.changed(Value, lambda x: same.get(x, x))
        if node.kind in (Reshape, Concat, _folded):
            key = (node.kind, node.inputs, node.outputs[0].shape, getattr(node.op, "axis", None))
            same.update(zip(node.outputs, first.setdefault(key, node).outputs, strict=True))
        nodes.append(node)
    return Graph(graph.inputs, nodes, [same.get(y, y) for y in graph.outputs]).pruned()


def join_products(graph: Graph) -> Graph:
    """Linear layers of one input, such as query, key and value, become one that is split."""
    groups: defaultdict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kind is Linear and node.inputs[0].varies and not _any_varies(*node.inputs[1:]):
            groups[node.inputs[0], node.inputs[2] is None].append(node)
    # The joined product stands where the first one did, so what its weights need must come before.
    fixed, others = split_constants(graph)
    replaced: dict[Node, list[Node]] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        xs, weights, biases = zip(*(node.inputs for node in group), strict=True)
        sizes = [weight.shape[0] for weight in weights]
        joined = [_joined(parts, sum(sizes)) for parts in (weights, biases) if parts[0] is not None]
        weight, bias, *_ = *(node.outputs[0] for node in joined), None
        y = _like(group[0].outputs[0], (xs[0].shape[0], sum(sizes)))
        split = Node(Split(1, sizes), (y,), {}, tuple(node.outputs[0] for node in group))
        replaced |= {node: [] for node in group}
        replaced[group[0]] = [*joined, Node(Linear(), (xs[0], weight, bias), {}, (y,)), split]
    nodes = [new for node in others.nodes for new in replaced.get(node, [node])]
    return Graph(graph.inputs, fixed.nodes + nodes, graph.outputs) if replaced else graph


def _joined(parts: Sequence[Value], count: int) -> Node:
    return Node(Concat(0), tuple(parts), {}, (_like(parts[0], (count, *parts[0].shape[1:])),))


def _like(x: Value, shape: tuple[int, ...]) -> Value:
    return Value(layout_of(x.layout.device, x.layout.dtype, shape), varies=x.varies)


def _any_varies(*values: Value | None) -> bool:
    return any(x is not None and x.varies for x in values)


# In order. The second list changes the rounding.
EXACT: list[Callable[[Graph], Graph]] = [share_repeats]
ROUNDING: list[Callable[[Graph], Graph]] = [fold_batch_norms, join_products, share_repeats]
