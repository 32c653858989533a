"""An annotation as plain data. `typedgrad.rules.matching` holds Variables against it.

The plugin builds a `Pattern` from a mypy type, and the guards build one from a run-time hint.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic, named, names_in, parse_size, show_shape
from typedgrad.rules.spec import ANY, FLOAT, INTEGER, NUMBER, DTypeVariable, Kind

DEVICE_KINDS = frozenset({"CPU", "OpenCL", "CUDA"})


@dataclasses.dataclass(frozen=True, repr=False)
class Run(Symbolic):
    """Any number of axes: `*Lead`, a whole shape `S`, or `...` if it has no name.

    A shape holds one at most. Under mypy the shape of an actual Variable may hold one too.
    """

    name: str = ""

    def __repr__(self) -> str:
        return f"*{self.name}" if self.name else "..."


@dataclasses.dataclass(frozen=True, repr=False)
class OrOne(Symbolic):
    """jaxtyping's `#b`: this size, or 1."""

    size: Size

    def __repr__(self) -> str:
        return f"#{self.size}"


class DeviceVariable(str):
    """The name of a device variable, with the kinds of device that it may stand for."""

    kinds: frozenset[str] = DEVICE_KINDS


DTypePattern: TypeAlias = str | Kind | None
ANY_SHAPE: tuple[Size, ...] = (Run(),)


class Pattern(NamedTuple):
    """`Variable[dtype, shape, device]`. None is a slot that takes anything.

    The dtype is a name such as "f32", a `Kind` or a `DTypeVariable`. The device is a kind such as
    "CUDA", or a `DeviceVariable`. An axis is a size, a `Run` or an `OrOne`.
    """

    dtype: DTypePattern = None
    shape: tuple[Size, ...] = ANY_SHAPE
    device: str | None = None

    def __str__(self) -> str:
        dtype = self.dtype.words if isinstance(self.dtype, Kind) else self.dtype
        return f"{dtype or '?'} {show_shape(self.shape)} on {self.device or '?'}"

    def names(self) -> set[str]:
        """The names of its sizes, its run of axes and its variables."""
        found: set[str] = {
            slot for slot in (self.dtype, self.device)
            if isinstance(slot, DTypeVariable | DeviceVariable)
        }  # fmt: skip
        for axis in self.shape:
            if isinstance(axis, Run):
                found.add(axis.name)
            else:
                found |= names_in(axis.size if isinstance(axis, OrOne) else axis)
        return found - {""}


def dtype_variable(name: str, dtypes: Iterable[str] = ANY.dtypes) -> DTypeVariable:
    variable = DTypeVariable(name)
    variable.dtypes = frozenset(dtypes)
    return variable


def device_variable(name: str, kinds: Iterable[str] = DEVICE_KINDS) -> DeviceVariable:
    variable = DeviceVariable(name)
    variable.kinds = frozenset(kinds)
    return variable


def family(dtypes: Iterable[str]) -> DTypePattern:
    """The pattern that takes just these dtypes, of which there is one at least."""
    wanted = frozenset(dtypes)
    if wanted == ANY.dtypes:
        return None
    listed = sorted(wanted)
    if len(listed) == 1:
        return listed[0]
    usual = next((dtype for dtype in ("f32", "i64") if dtype in wanted), listed[0])
    known = (kind for kind in (FLOAT, INTEGER, NUMBER) if kind.dtypes == wanted)
    return next(known, Kind(wanted, " or ".join(listed), usual))


def find_run(shape: Iterable[Size]) -> int | None:
    """Where the run of axes is, if there is one; the rank is then unknown."""
    return next((index for index, axis in enumerate(shape) if isinstance(axis, Run)), None)


JAXTYPING_DTYPES: dict[str, DTypePattern] = {
    "Shaped": None,
    "Num": NUMBER,
    "Real": NUMBER,
    "Inexact": FLOAT,
    "Float": FLOAT,
    "Float16": "f16",
    "BFloat16": "bf16",
    "Float32": "f32",
    "Float64": "f64",
    "Integer": INTEGER,
    "Int": family({"i32", "i64"}),
    "Int32": "i32",
    "Int64": "i64",
    "UInt": "u8",
    "UInt8": "u8",
    "Bool": "bool_",
}


def parse_axes(text: str) -> tuple[Size, ...]:
    """Read a jaxtyping string, such as "*batch #heads 2*width _". A malformed one is a ValueError.

    An axis that only Python can work out, such as "{self.width}" or "min(a,b)", is unknown.
    """
    advice = 'separate axes with spaces, as in "*batch channels 28 height//2"'
    axes = []
    for word in text.split():
        try:
            axes.append(_parse_axis(word))
        except ValueError:
            raise ValueError(f"{word!r} in {text!r} is not an axis; {advice}") from None
    if sum(isinstance(axis, Run) for axis in axes) > 1:
        raise ValueError(f"{text!r} has several runs of axes; write *name or ... only once")
    return tuple(axes)


def _parse_axis(word: str) -> Size:
    if word == "...":
        return Run()
    body = word.lstrip("#*_?")
    marks = word.removesuffix(body)
    label, equals, rest = body.partition("=")
    if equals and label.isidentifier() and not rest.startswith("="):  # "rows=4" only documents.
        return _parse_axis(marks + rest)
    misplaced = "..." in body or "#" in body or ("," in body and "(" not in body)
    if misplaced or len(set(marks)) < len(marks):
        raise ValueError
    if "*" in marks:
        if body and not body.isidentifier():
            raise ValueError
        return Run(body if marks == "*" else "")
    if "_" in marks or "?" in marks:
        return UNKNOWN
    size = named(body) if body.isidentifier() else _parse_expression(body)
    return OrOne(size) if "#" in marks else size


def _parse_expression(text: str) -> Size:
    try:
        return parse_size(text)
    except ValueError:
        if "{" not in text:
            try:
                compile(text, "<axis>", "eval")
            except SyntaxError:
                raise ValueError from None
        return UNKNOWN
