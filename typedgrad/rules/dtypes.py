"""The record of each dtype. A name such as "f32" is only its key: no code takes the name apart."""

from typing import Literal, NamedTuple


class DType(NamedTuple):
    numpy_name: str
    kind: Literal["float", "integer", "bool"]
    itemsize: int  # In bytes.
    computed_as: str  # The dtype that kernels do its arithmetic in.
    epsilon: float = 0.0  # From 1 to the next float.

    @property
    def is_float(self) -> bool:
        return self.kind == "float"


DTYPES = {
    "f16": DType("float16", "float", 2, "f32", 2.0**-10),
    "bf16": DType("bfloat16", "float", 2, "f32", 2.0**-7),
    "f32": DType("float32", "float", 4, "f32", 2.0**-23),
    "f64": DType("float64", "float", 8, "f64", 2.0**-52),
    "i32": DType("int32", "integer", 4, "i32"),
    "i64": DType("int64", "integer", 8, "i64"),
    "u8": DType("uint8", "integer", 1, "u8"),
    "bool_": DType("bool_", "bool", 1, "bool_"),
}
# The floats that are stored in fewer bits than they are computed in.
HALVES = frozenset(name for name, dtype in DTYPES.items() if dtype.computed_as != name)


def computed_as(dtype: str) -> str:
    return DTYPES[dtype].computed_as


def names_of(kind: str) -> frozenset[str]:
    return frozenset(name for name, dtype in DTYPES.items() if dtype.kind == kind)
