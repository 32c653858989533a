"""Elementwise ops, translated from the formula that defines each."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.program import Step, lower
from typedgrad.io.onnx.builder import Builder, Lacking, Tensor, translates
from typedgrad.ops import activations
from typedgrad.ops.support.pointwise import Elementwise, Pointwise
from typedgrad.rules.dtypes import DTYPES, computed_as

_PRIMITIVES = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow",
    "negative": "Neg", "abs": "Abs", "maximum": "Max", "minimum": "Min", "where": "Where",
    "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal",
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor",
    "invert": "BitwiseNot", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "sin": "Sin", "cos": "Cos",
    "tan": "Tan", "tanh": "Tanh", "erf": "Erf", "floor": "Floor", "ceil": "Ceil", "rint": "Round",
}  # fmt: skip
_LOGIC = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
# The second operand with which a primitive gives its first.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "bitwise_or": 0}
_COMMUTING = ("add", "multiply", "bitwise_or")

# ONNX Runtime runs these faster than their formulas, and joins them to the op before.
_ACTIVATIONS: dict[Pointwise, Callable[..., Tensor]] = {
    activations._relu: lambda g, x: g.op("Relu", x),
    activations._relu6: lambda g, x: g.op("Clip", x, 0, 6),
    activations._leaky_relu: lambda g, x, slope: g.op("LeakyRelu", x, alpha=float(slope)),
    activations._elu: lambda g, x, alpha: g.op("Elu", x, alpha=float(alpha)),
    activations._sigmoid: lambda g, x: g.op("Sigmoid", x),
    activations._silu: lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
    activations._gelu["none"]: lambda g, x: g.op("Gelu", x),
    activations._gelu["tanh"]: lambda g, x: g.op("Gelu", x, approximate="tanh"),
}


@translates(Elementwise)
def elementwise(g: Builder, *operands: Any, of: Pointwise, dtype: str) -> Tensor:
    working = computed_as(dtype)
    are_options = all(isinstance(x, int | float) for x in operands[1:])
    if of in _ACTIVATIONS and working == "f32" and are_options:
        return _ACTIVATIONS[of](g, g.cast(operands[0], working), *operands[1:])
    dtypes = tuple(x.dtype if isinstance(x, Tensor) else None for x in operands)
    program = lower(of.formula, dtypes, dtype)
    values: list[Tensor] = []
    reads: dict[Tensor, set[Tensor]] = {x: {x} for x in operands if isinstance(x, Tensor)}
    for step in program.steps:
        if step.op in ("operand", "constant"):
            x = operands[int(step.value)] if step.op == "operand" else step.value
            args = [x] if isinstance(x, Tensor) else []
            y = g.cast(x, step.dtype) if isinstance(x, Tensor) else g.scalar(x, step.dtype)
        else:
            args = [values[arg] for arg in step.args]
            y = _simplified(g, step, args) or primitive(g, step.op, step.dtype, *args)
        reads.setdefault(
            y, set() if _number(y) is not None else set().union(*(reads[arg] for arg in args))
        )
        values.append(y)
    y = values[program.results[0]]
    # An operand that the formula does not read still has a say in the shape.
    for x in [x for x in operands if isinstance(x, Tensor) and x.rank and x not in reads[y]]:
        y = g.op("Expand", y, g.op("Shape", x))
    return y


def _number(x: Tensor) -> Any:
    return x.values if x.values is not None and not x.values.ndim else None


def _simplified(g: Builder, step: Step, args: list[Tensor]) -> Tensor | None:
    """Ops pass plain numbers for the parts of a formula that they do not use."""
    numbers = [*map(_number, args)]
    if all(n is not None for n in numbers) and (step.op == "convert" or hasattr(np, step.op)):
        with np.errstate(all="ignore"):
            result = numbers[0] if step.op == "convert" else getattr(np, step.op)(*numbers)
        return g.scalar(result, step.dtype)
    if step.op == "where" and numbers[0] is not None:
        return args[1] if numbers[0] else args[2]
    if step.op in _NEUTRAL and numbers[1] == _NEUTRAL[step.op]:
        return args[0]
    return args[1] if step.op in _COMMUTING and numbers[0] == _NEUTRAL[step.op] else None


def primitive(g: Builder, op: str, dtype: str, *args: Tensor) -> Tensor:
    """One primitive of a formula, whose result has this dtype."""
    working = args[-1].dtype
    if op == "convert":
        return g.cast(args[0], dtype)
    if op in _LOGIC and working == "bool_":
        return g.op(_LOGIC[op], *args)
    if working in ("bool_", "u8"):  # ONNX has few ops for these.
        wide = [x if op == "where" and not n else g.cast(x, "i32") for n, x in enumerate(args)]
        return g.cast(primitive(g, op, dtype, *wide), dtype)
    if op == "not_equal":
        return g.op("Not", g.op("Equal", *args))
    if op in _COMPOSED:
        return _COMPOSED[op](g, *args)
    if op not in _PRIMITIVES:
        raise Lacking(op)
    return g.op(_PRIMITIVES[op], *args)


def _expm1(g: Builder, x: Tensor) -> Tensor:
    """This product keeps the digits near 0 that `exp(x) - 1` loses."""
    near = g.op("Mul", g.op("Tanh", g.op("Mul", x, 0.5)), g.op("Add", g.op("Exp", x), 1))
    return g.op("Where", g.op("Less", g.op("Abs", x), 1), near, g.op("Sub", g.op("Exp", x), 1))


def _log1p(g: Builder, x: Tensor) -> Tensor:
    """The quotient makes up for what was rounded away from `1 + x`."""
    rounded = g.op("Add", x, 1)
    kept = g.op("Sub", rounded, 1)
    exact = g.op("Mul", g.op("Log", rounded), g.op("Div", x, kept))
    return g.op("Where", g.op("Or", g.op("Equal", kept, 0), g.op("Equal", x, math.inf)), x, exact)


def _truncated(g: Builder, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """C's remainder of floats, and where Python's differs from it."""
    rest = g.op("Mod", a, b, fmod=1)
    signs_differ = g.op("Xor", g.op("Less", rest, 0), g.op("Less", b, 0))
    return rest, g.op("And", g.op("Not", g.op("Equal", rest, 0)), signs_differ)


def _remainder(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    if not DTYPES[a.dtype].is_float:
        return g.op("Mod", a, b)
    rest, wraps = _truncated(g, a, b)
    return g.op("Where", wraps, g.op("Add", rest, b), rest)


def _floor_divide(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    if not DTYPES[a.dtype].is_float:
        return g.floor_divide(a, b)
    rest, wraps = _truncated(g, a, b)
    whole = g.op("Sub", g.op("Round", g.op("Div", g.op("Sub", a, rest), b)), g.cast(wraps, a.dtype))
    return g.op("Where", g.op("Equal", b, 0), g.op("Div", a, b), whole)


def _arctan2(g: Builder, y: Tensor, x: Tensor) -> Tensor:
    def is_negative(z: Tensor) -> Tensor:  # As -0 is.
        return g.op("Or", g.op("Less", z, 0), g.op("Less", g.op("Reciprocal", z), 0))

    up, across = g.op("Abs", y), g.op("Abs", x)
    slope = g.op("Where", g.op("Equal", up, across), g.op("Sign", up), g.op("Div", up, across))
    angle = g.op("Atan", slope)
    angle = g.op("Where", is_negative(x), g.op("Sub", math.pi, angle), angle)
    return g.op("Where", is_negative(y), g.op("Neg", angle), angle)


def _shifted(g: Builder, a: Tensor, count: Tensor, is_left: bool) -> Tensor:
    """ONNX shifts only unsigned integers, so this multiplies or divides by a power of 2."""
    powers = g.constant(
        1 << np.arange(8 * DTYPES[a.dtype].itemsize - (not is_left), dtype=NUMPY_TYPES[a.dtype])
    )
    place = g.op("Clip", count, 0, powers.shape[0] - 1)
    power, is_inside = g.op("Gather", powers, place), g.op("Equal", place, count)
    if is_left:
        return g.op("Where", is_inside, g.op("Mul", a, power), 0)
    sign = g.op("Neg", g.cast(g.op("Less", a, 0), a.dtype))
    return g.op("Where", is_inside, g.floor_divide(a, power), sign)


_COMPOSED: dict[str, Callable[..., Tensor]] = {
    "expm1": _expm1, "log1p": _log1p, "remainder": _remainder, "floor_divide": _floor_divide,
    "left_shift": lambda g, a, count: _shifted(g, a, count, is_left=True),
    "right_shift": lambda g, a, count: _shifted(g, a, count, is_left=False),
    "arctan2": _arctan2, "exp2": lambda g, x: g.op("Pow", 2, x),
    "log2": lambda g, x: g.op("Div", g.op("Log", x), math.log(2)),
    "log10": lambda g, x: g.op("Div", g.op("Log", x), math.log(10)),
}  # fmt: skip
