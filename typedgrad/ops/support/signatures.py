"""Overloads that whole families of ops share, for checkers that run without the plugin."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Never, TypeVar, overload

from typedgrad.annotations.ranks import D0
from typedgrad.annotations.typevars import (
    DT,
    Axes,
    Bits,
    FloatOrF32,
    NewDev,
    NewDT,
    Num,
    OrCPU,
    OrF32,
    OrI64,
    Sizes,
    bool_,
    i64,
)
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S

_Signature = TypeVar("_Signature")

AxisOrAxes = int | Sequence[int] | None

# Pyrefly gives `x + y` the rank of y where that of x is unknown, though x may have more axes. Only
# an unknown shape fits `Never`, so a first overload with it keeps the result unknown. Pyrefly
# alone takes this name for true, and mypy drops the overloads under it.
TYPE_CHECKING_WITH_PYREFLY = False


def typed_as(signature: _Signature) -> Callable[[Callable[..., Variable]], _Signature]:
    """Give a function the overloads of one of the templates below."""

    def retype(function: Any) -> Any:
        return function

    return retype


if TYPE_CHECKING_WITH_PYREFLY:  # type: ignore[misc]

    @overload
    def binary(
        a: Variable[DT, Never, Dev], b: Variable[DT, Any, Dev]
    ) -> Variable[DT, Any, Dev]: ...


@overload
def binary(a: Variable[DT, S, Dev], b: float) -> Variable[DT, S, Dev]: ...
@overload
def binary(a: Variable[DT, S, Dev], b: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]: ...
@overload
def binary(a: Variable[DT, Any, Dev], b: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]: ...
@overload
def binary(a: float, b: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]: ...
def binary(a: Any, b: Any) -> Any: ...


if TYPE_CHECKING_WITH_PYREFLY:  # type: ignore[misc]

    @overload
    def arithmetic(
        a: Variable[Num, Never, Dev], b: Variable[Num, Any, Dev]
    ) -> Variable[Num, Any, Dev]: ...


@overload
def arithmetic(a: Variable[Num, S, Dev], b: float) -> Variable[Num, S, Dev]: ...
@overload
def arithmetic(a: Variable[Num, S, Dev], b: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]: ...
@overload
def arithmetic(
    a: Variable[Num, Any, Dev], b: Variable[Num, Any, Dev]
) -> Variable[Num, Any, Dev]: ...
@overload
def arithmetic(a: float, b: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]: ...
def arithmetic(a: Any, b: Any) -> Any: ...


if TYPE_CHECKING_WITH_PYREFLY:  # type: ignore[misc]

    @overload
    def float_binary(
        a: Variable[F, Never, Dev], b: Variable[F, Any, Dev]
    ) -> Variable[F, Any, Dev]: ...


@overload
def float_binary(a: Variable[F, S, Dev], b: float) -> Variable[F, S, Dev]: ...
@overload
def float_binary(a: Variable[F, S, Dev], b: Variable[F, S, Dev]) -> Variable[F, S, Dev]: ...
@overload
def float_binary(a: Variable[F, Any, Dev], b: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]: ...
@overload
def float_binary(a: float, b: Variable[F, S, Dev]) -> Variable[F, S, Dev]: ...
def float_binary(a: Any, b: Any) -> Any: ...


if TYPE_CHECKING_WITH_PYREFLY:  # type: ignore[misc]

    @overload
    def bitwise(
        a: Variable[Bits, Never, Dev], b: Variable[Bits, Any, Dev]
    ) -> Variable[Bits, Any, Dev]: ...


@overload
def bitwise(a: Variable[Bits, S, Dev], b: int) -> Variable[Bits, S, Dev]: ...
@overload
def bitwise(a: Variable[Bits, S, Dev], b: Variable[Bits, S, Dev]) -> Variable[Bits, S, Dev]: ...
@overload
def bitwise(
    a: Variable[Bits, Any, Dev], b: Variable[Bits, Any, Dev]
) -> Variable[Bits, Any, Dev]: ...
@overload
def bitwise(a: int, b: Variable[Bits, S, Dev]) -> Variable[Bits, S, Dev]: ...
def bitwise(a: Any, b: Any) -> Any: ...


if TYPE_CHECKING_WITH_PYREFLY:  # type: ignore[misc]

    @overload
    def comparison(
        a: Variable[DT, Never, Dev], b: Variable[DT, Any, Dev]
    ) -> Variable[bool_, Any, Dev]: ...


@overload
def comparison(a: Variable[Any, S, Dev], b: float) -> Variable[bool_, S, Dev]: ...
@overload
def comparison(a: Variable[DT, S, Dev], b: Variable[DT, S, Dev]) -> Variable[bool_, S, Dev]: ...
@overload
def comparison(
    a: Variable[DT, Any, Dev], b: Variable[DT, Any, Dev]
) -> Variable[bool_, Any, Dev]: ...
@overload
def comparison(a: float, b: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]: ...
def comparison(a: Any, b: Any) -> Any: ...


@overload
def reduction(
    x: Variable[DT, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[DT, D0, Dev]: ...
@overload
def reduction(
    x: Variable[DT, tuple[int, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[DT, tuple[*Axes], Dev]: ...
@overload
def reduction(
    x: Variable[DT, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[DT, Any, Dev]: ...
def reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def float_reduction(
    x: Variable[F, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[F, D0, Dev]: ...
@overload
def float_reduction(
    x: Variable[F, tuple[int, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[F, tuple[*Axes], Dev]: ...
@overload
def float_reduction(
    x: Variable[F, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[F, Any, Dev]: ...
def float_reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def spread(
    x: Variable[F, Any, Dev],
    axis: None = None,
    *,
    ddof: float = 0,
    keepdims: Literal[False] = False,
) -> Variable[F, D0, Dev]: ...
@overload
def spread(
    x: Variable[F, tuple[int, *Axes], Dev],
    axis: int,
    *,
    ddof: float = 0,
    keepdims: Literal[False] = False,
) -> Variable[F, tuple[*Axes], Dev]: ...
@overload
def spread(
    x: Variable[F, Any, Dev], axis: AxisOrAxes = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable[F, Any, Dev]: ...
def spread(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any: ...


@overload
def truth_reduction(
    x: Variable[Any, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[bool_, D0, Dev]: ...
@overload
def truth_reduction(
    x: Variable[Any, tuple[int, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[bool_, tuple[*Axes], Dev]: ...
@overload
def truth_reduction(
    x: Variable[Any, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[bool_, Any, Dev]: ...
def truth_reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def position_reduction(
    x: Variable[Any, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[i64, D0, Dev]: ...
@overload
def position_reduction(
    x: Variable[Any, tuple[int, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[i64, tuple[*Axes], Dev]: ...
@overload
def position_reduction(
    x: Variable[Any, Any, Dev], axis: int | None = None, *, keepdims: bool = False
) -> Variable[i64, Any, Dev]: ...
def position_reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def total(
    x: Variable[F, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[F, D0, Dev]: ...
@overload
def total(
    x: Variable[F, tuple[int, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[F, tuple[*Axes], Dev]: ...
@overload
def total(
    x: Variable[F, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[F, Any, Dev]: ...
@overload
def total(
    x: Variable[Any, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[i64, Any, Dev]: ...
def total(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def making(
    shape: Sizes, dtype: type[OrF32] = ..., *, device: OrCPU = ..., requires_grad: bool = False
) -> Variable[OrF32, Sizes, OrCPU]: ...
@overload
def making(
    shape: int | Sequence[int],
    dtype: type[OrF32] = ...,
    *,
    device: OrCPU = ...,
    requires_grad: bool = False,
) -> Variable[OrF32, Any, OrCPU]: ...
def making(
    shape: Any, dtype: Any = ..., *, device: Any = ..., requires_grad: bool = False
) -> Any: ...


@overload
def making_integers(
    low: int,
    high: int,
    shape: Sizes,
    dtype: type[OrI64] = ...,
    *,
    device: OrCPU = ...,
    requires_grad: bool = False,
) -> Variable[OrI64, Sizes, OrCPU]: ...
@overload
def making_integers(
    low: int,
    high: int,
    shape: int | Sequence[int],
    dtype: type[OrI64] = ...,
    *,
    device: OrCPU = ...,
    requires_grad: bool = False,
) -> Variable[OrI64, Any, OrCPU]: ...
def making_integers(
    low: int,
    high: int,
    shape: Any,
    dtype: Any = ...,
    *,
    device: Any = ...,
    requires_grad: bool = False,
) -> Any: ...


@overload
def making_floats(
    shape: Sizes, dtype: type[FloatOrF32] = ..., *, device: OrCPU = ..., requires_grad: bool = False
) -> Variable[FloatOrF32, Sizes, OrCPU]: ...
@overload
def making_floats(
    shape: int | Sequence[int],
    dtype: type[FloatOrF32] = ...,
    *,
    device: OrCPU = ...,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, Any, OrCPU]: ...
def making_floats(
    shape: Any, dtype: Any = ..., *, device: Any = ..., requires_grad: bool = False
) -> Any: ...


@overload
def making_like(
    x: Variable[DT, S, Dev], *, requires_grad: bool = False
) -> Variable[DT, S, Dev]: ...
@overload
def making_like(
    x: Variable[Any, S, Dev], dtype: type[NewDT], *, requires_grad: bool = False
) -> Variable[NewDT, S, Dev]: ...
@overload
def making_like(
    x: Variable[DT, S, Any], *, device: NewDev, requires_grad: bool = False
) -> Variable[DT, S, NewDev]: ...
@overload
def making_like(
    x: Variable[Any, S, Any], dtype: type[NewDT], *, device: NewDev, requires_grad: bool = False
) -> Variable[NewDT, S, NewDev]: ...
def making_like(*arguments: Any, **options: Any) -> Any: ...


@overload
def filling_like(
    x: Variable[DT, S, Dev], fill_value: float, *, requires_grad: bool = False
) -> Variable[DT, S, Dev]: ...
@overload
def filling_like(
    x: Variable[Any, S, Dev], fill_value: float, dtype: type[NewDT], *, requires_grad: bool = False
) -> Variable[NewDT, S, Dev]: ...
@overload
def filling_like(
    x: Variable[DT, S, Any], fill_value: float, *, device: NewDev, requires_grad: bool = False
) -> Variable[DT, S, NewDev]: ...
@overload
def filling_like(
    x: Variable[Any, S, Any],
    fill_value: float,
    dtype: type[NewDT],
    *,
    device: NewDev,
    requires_grad: bool = False,
) -> Variable[NewDT, S, NewDev]: ...
def filling_like(*arguments: Any, **options: Any) -> Any: ...
