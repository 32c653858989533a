"""Rules of einops' `rearrange`, `reduce`, `repeat` and `einsum`, for the static checkers.

At run time einops checks its own patterns. These refuse what it refuses, and where its versions
may differ they raise `Undecided`. Their names are not typedgrad's, so they are not in the registry.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_letters
from typing import NamedTuple

from typedgrad.rules import joining, products
from typedgrad.rules.errors import MismatchError, ShapeError, Undecided
from typedgrad.rules.meanings import axis_of, factors_of, regrouped
from typedgrad.rules.registry import find_rule
from typedgrad.rules.sizes import (
    UNKNOWN,
    UNKNOWN_FLOAT,
    Shape,
    Size,
    Symbolic,
    Unknown,
    best_known,
    differ,
    indivisible,
    less,
    product,
)
from typedgrad.rules.spec import Spec

_DOTS = "..."
_REDUCTIONS = ("min", "max", "sum", "mean", "prod", "any", "all")
_WORD = re.compile(r"\.\.\.|\w+|[^ ]")
_HIGHEST_RANK_TRIED = 6  # By `rank_search`, for a Variable whose rank is not known.

# The names that make one axis. A number is named "2@5", by its value and its place in the pattern.
_Group = tuple[str, ...]


class PatternError(ShapeError, RuntimeError):
    """Stands for einops' own error, which is a RuntimeError."""


class Split(NamedTuple):
    """The input with an axis for each name on the left of a pattern."""

    x: Spec
    dropped: tuple[int, ...]  # The axes that the right side lacks.
    scrambles: MismatchError | None  # A fault that einops does not raise.


def _refusal(pattern: str, detail: str) -> PatternError:
    return PatternError(f'got "{pattern}", but {detail}')


def _sides(pattern: object) -> list[str]:
    if not isinstance(pattern, str) or "…" in pattern or re.search(r"\w\.|\.\w", pattern):
        raise Undecided
    if pattern.count("->") != 1:
        raise _refusal(pattern, 'a pattern needs one "->"')
    return pattern.split("->")


def _groups(pattern: str, side: str, offset: int = 0) -> list[_Group | str]:
    """The axes of one side. An ellipsis outside brackets is no group, as it is several axes."""
    groups: list[_Group | str] = []
    inside: list[str] | None = None
    for match in _WORD.finditer(side):
        word = match.group()
        if word == "(" and inside is None:
            inside = []
        elif word == ")" and inside is not None:
            groups.append(tuple(inside))
            inside = None
        elif word in "()":
            raise _refusal(pattern, "brackets must come in pairs, and cannot be nested")
        elif word == _DOTS and inside is None:
            groups.append(word)
        elif word.isdecimal() and int(word):
            names = [f"{word}@{offset + match.start()}"] * (int(word) > 1)
            groups.append(tuple(names)) if inside is None else inside.extend(names)
        elif word == _DOTS or (word.isidentifier() and word in ("_", word.strip("_"))):
            groups.append((word,)) if inside is None else inside.append(word)
        else:
            raise _refusal(pattern, f"{word!r} is no name for an axis")
    if inside is not None:
        raise _refusal(pattern, "a bracket is not closed")
    return groups


def _names(groups: Sequence[_Group | str]) -> list[str]:
    return [name for group in groups for name in ((group,) if isinstance(group, str) else group)]


def _shown(names: Sequence[str]) -> str:
    return " ".join(name.partition("@")[0] for name in names)


@functools.lru_cache(maxsize=1024)
def _parsed(kind: str, pattern: str) -> tuple[list[_Group | str], list[_Group | str]]:
    """The two sides, checked for all that does not depend on the input."""
    before, after = _sides(pattern)
    left, right = _groups(pattern, before), _groups(pattern, after, len(before))
    old, new = _names(left), _names(right)
    for names in (old, new):
        if "_" in names:
            raise _refusal(pattern, "'_' is no name for an axis")
        if twice := [name for name in names if names.count(name) > 1]:
            raise _refusal(pattern, f"{twice[0]!r} comes twice on one side")
    if _DOTS in old and _DOTS not in left:
        raise _refusal(pattern, f"'{_DOTS}' cannot stand in brackets on the left")
    if kind != "reduce" and (lost := [name for name in old if name not in new]):
        fix = "; to reduce over it, use reduce" if kind == "rearrange" else ""
        fix = "; give it a name and a length" if "@" in lost[0] and kind == "rearrange" else fix
        raise _refusal(pattern, f"{_shown(lost[:1])!r} is only on the left{fix}")
    if made := [n for n in new if n not in old and (kind != "repeat" or n == _DOTS)]:
        fix = "; to copy along it, use repeat" if made[0] != _DOTS else ""
        raise _refusal(pattern, f"{_shown(made[:1])!r} is only on the right{fix}")
    return left, right


def _spread(groups: Sequence[_Group | str], spare: int) -> list[_Group]:
    """With a name for each of the `spare` axes that an ellipsis stands for."""
    names = [f"{_DOTS}{number}" for number in range(spare)]
    spread: list[_Group] = []
    for group in groups:
        if isinstance(group, str):
            spread += [(name,) for name in names]
        else:
            spread.append(tuple(n for one in group for n in (names if one == _DOTS else [one])))
    return spread


def _spare_axes(x: Spec, pattern: str, groups: Sequence[_Group | str], role: str) -> int:
    """How many axes of `x` are left for the ellipsis."""
    is_open = _DOTS in groups
    if len(groups) > _HIGHEST_RANK_TRIED >= x.rank and any(isinstance(n, Unknown) for n in x.shape):
        raise Undecided
    spare = x.rank - (len(groups) - is_open)
    if spare < 0 or (spare and not is_open):
        wanted = f"{x.rank - spare}{' or more' * is_open}"
        raise _refusal(pattern, f"{role} is for rank {wanted}, and {x} has rank {x.rank}")
    return spare


def _known_lengths(
    pattern: str, names: Sequence[str], lengths: Mapping[str, Size]
) -> dict[str, Size]:
    for name, size in lengths.items():
        if not isinstance(size, int | Symbolic) or size is UNKNOWN_FLOAT or less(size, 0):
            raise Undecided
        if name not in names:
            raise _refusal(pattern, f"it has no {name!r} for {name}={size}")
    return {**lengths, **{name: int(_shown([name])) for name in names if "@" in name}}


def _parts(
    x: Spec, axis: int, group: _Group, known: Mapping[str, Size], pattern: str
) -> list[Size]:
    """The sizes that one axis splits into."""
    size, given = x.shape[axis], product(known[name] for name in group if name in known)
    missing = [name for name in group if name not in known]
    text = f"({_shown(group)})" if len(group) != 1 else repr(_shown(group))
    where = f"axis {axis} of {x} has {size}"
    if len(missing) > 1:
        raise _refusal(pattern, f"{text} needs all its lengths but one; add {missing[0]}=")
    if not missing and differ(size, given):
        raise _refusal(pattern, f"{text if group else 'its 1'} needs {given}, and {where}")
    if missing and given != 0 and indivisible(size, given):
        raise _refusal(pattern, f"{text} needs a multiple of {given}, and {where}")
    if len(group) == 1:
        return [size if missing or isinstance(size, int) else best_known(size, given)]
    return [known[name] if name in known else size // given for name in group]


def _with_meanings(size: Size, parts: list[Size], asked: list[Size]) -> list[Size] | None:
    """The parts with what was folded into `size`, or None if they come in another order."""
    groups, error = regrouped((size,), tuple(parts), asked)
    if isinstance(error, ShapeError) and any(factor.meaning for factor in factors_of(size)):
        return None
    return [
        axis_of(group, part) if group and isinstance(part, int) else part
        for part, group in zip(parts, groups or [[]] * len(parts), strict=True)
    ]


def _regrouping(
    kind: str, tensor: Spec | Sequence[Spec], pattern: str, lengths: Mapping[str, Size]
) -> tuple[Split, list[Size]]:
    """The input split into its named axes, and the shape of the result."""
    x = tensor if isinstance(tensor, Spec) else joining.stack(tensor)
    before, after = _parsed(kind, pattern)
    known = _known_lengths(pattern, _names([*before, *after]), lengths)
    spare = _spare_axes(x, pattern, before, "its left side")
    left, right = _spread(before, spare), _spread(after, spare)
    sizes: dict[str, Size] = {}
    scrambles = None
    for axis, group in enumerate(left):
        parts = _parts(x, axis, group, known, pattern)
        if len(group) > 1:
            meant = _with_meanings(x.shape[axis], parts, [known.get(name, -2) for name in group])
            parts = meant or parts
            if meant is None:
                scrambles = ShapeError(
                    f'would scramble {x} with "{pattern}", as axis {axis} was not folded in the '
                    f"order ({_shown(group)}); reorder those names"
                )
        sizes.update(zip(group, parts, strict=True))
    kept = _names(right)
    if unsized := [name for name in kept if name not in sizes and name not in known]:
        raise _refusal(pattern, f"{unsized[0]!r} is new and needs a length; add {unsized[0]}=")
    dropped = tuple(axis for axis, name in enumerate(sizes) if name not in kept)
    split, everything = Split(x.with_shape([*sizes.values()]), dropped, scrambles), known | sizes
    return split, [
        everything[group[0]] if len(group) == 1 else product(map(everything.__getitem__, group))
        for group in right
    ]


def split(
    kind: str, tensor: Spec | Sequence[Spec], pattern: str, lengths: Mapping[str, Size]
) -> Split:
    return _regrouping(kind, tensor, pattern, lengths)[0]


def _rearranged(kind: str, tensor: Spec | Sequence[Spec], pattern: str, /, **lengths: Size) -> Spec:
    parts, shape = _regrouping(kind, tensor, pattern, lengths)
    return parts.x.with_shape(shape)


def reduce(tensor: Spec | Sequence[Spec], pattern: str, reduction: str, /, **lengths: Size) -> Spec:
    """A `reduction` that is not known, such as a function, leaves the dtype unknown."""
    if reduction in ("rearrange", "repeat"):  # As einops itself calls it.
        return _rearranged(reduction, tensor, pattern, **lengths)
    if isinstance(reduction, str) and reduction not in _REDUCTIONS:
        raise PatternError(f"takes a function or one of {_REDUCTIONS}, but got {reduction!r}")
    parts, shape = _regrouping("reduce", tensor, pattern, lengths)
    if not parts.dropped:
        return parts.x.with_shape(shape)
    rule = find_rule(reduction) if isinstance(reduction, str) else None
    return (rule(parts.x, parts.dropped) if rule else parts.x.with_dtype(None)).with_shape(shape)


def einsum(*arguments: Spec | str) -> Spec:
    *given, pattern = arguments
    operands = [x for x in given if isinstance(x, Spec)]
    if not isinstance(pattern, str) or not operands or len(operands) < len(given):
        raise Undecided
    before, after = _sides(pattern)
    terms = [_groups(pattern, term) for term in (*before.split(","), after)]
    if any(group != _DOTS and (len(group) != 1 or "@" in group[0]) for t in terms for group in t):
        raise Undecided  # Brackets and numbers, which einops does not take here yet.
    *inputs, output = map(_names, terms)
    if len(inputs) != len(operands):
        raise _refusal(pattern, f"{len(operands)} operands for its {len(inputs)} terms")
    if any(names.count(_DOTS) > 1 for names in inputs):
        raise _refusal(pattern, f"'{_DOTS}' comes twice in one term")
    letters = dict(zip(dict.fromkeys(n for t in inputs for n in t), ascii_letters, strict=False))
    for name in output:
        if output.count(name) > 1 or (name not in letters and name != _DOTS):
            raise _refusal(pattern, f"{name!r} must be an operand's, and come once on the right")
    for x, term, names in zip(operands, terms, inputs, strict=False):
        _spare_axes(x, pattern, term, f'"{_shown(names)}"')
    letters[_DOTS] = _DOTS
    spelled = ["".join(letters[name] for name in names) for names in (*inputs, output)]
    try:
        return products.einsum(f"{','.join(spelled[:-1])}->{spelled[-1]}", *operands)
    except ShapeError as error:  # It names the axis by its letter.
        spelling = {repr(letter): repr(name) for name, letter in letters.items()}
        error.detail = re.sub(r"'\w'", lambda x: spelling.get(x[0], x[0]), error.detail)
        raise


# The next three only give sizes. What does not fit them is left to einops.


def parse_shape(x: Spec, pattern: str) -> dict[str, Size]:
    groups = _groups(pattern, pattern)
    left = _spread(groups, x.rank - len(groups) + 1)
    if len(left) != x.rank or any(len(group) > 1 for group in left):
        raise Undecided
    named = zip(left, x.shape, strict=True)
    return {n: size for group, size in named for n in group if n.isidentifier() and n != "_"}


def _around_star(x: Spec, pattern: str) -> tuple[Shape, Shape, Shape]:
    """The sizes before the `*` of a packing pattern, those that it stands for, and those after."""
    names = pattern.split()
    if names.count("*") != 1 or x.rank < len(names) - 1:
        raise Undecided
    start = names.index("*")
    end = start + x.rank - len(names) + 1
    return x.shape[:start], x.shape[start:end], x.shape[end:]


def pack(tensors: Sequence[Spec], pattern: str) -> tuple[Spec, list[Shape]]:
    parts = [_around_star(x, pattern) for x in tensors]
    flat = [x.with_shape((*a, product(b), *c)) for x, (a, b, c) in zip(tensors, parts, strict=True)]
    return joining.concat(flat, len(parts[0][0])), [packed for _, packed, _ in parts]


def unpack(tensor: Spec, packed_shapes: Sequence[Shape], pattern: str) -> list[Spec]:
    before, _, after = _around_star(tensor, pattern)
    shapes = ([UNKNOWN if size == -1 else size for size in shape] for shape in packed_shapes)
    return [tensor.with_shape((*before, *shape, *after)) for shape in shapes]


# Each takes its Variables, pattern and reduction by position, and the lengths of axes by name.
RULES: dict[str, Callable[..., Spec]] = {
    "rearrange": functools.partial(_rearranged, "rearrange"),
    "repeat": functools.partial(_rearranged, "repeat"),
    "reduce": reduce,
    "einsum": einsum,
}
PARAMETERS = ("tensor", "pattern", "reduction")
KEEP_DTYPE = ("rearrange", "repeat")
