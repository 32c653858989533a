"""Rules of ops that work element by element."""

from collections.abc import Callable
from typing import TypeAlias

from typedgrad.rules.errors import DTypeError, OptionError, ShapeError
from typedgrad.rules.fixes import placements, spread, spread_any
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import (
    UNKNOWN,
    UNKNOWN_FLOAT,
    Shape,
    Size,
    Symbolic,
    best_known,
    differ,
    indivisible,
    show_shape,
)
from typedgrad.rules.spec import (
    ANY,
    BITS,
    BOOL,
    FLOAT,
    INTEGER,
    NUMBER,
    Kind,
    Spec,
    common_device,
    common_dtype,
    find_axis,
    match_weights,
    need_choice,
    need_dtype,
    possible_dtypes,
)

Operand: TypeAlias = Spec | float | Symbolic


def broadcast_size(a: Size, b: Size) -> Size | None:
    """The size that two sizes broadcast to, or None if they cannot."""
    if a == 1 or b == 1:
        return b if a == 1 else a
    return None if differ(a, b) else best_known(a, b)


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """NumPy's broadcasting, except that of two unequal ranks only the lower one may stretch."""
    high, low = (a, b) if len(a) >= len(b) else (b, a)
    lead = len(high) - len(low)
    shape = list(high[:lead])
    for mine, theirs in zip(high[lead:], low, strict=True):
        size = broadcast_size(mine, theirs)
        if size is not None and not (lead and mine == 1 and theirs not in (1, UNKNOWN)):
            shape.append(1 if lead and mine == 1 else size)
            continue
        shapes = f"{show_shape(a)} and {show_shape(b)}"
        if size is not None:
            raise ShapeError(f"would stretch both of {shapes}; {_ways_to_stretch(low, high)}")
        options = placements(low, high) if lead else []
        fix = f"; to match the axes, index {show_shape(low)} with {spread_any(options, len(high))}"
        raise ShapeError(
            f"cannot broadcast {shapes}: {mine} is not {theirs}{fix if options else ''}"
        )
    return tuple(shape)


def _ways_to_stretch(low: Shape, high: Shape) -> str:
    last = range(len(high) - len(low), len(high))
    ways = [f"{spread(last, len(high))} for all pairs"]
    if options := placements(low, high):
        # A square, such as a causal mask, belongs on the last axes, whatever else has its size.
        is_square = len(low) == 2 and low[0] == low[1] and options[0] != (0, 1)
        ways.insert(is_square, f"{spread(options[0], len(high))} to pair the elements")
    return f"index {show_shape(low)} with {', or with '.join(ways)}"


def need_scalar_fits(scalar: object, dtype: str | None) -> None:
    """A Python scalar adapts to a dtype, unless that would drop its fraction or its size."""
    if not isinstance(scalar, int | float | Symbolic):
        raise DTypeError(
            f"takes Variables and Python numbers, but got {type(scalar).__name__}; "
            "make a Variable with tg.variable(data)"
        )
    is_float = isinstance(scalar, float) or scalar is UNKNOWN_FLOAT
    if is_float and not possible_dtypes(dtype) & FLOAT.dtypes:
        raise DTypeError(f"cannot combine {dtype} with a Python float; use .astype(f32)")
    if isinstance(scalar, int) and dtype in _RANGES and int(scalar) not in _RANGES[dtype]:
        wider = "i64" if scalar in _RANGES["i64"] else "f64"
        raise DTypeError(f"cannot hold {scalar} in {dtype}; use .astype({wider})")


_RANGES = {
    "bool_": range(2),
    "u8": range(256),
    "i32": range(-(2**31), 2**31),
    "i64": range(-(2**63), 2**63),
}


def elementwise(kind: Kind, *operands: Operand) -> Spec:
    """The rule of every elementwise op that has no rule of its own. `kind` is what it takes."""
    variables = [x for x in operands if isinstance(x, Spec)]
    if not variables:
        got = " and ".join(type(x).__name__ for x in operands)
        raise DTypeError(f"takes a Variable, but got {got}; make one with tg.variable(data)")
    device, dtype = common_device(*variables), common_dtype(*variables)
    need_dtype(variables[0].with_dtype(dtype), kind)
    shape: Shape = ()
    for x in operands:
        if isinstance(x, Spec):
            shape = broadcast_shapes(shape, x.shape)
        else:
            need_scalar_fits(x, dtype)
    return Spec(dtype, shape, device)


def predicate(kind: Kind, *operands: Operand) -> Spec:
    """As `elementwise`, for an op that answers with bool_."""
    return elementwise(kind, *operands).with_dtype("bool_")


def _register(answer: Callable[..., Spec], kind: Kind, unary: str, binary: str = "") -> None:
    @rule_for(*unary.split())
    def of_one(x: Spec) -> Spec:
        return answer(kind, x)

    @rule_for(*binary.split())
    def of_two(a: Operand, b: Operand) -> Spec:
        return answer(kind, a, b)


_register(
    elementwise,
    FLOAT,
    "arccos arcsin arctan ceil cos cosh elu erf exp exp2 expm1 floor hardsigmoid hardswish "
    "leaky_relu log log10 log1p log2 logsigmoid mish reciprocal round rsqrt sigmoid silu sin sinh "
    "softplus sqrt tan tanh",
    "arctan2 divide logaddexp",
)
_register(
    elementwise,
    NUMBER,
    "abs neg negative relu relu6 sign square",
    "add floor_divide multiply pow power remainder subtract",
)
_register(elementwise, BITS, "invert", "bitwise_and bitwise_or bitwise_xor")
_register(elementwise, INTEGER, "", "bitwise_left_shift bitwise_right_shift left_shift right_shift")
_register(elementwise, ANY, "nan_to_num", "maximum minimum")
_register(
    predicate,
    ANY,
    "isfinite isinf isnan logical_not",
    "equal greater greater_equal less less_equal logical_and logical_or logical_xor not_equal",
)


@rule
def where(condition: Spec, a: Operand, b: Operand) -> Spec:
    need_dtype(condition, BOOL, "its condition")
    dtype = common_dtype(*(x for x in (a, b) if isinstance(x, Spec)))
    if not isinstance(a, Spec) and not isinstance(b, Spec):
        dtype = scalar_dtype(a, b)
    # The highest rank goes first, so that it alone decides who may stretch.
    operands = [condition.with_dtype(dtype), a, b]
    operands.sort(key=lambda x: -x.rank if isinstance(x, Spec) else 1)
    return elementwise(ANY, *operands)


def scalar_dtype(*scalars: object) -> str | None:
    """The dtype that Python scalars get when no Variable decides it."""
    if any(isinstance(x, float) or x is UNKNOWN_FLOAT for x in scalars):
        return "f32"
    if any(x is UNKNOWN for x in scalars):
        return None
    return "bool_" if all(isinstance(x, bool) for x in scalars) else "i64"


@rule
def masked_fill(x: Spec, mask: Spec, value: Operand) -> Spec:
    need_dtype(mask, BOOL, "its mask")
    return _unstretched(x, where(mask, value, x), "a mask and a value")


def _unstretched(x: Spec, result: Spec, role: str) -> Spec:
    if result.rank != x.rank or any(map(differ, result.shape, x.shape)):
        raise ShapeError(f"takes {role} that broadcast to {x}, but these stretch it to {result}")
    return result


@rule
def clip(x: Spec, min: Operand | None = None, max: Operand | None = None) -> Spec:
    if min is None and max is None:
        raise OptionError("needs min or max, but both are None")
    bounds = [bound for bound in (min, max) if bound is not None]
    return _unstretched(x, elementwise(NUMBER, x, *bounds), "bounds")


@rule
def astype(x: Spec, dtype: str | None) -> Spec:
    return x.with_dtype(dtype)


@rule
def to(x: Spec, device: str | None) -> Spec:
    return Spec(x.dtype, x.shape, device)


@rule
def gelu(x: Spec, approximate: str | Symbolic = "none") -> Spec:
    if not isinstance(approximate, Symbolic):
        need_choice("approximate", approximate, ("none", "tanh"))
    return elementwise(FLOAT, x)


@rule
def glu(x: Spec, axis: int = -1) -> Spec:
    need_dtype(x, FLOAT)
    found = find_axis(x, axis)
    if indivisible(x.shape[found], 2):
        raise ShapeError(f"halves axis {axis} of {x}, but its size {x.shape[found]} is odd")
    return x.with_size(found, x.shape[found] // 2)


@rule
def prelu(x: Spec, weight: Spec) -> Spec:
    x = match_weights(x, weight)
    if weight.rank > 1:
        raise ShapeError(f"takes a vector as its weight, but {weight} has rank {weight.rank}")
    slopes, channels = weight.shape[0] if weight.rank else 1, x.shape[1] if x.rank > 1 else 1
    if differ(slopes, 1) and differ(slopes, channels):
        found = f"has {channels} on axis 1" if x.rank > 1 else "has no axis 1"
        raise ShapeError(f"takes {slopes} channels, but the input {x} {found}")
    return x
