"""Points the functions in a deep copy at that copy.

`copy.deepcopy` shares functions, so `self.f = lambda x: self.layer(x)` would go on running, and
training, the original's layer.
"""

import functools
from types import CellType, FunctionType, MethodType
from typing import Any

from typedgrad.jit import jitted_like, unjitted


def rebind_functions(memo: dict[int, Any]) -> None:
    """Replace the functions that the copies in this memo of `copy.deepcopy` hold."""
    originals = memo.get(id(memo))  # A list that only keeps them alive.
    for made in list(memo.values()):
        items = made if isinstance(made, dict | list) else getattr(made, "__dict__", None)
        if made is originals or not isinstance(items, dict | list):
            continue
        for key, value in list(items.items() if isinstance(items, dict) else enumerate(items)):
            if (new := _rebound(value, memo)) is not value:
                items[key] = new


def _rebound(value: Any, memo: dict[int, Any]) -> Any:
    """The value itself, unless it was copied or is a function that holds something that was."""
    if id(value) in memo:
        return memo[id(value)]
    new: Any
    if type(value) is tuple:
        items = tuple(_rebound(item, memo) for item in value)
        return value if _same(items, value) else items
    if isinstance(value, MethodType):
        parts = value.__func__, value.__self__
        return value if (new := _rebound(parts, memo)) is parts else MethodType(*new)
    if isinstance(value, functools.partial):
        given = value.func, value.args, tuple(value.keywords.items())
        new = _rebound(given, memo)
        return value if new is given else functools.partial(new[0], *new[1], **dict(new[2]))
    if not isinstance(value, FunctionType):
        return value
    if (step := unjitted(value)) is not value:
        return value if (new := _rebound(step, memo)) is step else jitted_like(value, new)
    return _rebound_function(value, memo)


def _rebound_function(f: FunctionType, memo: dict[int, Any]) -> FunctionType:
    memo[id(f)] = f  # Until the copy exists, since its closure may refer to it.
    memo.setdefault(id(memo), []).append(f)
    closure = f.__closure__ or ()
    cells = tuple(_rebound_cell(cell, memo) for cell in closure)
    defaults = f.__defaults__, tuple((f.__kwdefaults__ or {}).items())
    new = _rebound(defaults, memo)
    if new is defaults and _same(cells, closure):
        return f
    itself = CellType()
    cells = tuple(itself if _held(cell) is f else cell for cell in cells)
    made = FunctionType(f.__code__, f.__globals__, f.__name__, new[0], cells)
    memo[id(f)] = itself.cell_contents = made
    made.__kwdefaults__, made.__qualname__ = dict(new[1]), f.__qualname__
    vars(made).update({name: _rebound(value, memo) for name, value in vars(f).items()})
    return made


def _rebound_cell(cell: CellType, memo: dict[int, Any]) -> CellType:
    """A name that holds nothing of the original stays shared, as a hook's list of results must."""
    old = _held(cell)
    new = _rebound(old, memo)
    return cell if new is old else CellType(new)


def _held(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The name is not bound yet.
        return None


def _same(these: tuple[Any, ...], those: tuple[Any, ...]) -> bool:
    return all(one is other for one, other in zip(these, those, strict=True))
