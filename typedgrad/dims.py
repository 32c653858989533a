"""Ready-made type variables for annotations: sizes, leading axes, a shape, dtypes and a device."""

from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from typedgrad.backends.devices import Device

__all__ = [
    "B", "C", "D", "Dev", "F", "H", "Hidden", "I", "In", "K", "L", "Lead", "M", "N", "Out", "S",
    "T", "V", "W",
]  # fmt: skip

B = TypeVar("B", bound=int)
N = TypeVar("N", bound=int)
T = TypeVar("T", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
M = TypeVar("M", bound=int)
K = TypeVar("K", bound=int)
L = TypeVar("L", bound=int)
D = TypeVar("D", bound=int)
V = TypeVar("V", bound=int)
In = TypeVar("In", bound=int)
Out = TypeVar("Out", bound=int)
Hidden = TypeVar("Hidden", bound=int)

Lead = TypeVarTuple("Lead")
S = TypeVar("S")

F = TypeVar("F", bound=np.floating[Any])
I = TypeVar("I", bound=np.integer[Any])  # noqa: E741
Dev = TypeVar("Dev", bound=Device)
