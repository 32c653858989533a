"""Rules of the distributions. A constructor's rule gives the spec of one sample."""

from typedgrad.rules.elementwise import Operand, elementwise
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.sizes import differ
from typedgrad.rules.spec import FLOAT, INTEGER, Spec, need_dtype, need_min_rank


def Normal(loc: Operand, scale: Operand) -> Spec:
    return elementwise(FLOAT, loc, scale)


def Bernoulli(parameter: Spec) -> Spec:
    return elementwise(FLOAT, parameter)


def Categorical(parameter: Spec) -> Spec:
    need_dtype(parameter, FLOAT)
    need_min_rank(parameter, 1)
    if parameter.shape[-1] == 0:
        raise ShapeError(f"needs at least one class, but the last axis of {parameter} is empty")
    return Spec("i64", parameter.shape[:-1], parameter.device)


def class_log_prob(logits: Spec, value: Spec) -> Spec:
    need_dtype(value, INTEGER, "classes")
    return elementwise(FLOAT, logits.with_shape(logits.shape[:-1]), value.with_dtype(logits.dtype))


def need_same_classes(p: Spec, q: Spec) -> None:
    if differ(p.shape[-1], q.shape[-1]):
        raise ShapeError(f"needs the same classes in both, but got {p} and {q}")
