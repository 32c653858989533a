"""The built-in layers. Each is checked by its rule class, which it keeps for its calls."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from typedgrad.infer.engine import flow
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, load
from typedgrad.infer.engine.joins import same
from typedgrad.infer.engine.models import MODELS, built_in, method
from typedgrad.infer.engine.values import (
    MISSING,
    Checked,
    Instance,
    Member,
    Native,
    Spread,
    Tensor,
    Traced,
    Value,
    guess,
    has_rank,
)
from typedgrad.infer.library import axes, modules, weights
from typedgrad.infer.library.ops import op
from typedgrad.infer.library.rule_calls import (
    RULE,
    Arguments,
    apply,
    mismatch,
    parameters,
    undecided,
)
from typedgrad.infer.python.builtins import nothing
from typedgrad.rules.errors import MismatchError, OptionError, Undecided
from typedgrad.rules.meanings import FEATURE
from typedgrad.rules.registry import all_names, find_layer

LAYER = built_in("Layer", modules.MODULE)
method(LAYER, "reset_parameters", "reset_running_stats")(nothing)
# A layer is not told of `train` and `eval`, as they change none of its shapes.
LAYER.fields["training"] = Member("property", Native("training", lambda *_: guess()))
_MADE_AXES = {"out_features", "out_channels", "embedding_dim", "hidden_size", "embed_dim"}
_HARMLESS_OPTIONS = {"training", "p", "eps", "momentum", "dropout"}


def _build(
    name: str, rule: type, run: Execution, layer: Instance, /, *args: Value, **kwargs: Value
) -> None:
    order = list(parameters(rule))
    if name in ("TransformerEncoder", "TransformerDecoder"):
        order.append("norm")
    args = (*(_as_features(run, *x) for x in zip(order, args, strict=False)), *args[len(order) :])
    kwargs = {key: _as_features(run, key, value) for key, value in kwargs.items()}
    arguments, instance = Arguments(run, tries_lengths=False), None
    options = {**dict(zip(order, args, strict=False)), **kwargs}
    run.layers += 1
    try:
        _, named = arguments.for_rule(rule, args, kwargs, order)
        if not arguments.is_open:
            instance = rule(**named)
    except MismatchError as error:
        if not (isinstance(error, OptionError) and arguments.has_unknowns):
            mismatch(run, error, name, list(options.values()))
    except (Undecided, TypeError, AttributeError, ArithmeticError):
        pass
    if instance is None or Spread in map(type, args):
        return escape(run, layer)
    members = weights.members(run, name, instance, _with_defaults(rule, options))
    for key, value in members.items():
        flow.store(run, layer, key, value)
    run.heap.set(layer, RULE, Checked(instance, tuple(options.values())))


def _as_features(run: Execution, option: str, value: Value) -> Value:
    is_made = option in _MADE_AXES and type(value) is Traced
    return axes.with_meaning(value, FEATURE, run.place) if is_made else value


def _with_defaults(rule: type, options: Mapping[str, Value]) -> dict[str, Value]:
    defaults = {
        name: parameter.default
        for name, parameter in parameters(rule).items()
        if parameter.default is not inspect.Parameter.empty and name not in ("device", "dtype")
    }
    return {**defaults, **options}


def _forward(
    name: str, rule: Any, run: Execution, layer: Instance, /, *args: Value, **kwargs: Value
) -> Value:
    checked = flow.certain(run, load(run, layer, RULE))
    if type(checked) is not Checked:
        run.note_lost(checked)
        return undecided(run, rule.forward)
    return apply(run, name, checked.rule.forward, args, kwargs, given=checked.options)


def _identity(run: Execution, layer: Instance, x: Value) -> Value:
    return x


@method(LAYER, "__setattr__", "__delattr__")
def _alter(run: Execution, layer: Instance, name: Value, value: Value = MISSING) -> None:
    """A layer whose options or weights are replaced by others no longer follows its rule."""
    old = layer.fields.get(name, MISSING) if type(name) is str else None
    if name == "training":
        return
    is_same = type(old) is type(value) is Tensor and old.spec == value.spec
    is_bias = name == "bias" and (value is None or old is None)
    if old is not MISSING and not (
        is_same or same(old, value) or name in _HARMLESS_OPTIONS or is_bias
    ):
        flow.store(run, layer, RULE, _with_weight(run, layer, value) if name == "weight" else None)
    modules.set_member(run, layer, name, value)


def _with_weight(run: Execution, layer: Instance, weight: Value) -> Checked | None:
    """The rule of a layer that is nothing but its weight, as when that is tied to another."""
    checked = run.heap.get(layer, RULE)
    if type(checked) is not Checked or type(weight) is not Tensor or not has_rank(weight.loose):
        return None
    if list(vars(checked.rule)) != ["weight"] or weight.loose.rank != 2:
        return None
    rule = copy.copy(checked.rule)
    rule.weight = weight.spec
    return Checked(rule, (*weight.spec.shape,))


for _name in all_names()[1]:
    _cls, _rule = built_in(f"typedgrad.nn.{_name}", LAYER), find_layer(_name)
    assert _rule is not None
    method(_cls, "__init__", takes_spread=True, traces=True)(
        functools.partial(_build, _name, _rule)
    )
    method(_cls, "forward", takes_spread=True)(functools.partial(_forward, _name, _rule))
method(MODELS["typedgrad.nn.Identity"], "forward", takes_choices=True)(_identity)
method(MODELS["typedgrad.nn.Identity"], "__init__", takes_spread=True)(nothing)
MODELS["typedgrad.nn.Transformer"].fields["generate_square_subsequent_mask"] = Member(
    "staticmethod", op("generate_square_subsequent_mask")
)
