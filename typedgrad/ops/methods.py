"""The operators and methods of Variable: the one place where `core` reaches up to the ops.

Checkers see `Methods` as a base of Variable. At run time its members are copied onto Variable.
"""

# Each `self` here is a Variable, which mypy would not allow in one of its bases.
# mypy: disable-error-code="misc"

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from typedgrad.annotations.typevars import DT, bool_
from typedgrad.core import autograd, hooks
from typedgrad.core.check import check
from typedgrad.core.pytorch_hints import advise_on_class
from typedgrad.core.variable import Variable, to_host
from typedgrad.dims import Dev, S
from typedgrad.ops import (
    activations,
    arithmetic,
    conversion,
    elementwise,
    exchange,
    indexing,
    joining,
    limits,
    matrices,
    order,
    products,
    reductions,
    searching,
    shape,
    softmax,
    updates,
)
from typedgrad.ops.support import signatures
from typedgrad.ops.support.signatures import typed_as
from typedgrad.rules import pytorch_hints
from typedgrad.rules import shape as shape_rules
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.spec import INTEGER


def _reflected(op: Callable[[Any, Any], Variable]) -> Callable[[Any, Any], Variable]:
    return lambda x, other: op(other, x)


def _comparing(op: Callable[[Any, Any], Variable]) -> Callable[[Any, Any], Any]:
    """Leaves `x == None` and the like to Python, which answers False."""

    def compare(x: Variable, other: object) -> Any:
        comparable = isinstance(other, int | float | list) or hasattr(other, "dtype")
        return op(x, other) if comparable else NotImplemented

    return compare


class Methods:
    __slots__ = ()
    __array_priority__ = 1000  # So that `numpy.float32(2) * x` comes here.

    __add__ = arithmetic.add
    __sub__ = arithmetic.subtract
    __mul__ = arithmetic.multiply
    __truediv__ = arithmetic.divide
    __floordiv__ = arithmetic.floor_divide
    __mod__ = arithmetic.remainder
    __pow__ = arithmetic.pow
    __and__ = arithmetic.bitwise_and
    __or__ = arithmetic.bitwise_or
    __xor__ = arithmetic.bitwise_xor
    __lshift__ = arithmetic.left_shift
    __rshift__ = arithmetic.right_shift
    __radd__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.add))
    __rsub__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.subtract))
    __rmul__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.multiply))
    __rtruediv__ = typed_as(signatures.float_binary)(_reflected(arithmetic.divide))
    __rfloordiv__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.floor_divide))
    __rmod__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.remainder))
    __rpow__ = typed_as(signatures.arithmetic)(_reflected(arithmetic.pow))
    __rand__ = typed_as(signatures.bitwise)(_reflected(arithmetic.bitwise_and))
    __ror__ = typed_as(signatures.bitwise)(_reflected(arithmetic.bitwise_or))
    __rxor__ = typed_as(signatures.bitwise)(_reflected(arithmetic.bitwise_xor))
    __rlshift__ = typed_as(signatures.bitwise)(_reflected(arithmetic.left_shift))
    __rrshift__ = typed_as(signatures.bitwise)(_reflected(arithmetic.right_shift))
    if TYPE_CHECKING:  # Written out, since pyright gives an assigned `__eq__` the type of object's.

        def __eq__(  # type: ignore[override]
            self: Variable[DT, Any, Dev], other: Variable[DT, Any, Dev] | float
        ) -> Variable[bool_, Any, Dev]: ...

        def __ne__(  # type: ignore[override]
            self: Variable[DT, Any, Dev], other: Variable[DT, Any, Dev] | float
        ) -> Variable[bool_, Any, Dev]: ...
    else:
        __eq__ = _comparing(arithmetic.equal)
        __ne__ = _comparing(arithmetic.not_equal)
    __hash__ = object.__hash__
    __lt__ = arithmetic.less
    __le__ = arithmetic.less_equal
    __gt__ = arithmetic.greater
    __ge__ = arithmetic.greater_equal
    __neg__ = elementwise.neg
    __abs__ = elementwise.abs
    __invert__ = elementwise.invert
    __matmul__ = products.matmul
    __getitem__ = indexing.getitem

    __array__ = exchange.as_array
    __dlpack__ = exchange.to_dlpack
    __dlpack_device__ = exchange.dlpack_device
    __deepcopy__ = exchange.deepcopy
    if not TYPE_CHECKING:
        __reduce__ = exchange.reduce
        __rmatmul__ = _reflected(products.matmul)

        def __setitem__(self, key, value):
            raise TypeError(
                "a Variable is not written in place by =; use x = x.at[index].set(value) for a "
                "new one, with gradients, or x.at[index].assign(value) to change this one"
            )

        def __repr__(self):
            from typedgrad.ops.printing import describe

            return describe(self)

    def __pos__(self: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]:
        return self

    def __len__(self: Variable) -> int:
        if not self.ndim:
            raise TypeError("a Variable of rank 0 has no length")
        return self.shape[0]

    def __iter__(self: Variable[DT, Any, Dev]) -> Iterator[Variable[DT, Any, Dev]]:
        return (indexing.getitem(self, position) for position in range(len(self)))

    def __bool__(self: Variable) -> bool:
        if self.size != 1:
            raise ShapeError(
                f"a Variable of shape {self.shape} is neither true nor false; use any() or all()"
            )
        return bool(self.item())

    def __float__(self: Variable) -> float:
        return float(self.item())

    def __int__(self: Variable) -> int:
        return int(self.item())

    def __index__(self: Variable) -> int:
        if self.raw.dtype not in INTEGER.dtypes or self.ndim:
            raise TypeError("only an integer Variable of rank 0 can stand for an int")
        return int(self.item())

    def __format__(self: Variable, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def tolist(self: Variable) -> list[Any]:
        """The values from any device, as nested lists. For rank 0, use `item`."""
        values: list[Any] = to_host(self).tolist()
        return values

    @property
    def T(self: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]:
        """The transpose of a matrix."""
        check(shape_rules.T, self)
        return shape.swapped(self)

    @property
    def mT(self: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]:
        """The last two axes exchanged."""
        check(shape_rules.mT, self)
        return shape.swapped(self)

    backward = autograd.backward
    register_hook = hooks.register_hook
    retain_grad = hooks.retain_grad
    assign = updates.assign
    at = updates.At()
    astype = conversion.astype
    to = conversion.to

    abs = elementwise.abs
    cos = elementwise.cos
    exp = elementwise.exp
    isfinite = elementwise.isfinite
    isnan = elementwise.isnan
    log = elementwise.log
    log2 = elementwise.log2
    log10 = elementwise.log10
    round = elementwise.round
    rsqrt = elementwise.rsqrt
    sign = elementwise.sign
    sin = elementwise.sin
    sqrt = elementwise.sqrt
    square = elementwise.square
    tanh = elementwise.tanh
    relu = activations.relu
    sigmoid = activations.sigmoid
    log_softmax = softmax.log_softmax
    softmax = softmax.softmax
    clip = arithmetic.clip
    masked_fill = arithmetic.masked_fill
    pow = arithmetic.pow
    nan_to_num = limits.nan_to_num

    all = reductions.all
    any = reductions.any
    logsumexp = reductions.logsumexp
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    norm = reductions.norm
    prod = reductions.prod
    std = reductions.std
    sum = reductions.sum
    var = reductions.var
    argmax = order.argmax
    argmin = order.argmin
    argsort = order.argsort
    cumprod = order.cumprod
    cumsum = order.cumsum
    topk = order.topk
    median = searching.median
    nonzero = searching.nonzero
    unique = searching.unique

    broadcast_to = shape.broadcast_to
    flatten = shape.flatten
    flip = shape.flip
    moveaxis = shape.moveaxis
    permute = shape.permute
    reshape = shape.reshape
    squeeze = shape.squeeze
    swapaxes = shape.swapaxes
    tril = shape.tril
    triu = shape.triu
    unsqueeze = shape.unsqueeze
    diag = matrices.diag
    diagonal = matrices.diagonal
    trace = matrices.trace
    split = joining.split
    masked_select = indexing.masked_select


for _name, _member in vars(Methods).items():
    if _name not in vars(Variable):
        setattr(Variable, _name, _member)
advise_on_class(Variable, pytorch_hints.OF_VARIABLES)
