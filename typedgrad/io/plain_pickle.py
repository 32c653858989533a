"""Reads a pickle of plain values. It imports nothing and calls nothing that the file names.

The standard unpickler can be told which names to allow, but a damaged file still makes it
allocate without bound or change the objects that it was given.
"""

import pickletools
import warnings
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple, cast

from typedgrad.io.files import Malformed

_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "STRING",
    "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_CONSTANTS: dict[str, Callable[[], object]] = {
    "NONE": lambda: None, "NEWTRUE": lambda: True, "NEWFALSE": bool, "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": list,
}  # fmt: skip
_TAKEN = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_LONGEST_KEY = 8


class Name(NamedTuple):
    """A class or function that the file names."""

    path: str


class Buildable:
    """A stand-in whose state follows it in the pickle."""

    def build(self, state: Any) -> None:
        raise NotImplementedError


Makers = Mapping[str, Callable[..., object] | None]


def read_pickle(file: IO[bytes], held: int, makers: Makers, persistent: Callable[..., Any]) -> Any:
    """`makers` stand in for the names that are allowed; None allows a name, but no call of it."""
    machine = _Machine(makers, persistent)
    try:
        with warnings.catch_warnings(action="ignore"):  # About escapes in damaged strings.
            for opcode, argument, _ in pickletools.genops(cast("IO[bytes]", _Bounded(file, held))):
                machine.run(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise Malformed(f"is truncated or damaged: its pickle is invalid ({error})") from None


class _Bounded:
    """A file that makes no room for more bytes than it holds."""

    def __init__(self, file: IO[bytes], held: int) -> None:
        self.read = lambda count: file.read(min(count, held))
        self.readline = lambda: file.readline(4096)


class _Machine:
    def __init__(self, makers: Makers, persistent: Callable[..., Any]) -> None:
        self.makers, self.persistent = makers, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self, op: str, argument: Any) -> None:
        stack = self.stack
        if op in _LITERALS:
            stack.append(argument)
        elif op in _CONSTANTS:
            stack.append(_CONSTANTS[op]())
        elif op in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self.memo[len(self.memo) if op == "MEMOIZE" else argument] = stack[-1]
        elif op in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(self.memo[argument])
        elif op == "MARK":
            self.marks.append(len(stack))
        elif op.startswith("TUPLE") or op == "FROZENSET":
            stack.append(tuple(self._take(op)))
        elif op in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self._take(op)
            list.extend(stack[-1], items)
        elif op in ("SETITEM", "SETITEMS"):
            items = self._take(op)
            dict.update(stack[-1], plain_dict(list(zip(items[::2], items[1::2], strict=True))))
        elif op == "GLOBAL":
            stack.append(self._name(*argument.split(" ", 1)))
        elif op == "STACK_GLOBAL":
            stack[-2:] = [self._name(*stack[-2:])]
        elif op in ("REDUCE", "NEWOBJ"):
            arguments, name = stack.pop(), stack.pop()
            maker = self.makers[name.path] if isinstance(name, Name) else None
            if maker is None or type(arguments) is not tuple:
                raise TypeError("it calls what is no function")
            stack.append(maker(*arguments))
        elif op == "BINPERSID":
            stack.append(self.persistent(*stack.pop()))
        elif op == "BUILD" and isinstance(stack[-2], Buildable):
            stack[-2].build(stack.pop())
        elif op == "BUILD" and type(stack[-2]) is dict:
            stack.pop()  # The attributes of a state_dict: the versions of its modules.
        elif op not in ("PROTO", "FRAME", "STOP"):
            raise Malformed(f"holds more than tensors and plain values (the pickle has {op})")

    def _take(self, op: str) -> list[Any]:
        start = len(self.stack) - _TAKEN[op] if op in _TAKEN else self.marks.pop()
        if start < 0:
            raise ValueError("its stack is empty")
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _name(self, module: str, name: str) -> Name:
        path = ".".join((module, name))
        if path not in self.makers:
            raise Malformed(
                f"holds {path[:200]}, which is neither a tensor nor a plain value, and loading it "
                "could run code; save the model's state_dict() alone"
            )
        return Name(path)


def plain_dict(items: Any = ()) -> dict[Any, Any]:
    if type(items) is dict:
        return items
    if not all(_is_plain_key(key) for key, _ in items):
        raise Malformed("holds a dict whose keys are not plain names or numbers")
    return dict(items)


def _is_plain_key(key: object) -> bool:
    """Hashing a deeply nested tuple would overflow the stack."""
    parts = key if type(key) is tuple and len(key) <= _LONGEST_KEY else (key,)
    return all(isinstance(part, str | int | float | bytes | None) for part in parts)
