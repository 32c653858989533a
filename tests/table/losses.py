import numpy as np
import torch.nn.functional as F

from tests.nn.rows import twin
from tests.table.row import SPECIAL, Row, between, floats, given, integers

X, Y = floats(4, 5), floats(4, 5)
P = between(0.05, 0.95, 4, 5)
LABELS = integers(0, 5, 4)
SOME_IGNORED = given([1, -100, 4, 0])
WEIGHT = between(0.5, 2, 5, grad=False)
FINITE = [x for x in SPECIAL if np.isfinite(x)]


def last_axis(name, x, target, *rest, **options):
    """PyTorch reads classes from axis 1, and takes only i64 labels."""

    def reference(x, target, *rest):
        target = target.movedim(-1, 1) if target.is_floating_point() else target.long()
        return getattr(F, name)(x.movedim(-1, 1), target, *rest, **options)

    return Row(name, reference, x, target, *rest, **options)


def share_among_best(k):
    def reference(x, labels):
        hits = (x.topk(k).indices == labels[..., None]).any(-1)
        return hits[labels != -100].to(x.dtype).mean()

    return reference


def ctc(*args, **options):
    def reference(log_probs, *tensors):
        # PyTorch's gradient is right only through a log_softmax, and has this term too many.
        lengths = tensors[1] if len(tensors) > 1 else args[2]
        time_first = log_probs.transpose(0, 1)
        rest = tensors if len(tensors) > 1 else (*tensors, *args[2:])
        losses = F.ctc_loss(time_first, *rest, **options | {"reduction": "none"})
        for item, length in enumerate(lengths):
            if losses[item] != 0:
                extra = log_probs[item, :length].exp().sum()
                losses = losses - (extra - extra.detach()) * (losses.new_tensor(range(3)) == item)
        if options.get("reduction", "mean") == "mean":
            return (losses / losses.new_tensor(list(rest[2])).clamp(1)).mean()
        return losses.sum() if options["reduction"] == "sum" else losses

    return Row("ctc_loss", reference, *args, **options)


FRAMES = between(-3, -0.5, 3, 6, 4)
SPOKEN = given([[1, 1, 2], [3, 2, 0], [0, 0, 0]])

ROWS = [
    twin("mse_loss", X, Y),
    twin("mse_loss", floats(), floats(), reduction="sum"),
    twin("mse_loss", floats(0, 2), floats(0, 2), reduction="sum"),
    twin("mse_loss", given(SPECIAL), floats(len(SPECIAL)), reduction="none").rough(),
    twin("l1_loss", X, Y),
    twin("l1_loss", given(FINITE), given([1.0] * len(FINITE)), reduction="none").rough(),
    twin("huber_loss", X, Y, delta=0.7),
    twin("huber_loss", given([*FINITE, 1e30]), given([0.0] * 9), reduction="none").rough(),
    twin("smooth_l1_loss", X, Y, beta=0.5, reduction="sum"),
    twin("smooth_l1_loss", X, Y, beta=0.0),
    twin("binary_cross_entropy", P, P),
    twin("binary_cross_entropy", P, P, WEIGHT, reduction="none"),
    twin("binary_cross_entropy", given([0.0, 1, 0, 1]), given([0.0, 1, 1, 0], False))
    .rough()
    .looser(10),
    twin("binary_cross_entropy_with_logits", X, P),
    twin("binary_cross_entropy_with_logits", given([0.0]), given([0.3])),
    twin("binary_cross_entropy_with_logits", X, P, WEIGHT, reduction="sum", pos_weight=WEIGHT),
    twin(
        "binary_cross_entropy_with_logits",
        given([*FINITE, 1e30, -1e30] * 2),
        given([0.0] * 10 + [1.0] * 10),
        reduction="none",
    ).rough(),
    twin("kl_div", X, P, reduction="batchmean"),
    twin("kl_div", X, Y, reduction="sum", log_target=True),
    twin("kl_div", floats(3), given([0.0, 1.0, 1e-30], False), reduction="none").rough(),
    twin("cross_entropy", floats(9, 37), integers(0, 37, 9)),
    twin("cross_entropy", X, SOME_IGNORED),
    twin("cross_entropy", X, SOME_IGNORED, WEIGHT),
    twin("cross_entropy", X, given([1, 255, 4, 0]), ignore_index=255, reduction="none"),
    twin("cross_entropy", X, given([1, 0, 4, 0]), ignore_index=0, reduction="sum"),
    twin("cross_entropy", X, SOME_IGNORED, label_smoothing=0.2),
    twin("cross_entropy", X, SOME_IGNORED, WEIGHT, label_smoothing=0.2),
    twin("cross_entropy", X, P),
    twin("cross_entropy", X, P, WEIGHT, label_smoothing=0.1, reduction="none"),
    twin("cross_entropy", floats(5), integers(0, 5)),
    twin("cross_entropy", floats(1, 1), given([0])),
    twin("cross_entropy", floats(0, 5), integers(0, 5, 0), reduction="sum"),
    twin("cross_entropy", X, given([-100] * 4)).rough(),
    twin(
        "cross_entropy",
        given([[201.7, -201.7, 0], [1e30, -1e30, 0], [-np.inf, 1, 2], [np.nan, 0, 1]]),
        given([1, 2, 1, 1]),
        reduction="none",
    ).rough(),
    last_axis("cross_entropy", floats(2, 3, 5), integers(0, 5, 2, 3, dtype=np.uint8)),
    last_axis("cross_entropy", floats(2, 3, 5), between(0, 1, 2, 3, 5), reduction="none"),
    Row(
        "cross_entropy",
        lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
        floats(2, 5, 3, 4),
        integers(0, 5, 2, 3, 4),
        reduction="none",
        axis=1,
    ),
    twin("nll_loss", X, LABELS),
    twin("nll_loss", X, SOME_IGNORED, WEIGHT),
    twin("nll_loss", given([[-np.inf, 0.0], [-np.inf, -1.0]]), given([-100, 1])).rough(),
    last_axis("nll_loss", floats(2, 3, 5), integers(0, 5, 2, 3, dtype=np.int32), reduction="none"),
    Row("accuracy", share_among_best(1), floats(9, 7, 3, grad=False), integers(0, 3, 9, 7)),
    Row("accuracy", share_among_best(3), floats(4, 5, grad=False), SOME_IGNORED, k=3),
    ctc(FRAMES, SPOKEN, given([6, 4, 5]), given([3, 2, 0])),
    ctc(FRAMES, given([0, 0, 2, 1, 2]), [6, 1, 5], [2, 1, 2], blank=3, reduction="none"),
    ctc(FRAMES, SPOKEN, [3, 6, 1], [3, 2, 0], reduction="sum", zero_infinity=True),
]
