"""The loss of connectionist temporal classification, by its forward recursion."""

import math
from collections.abc import Sequence
from typing import Any

from typedgrad.annotations.ranks import D1, D3
from typedgrad.annotations.typevars import i64
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F, I
from typedgrad.ops.arithmetic import where
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.creation import arange, variable
from typedgrad.ops.indexing import gather, need_in_range, take
from typedgrad.ops.joining import pad
from typedgrad.ops.losses import reduced
from typedgrad.ops.order import cumsum
from typedgrad.ops.recurrent import unstack
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import losses as rules
from typedgrad.rules.spec import FLOAT


def _log_sum(a: Term, b: Term, c: Term) -> Term:
    peak = f.maximum(f.maximum(a, b), c)
    total = peak + f.log(f.exp(a - peak) + f.exp(b - peak) + f.exp(c - peak))
    return f.where(f.equal(peak, -math.inf), peak, total)


def _share(gy: Term, total: Term, part: Term) -> Term:
    return f.where(f.equal(part, -math.inf), 0, gy * f.exp(part - total))


_LOG_SUM = Pointwise(
    "ctc_loss",
    FLOAT,
    _log_sum,
    lambda gy, y, a, b, c: _share(gy, y, a),
    lambda gy, y, a, b, c: _share(gy, y, b),
    lambda gy, y, a, b, c: _share(gy, y, c),
)


def ctc_loss(
    log_probs: Variable[F, D3, Dev],
    targets: Variable[I, Any, Dev],
    input_lengths: Variable[Any, D1, Dev] | Sequence[int],
    target_lengths: Variable[Any, D1, Dev] | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Variable[F, Any, Dev]:
    """Minus the log-probability of all alignments of (batch, time, classes) with the targets.

    The targets are padded to (batch, longest), or joined in one row. "mean" first divides each loss
    by its target's length. A target that no alignment fits costs inf, or 0 with `zero_infinity`.
    """
    check(rules.ctc_loss, log_probs, targets, input_lengths, target_lengths, blank, reduction)
    device, (_, time, classes) = log_probs.device, log_probs.shape
    frames, lengths = (
        given.astype(i64) if isinstance(given, Variable) else variable(given, i64, device=device)
        for given in (input_lengths, target_lengths)
    )
    need_in_range(frames, time + 1, "an input length", "ctc_loss", negative=False)
    path = _with_blanks(targets.astype(i64), lengths, int(blank))
    need_in_range(path, classes, "a target", "ctc_loss", negative=False)

    ends = pad(
        _alignments(widened(log_probs), path, frames), ((0, 0), (1, 0)), "constant", -math.inf
    )
    in_label, in_blank = (gather(ends, 2 * lengths[:, None] + shift, 1) for shift in (0, 1))
    losses = -_LOG_SUM.apply(in_label, in_blank, -math.inf)[:, 0]
    if zero_infinity:
        losses = where(losses == math.inf, 0.0, losses)
    if reduction == "mean":
        losses = losses / narrowed(lengths.clip(1), losses)
    return reduced(losses, reduction, log_probs)


def _with_blanks(targets: Variable, lengths: Variable, blank: int) -> Variable:
    """Each target with a blank before, between and after its labels: (batch, 2 * longest + 1)."""
    longest = targets.shape[-1]
    need_in_range(lengths, longest + 1, "a target length", "ctc_loss", negative=False)
    if targets.ndim == 1:
        ends = cumsum(lengths, 0)
        need_in_range(ends, longest + 1, "a total target length", "ctc_loss", negative=False)
        longest = backend_for(lengths).bounds(lengths.raw)[1] if lengths.size else 0
        places = (ends - lengths)[:, None] + arange(longest, device=lengths.device)[None]
        targets = take(targets, places.clip(0, max(targets.size - 1, 0)), 0)
    inside = arange(longest, device=lengths.device)[None] < lengths[:, None]
    pairs = pad(
        where(inside, targets, blank)[:, :, None], ((0, 0), (0, 0), (0, 1)), "constant", blank
    )
    return pad(pairs.flatten(1), ((0, 0), (1, 0)), "constant", blank)


def _alignments(log_probs: Variable, path: Variable, frames: Variable) -> Variable:
    """For each place in the path, the log-probability of being there after the last frame."""

    def shifted(x: Variable, by: int, fill: float) -> Variable:
        return pad(x, ((0, 0), (by, 0)), "constant", fill)[:, : x.shape[1]]

    may_skip = path != shifted(path, 2, -1)  # A blank may be left out between different labels.
    start = narrowed(path * 0, log_probs)
    alpha: Variable = where(arange(path.shape[1], device=path.device) == 0, start, -math.inf)
    for time, emitted in enumerate(unstack(gather(log_probs, path[:, None], 2), 1)):
        skipped = where(may_skip, shifted(alpha, 2, -math.inf), -math.inf)
        arrived = _LOG_SUM.apply(alpha, shifted(alpha, 1, -math.inf), skipped)
        alpha = where(frames[:, None] > time, arrived + emitted, alpha)
    return alpha
