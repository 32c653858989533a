"""Reads a pickle of plain values. It imports nothing and calls nothing that the file names.

The standard unpickler can be told which names to allow, but a damaged file still makes it
allocate without bound or change the objects that it was given.
"""

import math
import pickletools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple, cast

from typedgrad.io import limits
from typedgrad.io.files import CHUNK, Malformed, limit_header

_OPCODES = {one.code.encode("latin-1"): (one.name, one.arg) for one in pickletools.opcodes}
_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "STRING",
    "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
    "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_CONSTANTS: dict[str, Callable[[], object]] = {
    "NONE": lambda: None, "NEWTRUE": lambda: True, "NEWFALSE": bool, "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": list,
}  # fmt: skip
_TAKEN = {
    "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "STACK_GLOBAL": 2,
    "REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3,
}  # fmt: skip
# Besides a program's own classes, these are how ordinary objects are pickled.
_DATA_MAKERS = (
    "builtins.getattr", "__builtin__.getattr", "copyreg._reconstructor", "copy_reg._reconstructor",
    "functools.partial", "numpy.random.",
)  # fmt: skip
# Each opcode's size with its argument. As in `pickletools`, it is negative where that varies.
_SIZES = {
    code[0]: 1 if arg is None else arg.n + (arg.n >= 0)
    for code, (name, arg) in _OPCODES.items()
    if name != "STOP"
}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1, pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4, pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}  # fmt: skip
_LONGEST_LINE = 4096
_COUNT_AFTER = 50_000  # Opcodes. Few pickles have more, and only those are read twice.
_LONGEST_KEY = 8
_LONGEST_NAME = 200


class Name(NamedTuple):
    """A class or function that the file names."""

    path: str


class Buildable:
    """A stand-in whose state follows it in the pickle."""

    __slots__ = ()

    def build(self, state: Any) -> None:
        raise NotImplementedError


class Instance(Buildable):
    """Stands for an object that is never made. One that is filled like a dict keeps its entries."""

    __slots__ = ("entries", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self.entries: dict[Any, Any] | None = None

    def build(self, state: Any) -> None:
        pass


class Namespace(Instance):
    """Its attributes are its entries."""

    __slots__ = ()

    def __init__(self) -> None:
        self.path, self.entries = "argparse.Namespace", {}

    def build(self, state: Any) -> None:
        self.entries = plain_dict(state)


Makers = Mapping[str, Callable[..., object]]


def read_pickle(file: IO[bytes], held: int, makers: Makers, persistent: Callable[..., Any]) -> Any:
    """`makers` stand in for the classes and functions that are known. Others give an `Instance`."""
    machine = _Machine(makers, persistent)
    try:
        with warnings.catch_warnings(action="ignore"):  # About escapes in damaged strings.
            return machine.load(file, held)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise Malformed(f"is truncated or damaged: its pickle is invalid ({error})") from None


class _Bounded:
    """A file that makes no room for more bytes than it holds."""

    def __init__(self, file: IO[bytes], held: int) -> None:
        self.read = lambda count: file.read(min(count, held))
        self.readline = lambda: file.readline(_LONGEST_LINE)


class _Machine:
    def __init__(self, makers: Makers, persistent: Callable[..., Any]) -> None:
        self.makers, self.persistent = makers, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.opcodes = 0

    def load(self, file: IO[bytes], held: int) -> Any:
        bounded, op = cast("IO[bytes]", _Bounded(file, held)), ""
        count_at: float = _COUNT_AFTER
        while op != "STOP":
            self.opcodes += 1
            if self.opcodes > limits.HEADER_VALUES or len(self.stack) > limits.PICKLE_STACK:
                limit_header(self.opcodes, limits.HEADER_VALUES, "opcodes in its pickle")
                limit_header(len(self.stack), limits.PICKLE_STACK, "values on its pickle's stack")
            if self.opcodes >= count_at:
                count_at = math.inf
                ahead = _opcodes_ahead(file)
                limit_header(self.opcodes + ahead, limits.HEADER_VALUES, "opcodes in its pickle")
            op, argument = _OPCODES[file.read(1)]
            self.run(op, argument and argument.reader(bounded))
        return self.stack.pop()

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
            if not isinstance(stack[-1], Instance):
                list.extend(stack[-1], items)
        elif op in ("SETITEM", "SETITEMS"):
            items = self._take(op)
            target = stack[-1]
            if isinstance(target, Instance):
                target.entries = target.entries or {}
                target = target.entries
            dict.update(target, plain_dict(list(zip(items[::2], items[1::2], strict=True))))
        elif op == "GLOBAL":
            stack.append(Name(argument.replace(" ", ".", 1)[:_LONGEST_NAME]))
        elif op == "STACK_GLOBAL":
            stack.append(Name(".".join(part[:_LONGEST_NAME] for part in self._take(op))))
        elif op in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            name, arguments, *_ = self._take(op)
            stack.append(self._call(name, arguments, is_class=op != "REDUCE"))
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

    def _call(self, name: object, arguments: object, is_class: bool) -> object:
        if isinstance(name, Instance):  # Such as a method, which is got with getattr.
            return name
        if not isinstance(name, Name) or type(arguments) is not tuple:
            raise TypeError("it calls what is no function")
        if name.path in self.makers:
            # A maker may copy its argument, and the pickle may use one list many times.
            self.opcodes += sum(len(one) for one in arguments[:1] if type(one) in (list, tuple))
            return self.makers[name.path](*arguments)
        if is_class or _looks_like_data(name.path):
            return Instance(name.path)
        raise Malformed(
            f"holds a call of {name.path}, which is neither a tensor nor a plain value, and "
            "loading it could run code; save the model's state_dict() alone"
        )


def _opcodes_ahead(file: IO[bytes]) -> int:
    """How many come before STOP, up to the limit. Counting is far quicker than running them."""
    start, piece, at, count, size = file.tell(), b"", 0, 0, 1
    while size and count <= limits.HEADER_VALUES:
        more = file.read(CHUNK)
        piece, at = piece[at:] + more, max(at - len(piece), 0)
        # An opcode that starts near the end of a piece is left for the next one.
        end = len(piece) - (2 * _LONGEST_LINE + 1 if more else 0)
        while at < end and (size := _SIZES.get(piece[at], 0)):
            at += size if size > 0 else _varying_size(piece, at, size)
            count += 1
        if not more:
            break
    file.seek(start)
    return count


def _varying_size(piece: bytes, at: int, kind: int) -> int:
    if width := _LENGTH_BYTES.get(kind):
        return 1 + width + int.from_bytes(piece[at + 1 : at + 1 + width], "little")
    end = at
    for _ in range(2 if piece[at] in b"ci" else 1):  # GLOBAL and INST take two lines.
        end = piece.find(b"\n", end + 1)
        end = len(piece) if end < 0 else end
    return end + 1 - at


def _looks_like_data(path: str) -> bool:
    """Nothing is called either way. But whoever has a file that calls os.system should know."""
    if path.startswith(_DATA_MAKERS):
        return True
    is_standard = path.partition(".")[0] in sys.stdlib_module_names
    return not is_standard and path.rpartition(".")[2].lstrip("_")[:1].isupper()


def plain_dict(items: Any = ()) -> dict[Any, Any]:
    if type(items) is dict:
        return items
    return dict(
        (key, value) if _is_plain_key(key) else ("?", Instance("an entry whose key is an object"))
        for key, value in items
    )


def _is_plain_key(key: object) -> bool:
    """Hashing a deeply nested tuple would overflow the stack."""
    parts = key if type(key) is tuple and len(key) <= _LONGEST_KEY else (key,)
    return all(isinstance(part, str | int | float | bytes | None) for part in parts)
