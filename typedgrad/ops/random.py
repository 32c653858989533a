"""Random Variables. After `tg.seed(n)` they are the same on every device, up to rounding."""

import math
from typing import Any

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula
from typedgrad.backends.program import computed_as
from typedgrad.core.check import check
from typedgrad.core.random_stream import draw
from typedgrad.core.ranks import D1
from typedgrad.core.typevars import (
    DEFAULT_CPU,
    DEFAULT_F32,
    DEFAULT_I64,
    FloatOrF32,
    OrCPU,
    OrI64,
    f32,
    i64,
)
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops import reductions, signatures
from typedgrad.ops.conversion import converted
from typedgrad.ops.creation import Shape, leaf, like, planned
from typedgrad.ops.indexing import gather, narrow
from typedgrad.ops.order import argmax, cumsum, positions_in, topk
from typedgrad.ops.pointwise import Pointwise
from typedgrad.ops.signatures import typed_as
from typedgrad.ops.value_checks import check_extremes, need_between
from typedgrad.rules import creation as rules
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import ANY, FLOAT, INTEGER

_SCALE = Formula("uniform", lambda u, low, width: low + u * width)
_BELOW_ONE_F16 = Formula("rand", lambda u: f.floor(u * 2048) / 2048)  # Rounding would reach 1.
_BOX_MULLER = Formula(
    "normal",
    lambda u, v, mean, std: mean + std * (f.sqrt(-2 * f.log(1 - u)) * f.cos(2 * math.pi * v)),
)
_WITHIN = Formula("randint", lambda bits, low, width: low + bits % width)


def unit_uniform(shape: tuple[int, ...], dtype: str, device: Device) -> Array:
    """Values in [0, 1), unchecked."""
    backend = backend_of(device)
    values = backend.reshape(draw(device, math.prod(shape), computed_as(dtype)), shape)
    return backend.elementwise(_BELOW_ONE_F16, (values,), dtype)[0] if dtype == "f16" else values


def _gaussian(shape: tuple[int, ...], mean: float, std: float, dtype: str, device: Device) -> Array:
    backend, count = backend_of(device), math.prod(shape)
    pairs = draw(device, 2 * count, computed_as(dtype))
    halves = (pairs.narrow(0, 0, count), pairs.narrow(0, count, count))
    (values,) = backend.elementwise(_BOX_MULLER, (*halves, float(mean), float(std)), dtype)
    return backend.reshape(values, shape)


@typed_as(signatures.making_floats)
def rand(
    shape: Shape, dtype: Any = f32, *, device: Device = DEFAULT_CPU, requires_grad: bool = False
) -> Variable:
    """Uniform values in [0, 1)."""
    sizes, own = planned("rand", rules.made_float, [shape], dtype or f32, device, requires_grad)
    return leaf(unit_uniform(sizes, own, device), requires_grad)


@typed_as(signatures.making_floats)
def randn(
    shape: Shape, dtype: Any = f32, *, device: Device = DEFAULT_CPU, requires_grad: bool = False
) -> Variable:
    """Normal values with mean 0 and deviation 1."""
    sizes, own = planned("randn", rules.made_float, [shape], dtype or f32, device, requires_grad)
    return leaf(_gaussian(sizes, 0, 1, own, device), requires_grad)


@typed_as(signatures.making_like)
def rand_like(
    x: Variable, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Variable:
    """`rand` with the shape of `x`, and by default its dtype and device."""
    dtype, device = like("rand_like", x, dtype, device)
    sizes, own = planned("rand_like", rules.made_float_like, [x], dtype, device, requires_grad)
    return leaf(unit_uniform(sizes, own, device), requires_grad)


@typed_as(signatures.making_like)
def randn_like(
    x: Variable, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Variable:
    """`randn` with the shape of `x`, and by default its dtype and device."""
    dtype, device = like("randn_like", x, dtype, device)
    sizes, own = planned("randn_like", rules.made_float_like, [x], dtype, device, requires_grad)
    return leaf(_gaussian(sizes, 0, 1, own, device), requires_grad)


def uniform(
    low: float,
    high: float,
    shape: Shape,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, Any, OrCPU]:
    """Uniform values between `low` and `high`."""
    sizes, own = planned("uniform", rules.uniform, [low, high, shape], dtype, device, requires_grad)
    operands = (unit_uniform(sizes, computed_as(own), device), float(low), float(high - low))
    return leaf(backend_of(device).elementwise(_SCALE, operands, own)[0], requires_grad)


def normal(
    mean: float,
    std: float,
    shape: Shape,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, Any, OrCPU]:
    """Normal values with a mean and a deviation."""
    sizes, own = planned("normal", rules.normal, [mean, std, shape], dtype, device, requires_grad)
    return leaf(_gaussian(sizes, mean, std, own, device), requires_grad)


@typed_as(signatures.making_integers)
def randint(
    low: int,
    high: int,
    shape: Shape,
    dtype: Any = DEFAULT_I64,
    *,
    device: Device = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable:
    """Integers from `low` up to, but without, `high`."""
    sizes, own = planned("randint", rules.randint, [low, high, shape], dtype, device, requires_grad)
    backend = backend_of(device)
    bits = backend.reshape(draw(device, math.prod(sizes), "i64"), sizes)
    (values,) = backend.elementwise(_WITHIN, (bits, int(low), int(high) - int(low)), "i64")
    values = values if own == "i64" else backend.copy(values, own)
    values.storage.bounds = (int(low), int(high) - 1) if own in INTEGER.dtypes else None
    return leaf(values, requires_grad)


def randperm(
    n: int,
    dtype: type[OrI64] = DEFAULT_I64,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[OrI64, D1, OrCPU]:
    """The integers from 0 to `n` - 1, in a random order."""
    (count,), own = planned("randperm", rules.randperm, [n], dtype, device, requires_grad)
    order = positions_in(backend_of(device).sort(draw(device, count, "i64"), 0, False), count)
    return leaf(converted(order, own)._array, requires_grad)


_hit = Pointwise("bernoulli", FLOAT, lambda probs, u: f.where(u < probs, 1, 0))


def bernoulli(probs: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """1 with each of the probabilities, and otherwise 0."""
    check(rules.bernoulli, probs)
    need_between(probs, 0, 1, "probs", "bernoulli")
    return flips(probs)


def flips(probs: Variable) -> Variable:
    """`bernoulli`, unchecked."""
    chance = unit_uniform(probs.shape, computed_as(probs._array.dtype), probs.device)
    return _hit.apply(probs.detach(), Variable(chance))


# Each class waits an exponential time at its own rate, and the soonest are drawn.
_race = Pointwise(
    "race",
    FLOAT,
    lambda weight, u: f.where(weight > 0, f.log(weight) - f.log(-f.log1p(-u)), -math.inf),
)
_probe = Pointwise("probe", ANY, lambda found, step, last: f.minimum(found + step - 1, last))
_passed = Pointwise("passed", FLOAT, lambda seen, u, total: (seen <= u * total) & (seen < total))
_advance = Pointwise("advance", ANY, lambda found, step, passed: found + step * passed)


def multinomial(
    probs: Variable[F, S, Dev], num_samples: int, replacement: bool = False
) -> Variable[i64, S, Dev]:
    """Classes drawn from each row of weights, which need not sum to 1."""
    check(rules.multinomial, probs, num_samples, replacement)
    need_between(probs, 0, math.inf, "probs", "multinomial")
    needed = 1 if replacement else num_samples

    def need_enough(count: float) -> None:
        if count < needed:
            detail = f"needs {needed} or more probs above 0 in each row, but one has {count}"
            raise OptionError(detail, "multinomial")

    check_extremes(reductions.sum(converted(probs, "bool_"), -1), need_enough)
    return drawn_classes(probs, int(num_samples), replacement)


def drawn_classes(weights: Variable, count: int, replacement: bool) -> Variable:
    """`multinomial`, unchecked."""
    dtype, device, classes = computed_as(weights._array.dtype), weights.device, weights.shape[-1]
    weights = converted(weights.detach(), dtype)
    if count == 1 or not replacement:
        scores = _race.apply(weights, Variable(unit_uniform(weights.shape, dtype, device)))
        return argmax(scores, -1, keepdims=True) if count == 1 else topk(scores, count)[1]
    # A binary search of the running sums, for all the samples at once.
    shape, sums = (*weights.shape[:-1], count), cumsum(weights, -1)
    chance, total = (
        Variable(unit_uniform(shape, dtype, device)),
        narrow(sums, sums.ndim - 1, classes - 1, 1),
    )
    found: Variable = Variable(backend_of(device).full(shape, 0, "i64"))
    for bit in reversed(range(classes.bit_length())):
        seen = gather(sums, _probe.apply(found, 1 << bit, classes - 1), -1)
        found = _advance.apply(found, 1 << bit, _passed.apply(seen, chance, total))
    return positions_in(found._array, classes)
