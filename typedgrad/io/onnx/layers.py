"""Products, norms and softmax, as the ops of ONNX that runtimes have tuned."""

import math
import string
from typing import Any

from typedgrad.io.onnx.builder import Builder, Tensor, translates
from typedgrad.io.onnx.sizes import Size
from typedgrad.ops import attention, einsum, normalization, products, softmax


@translates(products.MatMul, computes=True)
def matmul(g: Builder, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Tensor:
    a, b = (_turned(g, x, x.rank) if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    return g.op("MatMul", *(g.cast(x, "i32") if x.dtype == "u8" else x for x in (a, b)))


@translates(products.Linear, computes=True)
def linear(g: Builder, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    biases = [] if bias is None else [bias]
    if weight in g.shared:  # ONNX Runtime's quantiser would transpose it for all who read it.
        return g.op("Gemm", x, g.permute(weight, 1, 0), *biases)
    return g.op("Gemm", x, weight, *biases, transB=1)


@translates(einsum.einsum, when=lambda subscripts, *operands: len(operands) > 2, computes=True)
def contraction(g: Builder, subscripts: str, *operands: Tensor) -> Tensor:
    """The best order of several products depends on the sizes, so it is left to the runtime."""
    # Some runtimes take only small letters.
    used = sorted(set(subscripts) & set(string.ascii_letters))
    small = str.maketrans(dict(zip(used, string.ascii_lowercase, strict=False)))
    return g.op("Einsum", *operands, equation=subscripts.replace(" ", "").translate(small))


@translates(softmax._along, computes=True)
def normalised_exponential(g: Builder, x: Tensor, axis: int, log: bool) -> Tensor:
    return g.op("LogSoftmax" if log else "Softmax", x, axis=axis)


def _is_without_dropout(*arguments: Any, **options: Any) -> bool:
    *_, dropout_p, _ = arguments
    return not dropout_p


@translates(attention.scaled_dot_product_attention, when=_is_without_dropout, computes=True)
def attend(
    g: Builder, query: Tensor, key: Tensor, value: Tensor, mask: Any, _: float, causal: Any,
    scale: Any, enable_gqa: bool,
) -> Tensor:  # fmt: skip
    """The function takes short cuts for one query, which a file for any length must not."""
    (queries, width), keys, rank = query.shape[-2:], key.shape[-2], key.rank
    if keys == 0:
        return g.op("MatMul", g.op("MatMul", query, _turned(g, key, rank)), value)
    if enable_gqa:
        key, value = (_for_each_head(g, x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = Size("Pow", (width, -0.5)) if isinstance(width, Size) else (width or 1) ** -0.5
    scores = g.op("Mul", g.op("MatMul", query, _turned(g, key, rank)), scale)
    if mask is not None and mask.dtype != "bool_":
        scores, mask = g.op("Add", scores, mask), g.op("Not", g.op("Equal", mask, -math.inf))
    may_be_blind = mask is not None or (causal == "lower_right" and queries != keys)
    if causal:
        ahead = keys - queries if causal == "lower_right" else 0
        last = g.op("Add", g.reshape(g.arange(queries), -1, 1), ahead)
        earlier = g.op("LessOrEqual", g.arange(keys), last)
        mask = earlier if mask is None else g.op("And", mask, earlier)
    if mask is not None:
        scores = g.op("Where", mask, scores, -math.inf)
    weights = g.op("Softmax", scores, axis=-1)
    # A query that sees no key has NaN for its weights.
    return g.op("MatMul", g.op("Where", mask, weights, 0) if may_be_blind else weights, value)


def _turned(g: Builder, x: Tensor, rank: int) -> Tensor:
    return g.permute(x, *range(rank - 2), rank - 1, rank - 2)


def _for_each_head(g: Builder, x: Tensor, heads: Any) -> Tensor:
    if x.shape[-3] in (1, heads):
        return x
    return g.op("Gather", x, g.op("Div", g.arange(heads), heads // x.shape[-3]), axis=-3)


def _is_evaluating(*arguments: Any) -> bool:
    *_, training, _, _ = arguments
    return not training


@translates(normalization.batch_norm, when=_is_evaluating, computes=True)
def batch_norm(
    g: Builder, x: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, *options: Any
) -> Tensor:
    weight, bias = weight or g.full(mean.shape, 1, x.dtype), bias or g.full(mean.shape, 0, x.dtype)
    return g.op("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(options[-1]))


@translates(normalization._normalise_rows, computes=True)
def layer_norm(g: Builder, x: Tensor, weight: Any, bias: Tensor | None, eps: float) -> Tensor:
    weight = weight or g.full(x.shape[1:], 1, x.dtype)
    return g.op("LayerNormalization", x, weight, *([] if bias is None else [bias]), epsilon=eps)
