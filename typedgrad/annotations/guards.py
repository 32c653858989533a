"""Guards: wrappers that check a function's arguments and result against its annotations.

A name such as `B` must have one value throughout a call. The full check runs once for each
combination of layouts, and its verdict is cached, so a later call costs two look-ups.
"""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from typedgrad.annotations import evaluation, type_arguments
from typedgrad.annotations.expectations import (
    AVariable,
    Each,
    Expectation,
    expectation,
    fingerprint,
    variables_in,
)
from typedgrad.annotations.hints import VERDICTS_KEPT, VariableBase, guards_are_on
from typedgrad.annotations.type_arguments import NO_NAMES, Names
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import INPUT, RESULT, Bindings, Place, argument
from typedgrad.rules.spec import FLOAT

_Function = Callable[..., Any]
_Claim = tuple[Expectation, Place, object]  # What is expected, of which place, and the value there.
_ABSENT = object()


class Slot(NamedTuple):
    """A parameter whose annotation the guard checks."""

    position: int  # Its index in `args`, or `sys.maxsize` if it is keyword-only.
    name: str
    numbers: bool  # Whether plain values in it bind names, as in `n_in: In` or `device: Dev`.


class _Verdict(NamedTuple):
    """Arguments that fit: what they bound, and the results that are known to fit them."""

    bindings: Bindings
    results: set[object]


class Guard:
    """The annotations of one function, which are read at its first call."""

    def __init__(self, function: _Function, owner: type | None = None) -> None:
        self.function = function
        self.target = function  # What a call runs: the function, or beartype's wrapper of it.
        self.owner = owner  # The class that it is a method of.
        self.local_names = evaluation.enclosing_names(function)
        self.slots: list[Slot] | None = None
        self.verdicts: dict[tuple[object, ...], _Verdict] = {}

    def prepare(self) -> list[Slot]:
        """Read the annotations, and give the parameters to check."""
        self.hints = hints = evaluation.evaluated(self.function, self.local_names, self.owner)
        self.signature = evaluation.signature_of(self.function)
        own = type_arguments.parameters_of(self.owner) if self.owner else ()
        self.attribute = type_arguments.attribute_for(self.owner) if self.owner and own else ""
        found = {name: [*variables_in(hint)] for name, hint in hints.items()}
        names = {name for some in found.values() for x in some for name in x.pattern.names()}
        names |= {parameter.__name__ for parameter in own if getattr(parameter, "__bound__", None)}
        is_async = inspect.iscoroutinefunction(self.function)
        self.result = None if is_async else expectation(hints.get("return"), names)
        self.result_numbers = self.result != expectation(hints.get("return"), ())
        self.expected: dict[str, tuple[Expectation, Place]] = {}
        has_one_input = sum(bool(found.get(name)) for name in self.signature.parameters) == 1
        slots, self.variadic = [], False
        for position, (name, parameter) in enumerate(self.signature.parameters.items()):
            expected = expectation(hints.get(name), names)
            if expected is None:
                continue
            numbers = expected != expectation(hints[name], ())
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                expected, self.variadic = Each(expected), True
            is_input = has_one_input and hasattr(expected, "pattern")
            self.expected[name] = expected, INPUT if is_input else argument(name)
            keyword_only = parameter.kind is parameter.KEYWORD_ONLY
            slots.append(Slot(sys.maxsize if keyword_only else position, name, numbers))
        return slots

    def wrap(self) -> _Function:
        verdicts = self.verdicts

        @functools.wraps(self.function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            slots = self.slots
            if slots is None:
                slots = self.slots = self.prepare()
            key: list[object] = [self.names(args[0]) if self.attribute and args else NO_NAMES]
            count = len(args)
            for position, name, numbers in slots:
                value = args[position] if position < count else kwargs.get(name, _ABSENT)
                if isinstance(value, VariableBase):
                    key += type(value), value.raw.layout
                else:
                    key.append(value if value is _ABSENT else fingerprint(value, numbers))
            if self.variadic:
                key += fingerprint((args, kwargs), True), *kwargs
            verdict = verdicts.get(tuple(key)) or self.check_arguments(tuple(key), args, kwargs)
            result = self.target(*args, **kwargs)
            if self.result is not None:
                if isinstance(result, VariableBase):  # `fingerprint`, without the cost of a call.
                    seen: object = type(result), result.raw.layout
                else:
                    seen = fingerprint(result, self.result_numbers)
                if seen not in verdict.results:
                    self.check_result(verdict, result, args, kwargs)
            return result

        vars(guarded)["_guard"] = self
        return guarded

    def names(self, instance: object) -> Names:
        """What the type parameters of the class stand for in this instance."""
        try:
            known: Names = instance.__dict__[self.attribute]
        except (AttributeError, KeyError):
            assert self.owner is not None
            known = type_arguments.names_of(instance, self.owner)
            getattr(instance, "__dict__", {})[self.attribute] = known
            type_arguments.remember_parts(instance)
        return known

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's value. Nothing, for a call that Python itself will refuse."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            return {}
        bound.apply_defaults()
        return bound.arguments

    def claims(self, values: dict[str, Any]) -> list[_Claim]:
        """What to check of these arguments. A None that is the default always passes."""
        return [
            (expected, place, values[name])
            for name, (expected, place) in (self.expected.items() if values else ())
            if not (values[name] is None is self.signature.parameters[name].default)
        ]

    def check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Check the arguments of a call that will not be made."""
        if self.slots is None:
            self.slots = self.prepare()
        names = self.names(args[0]) if self.attribute else NO_NAMES
        self.check(
            type_arguments.to_bindings(names), self.claims(self.arguments(args, kwargs)), args
        )

    def check_arguments(
        self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Verdict:
        values = self.arguments(args, kwargs)
        verdict = _Verdict(type_arguments.to_bindings(key[0]), set())
        try:
            self.check(verdict.bindings, self.claims(values), args)
        except MismatchError:
            if not self.drop_stale_names(args):
                raise
            return self.check_arguments((NO_NAMES, *key[1:]), args, kwargs)
        if len(self.verdicts) >= VERDICTS_KEPT:
            self.verdicts.clear()
        if values:
            self.verdicts[key] = verdict
        return verdict

    def check_result(
        self, verdict: _Verdict, result: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        assert self.result is not None
        claim = self.result, RESULT, result
        try:
            self.check(verdict.bindings.copy(), [claim], args)
        except MismatchError:
            if not self.drop_stale_names(args):
                raise
            bindings = Bindings()
            self.check(bindings, self.claims(self.arguments(args, kwargs)), args)
            return self.check(bindings, [claim], args)
        if len(verdict.results) >= VERDICTS_KEPT:
            verdict.results.clear()
        verdict.results.add(fingerprint(result, self.result_numbers))

    def drop_stale_names(self, args: tuple[Any, ...]) -> bool:
        """Asked only after a mismatch, so a call that fits pays nothing for it."""
        if self.owner is None or not args:
            return False
        return type_arguments.forget_if_rebuilt(args[0], self.owner)

    def check(self, bindings: Bindings, claims: list[_Claim], args: Any) -> None:
        try:
            for expected, place, value in claims:
                expected.check(value, bindings, place)
            bindings.settle()
        except MismatchError as error:
            name = self.function.__name__
            if self.owner is not None and args and isinstance(args[0], self.owner):
                cls = type(args[0]).__name__
                name = cls if name in ("forward", "__call__", "__init__") else f"{cls}.{name}"
            failure = type(error)(error.detail, name)
            if claims[0][1] is RESULT:  # The traceback cannot show a function that has returned.
                failure.add_note(f"{_return_place(self.function)}: note: it returned here")
            if args and (note := _note_on_conversion(args[0], claims)):
                failure.add_note(note)
            raise failure from None


def _note_on_conversion(module: Any, claims: list[_Claim]) -> str | None:
    """After `module.to(...)`, it is the annotation that must change, and not the input."""
    if not hasattr(type(module), "_describe_parts"):
        return None
    weights = [x.raw.layout.spec for x in module._state().values()]
    for expected, _, value in claims:
        if isinstance(expected, AVariable) and isinstance(value, VariableBase):
            for slot, variable in (("dtype", "F"), ("device", "Dev")):
                held = {getattr(x, slot) for x in weights if x.dtype in FLOAT.dtypes}
                written, given = (
                    getattr(expected.pattern, slot),
                    getattr(value.raw.layout.spec, slot),
                )
                if type(written) is str and held == {given} and not given.startswith(written):
                    return (
                        f"its weights are {given} too; to take any {slot}, write {variable} from "
                        f"typedgrad.dims in place of {written} in its annotations"
                    )
    return None


def _return_place(function: _Function) -> str:
    """The file and line of a function's only return statement, or else of its start."""
    code = inspect.unwrap(function).__code__
    returns = (one for one in dis.get_instructions(code) if one.opname.startswith("RETURN_"))
    lines = {one.positions.lineno for one in returns if one.positions}
    return f"{code.co_filename}:{lines.pop() if len(lines) == 1 else code.co_firstlineno}"


def guard_of(function: object) -> Guard | None:
    guard: Guard | None = getattr(function, "_guard", None)
    return guard


def guard_methods(cls: type, *names: str) -> None:
    """Guard the annotations of these methods, where a user's class defines them."""
    if cls.__module__.partition(".")[0] == "typedgrad" or not guards_are_on():
        return
    for name in names:
        method = vars(cls).get(name)
        if guard := guard_of(method):
            guard.owner = guard.owner or cls
        elif isinstance(method, types.FunctionType) and evaluation.written_on(method):
            setattr(cls, name, Guard(method, cls).wrap())
    watch_constructor(cls)


def watch_constructor(cls: type) -> None:
    """Let the arguments of a generic class's constructor bind its names in the instance."""
    constructor = vars(cls).get("__init__")
    if not isinstance(constructor, types.FunctionType) or not type_arguments.parameters_of(cls):
        return
    if hasattr(constructor, "_binds_names"):
        return
    guard, attribute = Guard(constructor, cls), type_arguments.attribute_for(cls)

    @functools.wraps(constructor)
    def bind_and_construct(self: object, /, *args: Any, **kwargs: Any) -> None:
        if guard.slots is None:
            guard.slots = guard.prepare()
        bindings = type_arguments.to_bindings(type_arguments.written_names(self, cls))
        for name, value in guard.arguments((self, *args), kwargs).items():
            type_arguments.bind_leniently(bindings, cls, guard.hints.get(name), value)
        getattr(self, "__dict__", {})[attribute] = type_arguments.to_names(bindings, cls)
        constructor(self, *args, **kwargs)
        type_arguments.remember_parts(self)

    vars(bind_and_construct)["_binds_names"] = True
    type.__setattr__(cls, "__init__", bind_and_construct)
