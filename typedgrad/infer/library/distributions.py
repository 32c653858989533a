"""`typedgrad.distributions`."""

import functools

from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN
from typedgrad.infer.engine.models import built_in, is_a, method, model
from typedgrad.infer.engine.values import BARE, Instance, Marker, Tensor, Value, has_rank
from typedgrad.infer.library.rule_calls import apply
from typedgrad.infer.python import arrays
from typedgrad.rules import distributions as rules
from typedgrad.rules import reductions
from typedgrad.rules.spec import Spec

_DISTRIBUTION = built_in("Distribution")
_NORMAL, _BERNOULLI, _CATEGORICAL = (
    built_in(f"typedgrad.distributions.{name}", _DISTRIBUTION)
    for name in ("Normal", "Bernoulli", "Categorical")
)
_SAMPLE = Marker("SAMPLE")


def _spec(value: Value) -> Spec:
    return value.spec if type(value) is Tensor else BARE


def _keep(made: Instance, sample: Value, parameter: Value, *names: str) -> None:
    made.fields.update({name: Tensor(_spec(parameter)) for name in names})
    made.fields.update({_SAMPLE: Tensor(_spec(sample)), FROZEN: True})


@method(_NORMAL, "__init__")
def _normal(
    run: Execution, made: Instance, loc: Value, scale: Value, validate_args: Value = True
) -> None:
    sample = apply(run, "Normal", rules.Normal, [loc, scale])
    _keep(made, sample, sample, "loc", "scale", "mean", "stddev")


def _of_chances(
    name: str,
    run: Execution,
    made: Instance,
    probs: Value = None,
    logits: Value = None,
    validate_args: Value = True,
) -> None:
    given = logits if probs is None else probs
    _keep(made, apply(run, name, getattr(rules, name), [given]), given, "probs", "logits")


for _cls in (_BERNOULLI, _CATEGORICAL):
    method(_cls, "__init__")(functools.partial(_of_chances, _cls.name))


@method(_DISTRIBUTION, "sample", "rsample", traces=True)
def _sample(run: Execution, distribution: Instance, sample_shape: Value = ()) -> Value:
    spec, lead = distribution.fields[_SAMPLE].spec, arrays.filled(run, None, sample_shape).loose
    return Tensor(spec.with_shape((*lead.shape, *spec.shape) if has_rank(lead) else BARE.shape))


@method(_DISTRIBUTION, "entropy")
def _entropy(run: Execution, distribution: Instance) -> Value:
    fields = distribution.fields
    return Tensor(
        fields[_SAMPLE].spec.with_dtype(
            fields["logits" if "logits" in fields else "loc"].spec.dtype
        )
    )


@method(_DISTRIBUTION, "log_prob")
def _log_prob(run: Execution, distribution: Instance, value: Value) -> Value:
    if is_a(distribution, _CATEGORICAL):
        return apply(run, "log_prob", rules.class_log_prob, [distribution.fields["logits"], value])
    return apply(run, "log_prob", rules.Normal, [value, distribution.fields[_SAMPLE]])


@model("typedgrad.distributions.kl_divergence")
def _kl_divergence(run: Execution, p: Value, q: Value) -> Value:
    if not is_a(p, _DISTRIBUTION) or not is_a(q, _DISTRIBUTION):
        return Tensor(BARE)
    if is_a(p, _CATEGORICAL) and is_a(q, _CATEGORICAL):
        apply(run, "kl_divergence", rules.need_same_classes, [x.fields["logits"] for x in (p, q)])
        both = apply(run, "kl_divergence", rules.Normal, [x.fields["logits"] for x in (p, q)])
        return apply(run, "kl_divergence", reductions.total, [both, -1])
    return apply(run, "kl_divergence", rules.Normal, [x.fields[_SAMPLE] for x in (p, q)])
