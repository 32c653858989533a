"""`@tg.checked`: a guard for the Variables in a signature, and beartype for the rest."""

import abc
import functools
import importlib
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast, get_args, get_origin

from typedgrad.annotations import hints
from typedgrad.annotations.expectations import as_variable, variables_in
from typedgrad.annotations.guards import Guard, Slot, guard_of, watch_constructor
from typedgrad.backends.dtypes import is_bfloat16

_Checked = TypeVar("_Checked", bound=Callable[..., Any])


def checked(target: _Checked) -> _Checked:
    """Check the annotations of a function, or of each method of a class, at every call.

    A name must agree across the arguments, the result and, in a generic class, the instance. A
    Variable that does not fit raises a `MismatchError`, and any other value beartype's error.
    With `TYPEDGRAD_GUARDS=0`, this does nothing.
    """
    if not hints.guards_are_on():
        return target
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            guard = guard_of(member)
            if type(guard) is Guard:  # `forward` has a guard already; replace it with the full one.
                member = guard.function
            if not name.startswith("__annotate") and not isinstance(member, type):
                changed = _guarded_member(member, target)
                if changed is not member:
                    setattr(target, name, changed)
        watch_constructor(target)
        return target
    if not isinstance(target, types.FunctionType | staticmethod | classmethod | property):
        raise TypeError(f"checked decorates a function or a class, not {type(target).__name__}")
    guarded = _guarded_member(target, None)
    scope = getattr(target, "__qualname__", "").split(".")[-2:-1]
    is_method = isinstance(target, types.FunctionType) and scope not in ([], ["<locals>"])
    return cast(_Checked, _Method(guarded) if is_method else guarded)


def _guarded_member(member: Any, owner: type | None) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_guarded_member(member.__func__, None))
    if type(member) is property:
        accessors = (_guarded_member(one, owner) for one in (member.fget, member.fset, member.fdel))
        return property(*accessors, member.__doc__)  # type: ignore[call-arg]
    if isinstance(member, types.FunctionType) and not isinstance(guard_of(member), _WithBeartype):
        return _WithBeartype(member, owner).wrap()
    return member


class _Method:
    """A placeholder for a decorated method, which tells the guard its class once that exists."""

    def __init__(self, guarded: Callable[..., Any]) -> None:
        self.guarded = guarded
        functools.update_wrapper(self, guarded)

    def __set_name__(self, owner: type, name: str) -> None:
        guard = guard_of(self.guarded)
        assert guard is not None
        guard.owner = owner
        setattr(owner, name, self.guarded)
        watch_constructor(owner)

    # Python calls no `__set_name__` under another decorator, so this must also act as the method.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.guarded(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self.guarded, instance)


class _WithBeartype(Guard):
    def prepare(self) -> list[Slot]:
        slots = super().prepare()
        rest = {
            name: _without_shapes(hint)
            for name, hint in self.hints.items()
            if not (_is_all_guarded(hint) or _is_beyond_beartype(hint))
        }
        if rest:
            self.target = _under_beartype(self.function, rest)
        return slots


def _is_all_guarded(hint: Any) -> bool:
    hint = hints.unaliased(hint)
    options = [x for x in get_args(hint) if x is not type(None)] if hints.is_union(hint) else [hint]
    return all(as_variable(hints.unaliased(option)) for option in options)


def _is_beyond_beartype(hint: Any) -> bool:
    """Whether `hint` has `Self`, which beartype knows only when it decorates a whole class."""
    return hint is Self or any(map(_is_beyond_beartype, get_args(hint)))


class _Bfloat16(abc.ABC):  # noqa: B024
    """Lets `type[F]` take bf16, which to beartype is no `np.floating`, without importing it."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return is_bfloat16(other)


def _without_shapes(hint: Any) -> Any:
    """`hint` with a plain class for each Variable that the guard checks itself."""
    if get_origin(hint) is type and hints.takes_bfloat16(get_args(hint)[0]):
        return hint | type[_Bfloat16]
    if not any(variables_in(hint)) and not hints.is_union(hint):
        return hint
    hint = hints.unaliased(hint)
    if variable := as_variable(hint):
        return variable.base
    arguments = tuple(map(_without_shapes, get_args(hint)))
    if hints.is_union(hint):
        return hint if arguments == get_args(hint) else functools.reduce(operator.or_, arguments)
    return get_origin(hint)[arguments]


def _under_beartype(function: Any, annotations: dict[str, Any]) -> Any:
    # Imported by name, so that mypy need not read it.
    beartype = importlib.import_module("beartype")
    plain = inspect.unwrap(function)
    parts = plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
    copy: Any = types.FunctionType(*parts)
    copy.__kwdefaults__, copy.__qualname__ = plain.__kwdefaults__, plain.__qualname__
    copy.__annotations__ = annotations
    if plain is not function:  # beartype reads the signature through `__wrapped__`.
        copy = functools.wraps(copy)(lambda *args, **kwargs: function(*args, **kwargs))
        copy.__annotations__ = annotations
    # An int is a float to a type checker, and so it is here.
    return beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))(copy)
