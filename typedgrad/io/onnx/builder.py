"""Collects the nodes of an ONNX graph, and lists the translation of each op."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.io.onnx.sizes import ROUNDINGS, Number, Size
from typedgrad.jit.graph import Node, Value, kind_of, leaves

_Translate = TypeVar("_Translate", bound=Callable[..., Any])
_TRUTHS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_POSITIONS = {"ArgMax", "ArgMin", "NonZero", "Shape"}


class Translation(NamedTuple):
    translate: Callable[..., Any]
    applies: Callable[..., bool]
    computes: bool


_TRANSLATIONS: dict[object, Translation] = {}


def translates(
    *kinds: Callable[..., Any],
    when: Callable[..., bool] = lambda *_, **__: True,
    computes: bool = False,
) -> Callable[[_Translate], _Translate]:
    """Mark the translation of some Op classes or composites, which serves where `when` holds.

    It takes the builder, then the node's inputs and options with Tensors in place of Values, and
    gives the outputs. One that `computes` gets halves in f32. A composite or a fused op that has
    no translation is exported as the ops that it is made of.
    """

    def register(translate: _Translate) -> _Translate:
        _TRANSLATIONS.update(
            dict.fromkeys(map(kind_of, kinds), Translation(translate, when, computes))
        )
        return translate

    return register


def translation_of(node: Node) -> Translation | None:
    found = _TRANSLATIONS.get(node.kind)
    return found if found and found.applies(*node.inputs, **node.options) else None


class Lacking(Exception):
    """ONNX cannot express what is being translated."""


class Unknown(Exception):
    """A size that has no formula is needed."""


@dataclasses.dataclass(eq=False)
class Tensor:
    """A value of the ONNX graph. Only the operands of a translation are sure to have a shape."""

    dtype: str
    shape: tuple[Any, ...] = ()  # Numbers and Sizes.
    values: NDArray[Any] | None = None  # Of a constant.
    name: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)


class OnnxNode(NamedTuple):
    op: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: dict[str, Any]


class Builder:
    def __init__(self) -> None:
        self.nodes: list[OnnxNode] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.tensors: dict[Value, Tensor] = {}
        self.shared: set[Tensor] = set()  # The constants that several nodes read.
        self._known: dict[object, Any] = {}  # Equal nodes and small constants are made once.

    def op(self, op: str, *inputs: Any, **attributes: Any) -> Tensor:
        """A number or a Size among the inputs takes the dtype of the Tensor beside it."""
        beside = inputs[1:] if op == "Where" else inputs
        own = next(x.dtype for x in beside if isinstance(x, Tensor))
        dtype = "bool_" if op in _TRUTHS else "i64" if op in _POSITIONS else own
        tensors = [x if x is None or isinstance(x, Tensor) else self.scalar(x, own) for x in inputs]
        return self.ops(op, tensors, [dtype], **attributes)[0]

    def ops(
        self, op: str, inputs: Sequence[Tensor | None], dtypes: Sequence[str], **attributes: Any
    ) -> tuple[Tensor, ...]:
        """A node with several outputs."""
        if leaves(attributes, Size):
            raise Lacking(f"a {op} whose options follow a free size")
        key = (op, *inputs, *dtypes, repr(attributes))
        if key not in self._known or op.startswith("Random"):
            self._known[key] = tuple(map(Tensor, dtypes))
            self.nodes.append(OnnxNode(op, tuple(inputs), self._known[key], attributes))
        outputs: tuple[Tensor, ...] = self._known[key]
        return outputs

    def constant(self, values: NDArray[Any]) -> Tensor:
        made = Tensor(dtype_name(values.dtype), values.shape, values)
        if values.size > 8:
            return made
        known: Tensor = self._known.setdefault((made.dtype, made.shape, values.tobytes()), made)
        return known

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        (y,) = self.ops("Cast", [x], [dtype], to=np.dtype(NUMPY_TYPES[dtype]))
        y.shape = y.shape or x.shape
        return y

    def scalar(self, number: Number, dtype: str = "i64") -> Tensor:
        if isinstance(number, Size):
            return self.cast(self._computed(number), dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.array(number).astype(NUMPY_TYPES[dtype]))

    def ints(self, *numbers: Number) -> Tensor:
        """An i64 vector, as ONNX takes shapes and axes."""
        if not any(isinstance(number, Size) for number in numbers):
            return self.constant(np.array(numbers, np.int64))
        parts = [
            self.op("Unsqueeze", self.scalar(n), self.ints(0))
            if isinstance(n, Size)
            else self.ints(n)
            for n in numbers
        ]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def reshape(self, x: Tensor, *shape: Number) -> Tensor:
        free = [size for size in shape if isinstance(size, Size)]
        if len(free) == 1 and 0 not in shape:  # Then its formula is not needed.
            return self.op("Reshape", x, self.ints(*(-1 if n is free[0] else n for n in shape)))
        return self.op("Reshape", x, self.ints(*shape), allowzero=1)

    def full(self, shape: Sequence[Number], value: Number, dtype: str) -> Tensor:
        return self.op("Expand", self.scalar(value, dtype), self.ints(*shape))

    def arange(self, count: Number) -> Tensor:
        return self.op("Range", self.scalar(0), count, 1)

    def permute(self, x: Tensor, *axes: int) -> Tensor:
        return x if list(axes) == sorted(axes) else self.op("Transpose", x, perm=list(axes))

    def floor_divide(self, a: Tensor, b: Tensor | Number) -> Tensor:
        """Of integers. ONNX's Div rounds toward zero, and its Mod follows Python."""
        return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)

    def _computed(self, size: Size) -> Tensor:
        if size.op == "Unknown":
            raise Unknown(size)
        if size.op == "Dim":
            source, axis = size.args
            return self.op("Gather", self.op("Shape", self.tensors[source]), axis)
        dtype = "f64" if size.is_float or size.op in ROUNDINGS else "i64"
        args = [self.scalar(arg, dtype) for arg in size.args]
        y = self.floor_divide(*args) if size.op == "FloorDiv" else self.op(size.op, *args)
        return self.cast(y, "i64") if size.op in ROUNDINGS else y
