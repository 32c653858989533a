"""Calls a rule with what is known of the arguments, and turns its answer or error into values."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from typedgrad.infer.engine import flow, iteration, reports
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import LIST, MODELS, TUPLE, exception_class, is_a
from typedgrad.infer.engine.values import (
    BARE,
    Device,
    Instance,
    Marker,
    Series,
    Spread,
    Tensor,
    Unknown,
    Value,
    has_rank,
    is_constant,
    is_untraced,
    named_sizes,
    traced,
)
from typedgrad.infer.library import axes
from typedgrad.infer.python.arrays import dtype_name
from typedgrad.rules import errors, joins
from typedgrad.rules.errors import MismatchError, OptionError, Undecided
from typedgrad.rules.patterns import Pattern
from typedgrad.rules.rank_search import run_rule
from typedgrad.rules.sizes import UNKNOWN, UNKNOWN_FLOAT, Symbolic
from typedgrad.rules.spec import FLOAT, Spec

RULE = Marker("RULE")  # The key under which a built-in layer holds the instance of its rule.
CPU = Device("CPU")
Rule = Callable[..., Any]

for _error in (MismatchError, errors.ShapeError, errors.DTypeError, errors.DeviceError):
    MODELS[f"typedgrad.{_error.__name__}"] = exception_class(_error)


def device_name(value: Value) -> str | None:
    return value.name if type(value) is Device else None


def parameters(rule: Rule) -> dict[str, inspect.Parameter]:
    return _parameters(getattr(rule, "__func__", rule), inspect.ismethod(rule))


@functools.cache
def _parameters(function: Rule, is_bound: bool) -> dict[str, inspect.Parameter]:
    return dict([*inspect.signature(function).parameters.items()][is_bound:])


@functools.cache
def _expectation(annotation: object) -> tuple[bool, bool]:
    """Whether a parameter takes Variables, and whether it takes a sequence."""
    text = str(annotation)
    return "Spec" in text, any(word in text for word in ("Sequence", "tuple["))


class Arguments:
    """Translates values for a rule. It is `open` once a rank or a length has to be tried out."""

    def __init__(self, run: Execution, tries_lengths: bool = True) -> None:
        self._run, self._tries_lengths = run, tries_lengths
        self.is_open = False
        self.has_unknowns = False

    def named(self, parameter: inspect.Parameter, value: Value) -> Any:
        value = flow.certain(self._run, value)
        if parameter.name == "dtype":
            return dtype_name(value)
        if parameter.name == "device":
            return device_name(value)
        takes_variable, takes_sequence = _expectation(parameter.annotation)
        if type(value) is Unknown and value.kind is None:
            self.has_unknowns = True
            if value.why is not None and takes_variable:
                self._run.note_lost(value)
            if takes_sequence and self._tries_lengths:
                self.is_open = True
                return (joins.Many(joins.BARE if takes_variable else UNKNOWN),)
            if not takes_variable and (takes_sequence or "Size" not in str(parameter.annotation)):
                return UNKNOWN
        return self.plain(value, takes_variable)

    def plain(self, value: Value, takes_variable: bool = False) -> Any:
        value = flow.certain(self._run, value)
        kind = type(value)
        if kind is Tensor and value.kind != "ndarray":
            spec = self._run.spec_of(value)
            if has_rank(spec):
                return spec
            self.is_open = True
            return Pattern(*spec)
        if kind is Tensor and value.loose.shape == ():
            return value.constant if value.constant is not None else self._scalar(value)
        if kind is Unknown:
            return self._unknown(value, takes_variable)
        if kind is slice:
            return slice(*(self.plain(bound) for bound in (value.start, value.stop, value.step)))
        if kind is Spread:
            self.is_open = self.has_unknowns = True
            return joins.Many(self._any_item(value.series.more, takes_variable))
        if isinstance(value, tuple | range) or is_a(value, LIST) or is_a(value, TUPLE):
            series = iteration.written_out(self._run, iteration.series_of(self._run, value))
            more = () if series.is_exact else (Spread(Series((), series.more)),)
            return tuple(self.plain(item, takes_variable) for item in (*series.items, *more))
        if is_constant(value):
            return value
        if kind is Instance and RULE in value.fields:
            return getattr(self._run.heap.get(value, RULE), "rule", UNKNOWN)
        if takes_variable:
            raise Undecided
        self.has_unknowns = True
        return UNKNOWN

    def _any_item(self, item: Value, takes_variable: bool) -> Any:
        """With no name for a size, since each item may have its own."""
        item = flow.blurred(self._run, item)
        if type(item) is Tensor and item.kind != "ndarray":
            return Pattern(*item.loose)
        translated = self.plain(item, takes_variable)
        return UNKNOWN if isinstance(translated, Symbolic) else translated

    def _scalar(self, array: Tensor) -> Symbolic:
        self.has_unknowns = True
        return UNKNOWN_FLOAT if array.loose.dtype in FLOAT.dtypes else UNKNOWN

    def _unknown(self, value: Unknown, takes_variable: bool) -> Any:
        self.has_unknowns = True
        if value.kind is None and takes_variable:
            self.is_open = True
            return joins.BARE
        if value.kind is None or value.kind is int:
            return value.size
        return UNKNOWN_FLOAT if value.kind is float else UNKNOWN

    def for_rule(
        self, rule: Rule, args: Sequence[Value], kwargs: Mapping[str, Value], order: Sequence[str]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Those of the arguments that the rule has parameters for."""
        wanted = parameters(rule)
        rest = next((p for p in wanted.values() if p.kind is p.VAR_POSITIONAL), None)
        positional: list[Any] = []
        if rest is not None:
            leading = list(wanted.values())[: list(wanted).index(rest.name)]
            positional = [self.named(*pair) for pair in zip(leading, args, strict=False)]
            others = args[len(leading) :]
            if len(others) == 1 and type(others[0]) is not Spread:
                positional.append(self.named(rest, others[0]))
            else:
                positional += self.plain(tuple(others), _expectation(rest.annotation)[0])
            args = ()
        elif Spread in map(type, args):
            raise Undecided
        named = {
            name: self.named(wanted[name], value)
            for name, value in (*zip(order or wanted, args, strict=False), *kwargs.items())
            if name in wanted and not (value is None and name in ("dtype", "device"))
        }
        if "**" in kwargs:
            raise Undecided
        return positional, named


def apply(
    run: Execution,
    subject: str,
    rule: Rule,
    args: Sequence[Value],
    kwargs: Mapping[str, Value] = {},
    order: Sequence[str] = (),
    given: Sequence[Value] = (),
) -> Value:
    """The result of a call. Only for use under `flow.retrying`.

    `order` names the positional parameters, if the rule's are others. `given` are more values whose
    sizes a message may mention.
    """
    arguments = Arguments(run)
    try:
        positional, named = arguments.for_rule(rule, args, kwargs, order)
    except Undecided:
        return undecided(run, rule)
    given = (*given, *args, *kwargs.values())
    return answered(run, subject, rule, arguments, positional, named, given)


def answered(
    run: Execution,
    subject: str,
    rule: Rule,
    arguments: Arguments,
    positional: Sequence[Any],
    named: Mapping[str, Any],
    given: Sequence[Value],
) -> Value:
    run.guesses += 1  # Values can raise too, as an index that is out of range does.
    try:
        if arguments.is_open:
            answer = run_rule(rule, tuple(positional), named)
        else:
            answer = rule(*positional, **named)
    except MismatchError as error:
        # Only some ranks were tried, and an unknown option may be None.
        blames_rank = any(word in error.detail for word in ("rank", "axes", "axis="))
        if (arguments.is_open and blames_rank) or (
            isinstance(error, OptionError) and arguments.has_unknowns
        ):
            return undecided(run, rule)
        return mismatch(run, error, subject, given)
    except (Undecided, TypeError, AttributeError, ArithmeticError, LookupError, ValueError):
        return undecided(run, rule)  # Such arguments are for mypy itself to refuse.
    result = as_value(run, answer, subject)
    reports.pass_on_blame(run, given, result)
    layer_axis = getattr(getattr(rule, "__self__", None), "axis", -1)
    axes.observe(run, subject, given, positional, {"layer_axis": layer_axis, **named}, result)
    return result


def undecided(run: Execution, rule: Rule) -> Value:
    unknown = run.unknown("this op's options are not known")
    run.note_lost(unknown)
    gives = getattr(rule, "__annotations__", {}).get("return", Unknown)
    return None if gives is None else Tensor(BARE) if gives is Spec else unknown


def as_value(run: Execution, answer: Any, subject: str) -> Value:
    if isinstance(answer, Spec | Pattern):
        shape = answer.shape
        if any(map(is_untraced, shape)):
            relation = f"comes from {subject}"
            shape = tuple(traced(n, run.place, relation) if is_untraced(n) else n for n in shape)
        dtype = answer.dtype if type(answer.dtype) is str else None
        made = Tensor(named_sizes(Spec(dtype, shape, answer.device)))
        made.made_at = run.place
        return made
    if isinstance(answer, tuple):
        if any(isinstance(part, joins.Many) for part in answer):
            return Unknown()
        return tuple(as_value(run, part, subject) for part in answer)
    return (
        None
        if answer is None
        else Unknown()
        if isinstance(answer, Symbolic) or answer is joins.OPAQUE
        else answer
    )


def mismatch(run: Execution, error: MismatchError, subject: str, given: Sequence[Value]) -> Value:
    run.mismatches += 1
    raised = run.new(exception_class(type(error)))
    raised.fields[reports.FAULT] = reports.describe(run, error, subject, given)
    return flow.raise_mismatch(run, raised)
