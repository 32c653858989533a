"""Rules of attention, and of the transformer's layers."""

from typing import TypeAlias

from typedgrad.rules.elementwise import broadcast_size
from typedgrad.rules.errors import DTypeError, OptionError, ShapeError
from typedgrad.rules.registry import layer, rule
from typedgrad.rules.sizes import (
    UNKNOWN,
    Shape,
    Size,
    Symbolic,
    best_known,
    differ,
    indivisible,
    show_shape,
)
from typedgrad.rules.spec import (
    FLOAT,
    Spec,
    common_device,
    common_dtype,
    match_weights,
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
    need_batch_first,
    need_features,
    need_non_negative,
    same_shape,
    stretches_to,
    weight_spec,
)
from typedgrad.rules.windows import Flag

Mask: TypeAlias = Spec | Symbolic | None


@rule
def scaled_dot_product_attention(
    query: Spec,
    key: Spec,
    value: Spec,
    attn_mask: Mask = None,
    dropout_p: float | Symbolic = 0.0,
    is_causal: bool | str | Symbolic = False,
    enable_gqa: Flag = False,
) -> Spec:
    need_probability("dropout_p", dropout_p)
    if isinstance(is_causal, str) and is_causal != "lower_right":
        raise OptionError(f'takes is_causal as a bool or "lower_right", but got {is_causal!r}')
    device = common_device(query, key, value)
    query = Spec(common_dtype(query, key, value), query.shape, device)
    need_dtype(query, FLOAT, "query")
    for role, x in (("query", query), ("key", key), ("value", value)):
        need_min_rank(x, 3 if enable_gqa is True else 2, role)
    if differ(query.shape[-1], key.shape[-1]):
        raise ShapeError(f"needs one last size for the query {query} and the key {key}")
    _need_one_length(key, value)
    batch = _batch_axes(query, key, value, enable_gqa)
    scores = (*batch, query.shape[-2], key.shape[-2])
    if _is_mask(query, attn_mask, "attn_mask", true_hides=False):
        assert isinstance(attn_mask, Spec)
        if not stretches_to(attn_mask.shape, scores):
            raise ShapeError(
                f"takes an attn_mask that broadcasts to the scores {show_shape(scores)}, "
                f"(..., queries, keys), but got {attn_mask}"
            )
    return query.with_shape((*scores[:-1], value.shape[-1]))


@layer
class MultiheadAttention:
    def __init__(
        self,
        embed_dim: Size,
        num_heads: Size,
        dropout: float | Symbolic = 0.0,
        bias: Flag = True,
        kdim: Size | None = None,
        vdim: Size | None = None,
        batch_first: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        _need_heads("embed_dim", embed_dim, "num_heads", num_heads)
        need_probability("dropout", dropout)
        need_batch_first(batch_first)
        self.widths = [embed_dim if size is None else size for size in (None, kdim, vdim)]
        need_whole("kdim", self.widths[1], 1)
        need_whole("vdim", self.widths[2], 1)
        self.heads = num_heads
        self.weight = weight_spec((embed_dim, embed_dim), device, dtype)

    def forward(
        self,
        query: Spec,
        key: Spec,
        value: Spec,
        key_padding_mask: Mask = None,
        need_weights: Flag = True,
        attn_mask: Mask = None,
        average_attn_weights: Flag = True,
    ) -> tuple[Spec, Spec | Symbolic | None]:
        y = self.attend(
            [("query", query), ("key", key), ("value", value)],
            ("attn_mask", attn_mask),
            ("key_padding_mask", key_padding_mask),
        )
        if isinstance(need_weights, Symbolic) or isinstance(average_attn_weights, Symbolic):
            return y, UNKNOWN
        heads = () if average_attn_weights else (self.heads,)
        weights = y.with_shape((y.shape[0], *heads, y.shape[1], key.shape[1]))
        return y, weights if need_weights else None

    def attend(
        self, inputs: list[tuple[str, Spec]], pairs: tuple[str, Mask], padding: tuple[str, Mask]
    ) -> Spec:
        """The query, the key and the value, and both masks, come with the caller's names."""
        (name, query), (_, key), (_, value) = inputs
        query = match_weights(query, self.weight)
        for (role, x), width in zip(inputs, self.widths, strict=True):
            beside(query, x, role, same_dtype=True)
            need_rank(x, 3, role=role, axes="(batch, time, features)")
            need_features(x, width, f"the {role}")
            if differ(query.shape[0], x.shape[0]):
                raise ShapeError(
                    f"takes (batch, time, features), so the {name} {query} and the {role} {x} "
                    "differ in their batch size"
                )
        _need_one_length(key, value)
        (batch, queries, width), keys = query.shape, key.shape[1]
        _need_mask(
            query,
            *pairs,
            {(queries, keys): "(queries, keys)"}
            | {(batch * self.heads, queries, keys): "(batch * heads, queries, keys)"},
        )
        _need_mask(query, *padding, {(batch, keys): "(batch, keys)"})
        return query.with_shape((batch, queries, best_known(width, self.widths[0])))


class _TransformerLayer:
    def __init__(
        self,
        d_model: Size,
        nhead: Size,
        dim_feedforward: Size = 2048,
        dropout: float | Symbolic = 0.1,
        activation: object = "relu",
        layer_norm_eps: float | Symbolic = 1e-5,
        batch_first: Flag = True,
        norm_first: Flag = False,
        bias: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        _need_heads("d_model", d_model, "nhead", nhead)
        need_whole("dim_feedforward", dim_feedforward)
        need_non_negative("layer_norm_eps", layer_norm_eps)
        if isinstance(activation, str):
            need_choice("activation", activation, ("relu", "gelu"))
        self.attention = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, device=device, dtype=dtype
        )


@layer
class TransformerEncoderLayer(_TransformerLayer):
    def forward(self, src: Spec, src_mask: Mask = None, src_key_padding_mask: Mask = None) -> Spec:
        return self.attention.attend(
            [("input", src)] * 3,
            ("src_mask", src_mask),
            ("src_key_padding_mask", src_key_padding_mask),
        )


@layer
class TransformerDecoderLayer(_TransformerLayer):
    def forward(
        self,
        tgt: Spec,
        memory: Spec,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
    ) -> Spec:
        tgt = self.attention.attend(
            [("input", tgt)] * 3,
            ("tgt_mask", tgt_mask),
            ("tgt_key_padding_mask", tgt_key_padding_mask),
        )
        return self.attention.attend(
            [("input", tgt), ("memory", memory), ("memory", memory)],
            ("memory_mask", memory_mask),
            ("memory_key_padding_mask", memory_key_padding_mask),
        )


@layer
class TransformerEncoder:
    def __init__(self, encoder_layer: object, num_layers: Size) -> None:
        need_whole("num_layers", num_layers, 1)
        self.layer = encoder_layer

    def forward(self, src: Spec, mask: Mask = None, src_key_padding_mask: Mask = None) -> Spec:
        if isinstance(self.layer, TransformerEncoderLayer):
            return self.layer.forward(src, mask, src_key_padding_mask)
        return src


@layer
class TransformerDecoder:
    def __init__(self, decoder_layer: object, num_layers: Size) -> None:
        need_whole("num_layers", num_layers, 1)
        self.layer = decoder_layer

    def forward(
        self,
        tgt: Spec,
        memory: Spec,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
    ) -> Spec:
        if not isinstance(self.layer, TransformerDecoderLayer):
            return tgt
        paddings = (tgt_key_padding_mask, memory_key_padding_mask)
        return self.layer.forward(tgt, memory, tgt_mask, memory_mask, *paddings)


@layer
class Transformer:
    def __init__(
        self,
        d_model: Size = 512,
        nhead: Size = 8,
        num_encoder_layers: Size = 6,
        num_decoder_layers: Size = 6,
        dim_feedforward: Size = 2048,
        dropout: float | Symbolic = 0.1,
        activation: object = "relu",
        layer_norm_eps: float | Symbolic = 1e-5,
        batch_first: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_whole("num_encoder_layers", num_encoder_layers, 1)
        need_whole("num_decoder_layers", num_decoder_layers, 1)
        options = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            layer_norm_eps,
            batch_first,
        )
        self.encoder = TransformerEncoderLayer(*options, device=device, dtype=dtype)
        self.decoder = TransformerDecoderLayer(*options, device=device, dtype=dtype)

    def forward(
        self,
        src: Spec,
        tgt: Spec,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
    ) -> Spec:
        memory = self.encoder.forward(src, src_mask, src_key_padding_mask)
        paddings = (tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder.forward(tgt, memory, tgt_mask, memory_mask, *paddings)


@rule
def generate_square_subsequent_mask(
    size: Size, device: str | None = "CPU", dtype: str | None = "f32"
) -> Spec:
    need_whole("size", size)
    return weight_spec((size, size), device, dtype)


def _need_heads(width_name: str, width: Size, heads_name: str, heads: Size) -> None:
    need_whole(width_name, width, 1)
    need_whole(heads_name, heads, 1)
    if indivisible(width, heads):
        raise ShapeError(f"has {heads_name}={heads}, which does not divide {width_name}={width}")


def _need_one_length(key: Spec, value: Spec) -> None:
    if differ(key.shape[-2], value.shape[-2]):
        raise ShapeError(
            f"needs a value for each key, but the key {key} has {key.shape[-2]} "
            f"and the value {value} has {value.shape[-2]}"
        )


def _batch_axes(query: Spec, key: Spec, value: Spec, enable_gqa: Flag) -> Shape:
    batch = list(query.shape[:-2])
    for x in (key, value):
        sizes = list(x.shape[:-2])
        if enable_gqa is not False and batch and sizes:
            if enable_gqa is True and indivisible(batch[-1], sizes[-1]):
                raise ShapeError(f"needs the heads of {x} to divide those of the query {query}")
            sizes[-1] = batch[-1]
        merged = [*map(broadcast_size, batch, sizes)]
        if x.rank != query.rank or None in merged:
            raise ShapeError(
                f"needs the same leading axes in the query {query}, the key {key} "
                f"and the value {value}"
            )
        batch = [size for size in merged if size is not None]
    return tuple(batch)


def _is_mask(query: Spec, mask: Mask, name: str, true_hides: bool) -> bool:
    """Whether there is a mask to check the shape of, once its dtype and device have passed."""
    if mask is None or isinstance(mask, Symbolic):
        return False
    possible = possible_dtypes(mask.dtype)
    if not possible & {"bool_", *FLOAT.dtypes}:
        keeping, hiding = ("==", "!=") if true_hides else ("!=", "==")
        raise DTypeError(
            f"takes {name} as bool_ or a float dtype, but it is {mask.dtype}; use "
            f"mask {keeping} 0 if 1 marks what to attend to, or mask {hiding} 0 if it marks padding"
        )
    beside(query, mask, name, same_dtype="bool_" not in possible)
    return True


def _need_mask(query: Spec, name: str, mask: Mask, shapes: dict[Shape, str]) -> None:
    if _is_mask(query, mask, name, true_hides=True):
        assert isinstance(mask, Spec)
        if not any(same_shape(mask.shape, shape) for shape in shapes):
            wanted = ", or ".join(f"{show_shape(shape)}, {axes}" for shape, axes in shapes.items())
            raise ShapeError(f"takes {name} of shape {wanted}, but got {mask}")
