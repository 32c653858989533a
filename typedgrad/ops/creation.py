"""Making Variables. The defaults are f32 for floats, i64 for integers, and `CPU()`."""

# A bool is an int, and an int passes for a float, yet each has its own default dtype.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D1, D2
from typedgrad.annotations.typevars import (
    DEFAULT_CPU,
    DEFAULT_F32,
    DT,
    FloatOrF32,
    NewDT,
    OrCPU,
    OrF32,
    bool_,
    f32,
    i64,
)
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name, kind_of
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.state_dicts import host_values, is_pytorchs
from typedgrad.core.variable import Variable, to_host
from typedgrad.ops.conversion import converted, need_device, uploaded
from typedgrad.ops.support import signatures
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.signatures import typed_as
from typedgrad.ops.support.sources import Arange, Fill
from typedgrad.rules import creation as rules
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.errors import DTypeError, ShapeError
from typedgrad.rules.spec import ANY, FLOAT, INTEGER, Spec

Bools: TypeAlias = "bool | Sequence[Bools]"
Integers: TypeAlias = "int | Sequence[Integers]"
Floats: TypeAlias = "float | Sequence[Floats]"
Shape: TypeAlias = int | Sequence[int]


def planned(
    name: str,
    rule: Callable[..., Spec],
    arguments: Sequence[object],
    dtype: object,
    device: object,
    requires_grad: bool,
) -> tuple[tuple[int, ...], str]:
    """The shape and the dtype that a rule gives to a new Variable."""
    wanted = rules.INFERRED if dtype is None else dtype_name(dtype)
    result = check(rule, *arguments, wanted, need_device(device), bool(requires_grad), name=name)
    assert result.dtype is not None
    return sizes_of(result), result.dtype


def leaf(array: Array, requires_grad: bool) -> Variable:
    made: Variable = Variable(array)
    made._requires_grad = bool(requires_grad)
    return made


@overload
def variable(
    data: NDArray[DT] | DT | Variable[DT],
    dtype: None = None,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[DT, Any, OrCPU]: ...
@overload
def variable(
    data: Bools, dtype: None = None, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[bool_, Any, OrCPU]: ...
@overload
def variable(
    data: Integers, dtype: None = None, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[i64, Any, OrCPU]: ...
@overload
def variable(
    data: Floats, dtype: None = None, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[f32, Any, OrCPU]: ...
@overload
def variable(
    data: object, dtype: type[NewDT], *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[NewDT, Any, OrCPU]: ...
@overload
def variable(
    data: object, dtype: None = None, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[Any, Any, OrCPU]: ...
def variable(
    data: object, dtype: Any = None, *, device: Device = DEFAULT_CPU, requires_grad: bool = False
) -> Variable:
    """A copy of an array, a number or nested lists. An array keeps its dtype."""
    values = _host_values(data, None if dtype is None else dtype_name(dtype))
    found = Spec(dtype_name(values.dtype), values.shape, "CPU")
    planned("variable", rules.variable, [found], dtype, device, requires_grad)
    return leaf(uploaded(values, device), requires_grad)


def _host_values(data: object, dtype: str | None) -> NDArray[Any]:
    data = host_values(data) if is_pytorchs(data) else data  # NumPy would refuse its bfloat16.
    try:
        values = to_host(data) if isinstance(data, Variable) else np.asarray(data)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ShapeError("needs rows of one length, but the data is ragged", "variable") from error
    if kind_of(values.dtype) not in "biuf":
        raise DTypeError(
            f"takes numbers that fit its dtypes, but got {values.dtype} data", "variable"
        )
    first = data
    while isinstance(first, Sequence) and first:
        first = first[0]
    from_python = not hasattr(first, "dtype") or (first is not data and isinstance(first, float))
    if dtype is None:
        dtype = "f32" if from_python and values.dtype.kind == "f" else dtype_name(values.dtype)
    with np.errstate(all="ignore"):
        result = values.astype(NUMPY_TYPES[dtype], copy=False)
    if from_python and dtype in INTEGER.dtypes and not np.all(abs(result - values) < 1):
        raise DTypeError(f"cannot hold this data in {dtype}; choose a wider dtype", "variable")
    return result


def _filled(
    name: str, shape: Shape, value: float, dtype: object, device: Device, requires_grad: bool
) -> Variable:
    sizes, own = planned(name, rules.full, [shape, value], dtype, device, requires_grad)
    array = Fill(sizes, translate(value), own, device)().raw
    if own in INTEGER.dtypes:
        array.storage.bounds = (int(value), int(value))
    return leaf(array, requires_grad)


@typed_as(signatures.making)
def zeros(
    shape: Shape, dtype: Any = f32, *, device: Device = DEFAULT_CPU, requires_grad: bool = False
) -> Variable:
    """Zeros of a shape."""
    return _filled("zeros", shape, 0, dtype or f32, device, requires_grad)


@typed_as(signatures.making)
def ones(
    shape: Shape, dtype: Any = f32, *, device: Device = DEFAULT_CPU, requires_grad: bool = False
) -> Variable:
    """Ones of a shape."""
    return _filled("ones", shape, 1, dtype or f32, device, requires_grad)


@overload
def full(
    shape: Shape, fill_value: bool, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[bool_, Any, OrCPU]: ...
@overload
def full(
    shape: Shape, fill_value: int, *, device: OrCPU = DEFAULT_CPU, requires_grad: bool = False
) -> Variable[i64, Any, OrCPU]: ...
@overload
def full(
    shape: Shape,
    fill_value: float,
    dtype: type[OrF32] = DEFAULT_F32,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[OrF32, Any, OrCPU]: ...
def full(
    shape: Shape,
    fill_value: float,
    dtype: Any = None,
    *,
    device: Device = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable:
    """One value in a shape. Without a dtype, the value's type decides."""
    return _filled("full", shape, fill_value, dtype, device, requires_grad)


def like(name: str, x: Variable, dtype: object, device: Device | None) -> tuple[Any, Device]:
    """The dtype and the device that were asked for, or else those of `x`."""
    check(rules.made_like, x, name=name)
    return (x.dtype if dtype is None else dtype), (x.device if device is None else device)


@typed_as(signatures.making_like)
def zeros_like(
    x: Variable, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Variable:
    """Zeros with the shape of `x`, and by default its dtype and device."""
    dtype, device = like("zeros_like", x, dtype, device)
    return _filled("zeros_like", x.shape, 0, dtype, device, requires_grad)


@typed_as(signatures.making_like)
def ones_like(
    x: Variable, dtype: Any = None, *, device: Device | None = None, requires_grad: bool = False
) -> Variable:
    """Ones with the shape of `x`, and by default its dtype and device."""
    dtype, device = like("ones_like", x, dtype, device)
    return _filled("ones_like", x.shape, 1, dtype, device, requires_grad)


@typed_as(signatures.filling_like)
def full_like(
    x: Variable,
    fill_value: float,
    dtype: Any = None,
    *,
    device: Device | None = None,
    requires_grad: bool = False,
) -> Variable:
    """One value in the shape of `x`, by default with its dtype and device."""
    dtype, device = like("full_like", x, dtype, device)
    return _filled("full_like", x.shape, fill_value, dtype, device, requires_grad)


_RAMP = Pointwise("arange", ANY, lambda position, start, step: start + position * step)
# Each half is counted from its own end, so that both ends are exact.
_SPAN = Pointwise(
    "linspace",
    FLOAT,
    lambda position, start, stop, step, last: f.where(
        2 * position <= last, start + position * step, stop - (last - position) * step
    ),
)
_DIAGONAL = Pointwise("eye", ANY, lambda row, column, k: f.equal(row + k, column))


def _counted(
    formula: Pointwise, count: int, scalars: Sequence[float], dtype: str, device: Device
) -> Array:
    """A formula of the positions 0 to `count` - 1."""
    working = computed_as(dtype) if dtype in FLOAT.dtypes else "i64"
    return converted(formula.run(device, working, (Arange(count, device)(), *scalars)), dtype).raw


@overload
def arange(
    start: int,
    stop: int | None = None,
    step: int = 1,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[i64, D1, OrCPU]: ...
@overload
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: type[OrF32] = DEFAULT_F32,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[OrF32, D1, OrCPU]: ...
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    *,
    device: Device = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable:
    """As Python's `range`, also for floats."""
    (count,), own = planned(
        "arange", rules.arange, [start, stop, step], dtype, device, requires_grad
    )
    first, step = 0 if stop is None else translate(start), translate(step)
    array = _counted(_RAMP, count, (first, step), own, device)
    if own == "i64":
        last = first + (count - 1) * step
        array.storage.bounds = (int(min(first, last)), int(max(first, last)))
    return leaf(array, requires_grad)


@composite
def linspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: type[FloatOrF32] = DEFAULT_F32,
    *,
    endpoint: bool = True,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[FloatOrF32, D1, OrCPU]:
    """`num` evenly spaced values from `start` to `stop`, which `endpoint` includes."""
    arguments = [start, stop, num]
    (count,), own = planned("linspace", rules.linspace, arguments, dtype, device, requires_grad)
    last = count - bool(endpoint)
    scalars = (float(start), float(stop), float(stop - start) / max(last, 1), last)
    return leaf(_counted(_SPAN, count, scalars, own, device), requires_grad)


def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: type[OrF32] = DEFAULT_F32,
    *,
    device: OrCPU = DEFAULT_CPU,
    requires_grad: bool = False,
) -> Variable[OrF32, D2, OrCPU]:
    """An (n, m) matrix, by default square, with ones on diagonal `k`, which counts upward."""
    (rows, columns), own = planned("eye", rules.eye, [n, m, k], dtype, device, requires_grad)
    row, column = with_shape(Arange(rows, device)(), (rows, 1)), Arange(columns, device)()
    return leaf(converted(_DIAGONAL.apply(row, column, int(k)), own).raw, requires_grad)
