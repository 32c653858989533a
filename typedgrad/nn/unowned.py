"""Warns of weights that `parameters()` would miss, such as those in a deque or a dataclass."""

import functools
import gc
import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from typedgrad.core.overflow import warn
from typedgrad.nn.parameter import Buffer, Parameter

# `parameters()` may be called at every step, so a large holder, such as a tokenizer, is sampled.
_MOST_OBJECTS = 64
_NO_HOLDERS = (type, FunctionType, MethodType, ModuleType, str, bytes, int, float, type(None))


def may_hold_weights(value: object) -> bool:
    kind: type = type(value)
    return _is_holder(kind)


@functools.lru_cache(maxsize=1024)
def _is_holder(kind: type) -> bool:
    """Whether it may own weights. Of typedgrad's classes, only a jitted module may."""
    packages = [
        base.__module__ for base in kind.__mro__ if base.__module__.startswith("typedgrad.")
    ]
    return packages in ([], ["typedgrad.jit"]) and not issubclass(kind, _NO_HOLDERS)


def warn_of_unowned(
    root: object,
    holders: Sequence[tuple[str, object]],
    owned: Collection[int],
    members_of: Callable[[Any], list[object] | None],
) -> None:
    """`owned` has the ids of the members of `root`. `members_of` gives None for a non-module."""
    for path, holder in {id(holder): (path, holder) for path, holder in holders}.values():
        inside = _members_in(holder, members_of)
        if any(member is root for member in inside):
            continue  # It is a reference back to an owner, such as a trainer.
        if any(isinstance(x, Parameter | Buffer) and id(x) not in owned for x in inside):
            warn(
                f"{type(root).__name__}.{path} is a {type(holder).__name__}, which modules do not "
                "search, so the layers or weights in it are neither trained nor saved; keep them "
                "in a list, a dict or an nn.Module, or behind a lambda if that is what you want"
            )


def _members_in(holder: object, members_of: Callable[[Any], list[object] | None]) -> list[object]:
    found: list[object] = []
    seen, waiting = {id(holder)}, deque([holder])
    while waiting:
        value = waiting.popleft()
        if isinstance(value, Parameter | Buffer):
            found.append(value)
        elif (members := members_of(value)) is not None:
            found += [value, *members]
        elif len(seen) < _MOST_OBJECTS and may_hold_weights(value):
            for part in itertools.islice(_parts(value), _MOST_OBJECTS):
                if not isinstance(part, _NO_HOLDERS) and id(part) not in seen:
                    seen.add(id(part))
                    waiting.append(part)
    return found


def _parts(value: object) -> Iterable[object]:
    """What it refers to. Unlike iterating, this runs no code of its own and uses up no iterator."""
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype == object else ()
    if type(value) in (list, tuple, set, frozenset, deque) and isinstance(value, Iterable):
        return value  # These may be long, so they are not copied.
    if isinstance(value, dict):
        return itertools.chain.from_iterable(dict.items(value))
    return gc.get_referents(value)
