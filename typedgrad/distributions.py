"""Probability distributions, as in `torch.distributions`.

Parameters and values are checked for their range, for which a device waits; pass
`validate_args=False` to skip that. `log_prob` broadcasts as an elementwise op does.
"""

import math
from collections.abc import Sequence
from typing import Any, Generic, overload

from typedgrad.annotations.typevars import i64
from typedgrad.backends import formula as f
from typedgrad.core.check import check, sizes_of
from typedgrad.core.modes import no_grad
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, I, S
from typedgrad.ops.activations import sigmoid, softplus
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.creation import full_like
from typedgrad.ops.indexing import need_in_range, take_along_axis
from typedgrad.ops.random import drawn_classes, flips, randn
from typedgrad.ops.softmax import log_softmax, softmax
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.value_checks import need_between
from typedgrad.rules import distributions as rules
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import FLOAT

__all__ = ["Bernoulli", "Categorical", "Normal", "kl_divergence"]

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
# What cannot happen adds nothing to an expectation, even where its logarithm is infinite.
_weigh = Pointwise(
    "log_prob",
    FLOAT,
    lambda chance, log: f.where(f.equal(chance, 0), 0, chance * log),
    lambda gy, y, chance, log: f.where(abs(log) < math.inf, gy * log, 0),
)


def _clipped(probs: Variable) -> Variable:
    """Probabilities with a finite logarithm, as PyTorch takes them."""
    epsilon = DTYPES[probs.raw.dtype].epsilon
    return probs.clip(epsilon, 1 - epsilon)


def _given(subject: str, probs: Variable | None, logits: Variable | None) -> Variable:
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise OptionError("takes either probs or logits", subject)
    return given[0]


class Normal(Generic[F, S, Dev]):
    """The normal distribution with the mean `loc` and the deviation `scale`, which broadcast."""

    def __init__(
        self,
        loc: Variable[F, S, Dev] | float,
        scale: Variable[F, Any, Dev] | float,
        validate_args: bool = True,
    ) -> None:
        shape = sizes_of(check(rules.Normal, loc, scale))
        like: Any = loc if isinstance(loc, Variable) else scale
        parts = [x if isinstance(x, Variable) else full_like(like, x) for x in (loc, scale)]
        if validate_args:
            need_between(parts[1], 0, math.inf, "scale", "Normal")
        self.loc: Variable[F, S, Dev] = stretch(parts[0], shape)
        self.scale: Variable[F, S, Dev] = stretch(parts[1], shape)
        self.mean, self.stddev = self.loc, self.scale

    @overload
    def rsample(self) -> Variable[F, S, Dev]: ...
    @overload
    def rsample(self, sample_shape: Sequence[int]) -> Variable[F, Any, Dev]: ...
    def rsample(self, sample_shape: Sequence[int] = ()) -> Variable:
        """A sample through which gradients reach `loc` and `scale`."""
        noise = randn((*sample_shape, *self.loc.shape), self.loc.dtype, device=self.loc.device)
        return noise * self.scale + self.loc

    @overload
    def sample(self) -> Variable[F, S, Dev]: ...
    @overload
    def sample(self, sample_shape: Sequence[int]) -> Variable[F, Any, Dev]: ...
    def sample(self, sample_shape: Sequence[int] = ()) -> Variable:
        with no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]:
        return -0.5 * ((value - self.loc) / self.scale) ** 2 - self.scale.log() - _LOG_ROOT_TAU

    def entropy(self) -> Variable[F, S, Dev]:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)


class Bernoulli(Generic[F, S, Dev]):
    """1 with the probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    _from_logits = False

    def __init__(
        self,
        probs: Variable[F, S, Dev] | None = None,
        logits: Variable[F, S, Dev] | None = None,
        validate_args: bool = True,
    ) -> None:
        given = _given("Bernoulli", probs, logits)
        check(rules.Bernoulli, given)
        self._validate, self._from_logits = validate_args, probs is None
        if validate_args and probs is not None:
            need_between(probs, 0, 1, "probs", "Bernoulli")
        self.probs: Variable[F, S, Dev] = sigmoid(given) if probs is None else probs
        self.logits: Variable[F, S, Dev] = (
            given if probs is None else _clipped(given).log() - (1 - _clipped(given)).log()
        )

    @overload
    def sample(self) -> Variable[F, S, Dev]: ...
    @overload
    def sample(self, sample_shape: Sequence[int]) -> Variable[F, Any, Dev]: ...
    def sample(self, sample_shape: Sequence[int] = ()) -> Variable:
        # In f16 the sigmoid is 1 from a logit of 9 on, and would never give a 0.
        probs = sigmoid(widened(self.logits.detach())) if self._from_logits else self.probs.detach()
        return narrowed(flips(probs.broadcast_to((*sample_shape, *probs.shape))), self.probs)

    def _logs(self) -> tuple[Variable, Variable]:
        """The logarithms of the probabilities of 1 and of 0."""
        return -softplus(-self.logits, 1, 40), -softplus(self.logits, 1, 40)

    def log_prob(self, value: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]:
        one, zero = self._logs()
        result = _weigh(value, one) + _weigh(1 - value, zero)
        if self._validate:
            need_between(value, 0, 1, "values", "Bernoulli")
        return result

    def entropy(self) -> Variable[F, S, Dev]:
        one, zero = self._logs()
        return -(_weigh(self.probs, one) + _weigh(1 - self.probs, zero))


class Categorical(Generic[F, Dev]):
    """A class from the last axis of `probs`, which need not sum to 1, or of `softmax(logits)`."""

    def __init__(
        self,
        probs: Variable[F, Any, Dev] | None = None,
        logits: Variable[F, Any, Dev] | None = None,
        validate_args: bool = True,
    ) -> None:
        given = _given("Categorical", probs, logits)
        check(rules.Categorical, given)
        if probs is not None:
            if validate_args:
                need_between(given, 0, math.inf, "probs", "Categorical")
            wide = widened(given)  # Counts in f16 soon add up to infinity.
            given = narrowed(wide / wide.sum(-1, keepdims=True), given)
        self.probs: Variable[F, Any, Dev] = softmax(given) if probs is None else given
        self.logits: Variable[F, Any, Dev] = (
            log_softmax(given) if probs is None else _clipped(given).log()
        )
        if validate_args:  # NaN here comes of NaN logits, or of a row of zeros.
            need_between(self.probs, 0, 1, "normalised probs", "Categorical")

    def sample(self, sample_shape: Sequence[int] = ()) -> Variable[i64, Any, Dev]:
        *batch, _ = self.probs.shape
        drawn = drawn_classes(self.probs, math.prod(sample_shape), replacement=True)
        return with_shape(drawn.permute(-1, *range(len(batch))), (*sample_shape, *batch))

    def log_prob(self, value: Variable[I, S, Dev]) -> Variable[F, S, Dev]:
        shape = sizes_of(check(rules.class_log_prob, self.logits, value, name="log_prob"))
        classes = self.logits.shape[-1]
        need_in_range(value, classes, "a class", "log_prob", negative=False)
        labels = with_shape(stretch(value, shape), (*shape, 1))
        return with_shape(take_along_axis(stretch(self.logits, (*shape, classes)), labels), shape)

    def entropy(self) -> Variable[F, Any, Dev]:
        return -_weigh(self.probs, self.logits).sum(-1)


@overload
def kl_divergence(p: Normal[F, S, Dev], q: Normal[F, Any, Dev]) -> Variable[F, S, Dev]: ...
@overload
def kl_divergence(p: Bernoulli[F, S, Dev], q: Bernoulli[F, Any, Dev]) -> Variable[F, S, Dev]: ...
@overload
def kl_divergence(p: Categorical[F, Dev], q: Categorical[F, Dev]) -> Variable[F, Any, Dev]: ...
def kl_divergence(p: object, q: object) -> Variable:
    """KL(p || q), for two distributions of one kind."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio = p.scale / q.scale
        return 0.5 * (ratio**2 + ((p.loc - q.loc) / q.scale) ** 2 - 1) - ratio.log()
    if isinstance(p, Bernoulli) and isinstance(q, Bernoulli):
        (p_one, p_zero), (q_one, q_zero) = p._logs(), q._logs()
        return _weigh(p.probs, p_one - q_one) + _weigh(1 - p.probs, p_zero - q_zero)
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        check(rules.need_same_classes, p.logits, q.logits, name="kl_divergence")
        return _weigh(p.probs, p.logits - q.logits).sum(-1)
    raise TypeError(f"kl_divergence has no rule for {type(p).__name__} and {type(q).__name__}")
