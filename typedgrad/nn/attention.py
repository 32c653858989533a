"""Multi-head attention over (batch, time, features)."""

from __future__ import annotations

from typing import Any, Generic

from typedgrad.annotations.ranks import D1, D2, D3
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import B, L, T
from typedgrad.nn import init
from typedgrad.nn.layer import Config, D, Dev, F, Layer, OrNone, blank, check_options
from typedgrad.nn.linear import Linear
from typedgrad.nn.parameter import Parameter
from typedgrad.ops.attention import additive, attend, attention_weights
from typedgrad.ops.joining import split
from typedgrad.ops.products import linear
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.rules import attention as rules


class MultiheadAttention(Layer, Generic[D, Dev, F, Config]):
    """Attention of queries (B, T, D) on keys (B, L, kdim) and values (B, L, vdim), in heads.

    It gives the output (B, T, D), and the weights (B, T, L), or (B, heads, T, L) if they are not
    averaged. `need_weights=False` gives None for them, and is faster. A bool_ mask is true where a
    query may *not* look; a float mask is added to the scores. `is_causal` needs no mask.
    """

    embed_dim: D
    in_proj_weight: Parameter[F, D2[Any, D], Dev] | OrNone
    q_proj_weight: Parameter[F, D2[D, D], Dev] | OrNone
    k_proj_weight: Parameter[F, D2[D, Any], Dev] | OrNone
    v_proj_weight: Parameter[F, D2[D, Any], Dev] | OrNone
    in_proj_bias: Parameter[F, D1, Dev] | OrNone
    out_proj: Linear[D, D, Dev, F]

    def __init__(
        self: MultiheadAttention[D, OrCPU, FloatOrF32],
        embed_dim: D,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._rule = check_options(rules.MultiheadAttention, locals())
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.head_dim = embed_dim // num_heads
        widths = [int(width) for width in self._rule.widths]
        packed = widths == [embed_dim] * 3
        self.in_proj_weight = blank((3 * embed_dim, embed_dim), device, dtype) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else blank((embed_dim, width), device, dtype) for width in widths
        )
        self.in_proj_bias = blank((3 * embed_dim,), device, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def forward(
        self,
        query: Variable[F, D3[B, T, D], Dev],
        key: Variable[F, D3[B, L, Any], Dev],
        value: Variable[F, D3[B, L, Any], Dev],
        key_padding_mask: Variable[Any, D2[B, L], Dev] | None = None,
        need_weights: bool = True,
        attn_mask: Variable[Any, Any, Dev] | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Variable[F, D3[B, T, D], Dev], Variable[F, Any, Dev] | OrNone]:
        check(self._rule.forward, query, key, value, key_padding_mask, False, attn_mask)
        q, k, v = (
            with_shape(x, (*x.shape[:2], self.num_heads, self.head_dim)).swapaxes(1, 2)
            for x in self._projected(query, key, value)
        )
        mask = self._joined_masks(query, attn_mask, key_padding_mask)
        options = (mask, bool(is_causal), self.dropout if self.training else 0.0)
        weights = attention_weights(q, k, *options) if need_weights else None
        heads = attend(q, k, v, *options) if weights is None else weights @ v
        y = self.out_proj(with_shape(heads.swapaxes(1, 2), query.shape))
        return y, weights.mean(axis=1) if weights is not None and average_attn_weights else weights

    def _projected(self, *inputs: Variable) -> tuple[Variable, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and inputs[0] is inputs[1] is inputs[2]:
            return split(linear(inputs[0], packed, bias), 3, axis=2)
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = separate if packed is None else split(packed, 3)
        biases = (None,) * 3 if bias is None else split(bias, 3)
        return tuple(linear(*operands) for operands in zip(inputs, weights, biases, strict=True))

    def _joined_masks(
        self, query: Variable, pairs: Variable | None, padding: Variable | None
    ) -> Variable | None:
        """One additive mask that broadcasts to (B, heads, T, L)."""
        masks = []
        if pairs is not None:
            lead = (query.shape[0], self.num_heads) if pairs.ndim == 3 else (1, 1)
            masks.append(with_shape(pairs, (*lead, *pairs.shape[-2:])))
        if padding is not None:
            masks.append(with_shape(padding, (query.shape[0], 1, 1, padding.shape[1])))
        masks = [additive(mask, query, hides=True) for mask in masks]
        return sum(masks[1:], masks[0]) if masks else None
