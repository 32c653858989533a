"""The losses as layers. `reduction` is "mean", "sum" or "none"; weights are saved as Buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic

from typedgrad.annotations.ranks import D1, D3
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, I, S
from typedgrad.nn.layer import Config, Layer, check_options
from typedgrad.nn.parameter import Buffer
from typedgrad.ops import losses as ops
from typedgrad.ops.classification import cross_entropy, nll_loss
from typedgrad.ops.ctc import ctc_loss
from typedgrad.rules import losses as rules


class MSELoss(Layer, Generic[Config]):
    """`(x - target) ** 2`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        check_options(rules.MSELoss, locals())
        self.reduction = reduction

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.mse_loss(x, target, reduction=self.reduction)


class L1Loss(Layer, Generic[Config]):
    """`abs(x - target)`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        check_options(rules.L1Loss, locals())
        self.reduction = reduction

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.l1_loss(x, target, reduction=self.reduction)


class HuberLoss(Layer, Generic[Config]):
    """Half the squared error up to `delta`, and from there a line with the slope `delta`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        check_options(rules.HuberLoss, locals())
        self.reduction, self.delta = reduction, delta

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.huber_loss(x, target, self.reduction, self.delta)


class SmoothL1Loss(Layer, Generic[Config]):
    """`HuberLoss` with `delta=beta`, divided by `beta`."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        check_options(rules.SmoothL1Loss, locals())
        self.reduction, self.beta = reduction, beta

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.smooth_l1_loss(x, target, reduction=self.reduction, beta=self.beta)


class KLDivLoss(Layer, Generic[Config]):
    """`target * (log(target) - x)` for log-probabilities `x`. It also reduces by "batchmean"."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        check_options(rules.KLDivLoss, locals())
        self.reduction, self.log_target = reduction, log_target

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.kl_div(x, target, reduction=self.reduction, log_target=self.log_target)


class BCELoss(Layer, Generic[Config]):
    """`-target * log(x) - (1 - target) * log(1 - x)` for probabilities `x`."""

    def __init__(self, weight: Variable | None = None, *, reduction: str = "mean") -> None:
        check_options(rules.BCELoss, locals())
        self.weight, self.reduction = _saved(weight), reduction

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.binary_cross_entropy(x, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(Layer, Generic[Config]):
    """`BCELoss` of `sigmoid(x)`. `pos_weight` multiplies the term of the target 1."""

    def __init__(
        self,
        weight: Variable | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Variable | None = None,
    ) -> None:
        check_options(rules.BCEWithLogitsLoss, locals())
        self.weight, self.reduction, self.pos_weight = _saved(weight), reduction, _saved(pos_weight)

    def forward(self, x: Variable[F, S, Dev], target: Variable[F, S, Dev]) -> Variable[F, Any, Dev]:
        return ops.binary_cross_entropy_with_logits(
            x, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class NLLLoss(Layer, Generic[Config]):
    """`tg.nll_loss`, of log-probabilities (..., classes) and class indices (...)."""

    def __init__(
        self,
        weight: Variable | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        axis: int | None = None,
    ) -> None:
        check_options(rules.NLLLoss, locals())
        self.weight, self.ignore_index = _saved(weight), ignore_index
        self.reduction, self.axis = reduction, axis

    def forward(
        self, x: Variable[F, Any, Dev], target: Variable[I, Any, Dev]
    ) -> Variable[F, Any, Dev]:
        ignored, reduction, axis = self.ignore_index, self.reduction, self.axis
        return nll_loss(
            x, target, self.weight, ignore_index=ignored, reduction=reduction, axis=axis
        )


class CrossEntropyLoss(Layer, Generic[Config]):
    """`tg.cross_entropy`, of logits (..., classes) and class indices (...) or probabilities."""

    def __init__(
        self,
        weight: Variable | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        axis: int | None = None,
    ) -> None:
        check_options(rules.CrossEntropyLoss, locals())
        self.weight, self.ignore_index, self.reduction = _saved(weight), ignore_index, reduction
        self.label_smoothing, self.axis = label_smoothing, axis

    def forward(
        self, x: Variable[F, Any, Dev], target: Variable[Any, Any, Dev]
    ) -> Variable[F, Any, Dev]:
        return cross_entropy(
            x,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            axis=self.axis,
        )


class CTCLoss(Layer, Generic[Config]):
    """`tg.ctc_loss`, of log-probabilities (batch, time, classes)."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        check_options(rules.CTCLoss, locals())
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def forward(
        self,
        log_probs: Variable[F, D3, Dev],
        targets: Variable[I, Any, Dev],
        input_lengths: Variable[Any, D1, Dev] | Sequence[int],
        target_lengths: Variable[Any, D1, Dev] | Sequence[int],
    ) -> Variable[F, Any, Dev]:
        options = (self.blank, self.reduction, self.zero_infinity)
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


def _saved(weight: Variable | None) -> Buffer | None:
    return None if weight is None else Buffer(weight)
