"""Evaluates annotations late, since they may be text and may name what is defined further down."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from typedgrad.annotations.hints import AnnotationError


def written_on(owner: Any) -> dict[str, Any]:
    """The annotations of a function or a class, unevaluated where they are text."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return dict(inspect.get_annotations(owner, format=Format.FORWARDREF))
    return dict(inspect.get_annotations(owner))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, which from Python 3.14 raises on a name that only checkers see."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """The local variables of enclosing functions that a new function's annotations mention.

    An annotation that is a string keeps no reference to them, so they are saved for the first call.
    """
    function = inspect.unwrap(function)
    written = [hint for hint in written_on(function).values() if isinstance(hint, str)]
    words = set(re.findall(r"\w+", " ".join(written)))
    scopes = getattr(function, "__qualname__", "").split(".")
    found: dict[str, Any] = {}
    frame = inspect.currentframe() if words else None
    while frame is not None:
        if frame.f_code.co_name in scopes and frame.f_globals is getattr(
            function, "__globals__", 0
        ):
            found = {word: frame.f_locals[word] for word in words & {*frame.f_locals}} | found
        frame = frame.f_back
    return found


def evaluated(
    owner: Any, local_names: Mapping[str, Any], cls: type | None = None
) -> dict[str, Any]:
    """The annotations of `owner`, without those that cannot be evaluated at run time."""
    owner = inspect.unwrap(owner)
    module = sys.modules.get(getattr(owner, "__module__", ""))
    global_names = getattr(owner, "__globals__", vars(module) if module else {})
    parameters = [*getattr(cls, "__type_params__", ()), *getattr(owner, "__type_params__", ())]
    names = {**local_names, **{parameter.__name__: parameter for parameter in parameters}}
    found: dict[str, Any] = {}
    for name, written in written_on(owner).items():
        holder = types.SimpleNamespace(__annotations__={name: written})
        try:
            found |= typing.get_type_hints(holder, global_names, names, include_extras=True)
        except (NameError, AttributeError, SyntaxError):
            continue  # It names what only a type checker sees, or is no type at all.
        except (TypeError, ValueError) as error:
            reason = str(error)
            if re.search(r"unsupported operand.* for (\+|-|\*|//?):.*TypeVar", reason):
                reason = 'arithmetic on sizes must be quoted, as in D2[B, "H // 2"]'
            elif type(error) is TypeError:
                continue
            raise AnnotationError(
                f"{owner.__qualname__} has a malformed annotation for {name}: {reason}"
            ) from None
    return found
