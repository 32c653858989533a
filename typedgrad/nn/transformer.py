"""The transformer's layers and stacks, over (batch, time, features).

Masks are those of `MultiheadAttention`: True hides a position.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

from typedgrad.annotations.ranks import D2, D3
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import B, L, T
from typedgrad.nn import init
from typedgrad.nn.activations import Dropout
from typedgrad.nn.attention import MultiheadAttention
from typedgrad.nn.layer import Config, D, Dev, F, Layer, LayerRule, check_options
from typedgrad.nn.linear import Linear
from typedgrad.nn.module import Module
from typedgrad.nn.normalization import LayerNorm
from typedgrad.ops.activations import gelu, relu
from typedgrad.ops.creation import full
from typedgrad.ops.shape import triu
from typedgrad.rules import attention as rules

Activation: TypeAlias = str | Callable[[Variable], Variable] | Module

_ACTIVATIONS: dict[str, Callable[[Variable], Variable]] = {"relu": relu, "gelu": gelu}
_Repeated = TypeVar("_Repeated", bound=Module)
_DEFAULT_WIDTH: Any = 512


class _TransformerLayer(Layer, Generic[D, Dev, F]):
    self_attn: MultiheadAttention[D, Dev, F]
    linear1: Linear[D, Any, Dev, F]
    linear2: Linear[Any, D, Dev, F]
    norm1: LayerNorm[D, Dev, F]
    norm2: LayerNorm[D, Dev, F]
    dropout1: Dropout
    dropout2: Dropout
    norm_first: bool

    def _build(self, rule: LayerRule, attentions: tuple[str, ...]) -> None:
        self._rule, given = rule, rule.given
        width, heads, hidden, p = given.d_model, given.nhead, given.dim_feedforward, given.dropout
        eps, bias, device, dtype = given.layer_norm_eps, given.bias, given.device, given.dtype
        self.norm_first, activation = given.norm_first, given.activation
        for name in attentions:
            setattr(
                self, name, MultiheadAttention(width, heads, p, bias, device=device, dtype=dtype)
            )
        self.linear1 = Linear(width, hidden, bias, device, dtype)
        self.dropout = Dropout(p)
        self.linear2 = Linear(hidden, width, bias, device, dtype)
        for number in range(1, len(attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(width, eps, True, bias, device, dtype))
            setattr(self, f"dropout{number}", Dropout(p))
        self.activation: Callable[[Variable], Variable] = _ACTIVATIONS.get(activation, activation)

    def _residual(
        self, x: Variable, block: Callable[[Variable], Variable], norm: LayerNorm, dropout: Dropout
    ) -> Variable:
        return x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))

    def _attend_to_itself(
        self, x: Variable, mask: Variable | None, padding: Variable | None, causal: bool
    ) -> Variable:
        def block(x: Variable) -> Variable:
            return self.self_attn(x, x, x, padding, False, mask, is_causal=causal)[0]

        return self._residual(x, block, self.norm1, self.dropout1)

    def _feed_forward(self, x: Variable) -> Variable:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_TransformerLayer[D, Dev, F], Generic[D, Dev, F, Config]):
    """Self-attention and then a two-layer network, each with a residual and a norm, on (B, T, D).

    The norm follows the sum, or with `norm_first` comes before the block.
    """

    def __init__(
        self: TransformerEncoderLayer[D, OrCPU, FloatOrF32],
        d_model: D,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(check_options(rules.TransformerEncoderLayer, locals()), ("self_attn",))

    def forward(
        self,
        src: Variable[F, D3[B, T, D], Dev],
        src_mask: Variable[Any, Any, Dev] | None = None,
        src_key_padding_mask: Variable[Any, D2[B, T], Dev] | None = None,
        is_causal: bool = False,
    ) -> Variable[F, D3[B, T, D], Dev]:
        check(self._rule.forward, src, src_mask, src_key_padding_mask)
        x = self._attend_to_itself(src, src_mask, src_key_padding_mask, is_causal)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_TransformerLayer[D, Dev, F], Generic[D, Dev, F, Config]):
    """As `TransformerEncoderLayer`, with attention on a memory (B, L, D) between its two blocks."""

    multihead_attn: MultiheadAttention[D, Dev, F]
    norm3: LayerNorm[D, Dev, F]
    dropout3: Dropout

    def __init__(
        self: TransformerDecoderLayer[D, OrCPU, FloatOrF32],
        d_model: D,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(
            check_options(rules.TransformerDecoderLayer, locals()), ("self_attn", "multihead_attn")
        )

    def forward(
        self,
        tgt: Variable[F, D3[B, T, D], Dev],
        memory: Variable[F, D3[B, L, D], Dev],
        tgt_mask: Variable[Any, Any, Dev] | None = None,
        memory_mask: Variable[Any, Any, Dev] | None = None,
        tgt_key_padding_mask: Variable[Any, D2[B, T], Dev] | None = None,
        memory_key_padding_mask: Variable[Any, D2[B, L], Dev] | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Variable[F, D3[B, T, D], Dev]:
        padding = memory_key_padding_mask
        check(self._rule.forward, tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, padding)

        def attend_to_memory(x: Variable) -> Variable:
            return self.multihead_attn(
                x, memory, memory, padding, False, memory_mask, is_causal=memory_is_causal
            )[0]

        x = self._attend_to_itself(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._residual(x, attend_to_memory, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)


class TransformerEncoder(Layer, Generic[D, Dev, F, Config]):
    """`num_layers` copies of a layer, which start with its weights, and then an optional norm."""

    def __init__(
        self,
        encoder_layer: TransformerEncoderLayer[D, Dev, F],
        num_layers: int,
        norm: Module | None = None,
    ) -> None:
        check(rules.TransformerEncoder, None, num_layers)
        self.layers = _copies(encoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        src: Variable[F, D3[B, T, D], Dev],
        mask: Variable[Any, Any, Dev] | None = None,
        src_key_padding_mask: Variable[Any, D2[B, T], Dev] | None = None,
        is_causal: bool = False,
    ) -> Variable[F, D3[B, T, D], Dev]:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal)
        return _normalised(src, self.norm)


class TransformerDecoder(Layer, Generic[D, Dev, F, Config]):
    """`num_layers` copies of a layer, which start with its weights, and then an optional norm."""

    def __init__(
        self,
        decoder_layer: TransformerDecoderLayer[D, Dev, F],
        num_layers: int,
        norm: Module | None = None,
    ) -> None:
        check(rules.TransformerDecoder, None, num_layers)
        self.layers = _copies(decoder_layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self,
        tgt: Variable[F, D3[B, T, D], Dev],
        memory: Variable[F, D3[B, L, D], Dev],
        tgt_mask: Variable[Any, Any, Dev] | None = None,
        memory_mask: Variable[Any, Any, Dev] | None = None,
        tgt_key_padding_mask: Variable[Any, D2[B, T], Dev] | None = None,
        memory_key_padding_mask: Variable[Any, D2[B, L], Dev] | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Variable[F, D3[B, T, D], Dev]:
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, tgt_is_causal, memory_is_causal)
        return _normalised(tgt, self.norm)


class Transformer(Layer, Generic[D, Dev, F, Config]):
    """An encoder of a source (B, L, D), and a decoder of a target (B, T, D) that attends to it."""

    d_model: D
    encoder: TransformerEncoder[D, Dev, F]
    decoder: TransformerDecoder[D, Dev, F]

    def __init__(
        self: Transformer[D, OrCPU, FloatOrF32],
        d_model: D = _DEFAULT_WIDTH,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._rule = check_options(rules.Transformer, locals())
        depths = (num_encoder_layers, num_decoder_layers)
        shared = (dim_feedforward, dropout, activation, layer_norm_eps, batch_first)
        self.d_model, self.nhead = d_model, nhead
        options = (d_model, nhead, *shared, norm_first, bias, device, dtype)
        norms = [LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype) for _ in depths]
        self.encoder = TransformerEncoder(TransformerEncoderLayer(*options), depths[0], norms[0])
        self.decoder = TransformerDecoder(TransformerDecoderLayer(*options), depths[1], norms[1])
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Variable[F, D3[B, L, D], Dev],
        tgt: Variable[F, D3[B, T, D], Dev],
        src_mask: Variable[Any, Any, Dev] | None = None,
        tgt_mask: Variable[Any, Any, Dev] | None = None,
        memory_mask: Variable[Any, Any, Dev] | None = None,
        src_key_padding_mask: Variable[Any, D2[B, L], Dev] | None = None,
        tgt_key_padding_mask: Variable[Any, D2[B, T], Dev] | None = None,
        memory_key_padding_mask: Variable[Any, D2[B, L], Dev] | None = None,
        src_is_causal: bool = False,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Variable[F, D3[B, T, D], Dev]:
        masks, paddings = (tgt_mask, memory_mask), (tgt_key_padding_mask, memory_key_padding_mask)
        check(self._rule.forward, src, tgt, src_mask, *masks, src_key_padding_mask, *paddings)
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        return self.decoder(tgt, memory, *masks, *paddings, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(
        size: int, device: OrCPU = DEFAULT_CPU, dtype: type[FloatOrF32] = DEFAULT_F32
    ) -> Variable[FloatOrF32, D2, OrCPU]:
        """The mask that `is_causal` stands for: -inf above the diagonal, and 0 elsewhere."""
        check(rules.generate_square_subsequent_mask, size, device, dtype)
        return triu(full((size, size), -math.inf, dtype, device=device), 1)


def _copies(layer: _Repeated, count: int) -> list[_Repeated]:
    return [copy.deepcopy(layer) for _ in range(count)]


def _normalised(x: Variable, norm: Module | None) -> Variable:
    y: Variable = x if norm is None else norm(x)
    return y
