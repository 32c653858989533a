"""Random Variables. After `tg.seed(n)` they are the same on every device, up to rounding."""

import math
from typing import Any

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import (
    DEFAULT_CPU,
    DEFAULT_F32,
    DEFAULT_I64,
    FloatOrF32,
    OrCPU,
    OrI64,
    f32,
    i64,
)
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula, Term
from typedgrad.context import composite
from typedgrad.core.check import check
from typedgrad.core.random_stream import draw
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops import reductions
from typedgrad.ops.conversion import converted
from typedgrad.ops.creation import Shape, leaf, like, planned
from typedgrad.ops.indexing import gather, narrow
from typedgrad.ops.order import argmax, cumsum, positions_in, topk
from typedgrad.ops.support import signatures
from typedgrad.ops.support.float_ranges import HeldRange, held_range, largest, need_exact_integers
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.signatures import typed_as
from typedgrad.ops.support.sources import Fill
from typedgrad.ops.support.value_checks import check_extremes, need_between
from typedgrad.rules import creation as rules
from typedgrad.rules.dtypes import DTYPES, HALVES, computed_as
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import ANY, FLOAT, INTEGER


def _scale(u: Term, low: Term, width: Term, factor: Term, least: Term, greatest: Term) -> Term:
    return f.minimum(f.maximum((low + u * width) * factor, least), greatest)


def _fold(u: Term, start: Term, stop: Term, span: Term) -> Term:
    """A draw outside [start, stop) is made again, from its own lower bits."""
    return f.where((u < start) | (u >= stop), start + (u * 4096 - f.floor(u * 4096)) * span, u)


def _evenly_within(
    bits: Term, block: Term, offset: Term, low: Term, width: Term, limit: Term, blocks: Term
) -> Term:
    """Bits from `limit` on would favour the first values, so two more draws replace them."""
    other = block % blocks * _BLOCK + offset % _BLOCK
    return low + f.where((bits >= limit) & (other < width), other, bits % width)


_BLOCK = 2**31
_NEGLIGIBLE_SHARE = 2**-20
_MANY_CLASSES = 2**18  # Beyond it, the 24 bits of an f32 would favour some classes by over 1%.
_SCALE, _FOLD = Formula("uniform", _scale), Formula("uniform", _fold)
_EVENLY_WITHIN = Formula("randint", _evenly_within)
_BELOW_ONE = Formula("rand", lambda u, steps: f.floor(u * steps) / steps)  # Rounding would reach 1.
_BOX_MULLER = Formula(
    "normal",
    lambda u, v, mean, std: mean + std * (f.sqrt(-2 * f.log(1 - u)) * f.cos(2 * math.pi * v)),
)
_WITHIN = Formula("randint", lambda bits, low, width: low + bits % width)


@composite
def unit_uniform(shape: tuple[int, ...], dtype: str, device: Device) -> Array:
    """Values in [0, 1), unchecked."""
    backend = backend_of(device)
    values = backend.reshape(draw(device, math.prod(shape), computed_as(dtype)), shape)
    if dtype in HALVES:
        (values,) = backend.elementwise(_BELOW_ONE, (values, 2 / DTYPES[dtype].epsilon), dtype)
    return values


@composite
def _draws(many: int, shape: tuple[int, ...], dtype: str, device: Device) -> list[Array]:
    """Several arrays from one place in the stream. The first is the same however many there are."""
    count = math.prod(shape)
    values = draw(device, many * count, dtype)
    parts = (values.narrow(0, n * count, count) for n in range(many))
    return [backend_of(device).reshape(part, shape) for part in parts]


@composite
def _gaussian(shape: tuple[int, ...], mean: float, std: float, dtype: str, device: Device) -> Array:
    backend, halves = backend_of(device), _draws(2, (math.prod(shape),), computed_as(dtype), device)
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
    """Uniform values from `low` up to, but without, `high`."""
    sizes, own = planned("uniform", rules.uniform, [low, high, shape], dtype, device, requires_grad)
    return leaf(
        uniform_between(float(low), float(high), sizes, own, device, "uniform"), requires_grad
    )


@composite
def uniform_between(
    low: float, high: float, shape: tuple[int, ...], dtype: str, device: Device, subject: str
) -> Array:
    held, working = held_range(low, high, dtype, subject), computed_as(dtype)
    backend, u = backend_of(device), unit_uniform(shape, working, device)
    factor = 2.0 if high - low > largest(working) else 1.0  # So that the width does not overflow.
    width = high / factor - low / factor
    if factor == 1 and is_coarse(held, width):
        # Draws near the ends would be rounded to values outside.
        start = max(held.least - low - held.gap_below / 2, 0) / width
        stop = min(held.greatest - low + held.gap_above / 2, width) / width
        # Rounding gives `low` half a share. Where the values are as dense, it gets the top's half.
        wraps = held.least == low and 1 - stop <= held.gap_below / width
        (u,) = backend.elementwise(_FOLD, (u, start, stop, 0.0 if wraps else stop - start), working)
    operands = (u, low / factor, width, factor, held.least, held.greatest)
    return backend.elementwise(_SCALE, operands, dtype)[0]


def is_coarse(held: HeldRange, width: float) -> bool:
    """Whether a range has so few values that the share of the two at its ends matters."""
    return max(held.gap_below, held.gap_above) > _NEGLIGIBLE_SHARE * width > 0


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
    backend, low, width = backend_of(device), int(low), int(high) - int(low)
    if own in FLOAT.dtypes:
        need_exact_integers(low, low + width, own, "randint")
    if 2**63 % width < _BLOCK:  # What is left over of 63 bits is too little to favour any value.
        (values,) = backend.elementwise(
            _WITHIN, (*_draws(1, sizes, "i64", device), low, width), "i64"
        )
    else:
        numbers = low, width, 2**63 - 2**63 % width, -(-width // _BLOCK)
        operands: list[Array | float] = [*_draws(3, sizes, "i64", device), *numbers]
        (values,) = backend.elementwise(_EVENLY_WITHIN, operands, "i64")
    values = values if own == "i64" else backend.copy(values, own)
    values.storage.bounds = (low, low + width - 1) if own in INTEGER.dtypes else None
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
    if own in FLOAT.dtypes:
        need_exact_integers(0, count, own, "randperm")
    order = positions_in(backend_of(device).sort(draw(device, count, "i64"), 0, False), count)
    return leaf(converted(order, own).raw, requires_grad)


_hit = Pointwise("bernoulli", FLOAT, lambda probs, u: f.where(u < probs, 1, 0))


def bernoulli(probs: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """1 with each of the probabilities, and otherwise 0."""
    check(rules.bernoulli, probs)
    need_between(probs, 0, 1, "probs", "bernoulli")
    return flips(probs)


def flips(probs: Variable) -> Variable:
    """`bernoulli`, unchecked."""
    chance = unit_uniform(probs.shape, computed_as(probs.raw.dtype), probs.device)
    return _hit.apply(probs.detach(), Variable(chance))


def _score(weight: Term, u: Term, finer: Term, step: Term) -> Term:
    """Each class waits an exponential time at its own rate, and the soonest are drawn.

    A small `u` gets more digits. At 0 its class would win whatever its weight, which among 50,000
    classes would happen in one draw of 300.
    """
    u = f.where(u < 2**-8, u + (finer + step / 2) * step, u)
    return f.where(weight > 0, f.log(weight) - f.log(-f.log1p(-u)), -math.inf)


_STEPS = {"f32": 2.0**-24, "f64": 2.0**-53}  # From one uniform draw to the next.
_race = Pointwise("race", FLOAT, _score)
# Exactly scaled, where the sum could overflow or lose its digits.
_summable = Pointwise(
    "summable",
    FLOAT,
    lambda weight, top: (
        weight * f.where(top > 2.0**64, 2.0**-64, f.where(top < 2.0**-64, 2.0**64, 1))
    ),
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

    counts = reductions.sum(converted(probs, "bool_"), -1)
    check_extremes(counts, need_enough, (needed, probs.shape[-1]))
    return drawn_classes(probs, int(num_samples), replacement)


def drawn_classes(weights: Variable, count: int, replacement: bool) -> Variable:
    """`multinomial`, unchecked."""
    dtype, device, classes = computed_as(weights.raw.dtype), weights.device, weights.shape[-1]
    weights = converted(weights.detach(), dtype)
    if count == 1 or not replacement:
        scores = _race.apply(
            weights, *map(Variable, _draws(2, weights.shape, dtype, device)), _STEPS[dtype]
        )
        return argmax(scores, -1, keepdims=True) if count == 1 else topk(scores, count)[1]
    if classes > _MANY_CLASSES and "f64" in device.features:
        dtype, weights = "f64", converted(weights, "f64")
    heaviest = reductions.max(weights, -1, keepdims=True)
    weights = _summable.apply(weights, heaviest)
    # A binary search of the running sums, for all the samples at once.
    shape, sums = (*weights.shape[:-1], count), cumsum(weights, -1)
    chance, total = (
        Variable(unit_uniform(shape, dtype, device)),
        narrow(sums, sums.ndim - 1, classes - 1, 1),
    )
    found = Fill(shape, 0, "i64", device)()
    for bit in reversed(range(classes.bit_length())):
        seen = gather(sums, _probe.apply(found, 1 << bit, classes - 1), -1)
        found = _advance.apply(found, 1 << bit, _passed.apply(seen, chance, total))
    return positions_in(found.raw, classes)
