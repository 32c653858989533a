"""Respells the plugin's types in mypy's messages, as `Variable[f32, (B, T, 384), CPU]`.

mypy has no hook for printing a type, so this works on the text that it has printed.
"""

import re
from collections.abc import Callable

from typedgrad.mypy import paths
from typedgrad.mypy.translation.reading import OR_ONE
from typedgrad.rules.sizes import UNKNOWN, Size, names_in, parse_size, show_shape, substitute

_TOKEN = re.compile(r"""(?<=[\[ ])'[^']*'(?=[\],])|[\w.]*\[|\]|, |.""", re.DOTALL)
_INTEGER = re.compile(r"Literal\[(-?\d+)\]\??")
_LITERAL = re.compile(r"Literal\[([^\],]*)\]")
_LENIENT = re.compile(r"(?:Literal\[(-?\d+)\]|\b(\w+)) \| Any\b")
_RUN = re.compile(r"\*tuple\[(.*), \.\.\.\]")
_MODULES = re.compile(r"\b(?:typedgrad|numpy|builtins)(?:\.\w+)*\.(?=\w)")
_DTYPE = re.compile(r"(b?f|i|u)(?:loat|nt|int)(\d+)|(f|s|u)\w+\[_(\d+)Bit\]")
# mypy narrows a variable by meeting its types, which leaves some in a union that are impossible.
_IMPOSSIBLE = r"Variable\[(?=(?:[^\]]|\[Any\])*\bNever\b)(?:[^\[\]]|\[Any\])*\]"
_IMPOSSIBLE_MEMBER = re.compile(rf"{_IMPOSSIBLE} \| | \| {_IMPOSSIBLE}")
_SIZE = "\0"  # Follows each size that has been respelled, until the message is done.


def has_helper_class(message: str) -> bool:
    return "Known[" in message or "Size[Literal[" in message


def respelled(message: str, is_size_name: Callable[[str], bool]) -> str:
    """The message with each type in it rewritten, from the innermost brackets outwards."""

    def size_alone(match: re.Match[str]) -> str:
        return (match[1] or match[2]) + _SIZE if match[1] or is_size_name(match[2]) else match[0]

    def without_any(text: str) -> str:
        return _LENIENT.sub(size_alone, text).replace(f"{_SIZE} | Any", _SIZE)

    heads, arguments = [""], [[""]]  # Those of the message, and of each bracket that is open.
    for token in _TOKEN.findall(message):
        if token.endswith("["):
            heads.append(token[:-1])
            arguments.append([""])
        elif token == ", " and len(heads) > 1:
            arguments[-1].append("")
        elif token == "]" and len(heads) > 1:
            spelled = _generic(heads.pop(), [*map(without_any, arguments.pop())], heads[-1])
            arguments[-1][-1] += spelled
        else:
            arguments[-1][-1] += token
    if len(heads) > 1:
        return message
    return _IMPOSSIBLE_MEMBER.sub("", without_any(arguments[0][0]).replace(_SIZE, ""))


def _generic(head: str, arguments: list[str], outer: str) -> str:
    """`head[arguments]`, which is an argument of `outer`."""
    name = _MODULES.sub("", head)
    if name == "Size" and arguments[0].startswith("Literal['"):
        return _arithmetic(arguments[0].split("'")[1], arguments[1:]) + _SIZE
    if name == "Known":
        return _dtype_or_device(arguments[0])
    has_sizes = any(text.endswith(_SIZE) for text in arguments)
    is_shape = _MODULES.sub("", outer) == "Known" or (has_sizes and all(map(_is_axis, arguments)))
    if name == "tuple" and is_shape:
        is_any_rank = arguments[-1] == "..."
        return "(...)" if is_any_rank else show_shape(_axis(a) for a in arguments if a != "()")
    if has_sizes or paths.in_library(head):
        # The arguments of a layer's constructor are its last type argument.
        arguments = [_LITERAL.sub(r"\1", _dtype_or_device(text)) for text in arguments]
    return f"{name if head.startswith('typedgrad.') else head}[{', '.join(arguments)}]"


def _arithmetic(text: str, values: list[str]) -> str:
    """`Size[text, *values]`."""
    if not values or text == OR_ONE:
        return text + "".join(map(_axis, values))
    size = parse_size(text)
    given = zip(sorted(names_in(size)), map(_size, values), strict=False)
    return str(substitute(size, dict(given)))


def _size(text: str) -> Size:
    try:
        return parse_size(_axis(text))
    except ValueError:
        return UNKNOWN


def _is_axis(text: str) -> bool:
    is_run = _RUN.fullmatch(text) and _axis(text) == "..."
    return text.endswith(_SIZE) or text == "int" or bool(is_run or _INTEGER.fullmatch(text))


def _axis(text: str) -> str:
    text = _MODULES.sub("", text.replace(_SIZE, ""))
    if run := _RUN.fullmatch(text):
        return "..." if _axis(run[1]) == "?" else f"*{run[1]}"
    return "?" if text in ("int", "Any", "int | Any") else _INTEGER.sub(r"\1", text)


def _dtype_or_device(text: str) -> str:
    """One under its name in typedgrad, as `f32` for `numpy.floating[_32Bit]`."""
    text = _MODULES.sub("", text)
    if found := _DTYPE.fullmatch(text):
        return (found[1] or found[3]).replace("s", "i") + (found[2] or found[4])
    return "bool_" if text == "bool[bool]" else text
