"""The attributes of the built-in layers: their options, their weights and the layers in them."""

import re
from collections.abc import Callable
from typing import Any

from typedgrad.infer.engine import calls, operators
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import MODELS
from typedgrad.infer.engine.values import BARE, Series, Tensor, Unknown, Value, from_size
from typedgrad.infer.library.rule_calls import device_name
from typedgrad.infer.python.arrays import dtype_name
from typedgrad.infer.python.copying import deep_copy
from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic
from typedgrad.rules.spec import Spec

Members = dict[str, Value]
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_MOST_LAYERS = 200
_NOT_KEPT = {"device", "dtype", "inplace", "batch_first"}


class _Parts:
    """Makes the members of one layer from its options, and from what its rule has worked out."""

    def __init__(self, run: Execution, name: str, rule: Any, options: Members) -> None:
        self.run, self.name, self.rule, self.options = run, name, rule, options
        self.placement = {key: options[key] for key in ("device", "dtype") if key in options}

    def size(self, option: str) -> Size:
        size = operators.size_of(self.options[option])
        return UNKNOWN if size is None else size

    def weight(self, *shape: Size, kind: str = "Parameter", dtype: str = "") -> Tensor:
        device = device_name(self.options["device"]) if "device" in self.options else "CPU"
        own = dtype_name(self.options["dtype"]) if "dtype" in self.options else "f32"
        return Tensor(Spec(dtype or own, shape, device), kind)

    def if_on(self, option: str, value: Value) -> Value:
        return operators.branch(self.run, self.options[option], lambda: value, lambda: None)

    def layer(self, name: str, *args: Value, **options: Value) -> Value:
        placement = {} if name == "Dropout" else self.placement
        return calls.call(self.run, MODELS[f"typedgrad.nn.{name}"], args, options | placement)


def _linear(parts: _Parts) -> Members:
    outputs, inputs = parts.rule.weight.shape
    return {
        "weight": parts.weight(outputs, inputs),
        "bias": parts.if_on("bias", parts.weight(outputs)),
    }


def _embedding(parts: _Parts) -> Members:
    row = parts.options["padding_idx"]
    if row is not None:
        row = operators.binary(parts.run, "mod", row, parts.options["num_embeddings"])
    return {"weight": parts.weight(*parts.rule.weight.shape), "padding_idx": row}


def _convolution(parts: _Parts) -> Members:
    rule = parts.rule
    names = ("kernel_size", "stride", "padding", "dilation", "output_padding")
    return {
        **{name: _as_values(getattr(rule, name)) for name in names if name in parts.options},
        "weight": parts.weight(*rule.weight.shape),
        "bias": parts.if_on("bias", parts.weight(parts.size("out_channels"))),
    }


def _as_values(sizes: Any) -> Value:
    return tuple(map(from_size, sizes)) if isinstance(sizes, tuple) else sizes


def _channel_norm(parts: _Parts) -> Members:
    shape = parts.rule.weight.shape
    found = {name: parts.if_on("affine", parts.weight(*shape)) for name in ("weight", "bias")}
    if "track_running_stats" in parts.options:
        buffers = {
            "running_mean": parts.weight(*shape, kind="Buffer"),
            "running_var": parts.weight(*shape, kind="Buffer"),
            "num_batches_tracked": parts.weight(kind="Buffer", dtype="i64"),
        }
        found |= {name: parts.if_on("track_running_stats", x) for name, x in buffers.items()}
    return found


def _layer_norm(parts: _Parts) -> Members:
    is_known = parts.rule.normalized_shape is not UNKNOWN
    shape = parts.rule.weight.shape if is_known else BARE.shape
    found = {
        "normalized_shape": _as_values(shape) if is_known else Unknown(),
        "weight": parts.if_on("elementwise_affine", parts.weight(*shape)),
    }
    if "bias" in parts.options:
        found["bias"] = parts.if_on("elementwise_affine", parts.if_on("bias", parts.weight(*shape)))
    return found


def _gates(parts: _Parts, inputs: Size, suffix: str) -> Members:
    hidden = parts.size("hidden_size")
    rows = hidden * _GATES[parts.name.removesuffix("Cell")]
    return {
        f"weight_ih{suffix}": parts.weight(rows, inputs),
        f"weight_hh{suffix}": parts.weight(rows, hidden),
        f"bias_ih{suffix}": parts.if_on("bias", parts.weight(rows)),
        f"bias_hh{suffix}": parts.if_on("bias", parts.weight(rows)),
    }


def _cell(parts: _Parts) -> Members:
    return _gates(parts, parts.size("input_size"), "")


def _recurrent(parts: _Parts) -> Members:
    depth, directions = parts.rule.num_layers, parts.rule.directions
    if isinstance(depth, Symbolic) or isinstance(directions, Symbolic) or depth > _MOST_LAYERS:
        return {"weight_ih_l0": Unknown()}
    found: Members = {}
    for level in range(depth):
        inputs = parts.size("hidden_size") * directions if level else parts.size("input_size")
        for side in ("", "_reverse")[:directions]:
            found |= _gates(parts, inputs, f"_l{level}{side}")
    return found


def _attention(parts: _Parts) -> Members:
    width, *others = parts.rule.widths
    is_packed = all(other == width for other in others)
    separate = dict(
        zip(("q_proj_weight", "k_proj_weight", "v_proj_weight"), parts.rule.widths, strict=True)
    )
    found = {
        "in_proj_weight": parts.weight(3 * width, width) if is_packed else None,
        **{name: None if is_packed else parts.weight(width, x) for name, x in separate.items()},
    }
    if not is_packed and any(isinstance(size, Symbolic) for size in parts.rule.widths):
        found = {name: Unknown() for name in found}
    embed_dim = parts.options["embed_dim"]
    return found | {
        "head_dim": from_size(width // parts.rule.heads),
        "in_proj_bias": parts.if_on("bias", parts.weight(3 * width)),
        "out_proj": parts.layer("Linear", embed_dim, embed_dim, parts.options["bias"]),
    }


def _transformer_layer(parts: _Parts) -> Members:
    options, is_decoder = parts.options, "Decoder" in parts.name
    width, inner, bias = options["d_model"], options["dim_feedforward"], options["bias"]
    found = {
        name: parts.layer("MultiheadAttention", width, options["nhead"], bias=bias)
        for name in ("self_attn", "multihead_attn")[: 1 + is_decoder]
    }
    found["linear1"] = parts.layer("Linear", width, inner, bias)
    found["dropout"] = parts.layer("Dropout", options["dropout"])
    found["linear2"] = parts.layer("Linear", inner, width, bias)
    for number in range(1, 3 + is_decoder):
        found[f"norm{number}"] = parts.layer("LayerNorm", width, bias=bias)
        found[f"dropout{number}"] = parts.layer("Dropout", options["dropout"])
    activation = options["activation"]
    is_named = isinstance(activation, str)
    return found | {"activation": MODELS[f"typedgrad.{activation}"] if is_named else activation}


def _stack(parts: _Parts) -> Members:
    options, count = parts.options, parts.options["num_layers"]
    original = options.pop("encoder_layer" if "encoder_layer" in options else "decoder_layer")
    layers = Series((), Unknown())
    if isinstance(count, int) and count <= _MOST_LAYERS:
        layers = Series(tuple(deep_copy(parts.run, original) for _ in range(count)))
    return {"layers": new_list(parts.run, layers), "norm": options.get("norm")}


def _transformer(parts: _Parts) -> Members:
    options, found = parts.options, {}
    shared = [options[x] for x in ("d_model", "nhead", "dim_feedforward", "dropout", "activation")]
    bias = options.get("bias", True)
    for half in ("Encoder", "Decoder"):
        layer = parts.layer(f"Transformer{half}Layer", *shared, bias=bias)
        norm = parts.layer("LayerNorm", options["d_model"], bias=bias)
        given = [layer, options[f"num_{half.lower()}_layers"], norm]
        found[half.lower()] = calls.call(
            parts.run, MODELS[f"typedgrad.nn.Transformer{half}"], given
        )
    return found


def _pool(parts: _Parts) -> Members:
    stride = parts.options["stride"]
    return {"stride": parts.options["kernel_size"] if stride is None else stride}


def _loss(parts: _Parts) -> Members:
    given = {name: parts.options.get(name) for name in ("weight", "pos_weight")}
    return {name: Tensor(x.spec, "Buffer") for name, x in given.items() if type(x) is Tensor}


# The first of these that a layer's name ends with, before any 1d, 2d or 3d, says how
# its members are made.
_MAKERS: dict[tuple[str, ...], Callable[[_Parts], Members]] = {
    ("Linear",): _linear,
    ("Embedding",): _embedding,
    ("PReLU",): lambda parts: {"weight": parts.weight(*parts.rule.weight.shape)},
    ("Conv", "ConvTranspose"): _convolution,
    ("BatchNorm", "InstanceNorm", "GroupNorm"): _channel_norm,
    ("LayerNorm", "RMSNorm"): _layer_norm,
    ("Cell",): _cell,
    tuple(_GATES): _recurrent,
    ("MultiheadAttention",): _attention,
    ("EncoderLayer", "DecoderLayer"): _transformer_layer,
    ("Encoder", "Decoder"): _stack,
    ("Transformer",): _transformer,
    ("Pool",): lambda parts: _pool(parts) if "stride" in parts.options else {},
    ("Loss",): _loss,
}


def members(run: Execution, name: str, rule: Any, options: Members) -> Members:
    kind = re.sub(r"\dd$", "", name)
    maker = next((maker for endings, maker in _MAKERS.items() if kind.endswith(endings)), None)
    made = {} if maker is None else maker(_Parts(run, name, rule, options))
    kept = {key: value for key, value in options.items() if key not in _NOT_KEPT | made.keys()}
    return kept | made
