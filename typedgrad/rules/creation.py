"""Rules of the functions that make Variables, random ones included."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from typedgrad.rules.elementwise import need_scalar_fits, scalar_dtype
from typedgrad.rules.errors import OptionError, ShapeError, Undecided
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.shape import as_shape
from typedgrad.rules.sizes import UNKNOWN, UNKNOWN_FLOAT, Size, Symbolic, less
from typedgrad.rules.spec import FLOAT, NUMBER, Spec, need_dtype, need_rank, need_whole
from typedgrad.rules.values import need_differentiable

Name: TypeAlias = str | None
Sizes: TypeAlias = Size | Sequence[Size]
Number: TypeAlias = float | Symbolic

INFERRED = "inferred"  # A dtype or a device that was left to follow from the other arguments.


@rule_for("zeros", "ones")
def made(
    shape: Sizes, dtype: Name = "f32", device: Name = "CPU", requires_grad: Any = False
) -> Spec:
    result = Spec(dtype, as_shape(shape), device)
    if requires_grad is True:
        need_differentiable(result)
    return result


@rule
def variable(
    data: Any, dtype: Name = INFERRED, device: Name = "CPU", requires_grad: Any = False
) -> Spec:
    """`data` is a Spec for an array, or numbers nested in tuples."""
    shape, level = [], [data]
    while level and all(isinstance(item, tuple) and not isinstance(item, Spec) for item in level):
        if len({len(item) for item in level}) > 1:
            raise ShapeError("needs rows of one length, but the data is ragged")
        shape.append(len(level[0]))
        level = [part for item in level for part in item]
    if level and isinstance(level[0], Spec):
        own, sizes = level[0].dtype, (*shape, *level[0].shape)
    elif any(item is UNKNOWN for item in level):  # It may be a number, or more rows.
        raise Undecided
    else:
        own, sizes = scalar_dtype(*level) if level else "f32", tuple(shape)
    return made(sizes, own if dtype == INFERRED else dtype, device, requires_grad)


@rule
def full(
    shape: Sizes,
    fill_value: Number,
    dtype: Name = INFERRED,
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    dtype = scalar_dtype(fill_value) if dtype == INFERRED else dtype
    need_scalar_fits(fill_value, dtype)
    return made(shape, dtype, device, requires_grad)


@rule_for("zeros_like", "ones_like")
def made_like(
    x: Spec, dtype: Name = INFERRED, device: Name = INFERRED, requires_grad: Any = False
) -> Spec:
    dtype, device = (
        x.dtype if dtype == INFERRED else dtype,
        x.device if device == INFERRED else device,
    )
    return made(x.shape, dtype, device, requires_grad)


@rule
def full_like(
    x: Spec,
    fill_value: Number,
    dtype: Name = INFERRED,
    device: Name = INFERRED,
    requires_grad: Any = False,
) -> Spec:
    result = made_like(x, dtype, device, requires_grad)
    need_scalar_fits(fill_value, result.dtype)
    return result


@rule
def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    dtype: Name = INFERRED,
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = (start, stop, step)
    if step == 0 or any(isinstance(n, float) and not math.isfinite(n) for n in bounds):
        raise OptionError(f"needs finite bounds and a step other than 0, but got {bounds}")
    has_float = any(isinstance(n, float) or n is UNKNOWN_FLOAT for n in bounds)
    if has_float:
        known = not any(isinstance(n, Symbolic) for n in bounds)
        count = math.ceil((stop - start) / step) if known else UNKNOWN
    else:
        count = -((start - stop) // step)
    dtype = ("f32" if has_float else "i64") if dtype == INFERRED else dtype
    result = made(0 if less(count, 0) else count, dtype, device, requires_grad)
    need_dtype(result, NUMBER, "its result")
    for number in (start, step) if has_float else (start,):
        need_scalar_fits(number, dtype)
    return result


@rule
def linspace(
    start: Number,
    stop: Number,
    num: Size = 50,
    dtype: Name = "f32",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    need_whole("num", num)
    return made_float(num, dtype, device, requires_grad)


@rule
def eye(
    n: Size,
    m: Size | None = None,
    k: Size = 0,
    dtype: Name = "f32",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    need_whole("k", k, None)
    return made((n, n if m is None else m), dtype, device, requires_grad)


@rule_for("rand", "randn")
def made_float(
    shape: Sizes, dtype: Name = "f32", device: Name = "CPU", requires_grad: Any = False
) -> Spec:
    result = made(shape, dtype, device, requires_grad)
    need_dtype(result, FLOAT, "its result")
    return result


@rule_for("rand_like", "randn_like")
def made_float_like(
    x: Spec, dtype: Name = INFERRED, device: Name = INFERRED, requires_grad: Any = False
) -> Spec:
    result = made_like(x, dtype, device, requires_grad)
    need_dtype(result, FLOAT, "its result")
    return result


@rule
def uniform(
    low: Number,
    high: Number,
    shape: Sizes,
    dtype: Name = "f32",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    if not isinstance(low, Symbolic) and not isinstance(high, Symbolic) and not low <= high:
        raise OptionError(f"needs low <= high, but got low={low} and high={high}")
    return made_float(shape, dtype, device, requires_grad)


@rule
def normal(
    mean: Number,
    std: Number,
    shape: Sizes,
    dtype: Name = "f32",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    if not isinstance(std, Symbolic) and not std >= 0:
        raise OptionError(f"needs std of at least 0, but got std={std}")
    return made_float(shape, dtype, device, requires_grad)


@rule
def randint(
    low: Size,
    high: Size,
    shape: Sizes,
    dtype: Name = "i64",
    device: Name = "CPU",
    requires_grad: Any = False,
) -> Spec:
    need_whole("low", low, None)
    need_whole("high", high, None)
    if less(high - 1, low) or less(2**63 - 1, high - low):
        raise OptionError(f"needs low < high < low + 2**63, but got low={low} and high={high}")
    need_scalar_fits(low, dtype)
    need_scalar_fits(high - 1, dtype)
    return made(shape, dtype, device, requires_grad)


@rule
def randperm(
    n: Size, dtype: Name = "i64", device: Name = "CPU", requires_grad: Any = False
) -> Spec:
    need_whole("n", n)
    need_scalar_fits(0 if n == 0 else n - 1, dtype)
    return made(n, dtype, device, requires_grad)


@rule
def bernoulli(probs: Spec) -> Spec:
    need_dtype(probs, FLOAT, "probs")
    return probs


@rule
def multinomial(probs: Spec, num_samples: Size, replacement: Any = False) -> Spec:
    need_dtype(probs, FLOAT, "probs")
    need_rank(probs, 1, 2, role="probs")
    need_whole("num_samples", num_samples, 1)
    classes = probs.shape[-1]
    if classes == 0 or (replacement is False and less(classes, num_samples)):
        raise ShapeError(f"cannot draw num_samples={num_samples} from {classes} classes")
    return Spec("i64", (*probs.shape[:-1], num_samples), probs.device)
