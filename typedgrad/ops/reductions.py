"""Reductions. `axis` is one axis, several, or None for all; `keepdims` leaves them as size 1."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.arithmetic import _subtract, add, clip, divide, equal, multiply, subtract
from typedgrad.ops.conversion import converted
from typedgrad.ops.elementwise import abs, exp, square
from typedgrad.ops.joining import Concat, Split
from typedgrad.ops.support import signatures
from typedgrad.ops.support.broadcasting import Sum, with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.regions import TIES
from typedgrad.ops.support.signatures import AxisOrAxes, typed_as
from typedgrad.rules import reductions as rules
from typedgrad.rules.dtypes import DTYPES, HALVES
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import FLOAT, Spec, find_axes

_Axes = tuple[int, ...]


class Extreme(Op):
    def __init__(self, kind: Literal["max", "min"], axes: _Axes) -> None:
        self.kind = kind
        self.axes = axes

    def kernel(self, x: Array) -> Array:
        return x.backend.reduce(self.kind, x, self.axes)

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> tuple[Array, Array]:
        return arrays[0], output

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        x, y = node.saved
        winners = TIES.widely(Variable(x), Variable(y))
        shared = multiply(divide(_widened(gy), _sum(winners, self.axes)), winners)
        return (converted(shared, gy.raw.dtype),)


def _reduce(
    name: str,
    rule: Callable[..., Spec],
    compute: Callable[[Variable, _Axes], Variable],
    x: Variable,
    axis: AxisOrAxes,
    keepdims: bool,
) -> Variable:
    """Check, let `compute` reduce with the axes kept, and give the rule's shape and dtype."""
    result = check(rule, x, axis, keepdims, name=name)
    axes = _ascending(x.raw.layout.spec, translate(axis))
    assert result.dtype is not None
    return with_shape(converted(compute(x, axes), result.dtype), sizes_of(result))


@functools.lru_cache(maxsize=1024)
def _ascending(x: Spec, axis: Any) -> _Axes:
    return tuple(range(len(x.shape)) if axis is None else sorted(find_axes(x, axis)))


def _widened(x: Variable) -> Variable:
    """`x` in the dtype that its totals need: f32 for f16, and i64 for integers and bools."""
    dtype = DTYPES[x.raw.layout.dtype]
    return converted(x, dtype.computed_as if dtype.is_float else "i64")


def _sum(x: Variable, axes: _Axes) -> Variable:
    if not axes or x.raw.layout.dtype not in HALVES:
        return Sum(axes)(_widened(x)) if axes else _widened(x)
    return FusedOp(
        "sum", lambda backend, x: backend.wide_sum(x, axes), lambda x: Sum(axes)(_widened(x))
    )(x)


def _count(x: Variable, axes: _Axes) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _mean(x: Variable, axes: _Axes) -> Variable:
    return divide(_sum(x, axes), _count(x, axes))


def _extreme(kind: Literal["max", "min"], x: Variable, axes: _Axes) -> Variable:
    return Extreme(kind, axes)(x) if axes else x


@typed_as(signatures.total)
def sum(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The sum. Integers and bools add up as i64."""
    return _reduce("sum", rules.total, _sum, x, axis, keepdims)


@typed_as(signatures.float_reduction)
def mean(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The mean, of floats."""
    return _reduce("mean", rules.statistic, _mean, x, axis, keepdims)


@composite
def _prod(x: Variable, axes: _Axes) -> Variable:
    # Multiplying halves, unlike dividing the product, gives right gradients at zeros.
    if not _count(x, axes):
        return add(_sum(x, axes), 1)
    x = _widened(x)
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            front, back, odd = Split(axis, (size // 2, size // 2, size % 2))(x)
            x = Concat(axis)(multiply(front, back), odd)
    return x


@typed_as(signatures.total)
def prod(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The product. Integers and bools multiply as i64."""
    return _reduce("prod", rules.total, _prod, x, axis, keepdims)


def _centred(x: Variable, axes: _Axes) -> Variable:
    # Centring first keeps a large mean from cancelling the variance. The second mean takes out the
    # rounding error of the first.
    roughly = _subtract.widely(x, _mean(x.detach(), axes))
    return subtract(roughly, _mean(roughly, axes))


def _variance(x: Variable, axes: _Axes, ddof: float) -> Variable:
    return divide(_sum(square(_centred(x, axes)), axes), builtins.max(_count(x, axes) - ddof, 0))


def _deviation(x: Variable, axes: _Axes, ddof: float) -> Variable:
    length = _norm(_centred(x, axes), axes, 2)
    return divide(length, math.sqrt(builtins.max(_count(x, axes) - ddof, 0)))


@typed_as(signatures.spread)
def var(
    x: Variable, axis: AxisOrAxes = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The variance, over the count less `ddof`. The default is NumPy's; PyTorch's is `ddof=1`."""
    return _reduce(
        "var", rules.statistic, lambda x, axes: _variance(x, axes, ddof), x, axis, keepdims
    )


# The gradient of a root of 0 is taken as 0, where it would be 0 times infinity.
_root = Pointwise(
    "root", FLOAT, lambda x: f.sqrt(x), lambda gy, y, x: f.where(f.equal(y, 0), 0, gy / (2 * y))
)


@typed_as(signatures.spread)
def std(
    x: Variable, axis: AxisOrAxes = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The root of `var`."""
    return _reduce(
        "std", rules.statistic, lambda x, axes: _deviation(x, axes, ddof), x, axis, keepdims
    )


@typed_as(signatures.reduction)
def max(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The largest value, or NaN if there is one. Ties share the gradient."""
    return _reduce(
        "max", rules.extreme, lambda x, axes: _extreme("max", x, axes), x, axis, keepdims
    )


@typed_as(signatures.reduction)
def min(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The smallest value, or NaN if there is one. Ties share the gradient."""
    return _reduce(
        "min", rules.extreme, lambda x, axes: _extreme("min", x, axes), x, axis, keepdims
    )


def _any(x: Variable, axes: _Axes) -> Variable:
    truths = converted(x, "bool_")
    return _extreme("max", truths, axes) if _count(x, axes) else _sum(truths, axes)


@typed_as(signatures.truth_reduction)
def any(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """Whether some element is other than zero."""
    return _reduce("any", rules.truth, _any, x, axis, keepdims)


@typed_as(signatures.truth_reduction)
def all(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """Whether no element is zero."""
    return _reduce(
        "all", rules.truth, lambda x, axes: equal(_any(equal(x, 0), axes), 0), x, axis, keepdims
    )


_finite_or = Pointwise(
    "finite_or", FLOAT, lambda x, other: f.where((x > -math.inf) & (x < math.inf), x, other)
)


# A total of 0 comes from a row of -inf. Where nothing depends on that row, its gradient is 0.
_log_of_total = Pointwise(
    "logsumexp",
    FLOAT,
    lambda x: f.log(x),
    lambda gy, y, x: f.where(f.equal(gy, 0) & f.equal(x, 0), 0, gy / x),
)


def _logsumexp(x: Variable, axes: _Axes) -> Variable:
    shift = _finite_or.widely(_extreme("max", x.detach(), axes), 0) if _count(x, axes) else 0.0
    return add(_log_of_total(_sum(exp(_subtract.widely(x, shift)), axes)), shift)


@typed_as(signatures.float_reduction)
def logsumexp(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """`log(sum(exp(x)))`, without overflow."""
    return _reduce("logsumexp", rules.statistic, _logsumexp, x, axis, keepdims)


_usable_scale = Pointwise("usable_scale", FLOAT, lambda x: f.where((x > 0) & (x < math.inf), x, 1))
# As `_root`, for any power.
_power_or_flat = Pointwise(
    "power",
    FLOAT,
    lambda x, p: x**p,
    lambda gy, y, x, p: f.where(f.equal(x, 0), 0, gy * (p * x ** (p - 1))),
)


def _norm(x: Variable, axes: _Axes, order: float) -> Variable:
    x = _widened(x)
    if order == 0:
        return _sum(converted(x, "bool_"), axes)
    if order == 1 or not _count(x, axes):
        return _sum(abs(x), axes)
    if math.isinf(order):
        return _extreme("max" if order > 0 else "min", abs(x), axes)
    # Scaled to 1, the powers neither overflow nor vanish.
    scale = _usable_scale(_extreme("max" if order > 0 else "min", abs(x.detach()), axes))
    scaled = divide(x, scale)
    if order == 2:
        return multiply(_root(_sum(square(scaled), axes)), scale)
    total = _sum(_power_or_flat(abs(scaled), order), axes)
    return multiply(_power_or_flat(total, 1 / order), scale)


def norm(
    x: Variable[F, Any, Dev], ord: float = 2, axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[F, Any, Dev]:
    """The vector norm `sum(abs(x) ** ord) ** (1 / ord)`. `ord` may be 0 or infinite."""
    if not isinstance(translate(ord), int | float) or math.isnan(ord):
        raise OptionError(f"takes a number as ord, but got ord={ord!r}", "norm")
    return _reduce("norm", rules.statistic, lambda x, axes: _norm(x, axes, ord), x, axis, keepdims)


def normalize(
    x: Variable[F, S, Dev], p: float = 2, axis: AxisOrAxes = 1, eps: float = 1e-12
) -> Variable[F, S, Dev]:
    """`x / max(norm(x, p, axis), eps)`: vectors of length 1 along an axis."""
    check(rules.normalize, x, axis)
    wide = _widened(x)
    return converted(divide(wide, clip(norm(wide, p, axis, keepdims=True), eps)), x.raw.dtype)
