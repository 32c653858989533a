"""Gradient clipping, in place and without waiting for the device."""

import math
from collections.abc import Iterable
from typing import Any

from typedgrad.annotations.ranks import D0
from typedgrad.backends.array import Array
from typedgrad.backends.devices import CPU, backend_of
from typedgrad.backends.formula import ADD, Formula, maximum, minimum
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, backend_for, gradient_of
from typedgrad.dims import Dev
from typedgrad.rules.dtypes import DTYPES, computed_as
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import common_device

_MAGNITUDE = Formula("abs", lambda x: abs(x))
_SQUARE = Formula("square", lambda x: x * x)
_POWER = Formula("abs_power", lambda x, exponent: abs(x) ** exponent)
_LARGER = Formula("maximum", lambda a, b: maximum(a, b))
_SHRINKAGE = Formula("shrinkage", lambda norm, limit: minimum(limit / (norm + 1e-6), 1))
_SCALE = Formula("scale", lambda x, factor: x * factor)
_CLIP = Formula("clip", lambda x, limit: minimum(maximum(x, -limit), limit))


def clip_grad_norm_(
    parameters: Variable[Any, Any, Dev] | Iterable[Variable[Any, Any, Dev]],
    max_norm: float,
    norm_type: float = 2.0,
) -> Variable[Any, D0, Dev]:
    """Scale the gradients so that their joint norm is at most `max_norm`; give the norm before."""
    _need_limit("clip_grad_norm_", "max_norm", max_norm)
    if not norm_type > 0:
        raise OptionError(f"needs norm_type above 0, but got {norm_type}", "clip_grad_norm_")
    listed = _unique(parameters)
    check(common_device, *listed, name="clip_grad_norm_")
    backend = backend_for(listed[0]) if listed else backend_of(CPU())
    gradients = [x.raw for x in _gradients(listed) if x.size]
    dtypes = {"f32", *(computed_as(x.dtype) for x in gradients)}
    dtype = max(dtypes, key=lambda name: DTYPES[name].itemsize)

    def run(formula: Formula, *operands: Array | float) -> Array:
        return backend.elementwise(formula, operands, dtype)[0]

    norm = backend.full((), 0, dtype)
    for x in gradients:
        axes = tuple(range(len(x.shape)))
        if math.isinf(norm_type):
            largest = backend.reduce("max", run(_MAGNITUDE, x), axes)
            norm = run(_LARGER, norm, backend.reshape(largest, ()))
        else:
            powers = run(_SQUARE, x) if norm_type == 2 else run(_POWER, x, float(norm_type))
            norm = run(ADD, norm, backend.reshape(backend.reduce("sum", powers, axes), ()))
    if not math.isinf(norm_type):
        norm = run(_POWER, norm, 1 / norm_type)
    factor = run(_SHRINKAGE, norm, float(max_norm))
    for x in gradients:
        backend.elementwise(_SCALE, (x, factor), x.dtype, (x,))
    return Variable(norm)


def clip_grad_value_(parameters: Variable | Iterable[Variable], clip_value: float) -> None:
    """Limit each element of the gradients to the range from `-clip_value` to `clip_value`."""
    _need_limit("clip_grad_value_", "clip_value", clip_value)
    for gradient in _gradients(_unique(parameters)):
        x = gradient.raw
        backend_for(gradient).elementwise(_CLIP, (x, float(clip_value)), x.dtype, (x,))


def _need_limit(subject: str, name: str, value: float) -> None:
    if not value >= 0:
        raise OptionError(f"needs {name} of at least 0, but got {name}={value}", subject)


def _unique(parameters: Variable | Iterable[Variable]) -> list[Variable]:
    listed = [parameters] if isinstance(parameters, Variable) else parameters
    return list({id(x): x for x in listed}.values())


def _gradients(parameters: Iterable[Variable]) -> list[Variable]:
    """The gradients, each safe to write. One that the user set may be a view, or be shared."""
    found: dict[object, Variable] = {}
    for parameter in parameters:
        gradient = gradient_of(parameter)
        if gradient is None:
            continue
        if gradient.raw.storage in found or not gradient.raw.layout.dense:
            gradient = parameter.grad = Variable(backend_for(gradient).copy(gradient.raw))
        found[gradient.raw.storage] = gradient
    return list(found.values())
