"""Makes the text of a program from one kernel of a .cl file, and reads the kernel's signature.

A program holds one kernel, since drivers compile all that they are given. Sizes, strides and
offsets travel in one struct, which is cheaper to pass than many arguments.
"""

import functools
import re
import string
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from typedgrad.backends.render import primitives
from typedgrad.rules.dtypes import DTYPES, computed_as

_KERNEL = re.compile(r"^KERNEL (\w+)\((.*?)\) \{\n(.*?)^\}\n", re.MULTILINE | re.DOTALL)
_PARAMETER = re.compile(r"(?:(IN|OUT|SCALAR)\((\w+)\)|i64) (\w+)(?:\[(.+)\])?")
_WALK = "i64 count, i64 sizes[RANK], i64 strides[ARRAYS * RANK]"
# Every field of the struct takes eight bytes, so that no compiler pads it in a way of its own.
_SCALAR_FIELDS = {"f32": ("f32", "f4x"), "f64": ("f64", "d"), "u64": ("u64", "Q")}


class Source(NamedTuple):
    name: str
    text: str
    lanes: int  # The size of its work-groups.
    array_dtypes: list[str]
    scalar_dtypes: list[str]
    launch_format: str  # For `struct`: the arrays' offsets, then the scalars.
    numbers: dict[str, int | None]  # Each bound parameter, with its length if it is an array.
    struct_bytes: int
    struct_in_buffer: bool  # Whether the struct is too large to be passed by value.


@functools.cache
def read(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def assemble(
    kernel: str, prelude: str, defines: Mapping[str, str | int], fill: Mapping[str, str], room: int
) -> Source:
    """The program for "file.kernel".

    `fill` has the text for the file's $placeholders, and the device passes `room` bytes of
    parameters.
    """
    file, name = kernel.split(".")
    text = string.Template(read(__package__, f"kernels/{file}.cl")).substitute(fill)
    parameters, body = next(found[1:] for found in _KERNEL.findall(text) if found[0] == name)
    if isinstance(dtype := defines.get("X"), str):
        derived = {"X_BYTES": DTYPES[dtype].itemsize, "X_IS_FLOAT": int(DTYPES[dtype].is_float)}
        defines = {"T": computed_as(dtype), **derived, **defines}
    entry = _Entry(defines)
    for parameter in parameters.replace("WALK", _WALK).split(","):
        entry.add(parameter.strip())
    in_buffer = entry.struct_bytes() + 8 * len(entry.buffers) > room
    last = "GLOBAL const Arguments *passed" if in_buffer else "const Arguments arguments"
    pieces = [
        *(f"#define {key} {value}" for key, value in defines.items()),
        prelude,
        primitives(),
        read(__package__, "kernels/common.cl"),
        _KERNEL.sub("", text),
        f"typedef struct {{ {' '.join(entry.fields)} i64 first_group; }} Arguments;",
        f"ENTRY {name}({', '.join(entry.buffers)}, {last}) {{",
        *["  const Arguments arguments = *passed;"] * in_buffer,
        *entry.locals,
        body + "}\n",
    ]
    signature = (entry.arrays, entry.scalars, entry.format, entry.numbers, entry.struct_bytes())
    return Source(name, "\n".join(pieces), int(defines["LANES"]), *signature, in_buffer)


class _Entry:
    """The real parameters of a kernel, which lists its arrays, then scalars, then numbers."""

    def __init__(self, defines: Mapping[str, str | int]) -> None:
        self.defines = defines
        self.buffers: list[str] = []
        self.fields: list[str] = []
        self.locals: list[str] = []
        self.arrays: list[str] = []
        self.scalars: list[str] = []
        self.numbers: dict[str, int | None] = {}
        self.format = "="

    def add(self, parameter: str) -> None:
        parsed = _PARAMETER.fullmatch(parameter)
        assert parsed, parameter
        kind, dtype, name, length = parsed.groups()
        dtype = str(self.defines.get(dtype, dtype))
        if kind in ("IN", "OUT"):
            assert not self.scalars and not self.numbers, parameter
            pointer = f"GLOBAL {'const ' * (kind == 'IN')}{dtype} *{name}"
            self.buffers.append(pointer)
            self.fields.append(f"i64 {name};")
            if dtype != "raw":  # Only the kernel knows the size of such an element.
                self.locals.append(f"  {name} += arguments.{name};")
            self.arrays.append(dtype)
            self.format += "q"
        elif kind == "SCALAR":
            assert not self.numbers, parameter
            field, code = _SCALAR_FIELDS.get(dtype, ("i64", "q"))
            self.fields.append(f"{field} {name}[{2 if field == 'f32' else 1}];")
            self.locals.append(f"  const {dtype} {name} = ({dtype})arguments.{name}[0];")
            self.scalars.append(dtype)
            self.format += code
        else:
            self.fields.append(f"{parameter};")
            self.locals.append(f"  const i64 {'*' * bool(length)}{name} = arguments.{name};")
            self.numbers[name] = self._product(length) if length else None

    def struct_bytes(self) -> int:
        numbers = sum(length or 1 for length in self.numbers.values())
        return 8 * (len(self.arrays) + len(self.scalars) + numbers + 1)  # The last is first_group.

    def _product(self, length: str) -> int:
        first, _, rest = length.partition(" * ")
        return int(self.defines.get(first, first)) * (self._product(rest) if rest else 1)
