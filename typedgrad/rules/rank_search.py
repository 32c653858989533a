"""Runs a rule on arguments whose ranks, lengths or dtypes are open, by trying what they may be.

A fault is reported only if every trial fails. The result is what the others have in common.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from typedgrad.rules.errors import MismatchError, ShapeError, Undecided
from typedgrad.rules.joins import BARE, Many, is_sequence, is_size, join
from typedgrad.rules.patterns import Pattern, Run
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, Unknown, named, names_in
from typedgrad.rules.spec import Kind, Spec

# One axis comes first, because it can be shown as the run itself: (..., 128).
_RANKS = (1, 2, 0, 3, 4, 5, 6)
_LENGTHS = (2, 1, 3, 4, 5, 6)
_MOST_TRIALS = 400
_NOTHING = object()


class _ShownAs(Unknown):
    """An unknown size that stands for a run of axes in a message."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class _Trial:
    """One guess at each unknown rank, length and dtype. With no guesses, it lists the unknowns."""

    def __init__(self, choices: Mapping[Hashable, Any], naming: bool = False) -> None:
        self.choices = choices
        self.naming = naming  # Whether a named run gets named sizes, to be found in the result.
        self.open: dict[Hashable, tuple[Any, ...]] = {}
        self.runs: dict[Run, Shape] = {}

    def _choose(self, key: Hashable, options: tuple[Any, ...]) -> Any:
        self.open[key] = options
        return self.choices.get(key, options[0])

    def concrete(self, value: Any, path: tuple[int, ...] = ()) -> Any:
        if isinstance(value, Pattern):
            dtype = value.dtype
            if isinstance(dtype, Kind):
                dtype = self._choose(dtype, (dtype.usual, *sorted(dtype.dtypes - {dtype.usual})))
            parts = (self._axes(a, path) if isinstance(a, Run) else (a,) for a in value.shape)
            return Spec(dtype, tuple(itertools.chain.from_iterable(parts)), value.device)
        if not is_sequence(value):
            return value
        items = []
        for position, item in enumerate(value):
            place = (*path, position)
            if isinstance(item, Many):
                length = self._choose(("length", place), _RANKS if is_size(item.item) else _LENGTHS)
                items += [self.concrete(item.item, place)] * length
            else:
                items.append(self.concrete(item, place))
        return tuple(items)

    def _axes(self, run: Run, path: tuple[int, ...]) -> Shape:
        rank = self._choose(run if run.name else path, _RANKS)
        if run.name and self.naming:
            names = [f"{run.name}[{axis}]" for axis in range(rank)] if rank != 1 else [str(run)]
            return self.runs.setdefault(run, tuple(map(named, names)))
        return (_ShownAs(str(run)),) if rank == 1 else (UNKNOWN,) * rank

    def general(self, result: Any) -> Any:
        """The rule's answer without the names that this trial made up."""
        if not isinstance(result, Spec):
            return tuple(map(self.general, result)) if isinstance(result, tuple) else None
        shape: list[Size] = list(result.shape)
        for run, sizes in self.runs.items():
            starts = (i for i in range(len(shape)) if tuple(shape[i : i + len(sizes)]) == sizes)
            if (start := next(starts, None)) is not None:
                shape[start : start + len(sizes)] = [run]
                break
        if made_up := {str(size) for sizes in self.runs.values() for size in sizes}:
            shape = [UNKNOWN if names_in(size) & made_up else size for size in shape]
        shape = [UNKNOWN if isinstance(size, Unknown) else size for size in shape]
        return Pattern(result.dtype, tuple(shape), result.device)


def settled(value: Any) -> Any:
    """The value as a rule takes it. Raises Undecided if anything in it is open."""
    trial = _Trial({})
    concrete = trial.concrete(value)
    if trial.open:
        raise Undecided
    return concrete


def run_rule(rule: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The rule's answer with Patterns for Specs. Raises its MismatchError, or Undecided."""
    values = (args, tuple(kwargs.values()))

    def attempt(trial: _Trial, concrete: Any = None) -> Any:
        positional, by_name = concrete or trial.concrete(values)
        try:
            return trial.general(rule(*positional, **dict(zip(kwargs, by_name, strict=True))))
        except (TypeError, AttributeError, ArithmeticError) as error:
            if isinstance(error, MismatchError):
                raise
            raise Undecided from error  # An argument that mypy itself refuses, or cannot see.

    survey = _Trial({})
    concrete = survey.concrete(values)
    if not survey.open:
        return attempt(survey, concrete)
    kinds = {key: options for key, options in survey.open.items() if isinstance(key, Kind)}
    ranks = {key: options for key, options in survey.open.items() if key not in kinds}
    if any(isinstance(key, Run) for key in ranks):
        # An empty run would leave no trace in the result.
        filled = {k: _LENGTHS if isinstance(k, Run) else options for k, options in ranks.items()}
        try:
            return _try_all(attempt, filled, kinds, naming=True)
        except ShapeError:
            pass
    return _try_all(attempt, ranks, kinds, naming=False)


_Open = Mapping[Any, tuple[Any, ...]]


def _try_all(attempt: Callable[[_Trial], Any], ranks: _Open, kinds: _Open, naming: bool) -> Any:
    too_many = math.prod(map(len, ranks.values())) > _MOST_TRIALS
    alike = (dict.fromkeys(ranks, rank) for rank in _LENGTHS)
    result, errors = _NOTHING, []
    for chosen in alike if too_many else _combinations(ranks):
        failures = []
        for dtypes in _combinations(kinds):
            try:
                answer = attempt(_Trial({**chosen, **dtypes}, naming))
            except MismatchError as error:
                failures.append(error)
            else:
                result = answer if result is _NOTHING else join(result, answer)
        if failures:
            errors.append(min(failures, key=lambda error: error.code == "dtype"))
        if isinstance(result, Pattern) and result.shape == BARE.shape:
            break
    if result is not _NOTHING:
        return _without_shapes(result) if too_many else result
    if too_many:
        raise Undecided
    raise min(errors, key=_blames_the_choice)


def _combinations(options: _Open) -> Iterator[dict[Hashable, Any]]:
    return (dict(zip(options, each, strict=True)) for each in itertools.product(*options.values()))


def _blames_the_choice(error: MismatchError) -> tuple[bool, bool]:
    """Orders errors so that one which holds for every rank comes first."""
    return error.code == "shape", any(word in error.detail for word in ("rank", "axes", "axis="))


def _without_shapes(result: Any) -> Any:
    if isinstance(result, Pattern):
        return result._replace(shape=BARE.shape)
    return tuple(map(_without_shapes, result)) if is_sequence(result) else result
