"""Dropout, of elements or of whole channels."""

import math

from typedgrad.annotations.ranks import D4, D5
from typedgrad.backends import formula as f
from typedgrad.core import random_stream
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F, S
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import layers as rules
from typedgrad.rules.spec import FLOAT

_DROP = Pointwise("dropout", FLOAT, lambda x, draw, p, scale: f.where(draw < p, 0, x * scale))


def dropout(x: Variable[F, S, Dev], p: float = 0.5, training: bool = True) -> Variable[F, S, Dev]:
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""
    check(rules.dropout, x, p)
    return _dropped(x, float(p), x.shape) if training and p else x


def dropout2d(
    x: Variable[F, D4, Dev], p: float = 0.5, training: bool = True
) -> Variable[F, D4, Dev]:
    """As `dropout`, with one draw for each channel of each image of (N, C, H, W)."""
    check(rules.dropout2d, x, p)
    return _dropped(x, float(p), (*x.shape[:2], 1, 1)) if training and p else x


def dropout3d(
    x: Variable[F, D5, Dev], p: float = 0.5, training: bool = True
) -> Variable[F, D5, Dev]:
    """As `dropout2d`, for (N, C, D, H, W)."""
    check(rules.dropout3d, x, p)
    return _dropped(x, float(p), (*x.shape[:2], 1, 1, 1)) if training and p else x


def _dropped(x: Variable, p: float, shape: tuple[int, ...]) -> Variable:
    draws = backend_for(x).reshape(random_stream.draw(x.device, math.prod(shape), "f32"), shape)
    return _DROP.apply(x, Variable(draws), p, 1 / (1 - p) if p < 1 else 0.0)
