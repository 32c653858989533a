"""Checks that the rules of layers share."""

from collections.abc import Sequence

from typedgrad.rules.errors import DeviceError, DTypeError, OptionError, ShapeError
from typedgrad.rules.sizes import Shape, Size, Symbolic, differ
from typedgrad.rules.spec import FLOAT, Spec, need_dtype, possible_dtypes


def weight_spec(shape: Sequence[Size], device: str | None, dtype: str | None) -> Spec:
    """A weight of a layer that is built with `device=` and `dtype=`."""
    if not possible_dtypes(dtype) & FLOAT.dtypes:
        raise DTypeError(f"takes dtype as a float dtype, but got dtype={dtype}")
    return Spec(dtype, tuple(shape), device)


def beside(x: Spec, other: Spec, role: str, same_dtype: bool = False) -> Spec:
    """`x`, checked to be on the device of `other`, with what that tells about it."""
    if None not in (x.device, other.device) and x.device != other.device:
        raise DeviceError(
            f"has its input on {x.device}, but the {role} is on {other.device}; use .to(device)"
        )
    dtype = x.dtype
    if same_dtype:
        need_dtype(other, FLOAT, f"its {role}")
        if None not in (dtype, other.dtype) and dtype != other.dtype:
            raise DTypeError(
                f"has an input of {dtype}, but the {role} is {other.dtype}; use .astype({dtype})"
            )
        dtype = dtype or other.dtype
    return Spec(dtype, x.shape, x.device or other.device)


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes may be equal."""
    return len(a) == len(b) and not any(map(differ, a, b))


def stretches_to(shape: Shape, full: Shape) -> bool:
    """Whether `shape` may broadcast to `full`."""
    sizes = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and not any(differ(a, 1) and differ(a, b) for a, b in sizes)


def need_one_each(name: str, vector: Spec | None, count: Size, unit: str) -> None:
    if vector is not None and (vector.rank != 1 or differ(vector.shape[0], count)):
        raise ShapeError(
            f"takes {name} of shape ({count},), one for each {unit}, but it has the shape {vector}"
        )


def need_features(x: Spec, count: Size, role: str = "the input") -> None:
    if differ(x.shape[-1], count):
        raise ShapeError(f"takes {count} features, but {role} {x} has {x.shape[-1]}")


def need_non_negative(name: str, value: float | Symbolic | None) -> None:
    if value is not None and not isinstance(value, Symbolic) and not value >= 0:
        raise OptionError(f"needs {name} of at least 0, but got {name}={value}")


def need_batch_first(batch_first: bool | Symbolic) -> None:
    if not isinstance(batch_first, Symbolic) and not batch_first:
        raise OptionError(
            "always takes (batch, time, features), but got batch_first=False; "
            "leave it out, and use .swapaxes(0, 1) on (time, batch, features)"
        )
