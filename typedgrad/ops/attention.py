"""Scaled dot-product attention."""

import math
from typing import Any, Literal

from typedgrad.annotations.typevars import bool_
from typedgrad.backends import formula as f
from typedgrad.context import composite, context
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import edge_to
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.dropout import dropout
from typedgrad.ops.reductions import Extreme
from typedgrad.ops.softmax import softmax
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.sources import Arange
from typedgrad.rules import attention as rules
from typedgrad.rules.spec import FLOAT

_CHOOSE = Pointwise("attention", FLOAT, lambda mask, yes, no: f.where(mask, yes, no))
_SCORE = Pointwise(
    "attention",
    FLOAT,
    lambda product, scale, mask, row, column: f.where(
        (column > row) | f.equal(mask, -math.inf), -math.inf, product * scale + mask
    ),
)
_ZERO_IF_BLIND = Pointwise(
    "attention", FLOAT, lambda x, peak: f.where(f.equal(peak, -math.inf), 0, x)
)


@composite
def scaled_dot_product_attention(
    query: Variable[F, S, Dev],
    key: Variable[F, Any, Dev],
    value: Variable[F, Any, Dev],
    attn_mask: Variable[bool_, Any, Dev] | Variable[F, Any, Dev] | None = None,
    dropout_p: float = 0.0,
    is_causal: bool | Literal["lower_right"] = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Variable[F, S, Dev]:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`.

    Queries (..., L, E), keys (..., S, E) and values (..., S, V) give (..., L, V). The scale is by
    default `1 / sqrt(E)`. A bool_ mask is true where a query may look. A query that sees no key
    gives zeros. With `enable_gqa`, several heads (axis -3) of the query share each head of the key
    and the value.

    With `is_causal=True`, query i sees only the keys up to i. With `is_causal="lower_right"`, the
    last query stands at the last key, as a key-value cache needs: i sees those up to i + S - L.
    """
    causal = is_causal if isinstance(is_causal, str) else bool(is_causal)
    operands = (query, key, value, attn_mask, dropout_p, causal, bool(enable_gqa))
    shape = sizes_of(check(rules.scaled_dot_product_attention, *operands))
    lead = shape[:-2]
    mask = None if attn_mask is None else additive(attn_mask, query, hides=False)
    queries, keys = query.shape[-2], key.shape[-2]
    if causal == "lower_right" and queries != keys:
        causal = False
        if queries > 1:  # A lone query sees every key.
            mask = _without_later_keys(mask, query, keys)
    if mask is not None:
        mask = _by_head(stretch(mask, (*shape[:-1], keys)), lead)
    q = _by_head(query, lead)
    if enable_gqa and queries == 1 and not causal and q.size and key.shape[-3] == value.shape[-3]:
        # As in decoding. The heads of a group act as its queries, so the cache is not copied.
        lead = (*lead[:-1], min(key.shape[-3], lead[-1]))
        q, mask = _by_group(q, lead[-1]), None if mask is None else _by_group(mask, lead[-1])
    shares = enable_gqa and q.size > 0  # Then keys and values keep their own number of heads.
    k, v = (_by_head(x, (*lead[:-1], x.shape[-3]) if shares else lead) for x in (key, value))
    return with_shape(attend(q, k, v, mask, bool(causal), dropout_p, scale), shape)


def _without_later_keys(mask: Variable | None, query: Variable, keys: int) -> Variable:
    """An additive mask that also hides what comes after each query, where the last ones meet."""
    device, queries = query.device, query.shape[-2]
    rows = with_shape(Arange(queries, device)(), (queries, 1)) + (keys - queries)
    is_later = with_shape(Arange(keys, device)(), (1, keys)) > rows
    choices = (-math.inf, 0.0 if mask is None else mask)
    return _CHOOSE.run(query.device, query.raw.dtype, (is_later, *choices))


def _by_group(x: Variable, groups: int) -> Variable:
    return with_shape(x, (x.shape[0], groups, x.shape[1] // groups, x.shape[3]))


def additive(mask: Variable, query: Variable, hides: bool) -> Variable:
    """A mask as numbers to add to the scores. `hides` says what True means in a bool_ one."""
    if mask.dtype is not bool_:
        return mask
    choices = (-math.inf, 0.0) if hides else (0.0, -math.inf)
    return _CHOOSE.run(query.device, query.raw.dtype, (mask, *choices))


def attend(
    query: Variable,
    key: Variable,
    value: Variable,
    mask: Variable | None,
    causal: bool,
    dropout_p: float,
    scale: float | None = None,
) -> Variable:
    """Unchecked attention of (batch, heads, time, features), with an additive mask.

    Keys and values may have fewer heads, each of which serves a group of the query's.
    """
    factor = _scale(query, scale)
    is_grouped = not query.shape[1] == key.shape[1] == value.shape[1]

    def composed(q: Variable, k: Variable, v: Variable, mask: Variable | None) -> Variable:
        if is_grouped:
            k, v = _by_head(k, q.shape[:2]), _by_head(v, q.shape[:2])
            return attend(q, k, v, mask, causal, dropout_p, factor)
        return attention_weights(q, k, mask, causal, dropout_p, factor) @ v

    learned_mask = context.recording and edge_to(mask) is not None
    if dropout_p or learned_mask or not (query.size and value.size):
        return composed(query, key, value, mask)
    if mask is not None:
        mask = stretch(mask, (*query.shape[:3], key.shape[2]))
    if is_grouped:
        return FusedOp(
            "grouped_attention",
            lambda backend, *arrays: backend.grouped_attention(*arrays, causal, factor),
            composed,
        )(query, key, value, mask)
    return FusedOp(
        "scaled_dot_product_attention",
        lambda backend, *arrays: backend.attention(*arrays, causal, factor),
        composed,
    )(query, key, value, mask)


def attention_weights(
    query: Variable,
    key: Variable,
    mask: Variable | None,
    causal: bool,
    dropout_p: float,
    scale: float | None = None,
) -> Variable:
    """How much each query takes of each value, after dropout."""
    device, products = query.device, widened(query) @ widened(key).mT
    queries, keys = products.shape[-2:]
    places: tuple[Variable | float, ...] = (0.0, 0.0)
    if causal:
        places = (with_shape(Arange(queries, device)(), (queries, 1)), Arange(keys, device)())
    scores = _SCORE.apply(products, _scale(query, scale), 0.0 if mask is None else mask, *places)
    if mask is None or keys == 0:
        return narrowed(dropout(softmax(scores), dropout_p), query)
    peak = Extreme("max", (3,))(scores.detach())
    weights = _ZERO_IF_BLIND.apply(softmax(_ZERO_IF_BLIND.apply(scores, peak)), peak)
    return narrowed(dropout(weights, dropout_p), query)


def _scale(query: Variable, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)


def _by_head(x: Variable, lead: tuple[int, ...]) -> Variable:
    """`x` with the leading axes `lead`, as exactly two: the batch and the heads."""
    batch, heads, matrix = lead[:-1], math.prod(lead[-1:]), x.shape[-2:]
    if x.shape[:-2] != lead:
        own = x.shape[-3]
        spaced = with_shape(x, (*x.shape[:-2], 1, *matrix))
        x = stretch(spaced, (*batch, own, heads // own if own else 1, *matrix))
    return with_shape(x, (math.prod(batch), heads, *matrix))
