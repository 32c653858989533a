"""Overloads that whole families of ops share, for checkers that run without the plugin."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

from typedgrad.core.ranks import D0
from typedgrad.core.typevars import DT, Axes, bool_, i64
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S

_Signature = TypeVar("_Signature")

AxisOrAxes = int | Sequence[int] | None


def typed_as(signature: _Signature) -> Callable[[Callable[..., Variable]], _Signature]:
    """Give a function the overloads of one of the templates below."""

    def retype(function: Any) -> Any:
        return function

    return retype


@overload
def binary(a: Variable[DT, S, Dev], b: float) -> Variable[DT, S, Dev]: ...
@overload
def binary(a: Variable[DT, Any, Dev], b: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]: ...
@overload
def binary(a: float, b: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]: ...
def binary(a: Any, b: Any) -> Any: ...


@overload
def float_binary(a: Variable[F, S, Dev], b: float) -> Variable[F, S, Dev]: ...
@overload
def float_binary(a: Variable[F, Any, Dev], b: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]: ...
@overload
def float_binary(a: float, b: Variable[F, S, Dev]) -> Variable[F, S, Dev]: ...
def float_binary(a: Any, b: Any) -> Any: ...


@overload
def comparison(a: Variable[Any, S, Dev], b: float) -> Variable[bool_, S, Dev]: ...
@overload
def comparison(a: Variable[DT, Any, Dev], b: Variable[DT, Any, Dev]) -> Variable[bool_, Any, Dev]: ...
@overload
def comparison(a: float, b: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]: ...
def comparison(a: Any, b: Any) -> Any: ...


@overload
def reduction(
    x: Variable[DT, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[DT, D0, Dev]: ...
@overload
def reduction(
    x: Variable[DT, tuple[Any, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[DT, tuple[*Axes], Dev]: ...
@overload
def reduction(
    x: Variable[DT, Any, Dev], axis: AxisOrAxes = None, *, keepdims: bool = False
) -> Variable[DT, Any, Dev]: ...
def reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...


@overload
def position_reduction(
    x: Variable[Any, Any, Dev], axis: None = None, *, keepdims: Literal[False] = False
) -> Variable[i64, D0, Dev]: ...
@overload
def position_reduction(
    x: Variable[Any, tuple[Any, *Axes], Dev], axis: int, *, keepdims: Literal[False] = False
) -> Variable[i64, tuple[*Axes], Dev]: ...
@overload
def position_reduction(
    x: Variable[Any, Any, Dev], axis: int | None = None, *, keepdims: bool = False
) -> Variable[i64, Any, Dev]: ...
def position_reduction(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any: ...
