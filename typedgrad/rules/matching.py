"""The rule of annotations: Specs are held against Patterns, whose names must agree in one call.

    bindings = Bindings()
    bindings.match(x_pattern, x, argument("x"))
    bindings.match(y_pattern, y, argument("y"))
    bindings.settle()
    result = bindings.instantiate(result_pattern)

The names in a pattern are only ever keys, and those in a Spec only ever values. So under mypy a
caller's `B` is never taken for the callee's.
"""

from typing import NamedTuple

from typedgrad.rules.errors import DeviceError, DTypeError, ShapeError
from typedgrad.rules.patterns import (
    DEVICE_KINDS,
    DeviceVariable,
    DTypePattern,
    OrOne,
    Pattern,
    Run,
    family,
    find_run,
)
from typedgrad.rules.sizes import (
    UNKNOWN,
    Polynomial,
    Shape,
    Size,
    Unknown,
    best_known,
    differ,
    named,
    names_in,
    show_shape,
    substitute,
)
from typedgrad.rules.spec import DTypeVariable, Kind, Spec, possible_dtypes


class Place(NamedTuple):
    """Where a value stands, in the words of a message: "takes" "its input"."""

    verb: str
    role: str

    def __str__(self) -> str:
        return f"{self.verb} {self.role}"


def argument(name: str) -> Place:
    return Place("takes", name)


INPUT = argument("its input")  # For a function's only Variable.
RESULT = Place("must return", "its result")


class _Axis(NamedTuple):
    """One actual size beside what the pattern wants there."""

    wanted: Size
    actual: Size
    position: int  # From the end, where the rank is unknown.


class Bindings:
    """What the names of one call stand for. Its methods raise a `MismatchError` with no subject.

    A name may be set directly, as for a generic instance: `bindings.sizes["In"] = 784`.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, Size] = {}
        self.runs: dict[str, Shape] = {}
        self.dtypes: dict[str, str] = {}
        self.devices: dict[str, str] = {}
        self.sources: dict[str, str] = {}  # What bound each name, for messages.
        self._waiting: list[tuple[_Axis, Shape, Shape, Place]] = []

    def copy(self) -> "Bindings":
        other = Bindings()
        vars(other).update({key: value.copy() for key, value in vars(self).items()})
        return other

    def assume(self, pattern: Pattern) -> None:
        """Let each name of a parameter stand for itself, as it does in the function's body."""
        if isinstance(pattern.dtype, DTypeVariable):
            self.dtypes[pattern.dtype] = pattern.dtype
        if isinstance(pattern.device, DeviceVariable):
            self.devices[pattern.device] = pattern.device
        for axis in pattern.shape:
            if isinstance(axis, Run) and axis.name:
                self.runs[axis.name] = (axis,)
            self.sizes.update({name: named(name) for name in names_in(axis)})

    def match(self, pattern: Pattern, x: Spec, place: Place = INPUT) -> None:
        """Check `x`, and bind the names that it settles. Arithmetic waits for `settle`."""
        self.match_device(pattern.device, x.device, place)
        self.match_dtype(pattern.dtype, x.dtype, place)
        self.match_shape(pattern.shape, x.shape, place)

    def match_device(self, wanted: str | None, actual: str | None, place: Place) -> None:
        if wanted is None or actual is None:
            return
        kind = actual.partition("(")[0]
        if not isinstance(wanted, DeviceVariable):
            fits = kind == wanted or getattr(actual, "kinds", None) == {wanted}
        elif wanted in self.devices:
            wanted = self.devices[wanted]
            fits = actual == wanted
        elif fits := kind in wanted.kinds or kind not in DEVICE_KINDS:
            if wanted.isidentifier():  # A union of kinds, such as "CPU | CUDA", is no name.
                self.devices[wanted] = actual
        else:
            wanted = " or ".join(sorted(wanted.kinds))
        if not fits:
            raise DeviceError(f"{place} on {wanted}, but it is on {actual}; use .to(device)")

    def match_dtype(self, wanted: DTypePattern, actual: str | None, place: Place) -> None:
        if wanted is None or actual is None:
            return
        if isinstance(wanted, DTypeVariable):
            if wanted not in self.dtypes:
                self.match_dtype(family(wanted.dtypes), actual, place)
            wanted = self.dtypes.setdefault(wanted, actual)
        if isinstance(wanted, Kind):
            if possible_dtypes(actual) & wanted.dtypes:
                return
            words, usual = wanted.words, wanted.usual
        elif actual == wanted:
            return
        else:
            words, usual = wanted, "dtype" if isinstance(wanted, DTypeVariable) else wanted
        raise DTypeError(f"{place} as {words}, but it is {actual}; use .astype({usual})")

    def match_size(self, wanted: Size, actual: Size, place: Place) -> None:
        """Check a whole number, such as the argument for `n_in: In`."""
        if not self._bind_size(wanted, actual, place):
            raise ShapeError(f"{place} as {self._explain(wanted)}, but it is {actual}")

    def match_shape(self, wanted: Shape, actual: Shape, place: Place) -> None:
        aligned = _align(wanted, actual)
        if aligned is None:
            raise _rank_error(wanted, actual, place)
        axes, run = aligned
        for axis in axes:
            if _name_of(axis.wanted) is None and names_in(_plain(axis.wanted)):
                self._waiting.append((axis, wanted, actual, place))
            else:
                self._match_axis(axis, wanted, actual, place)
        name = next((axis.name for axis in wanted if isinstance(axis, Run)), "")
        if name and run is not None and run != (Run(),):
            self.sources.setdefault(name, "" if name in self.runs else place.role)
            bound = self.runs.setdefault(name, run)
            if _shapes_differ(bound, run):
                lead = f"{place} with the shape {show_shape(self._expand(wanted))}"
                source = f", as {name} is {show_shape(bound)} in {self.sources[name]}"
                raise ShapeError(
                    f"{lead}{source if self.sources[name] else ''}, "
                    f"but it has the shape {show_shape(actual)}"
                )

    def settle(self) -> None:
        """Check the arithmetic met so far. A size whose names are unbound is skipped."""
        waiting, self._waiting = self._waiting, []
        for entry in waiting:
            self._match_axis(*entry)

    def instantiate(self, pattern: Pattern) -> Spec:
        """What is known of a value of this pattern. Where its rank is not, it holds a `Run`."""
        dtype, device = pattern.dtype, pattern.device
        if isinstance(dtype, DTypeVariable):
            dtype = self.dtypes.get(dtype)
        if isinstance(device, DeviceVariable):
            device = self.devices.get(device)
        shape: list[Size] = []
        for axis in pattern.shape:
            if isinstance(axis, Run):
                shape += self.runs.get(axis.name, (Run(),))
            else:
                shape.append(UNKNOWN if isinstance(axis, OrOne) else substitute(axis, self.sizes))
        return Spec(None if isinstance(dtype, Kind) else dtype, tuple(shape), device)

    def _bind_size(self, wanted: Size, actual: Size, place: Place) -> bool:
        if isinstance(actual, Unknown | OrOne) or (isinstance(wanted, OrOne) and actual == 1):
            return True
        name = _name_of(wanted)
        if name is None:
            return not differ(substitute(_plain(wanted), self.sizes), actual)
        bound = self.sizes.get(name, UNKNOWN)
        if differ(bound, actual):
            return False
        if isinstance(bound, Unknown):
            self.sources[name] = place.role
        self.sizes[name] = best_known(bound, actual)
        return True

    def _match_axis(self, axis: _Axis, wanted: Shape, actual: Shape, place: Place) -> None:
        if not self._bind_size(axis.wanted, axis.actual, place):
            expected = self.instantiate(Pattern(shape=wanted)).shape
            fix = "; reorder its axes with permute" if _is_reordered(expected, actual) else ""
            raise ShapeError(
                f"{place} with the shape {show_shape(wanted)}, but axis {axis.position} of "
                f"{show_shape(actual)} is {axis.actual}, not {self._explain(axis.wanted)}{fix}"
            )

    def _explain(self, wanted: Size) -> str:
        """A wanted size with its value: "784", "B = 64 (from x)" or "H // 2 = 14"."""
        size = _plain(wanted)
        value = substitute(size, self.sizes)
        source = self.sources.get(_name_of(size) or "")
        words = str(size) if value == size else f"{size} = {value}"
        words += f" (from {source})" if source else ""
        return f"1 or {words}" if isinstance(wanted, OrOne) else words

    def _expand(self, wanted: Shape) -> Shape:
        """The pattern with its run of axes written out."""
        parts = (self.runs.get(a.name, (a,)) if isinstance(a, Run) else (a,) for a in wanted)
        return tuple(size for part in parts for size in part)


def _plain(size: Size) -> Size:
    return size.size if isinstance(size, OrOne) else size


def _name_of(size: Size) -> str | None:
    """The size's name, if it is a bare name and not a formula."""
    size = _plain(size)
    return size.text if isinstance(size, Polynomial) and size.text in names_in(size) else None


def _align(wanted: Shape, actual: Shape) -> tuple[list[_Axis], Shape | None] | None:
    """Pair up the axes that surely correspond, and find those that the wanted run covers.

    None if the ranks cannot be equal.
    """
    runs = find_run(wanted), find_run(actual)
    fixed = [
        len(shape) - (run is not None) for shape, run in zip((wanted, actual), runs, strict=True)
    ]
    if (runs[1] is None and fixed[0] > fixed[1]) or (runs[0] is None and fixed[1] > fixed[0]):
        return None
    ends = [(run, size - run) for run, size in zip(runs, fixed, strict=True) if run is not None]
    head = min((end[0] for end in ends), default=len(actual))
    tail = min((end[1] for end in ends), default=0)
    rank = len(actual) if runs[1] is None else 0
    axes = [_Axis(wanted[i], actual[i], i) for i in range(head)]
    axes += [_Axis(wanted[i], actual[i], i + rank) for i in range(-tail, 0)]
    sure = runs[0] is not None and head + tail == fixed[0]
    return axes, actual[head : len(actual) - tail] if sure else None


def _shapes_differ(a: Shape, b: Shape) -> bool:
    aligned = _align(a, b)
    if aligned is None:
        return True
    shared = {axis for axis in a if isinstance(axis, Run) and axis.name}.intersection(b)
    if shared and len(a) != len(b):
        return True
    sizes = (axis[:2] for axis in aligned[0])
    return any(differ(x, y) for x, y in sizes if OrOne not in (type(x), type(y)))


def _is_reordered(expected: Shape, actual: Shape) -> bool:
    """Whether the known sizes, two at least, are all there in another order."""
    known = [size for size in expected if not isinstance(size, Unknown)]
    enough = all(known.count(size) <= actual.count(size) for size in known)
    return len(known) > 1 and enough and len(expected) == len(actual)


def _rank_error(wanted: Shape, actual: Shape, place: Place) -> ShapeError:
    def rank(shape: Shape) -> str:
        return str(len(shape)) if find_run(shape) is None else f"{len(shape) - 1} or more"

    named_axes = any(not isinstance(size, Unknown) for size in wanted)
    axes = f", {show_shape(wanted)}" if named_axes else ""
    missing = len(wanted) - (find_run(wanted) is not None) == len(actual) + 1
    fix = "; add the missing axis with [None] or unsqueeze" if missing else ""
    return ShapeError(
        f"{place} with rank {rank(wanted)}{axes}, "
        f"but {show_shape(actual)} has rank {rank(actual)}{fix}"
    )
