"""Looking up rows of a table."""

from typing import Any

from typedgrad.annotations.ranks import D2
from typedgrad.annotations.typevars import Axes, i64
from typedgrad.backends import formula as f
from typedgrad.context import context
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, I
from typedgrad.ops.indexing import need_in_range, take
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import layers as rules
from typedgrad.rules.spec import FLOAT

_HELD = Pointwise(
    "embedding", FLOAT, lambda x, held: x, lambda gy, y, x, held: f.where(held, 0, gy)
)


def embedding(
    x: Variable[I, tuple[*Axes], Dev], weight: Variable[F, D2, Dev], padding_idx: int | None = None
) -> Variable[F, tuple[*Axes, Any], Dev]:
    """The rows of `weight` (V, D) that `x` names. The row `padding_idx` gets no gradient."""
    check(rules.embedding, x, weight, padding_idx)
    count = weight.shape[0]
    need_in_range(x, count, "an index", "embedding", negative=False)
    rows = take(weight, x, 0)
    if padding_idx is not None and context.recording:
        rows = _HELD.apply(rows, with_shape(x, (*x.shape, 1)).astype(i64) == padding_idx % count)
    return rows
