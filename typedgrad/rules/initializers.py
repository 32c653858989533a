"""Rules of the functions in `nn.init`."""

import math

from typedgrad.rules.errors import OptionError
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import Symbolic
from typedgrad.rules.spec import FLOAT, Spec, need_choice, need_dtype, need_min_rank, need_rank
from typedgrad.rules.weights import need_non_negative

_LINEAR = ("linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "sigmoid")
GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


@rule_for("constant_", "zeros_", "ones_")
def constant_init(x: Spec) -> Spec:
    return x


@rule
def eye_(x: Spec) -> Spec:
    need_rank(x, 2)
    return x


@rule
def uniform_(x: Spec, a: float | Symbolic = 0.0, b: float | Symbolic = 1.0) -> Spec:
    need_dtype(x, FLOAT)
    if not isinstance(a, Symbolic) and not isinstance(b, Symbolic) and not a <= b:
        raise OptionError(f"needs a of at most b, but got a={a} and b={b}")
    return x


@rule
def normal_(x: Spec, std: float | Symbolic = 1.0) -> Spec:
    need_dtype(x, FLOAT)
    need_non_negative("std", std)
    return x


@rule
def trunc_normal_(
    x: Spec, std: float | Symbolic = 1.0, a: float | Symbolic = -2.0, b: float | Symbolic = 2.0
) -> Spec:
    if not isinstance(std, Symbolic) and not std > 0:
        raise OptionError(f"needs std above 0, but got std={std}")
    return uniform_(x, a, b)


@rule_for("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "orthogonal_")
def scaled_init(x: Spec, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Spec:
    need_dtype(x, FLOAT)
    need_min_rank(x, 2)
    need_choice("mode", mode, ("fan_in", "fan_out"))
    calculate_gain(nonlinearity)
    return x


def calculate_gain(nonlinearity: str) -> None:
    need_choice("nonlinearity", nonlinearity, (*GAINS, "leaky_relu"))
