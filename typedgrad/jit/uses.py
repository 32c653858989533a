"""What a function's code does with each name, such as `self.config.scale` or `log.append(...)`.

It reads the bytecode, since source is not always at hand. It knows a few patterns, and takes any
other use for a use of the whole value. So a new Python can make it watch more, but not less.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_STRINGS = {"attrgetter", "methodcaller", "__getattribute__", "__reduce_ex__"}
_OF_DICTS = {"get", "items", "values", "keys", "copy"}
_SILENT = {"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP"}
_LOADS = {"LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR", "BINARY_SUBSCR", "BINARY_OP"}
_STORES = {"STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR"}
_KINDS = {
    "LOAD_DEREF": "local", "LOAD_CLASSDEREF": "local",
    "STORE_DEREF": "store", "DELETE_DEREF": "store",
    "LOAD_GLOBAL": "global", "LOAD_NAME": "global",
    "STORE_GLOBAL": "store global", "DELETE_GLOBAL": "store global",
    "LOAD_ATTR": "attribute", "LOAD_METHOD": "attribute",
    "STORE_ATTR": "attribute", "DELETE_ATTR": "attribute",
    "LOAD_CONST": "constant", "LOAD_SMALL_INT": "constant",
    "BINARY_SUBSCR": "item", "STORE_SUBSCR": "item", "DELETE_SUBSCR": "item",
    "CALL": "call", "IMPORT_NAME": "import", "IMPORT_FROM": "attribute", "MATCH_CLASS": "match",
}  # fmt: skip


class Use:
    """A tree of what is done with one value."""

    def __init__(self) -> None:
        self.attributes: defaultdict[str, Use] = defaultdict(Use)
        self.items: defaultdict[object, Use] = defaultdict(Use)  # By constant keys.
        self.whole = False  # It is passed on, looped over, computed with, or given another name.
        self.length = False
        self.any_attribute = False  # As in `getattr(x, name)`.
        self.may_be_absent = False  # The code asks whether there is such an attribute.
        self.stored = False
        self.added_to = False  # With `+=` or `-=`.

    def only_counts(self) -> bool:
        return self.added_to and not (self.whole or self.stored or self.attributes or self.items)


WHOLE = Use()
WHOLE.whole = True


class _Token(NamedTuple):
    kind: str
    value: Any = None
    stores: bool = False
    adds: bool = False  # It loads the target of `+=` or `-=`, and stands for the store too.


class Uses:
    """The uses of each argument, enclosing name and global name in one function."""

    def __init__(self, code: CodeType) -> None:
        self.names: defaultdict[str, Use] = defaultdict(Use)
        self.globals: defaultdict[str, Use] = defaultdict(Use)
        self._imports: set[tuple[str, int]] = set()  # With the number of leading dots.
        # What is done with local variables and the results of expressions. Each could be any of
        # the values that are used whole, or that a call returns.
        self.loose = Use()
        self.catches = "AttributeError" in code.co_names
        self.takes_any_key = False  # From a loose dict, as in `group[key]` or `group.items()`.
        variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        count = code.co_argcount + code.co_kwonlyargcount + variadic.bit_count()
        self._scan(code, {*code.co_varnames[:count], *code.co_freevars})

    def imported_from(self, package: str) -> Iterator[str]:
        """The full names of the modules that it imports, if it belongs to `package`."""
        for name, dots in self._imports:
            yield ".".join([package.rsplit(".", dots - 1)[0], name]).strip(".") if dots else name

    def _scan(self, code: CodeType, given: set[str]) -> None:
        """`given` are the names that have their values when the outermost function starts."""
        tokens = [*_tokens(code), *[_Token("other")] * 3]
        rebound = {
            token.value
            for token in tokens
            if token.kind.startswith("store") or (token.adds and token.kind in ("local", "global"))
        }
        exact: set[int] = set()  # The tokens of paths that start from a value that is known.
        for at, (kind, name, *_) in enumerate(tokens):
            if kind == "import":
                self._imports.add((name, tokens[at - 2].value))
            elif kind.endswith("global") or (kind in ("local", "store") and name in given):
                root = (self.globals if kind.endswith("global") else self.names)[name]
                if kind.startswith("store"):
                    root.stored = True
                else:
                    end = _add_path(root, tokens, at)
                    exact.update(() if name in rebound else range(at, end))
        for at, (kind, name, *_) in enumerate(tokens):
            if at not in exact and _starts_step(tokens, at):
                _add_path(self.loose, tokens, at - 1)
            if kind == "global" and name in (*_BY_NAME, "vars"):
                if tokens[at + 1].kind == "local" and at + 1 not in exact:
                    _add_path(self.loose, tokens, at + 1)
                self.loose.any_attribute |= not _has_path_as_argument(tokens, at)
            elif kind == "match" or (kind in ("global", "attribute") and name in _BY_STRINGS):
                self.loose.any_attribute = True
            is_computed = kind == "item" and tokens[at - 1].kind in ("local", "global")
            self.takes_any_key |= is_computed and tokens[at - 2].kind == "local"
        self.takes_any_key |= not _OF_DICTS.isdisjoint(self.loose.attributes)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._scan(constant, given.intersection(constant.co_freevars))


uses_in = functools.lru_cache(maxsize=4096)(Uses)


def _starts_step(tokens: list[_Token], at: int) -> bool:
    kind = tokens[at].kind
    return kind == "attribute" or (kind == "constant" and tokens[at + 1].kind == "item")


def _has_path_as_argument(tokens: list[_Token], call: int) -> bool:
    """Whether the first argument of `getattr` or the like is a path and no more."""
    at = call + 2
    while _starts_step(tokens, at):
        at += 1 if tokens[at].kind == "attribute" else 2
    is_last = tokens[call].value == "vars" and tokens[at] == _Token("call", 1)
    is_named = tokens[at].kind == "constant" and isinstance(tokens[at].value, str)
    # The string may also be the start of a longer name, as in `f"layer{n}"`.
    rest = [token.kind for token in tokens[at + 1 : at + 3]]
    ends = is_last or (is_named and "call" in rest and rest[0] != "attribute")
    return tokens[call + 1].kind in ("local", "global") and ends


def _add_path(use: Use, tokens: list[_Token], root: int) -> int:
    """Add the attributes and items taken from the value at `root`, and give where they end."""
    at = root + 1
    if tokens[root].adds:
        use.added_to = True
        return at
    while _starts_step(tokens, at):
        kind, key, *_ = tokens[at]
        if key == "__dict__":
            use.any_attribute = True
        use = use.attributes[key] if kind == "attribute" else use.items[key]
        at += 1 if kind == "attribute" else 2
        if (last := tokens[at - 1]).stores or last.adds:
            use.stored |= last.stores
            use.added_to |= last.adds
            return at
    caller = tokens[root - 1].value if tokens[root - 1].kind == "global" else None
    if caller == "len" and tokens[at] == _Token("call", 1):
        use.length = True
    elif caller in _BY_NAME and _has_path_as_argument(tokens, root - 1):
        use = use.attributes[tokens[at].value]
        use.may_be_absent = use.whole = True
    else:
        use.whole = True
        use.any_attribute |= caller == "vars"
    return at


def _tokens(code: CodeType) -> Iterator[_Token]:
    """The instructions, alike for every version of Python."""
    instructions = [*dis.get_instructions(code)]
    targets, helpers = _additions(instructions)
    for at, instruction in enumerate(instructions):
        name, value = instruction.opname, instruction.argval
        if instruction.is_jump_target:
            yield _Token("other")  # What is on the stack may come from either branch.
        if at in helpers:
            continue
        if at in targets:
            yield _Token(_KINDS.get(name, "item"), value, adds=True)
            yield _Token("other")
        elif "_FAST" in name:  # From Python 3.13, one instruction may load or store two names.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
            for verb, one in zip(verbs, value if len(verbs) > 1 else [value], strict=True):
                yield _Token("local" if verb == "LOAD" else "store", one)
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Token("item")
        elif name not in _SILENT:
            yield _Token(_KINDS.get(name, "other"), value, name.startswith(("STORE", "DELETE")))


def _additions(instructions: list[dis.Instruction]) -> tuple[set[int], set[int]]:
    """Where each `+=` or `-=` loads its target, and where it copies the owner or stores the sum."""
    targets: set[int] = set()
    helpers: set[int] = set()
    for at, instruction in enumerate(instructions):
        if instruction.opname != "BINARY_OP" or instruction.argrepr not in ("+=", "-="):
            continue
        end = at + 1
        while instructions[end].opname in ("SWAP", "EXTENDED_ARG"):
            end += 1
        span = instructions[end].positions
        if instructions[end].opname not in _STORES or span is None or span.col_offset is None:
            continue
        # The load and the store come from the same piece of source.
        load = next((n for n in reversed(range(at)) if instructions[n].positions == span), None)
        if load is not None and instructions[load].opname in _LOADS:
            start = load
            while instructions[start - 1].opname in ("COPY", "EXTENDED_ARG"):
                start -= 1
            targets.add(load)
            helpers.update([*range(start, load), end])
    return targets, helpers
