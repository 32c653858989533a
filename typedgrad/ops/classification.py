"""Losses over classes, and accuracy. Classes lie along the last axis, or along `axis`."""

from typing import Any, overload

from typedgrad.annotations.ranks import D0, D1
from typedgrad.annotations.typevars import Axes
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.context import context
from typedgrad.core.check import check
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, I, S
from typedgrad.ops.conversion import converted, narrowed, widened
from typedgrad.ops.indexing import gather, need_in_range, take
from typedgrad.ops.losses import WEIGHED, reduced
from typedgrad.ops.order import Positions
from typedgrad.ops.softmax import log_softmax
from typedgrad.ops.support.broadcasting import Sum, stretch, with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import losses as rules
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.spec import ANY, FLOAT

_UNLESS_IGNORED = Pointwise(
    "a loss", ANY, lambda x, label, ignored: f.where(f.equal(label, ignored), 0, x)
)
_QUOTIENT = Pointwise("a loss", FLOAT, lambda total, count: total / count)


@overload
def cross_entropy(
    x: Variable[F, tuple[Any, *Axes], Dev],
    target: Variable[I, tuple[*Axes], Dev],
    weight: Variable[F, D1, Dev] | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Variable[F, Any, Dev]: ...
@overload
def cross_entropy(
    x: Variable[F, S, Dev],
    target: Variable[F, S, Dev],
    weight: Variable[F, D1, Dev] | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Variable[F, Any, Dev]: ...
def cross_entropy(
    x: Variable,
    target: Variable,
    weight: Variable | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Variable:
    """`-log_softmax(x)` of the target's class, for logits (..., classes).

    The target holds class indices (...), or probabilities of the shape of `x`. `weight` has a
    factor for each class. For indices, "mean" divides by the weight of those that are not ignored.
    From rank 4 up, `axis` must say where the classes are.
    """
    check(rules.cross_entropy, x, target, weight, ignore_index, reduction, label_smoothing, axis)
    x, ignore_index, smoothing = _classes_last(x, axis), int(ignore_index), float(label_smoothing)
    if target.raw.dtype in FLOAT.dtypes:
        shares = widened(_classes_last(target, axis))
        if smoothing:
            shares = shares * (1 - smoothing) + smoothing / x.shape[-1]
        losses = WEIGHED.apply(-log_softmax(widened(x)), _weighed(shares, weight)).sum(axis=-1)
        return reduced(losses, reduction, x)

    rows, labels = _rows_and_labels(x, target, ignore_index, "cross_entropy")
    if smoothing:
        costs = -log_softmax(widened(rows))
        spread = _UNLESS_IGNORED.apply(_weighed(costs, weight).mean(axis=1), labels, ignore_index)
        losses = _weighed_by_label(_picked(costs, labels, ignore_index), labels, weight)
        losses = WEIGHED.apply(losses, 1 - smoothing) + spread * smoothing
    else:
        losses = FusedOp(
            "cross_entropy",
            lambda backend, *arrays: backend.cross_entropy(*arrays, ignore_index),
            lambda rows, labels: -_picked(log_softmax(widened(rows)), labels, ignore_index),
        )(rows, labels)
        losses = _weighed_by_label(losses, labels, weight)
    return _reduced_over_labels(losses, labels, weight, ignore_index, reduction, x)


def nll_loss(
    x: Variable[F, tuple[Any, *Axes], Dev],
    target: Variable[I, tuple[*Axes], Dev],
    weight: Variable[F, D1, Dev] | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    axis: int | None = None,
) -> Variable[F, Any, Dev]:
    """As `cross_entropy`, for log-probabilities and class indices."""
    check(rules.nll_loss, x, target, weight, ignore_index, reduction, axis)
    scores, ignore_index = _classes_last(x, axis), int(ignore_index)
    rows, labels = _rows_and_labels(scores, target, ignore_index, "nll_loss")
    losses = _weighed_by_label(-widened(_picked(rows, labels, ignore_index)), labels, weight)
    return _reduced_over_labels(losses, labels, weight, ignore_index, reduction, scores)


def accuracy(
    x: Variable[F, tuple[Any, *Axes], Dev],
    target: Variable[I, tuple[*Axes], Dev],
    *,
    k: int = 1,
    ignore_index: int = -100,
    axis: int | None = None,
) -> Variable[F, D0, Dev]:
    """The share of labels, of those not ignored, that are among the `k` highest scores."""
    check(rules.accuracy, x, target, k, ignore_index, axis)
    x, ignore_index = _classes_last(x.detach(), axis), int(ignore_index)
    rows, labels = _rows_and_labels(x, target, ignore_index, "accuracy")
    best = Positions("max" if k == 1 else "descending", 1, int(k))(rows)
    scored = ~gather(rows, best, 1).isnan()  # A NaN sorts first, but predicts nothing.
    matches = (with_shape(labels, (labels.size, 1)) == best) & scored
    found = converted(matches, computed_as(rows.raw.dtype)).sum(axis=1)
    hits = _UNLESS_IGNORED.apply(found, labels, ignore_index)
    return _reduced_over_labels(hits, labels, None, ignore_index, "mean", x)


def _classes_last(x: Variable, axis: int | None) -> Variable:
    if axis is None or axis % x.ndim == x.ndim - 1:
        return x
    return x.permute(*(other for other in range(x.ndim) if other != axis % x.ndim), axis)


def _rows_and_labels(
    x: Variable, target: Variable, ignore_index: int, name: str
) -> tuple[Variable, Variable]:
    """Scores (M, classes), and checked i64 labels (M,)."""
    count, classes = target.size, x.shape[-1]
    need_in_range(target, classes, "a label", name, ignore=ignore_index, negative=False)
    return with_shape(x, (count, classes)), with_shape(converted(target, "i64"), (count,))


def _picked(rows: Variable, labels: Variable, ignore_index: int) -> Variable:
    """Each row's entry for its label, or 0 if that is ignored."""
    index = with_shape(_UNLESS_IGNORED.apply(labels, labels, ignore_index), (labels.size, 1))
    entries = with_shape(gather(rows, index, 1), labels.shape)
    return _UNLESS_IGNORED.apply(entries, labels, ignore_index)


def _weighed(x: Variable, weight: Variable | None) -> Variable:
    return x if weight is None else WEIGHED.apply(x, weight)


def _label_weights(labels: Variable, weight: Variable) -> Variable:
    """An ignored label gets the weight of some class, so what it multiplies must be 0."""
    return take(weight, labels.clip(0, weight.size - 1), 0)


def _weighed_by_label(losses: Variable, labels: Variable, weight: Variable | None) -> Variable:
    return losses if weight is None else _weighed(losses, _label_weights(labels, weight))


def _reduced_over_labels(
    losses: Variable,
    labels: Variable,
    weight: Variable | None,
    ignore_index: int,
    reduction: str,
    x: Variable,
) -> Variable:
    if reduction != "mean":
        return reduced(with_shape(losses, x.shape[:-1]), reduction, x)
    known = labels.raw.storage.bounds
    if weight is None and known and not known[0] <= ignore_index <= known[1]:
        return narrowed(_Mean()(losses), x)
    # Counted on the device, which then need not be waited for.
    weights = 1.0 if weight is None else _label_weights(labels, weight)
    layout = losses.raw.layout
    counted = _UNLESS_IGNORED.run(layout.device, layout.dtype, (weights, labels, ignore_index))
    return narrowed(with_shape(_QUOTIENT.apply(*map(Sum((0,)), (losses, counted))), ()), x)


class _Mean(Op):
    """The mean of a vector. Most training steps come here, so it is one op."""

    def kernel(self, x: Array) -> Array:
        backend, layout = x.backend, x.layout
        operands = (backend.reduce("sum", x, (0,)).view((), ()), layout.size)
        return backend.elementwise(_QUOTIENT.formula, operands, layout.dtype)[0]

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        count, g = node.input_layout().size, gy.raw
        if context.recording:
            return (stretch(_QUOTIENT.apply(gy, count), (count,)),)
        (share,) = g.backend.elementwise(_QUOTIENT.formula, (g, count), g.layout.dtype)
        return (Variable(share.view((count,), (0,))),)
