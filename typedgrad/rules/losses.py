"""Rules of the losses and of `accuracy`, and of their layers. A loss never broadcasts."""

from collections.abc import Sequence

from typedgrad.rules.derived import layer_of
from typedgrad.rules.errors import DTypeError, OptionError, ShapeError
from typedgrad.rules.registry import layer, rule, rule_for
from typedgrad.rules.sizes import Size, Symbolic, best_known, differ, less
from typedgrad.rules.spec import (
    FLOAT,
    INTEGER,
    Spec,
    find_axis,
    need_choice,
    need_dtype,
    need_min_rank,
    need_probability,
    need_rank,
    need_whole,
    possible_dtypes,
)
from typedgrad.rules.weights import (
    beside,
    need_non_negative,
    need_one_each,
    same_shape,
    stretches_to,
)

_REDUCTIONS = ("mean", "sum", "none")
_Number = float | Symbolic


@rule_for("mse_loss", "l1_loss")
def paired_loss(x: Spec, target: Spec, reduction: str = "mean") -> Spec:
    _need_reduction(reduction)
    return _reduced(_paired(x, target), reduction)


@rule
def huber_loss(x: Spec, target: Spec, reduction: str = "mean", delta: _Number = 1.0) -> Spec:
    if not isinstance(delta, Symbolic) and not delta > 0:
        raise OptionError(f"needs delta above 0, but got delta={delta}")
    return paired_loss(x, target, reduction)


@rule
def smooth_l1_loss(x: Spec, target: Spec, reduction: str = "mean", beta: _Number = 1.0) -> Spec:
    need_non_negative("beta", beta)
    return paired_loss(x, target, reduction)


@rule_for("binary_cross_entropy", "binary_cross_entropy_with_logits")
def binary_loss(
    x: Spec,
    target: Spec,
    weight: Spec | None = None,
    reduction: str = "mean",
    pos_weight: Spec | None = None,
) -> Spec:
    x = _paired(x, target)
    for name, factor in (("weight", weight), ("pos_weight", pos_weight)):
        if factor is None:
            continue
        x = beside(x, factor, name, same_dtype=True)
        if not stretches_to(factor.shape, x.shape):
            raise ShapeError(f"takes a {name} that broadcasts to the input {x}, but got {factor}")
    return _reduced(x, reduction)


@rule
def kl_div(x: Spec, target: Spec, reduction: str = "mean") -> Spec:
    _need_reduction(reduction, "batchmean")
    return paired_loss(x, target, "mean" if reduction == "batchmean" else reduction)


@rule
def cross_entropy(
    x: Spec,
    target: Spec,
    weight: Spec | None = None,
    ignore_index: Size = -100,
    reduction: str = "mean",
    label_smoothing: _Number = 0.0,
    axis: int | None = None,
) -> Spec:
    need_probability("label_smoothing", label_smoothing)
    possible = possible_dtypes(target.dtype)
    if not possible & FLOAT.dtypes or target.rank != x.rank:
        return nll_loss(x, target, weight, ignore_index, reduction, axis)
    rest = _without_classes(x, axis, weight)
    if any(map(differ, x.shape, target.shape)):
        raise ShapeError(
            f"takes class indices of shape {rest} or probabilities of shape {x}, "
            f"but the target is {target}"
        )
    return _reduced(_paired(x, target).with_shape(rest.shape), reduction)


@rule
def nll_loss(
    x: Spec,
    target: Spec,
    weight: Spec | None = None,
    ignore_index: Size = -100,
    reduction: str = "mean",
    axis: int | None = None,
) -> Spec:
    need_whole("ignore_index", ignore_index, None)
    rest = beside(_without_classes(x, axis, weight), target, "target")
    if not same_shape(rest.shape, target.shape):
        fix, classes = "", -1 if axis is None else axis
        if same_shape(x.with_size(class_axis(x, axis), 1).shape, target.shape):
            fix = f"; use .squeeze({classes}) on the target"
        elif same_shape((*rest.shape, 1), target.shape):
            fix = "; use .squeeze(-1) on the target"
        elif same_shape(x.shape, target.shape):
            fix = f"; for one-hot labels, use .argmax(axis={classes})"
        elif axis is None and same_shape((x.shape[0], *x.shape[2:]), target.shape):
            fix = "; classes are read from the last axis, unless you pass axis=1"
        raise ShapeError(f"takes a target of shape {rest} for the input {x}, but got {target}{fix}")
    need_dtype(target, INTEGER, "class indices")
    return _reduced(rest.with_shape(tuple(map(best_known, rest.shape, target.shape))), reduction)


@rule
def accuracy(
    x: Spec, target: Spec, k: Size = 1, ignore_index: Size = -100, axis: int | None = None
) -> Spec:
    need_whole("k", k, 1)
    result = nll_loss(x, target, None, ignore_index, "mean", axis)
    if less(x.shape[class_axis(x, axis)], k):
        raise ShapeError(f"has k={k}, but the input {x} has fewer classes")
    return result


@rule
def ctc_loss(
    log_probs: Spec,
    targets: Spec,
    input_lengths: Spec | Sequence[Size] | Symbolic,
    target_lengths: Spec | Sequence[Size] | Symbolic,
    blank: Size = 0,
    reduction: str = "mean",
) -> Spec:
    need_dtype(log_probs, FLOAT, "log_probs")
    need_rank(log_probs, 3, role="log_probs", axes="(batch, time, classes)")
    need_dtype(targets, INTEGER, "targets")
    need_rank(targets, 1, 2, role="targets", axes="all in one row or (batch, longest)")
    x = beside(log_probs, targets, "targets")
    batch, _, classes = x.shape
    need_whole("blank", blank)
    if less(classes, blank + 1):
        raise ShapeError(f"has blank={blank}, but log_probs {x} has {classes} classes")
    counts = {"targets": targets.shape[0]} if targets.rank == 2 else {}
    for name, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
        if isinstance(lengths, Spec):
            need_dtype(lengths, INTEGER, name)
            need_rank(lengths, 1, role=name)
            x, counts[name] = beside(x, lengths, name), lengths.shape[0]
        elif not isinstance(lengths, Symbolic):
            counts[name] = len(lengths)
            for length in lengths:
                need_whole(name, length)
    for name, count in counts.items():
        if differ(batch, count):
            raise ShapeError(
                f"takes log_probs as (batch, time, classes), so {x} is a batch of {batch}, "
                f"but {name} has {count}"
            )
    return _reduced(x.with_shape((batch,)), reduction)


def class_axis(x: Spec, axis: int | None) -> int:
    need_min_rank(x, 1)
    if axis is None and x.rank > 3:
        raise ShapeError(
            f"needs axis= to find the classes in an input of rank {x.rank}, {x}; "
            "pass axis=1 for (batch, classes, height, width)"
        )
    return find_axis(x, -1 if axis is None else axis)


MSELoss = layer_of("MSELoss", paired_loss)
L1Loss = layer_of("L1Loss", paired_loss)
HuberLoss = layer_of("HuberLoss", huber_loss)
SmoothL1Loss = layer_of("SmoothL1Loss", smooth_l1_loss)
KLDivLoss = layer_of("KLDivLoss", kl_div, log_target=False)


@layer
class BCEWithLogitsLoss:
    def __init__(
        self, weight: Spec | None = None, reduction: str = "mean", pos_weight: Spec | None = None
    ) -> None:
        self.reduction = _need_reduction(reduction)
        self.weight, self.pos_weight = _if_known(weight), _if_known(pos_weight)

    def forward(self, x: Spec, target: Spec) -> Spec:
        return binary_loss(x, target, self.weight, self.reduction, self.pos_weight)


@layer
class BCELoss(BCEWithLogitsLoss):
    def __init__(self, weight: Spec | None = None, reduction: str = "mean") -> None:
        super().__init__(weight, reduction)


@layer
class NLLLoss:
    def __init__(
        self,
        weight: Spec | None = None,
        ignore_index: Size = -100,
        reduction: str = "mean",
        axis: int | None = None,
    ) -> None:
        self.reduction = _need_reduction(reduction)
        need_whole("ignore_index", ignore_index, None)
        self.weight, self.axis = _if_known(weight), axis

    def forward(self, x: Spec, target: Spec) -> Spec:
        return nll_loss(x, target, self.weight, reduction=self.reduction, axis=self.axis)


@layer
class CrossEntropyLoss(NLLLoss):
    def __init__(
        self,
        weight: Spec | None = None,
        ignore_index: Size = -100,
        reduction: str = "mean",
        label_smoothing: _Number = 0.0,
        axis: int | None = None,
    ) -> None:
        super().__init__(weight, ignore_index, reduction, axis)
        need_probability("label_smoothing", label_smoothing)

    def forward(self, x: Spec, target: Spec) -> Spec:
        return cross_entropy(x, target, self.weight, reduction=self.reduction, axis=self.axis)


@layer
class CTCLoss:
    def __init__(
        self, blank: Size = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        need_whole("blank", blank)
        self.blank, self.reduction = blank, _need_reduction(reduction)

    def forward(
        self,
        log_probs: Spec,
        targets: Spec,
        input_lengths: Spec | Sequence[Size] | Symbolic,
        target_lengths: Spec | Sequence[Size] | Symbolic,
    ) -> Spec:
        lengths = (input_lengths, target_lengths)
        return ctc_loss(log_probs, targets, *lengths, self.blank, self.reduction)


def _if_known(weight: object) -> Spec | None:
    if weight is not None and not isinstance(weight, Spec | Symbolic):
        raise DTypeError("takes its weights as a Variable; make one with tg.variable(data)")
    return weight if isinstance(weight, Spec) else None


def _need_reduction(reduction: str, *others: str) -> str:
    if not isinstance(reduction, Symbolic):
        need_choice("reduction", reduction, (*_REDUCTIONS, *others))
    return reduction


def _reduced(losses: Spec, reduction: str) -> Spec:
    unreduced = need_choice("reduction", reduction, _REDUCTIONS) == "none"
    return losses if unreduced else losses.with_shape(())


def _paired(x: Spec, target: Spec) -> Spec:
    need_dtype(x, FLOAT)
    x = beside(x, target, "target", same_dtype=True)
    if not same_shape(x.shape, target.shape):
        fix = ""
        if same_shape(x.shape, (*target.shape, 1)):
            fix = "; use .squeeze(-1) on the input"
        elif same_shape((*x.shape, 1), target.shape):
            fix = "; use .squeeze(-1) on the target"
        raise ShapeError(f"takes an input and a target of one shape, but got {x} and {target}{fix}")
    return x.with_shape(tuple(map(best_known, x.shape, target.shape)))


def _without_classes(x: Spec, axis: int | None, weight: Spec | None) -> Spec:
    need_dtype(x, FLOAT)
    axis = class_axis(x, axis)
    if x.shape[axis] == 0:
        raise ShapeError(f"needs at least one class, but the input {x} has none")
    if weight is not None:
        x = beside(x, weight, "weight", same_dtype=True)
        need_one_each("weight", weight, x.shape[axis], "class")
    return x.with_shape(x.shape[:axis] + x.shape[axis + 1 :])
