"""The dtypes, and the type variables that only the library's own signatures use."""

from typing import TYPE_CHECKING, Any, Never, TypeAlias

import numpy as np
from typing_extensions import TypeVar, TypeVarTuple

from typedgrad.backends.devices import CPU, Device

f16: TypeAlias = np.float16
f32: TypeAlias = np.float32
f64: TypeAlias = np.float64
i32: TypeAlias = np.int32
i64: TypeAlias = np.int64
u8: TypeAlias = np.uint8
bool_: TypeAlias = np.bool_

if TYPE_CHECKING:
    # ml_dtypes declares its class as a variable, which no annotation may name. This stands for it:
    # a float, as it is to the rules and the guards, of a width that no other float has.
    class bfloat16(np.floating[Never]): ...

    bf16: TypeAlias = bfloat16  # At run time, `typedgrad.bf16` imports it on first use.

DT = TypeVar("DT", bound=np.generic)
NewDT = TypeVar("NewDT", bound=np.generic)
Num = TypeVar("Num", bound=np.number[Any])
Bits = TypeVar("Bits", bound=np.integer[Any] | np.bool_)
NewDev = TypeVar("NewDev", bound=Device)
# Solving this for a tuple of sizes keeps its length, and widens each literal size to `int`.
Sizes = TypeVar(
    "Sizes",
    tuple[()],
    tuple[int],
    tuple[int, int],
    tuple[int, int, int],
    tuple[int, int, int, int],
    tuple[int, int, int, int, int],
)
Axes = TypeVarTuple("Axes")

# For parameters with a default: `dtype: type[OrF32] = DEFAULT_F32` is f32 when it is left out.
OrF32 = TypeVar("OrF32", bound=np.generic, default=np.float32)
FloatOrF32 = TypeVar("FloatOrF32", bound=np.floating[Any], default=np.float32)
OrI64 = TypeVar("OrI64", bound=np.generic, default=np.int64)
OrCPU = TypeVar("OrCPU", bound=Device, default=CPU)


def _defaults():  # type: ignore[no-untyped-def]
    """Not annotated on purpose: mypy takes only Any as the default of a type variable, and pyright
    solves the variable from the type that it infers here."""
    return np.float32, np.int64, CPU()


DEFAULT_F32, DEFAULT_I64, DEFAULT_CPU = _defaults()  # type: ignore[no-untyped-call]
