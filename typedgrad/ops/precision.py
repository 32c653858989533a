"""Lets a composition of ops work in f32 on f16 values, whose sums and squares overflow early."""

from typedgrad.core.variable import Variable
from typedgrad.ops.conversion import converted
from typedgrad.rules.dtypes import HALVES


def widened(x: Variable) -> Variable:
    return converted(x, "f32") if x._array.layout.dtype in HALVES else x


def narrowed(y: Variable, like: Variable) -> Variable:
    return converted(y, like._array.layout.dtype)
