"""What a rule knows of a Variable, and the checks that most rules share."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from typedgrad.rules.dtypes import names_of
from typedgrad.rules.errors import DeviceError, DTypeError, OptionError, ShapeError, Undecided
from typedgrad.rules.sizes import Shape, Size, Symbolic, less, show_shape

_Choice = TypeVar("_Choice")


class Spec(NamedTuple):
    """A Variable without its values. The rank is always known; None is an unknown dtype or device.

    A dtype is "f32" and so on, and a device "CPU", "OpenCL" or "CUDA(1)". Under mypy either may
    also be the name of a type variable, such as "F" or "Dev".
    """

    dtype: str | None
    shape: Shape
    device: str | None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Sequence[Size]) -> "Spec":
        return Spec(self.dtype, tuple(shape), self.device)

    def with_size(self, axis: int, size: Size) -> "Spec":
        return self.with_shape([size if i == axis else own for i, own in enumerate(self.shape)])

    def with_dtype(self, dtype: str | None) -> "Spec":
        return Spec(dtype, self.shape, self.device)

    def __str__(self) -> str:
        return show_shape(self.shape)


class Kind(NamedTuple):
    """A family of dtypes, with the words for it and the dtype to suggest."""

    dtypes: frozenset[str]
    words: str
    usual: str


FLOAT = Kind(names_of("float"), "a float dtype", "f32")
INTEGER = Kind(names_of("integer"), "an integer dtype", "i64")
BOOL = Kind(names_of("bool"), "bool_", "bool_")
NUMBER = Kind(FLOAT.dtypes | INTEGER.dtypes, "a float or integer dtype", "f32")
BITS = Kind(BOOL.dtypes | INTEGER.dtypes, "bool_ or an integer dtype", "bool_")
ANY = Kind(NUMBER.dtypes | BOOL.dtypes, "any dtype", "f32")


class DTypeVariable(str):
    """The name of a dtype variable, with the dtypes that it may stand for."""

    dtypes: frozenset[str] = ANY.dtypes


def possible_dtypes(dtype: str | None) -> frozenset[str]:
    if isinstance(dtype, DTypeVariable):
        return dtype.dtypes
    return frozenset({dtype}) if dtype in ANY.dtypes else ANY.dtypes


def need_dtype(x: Spec, kind: Kind, role: str = "its input") -> None:
    if x.dtype not in kind.dtypes and not possible_dtypes(x.dtype) & kind.dtypes:
        fix = f"use .astype({kind.usual})" + (", or a comparison" if kind is BOOL else "")
        raise DTypeError(f"takes {role} as {kind.words}, but it is {x.dtype}; {fix}")


def need_rank(
    x: Spec, *ranks: int, role: str = "its input", axes: str = "", index: str = "[None]"
) -> None:
    """`axes` names the expected axes, as in "(batch, time)". `index` adds a missing one."""
    if x.rank not in ranks:
        wanted = " or ".join(map(str, ranks)) + (f", {axes}" if axes else "")
        # Where higher ranks are taken too, one more axis may be read as another kind of input.
        fix = (
            f"; add the missing axis with {index} or unsqueeze" if x.rank + 1 == max(ranks) else ""
        )
        raise ShapeError(f"takes {role} with rank {wanted}, but {x} has rank {x.rank}{fix}")


def need_min_rank(x: Spec, rank: int, role: str = "its input") -> None:
    if x.rank < rank:
        raise ShapeError(f"takes {role} with rank {rank} or more, but {x} has rank {x.rank}")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A result or an index, which may be one item or a tuple of them, as a tuple."""
    return value if isinstance(value, tuple) else (value,)


def common_dtype(*operands: Spec | None) -> str | None:
    known = [x.dtype for x in operands if x is not None and x.dtype is not None]
    for dtype in known[1:]:
        if dtype != known[0]:
            raise DTypeError(
                f"takes operands of one dtype, but got {known[0]} and {dtype}; "
                f"use {_conversion(known[0], dtype)}"
            )
    return known[0] if known else None


# Which of two dtypes to keep. Floats come first, and an f64 mostly came from NumPy by accident.
_PREFERRED = ("f32", "f64", "bf16", "f16", "i64", "i32", "u8", "bool_")


def _conversion(a: str, b: str) -> str:
    """A dtype variable is kept, since it is the caller's choice."""
    kept, other = sorted((a, b), key=lambda x: _PREFERRED.index(x) if x in _PREFERRED else -1)
    return f".astype({kept}) on the {other} one"


def common_device(*operands: Spec | None) -> str | None:
    known = [x.device for x in operands if x is not None and x.device is not None]
    for device in known[1:]:
        if device != known[0]:
            raise DeviceError(
                f"takes operands on one device, but got {known[0]} and {device}; use .to(device)"
            )
    return known[0] if known else None


def match_weights(x: Spec, *weights: Spec | None) -> Spec:
    """`x`, checked against the float weights of a layer, with what they tell about it."""
    dtype, device = x.dtype, x.device
    for weight in weights:
        if weight is None:
            continue
        if None not in (device, weight.device) and device != weight.device:
            raise DeviceError(
                f"has its weights on {weight.device}, but the input is on {device}; "
                "build the layer with device=, or move the input with .to(device)"
            )
        if None not in (dtype, weight.dtype) and dtype != weight.dtype:
            raise DTypeError(
                f"has {weight.dtype} weights, but the input is {dtype}; use .astype({weight.dtype})"
            )
        dtype, device = dtype or weight.dtype, device or weight.device
    matched = Spec(dtype, x.shape, device)
    need_dtype(matched, FLOAT)
    return matched


def need_whole(name: str, value: object, minimum: int | None = 0) -> None:
    """Check an option that is a size, a count or, with no minimum, an offset."""
    if not isinstance(value, int | Symbolic) or isinstance(value, bool):
        raise OptionError(f"takes a whole number as {name}, but got {value!r}")
    if minimum is not None and less(value, minimum):
        raise ShapeError(f"needs {name} of at least {minimum}, but got {name}={value}")


def need_probability(name: str, value: float | Symbolic) -> None:
    if not isinstance(value, Symbolic) and not 0 <= value <= 1:
        raise OptionError(f"needs {name} between 0 and 1, but got {name}={value}")


def need_choice(name: str, value: _Choice, choices: Collection[_Choice]) -> _Choice:
    if isinstance(value, Symbolic):
        raise Undecided
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise OptionError(f"takes {name} as one of {listed}, but got {name}={value!r}")
    return value


def find_axis(x: Spec, axis: int, name: str = "axis", extra: int = 0) -> int:
    """`axis` counted from the front. `extra` is the number of axes that the op adds."""
    need_whole(name, axis, None)
    rank = x.rank + extra
    if not -rank <= axis < rank:
        valid = f"takes {-rank} to {rank - 1}" if rank else "has no axes"
        raise ShapeError(f"got {name}={axis}, but an input of shape {x} {valid}")
    return axis % rank


def find_axes(x: Spec, axes: int | Sequence[int] | None, name: str = "axis") -> tuple[int, ...]:
    """Distinct axes counted from the front; None stands for all of them."""
    if axes is None:
        return tuple(range(x.rank))
    if isinstance(axes, Spec):
        raise OptionError(f"takes whole numbers as {name}, but got a Variable")
    listed = axes if isinstance(axes, Sequence) else (axes,)
    found = tuple(find_axis(x, axis, name) for axis in listed)
    if len(set(found)) < len(found):
        raise ShapeError(f"got {name}={axes}, which names an axis twice")
    return found
