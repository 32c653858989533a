"""What the ops of `tg.linalg` share. They work on stacks: (batch, rows, columns) in f32 or f64."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends import formula as f
from typedgrad.backends import matrices
from typedgrad.backends.array import Array
from typedgrad.context import effect
from typedgrad.core.graph import Edges, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable, backend_for, zeros_for
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules.spec import FLOAT, Spec


class LinAlgError(np.linalg.LinAlgError):
    """A matrix is singular, or not positive definite, or has no decomposition."""


@dataclasses.dataclass(frozen=True)
class Call:
    """The function that the user called, and the batch axes of its matrices."""

    name: str
    batch: tuple[int, ...]

    @effect
    def need(self, values: Array, is_fine: Callable[[NDArray[Any]], Any], complaint: str) -> None:
        """Raise unless each matrix's row of `values` is fine. "{}" stands for one that is not."""
        failed = np.flatnonzero(~is_fine(values.backend.download(values)).all(1))
        if failed.size:
            place = [int(i) for i in np.unravel_index(failed[0], self.batch)]
            which = f"the matrix at {place} of the batch" if place else "the matrix"
            more = f", the first of {failed.size}," if failed.size > 1 else ""
            raise LinAlgError(f"{self.name} {complaint.format(which + more)}")


class OfMatrices(Op[Any]):
    """An op on stacks that saves its outputs. Its `factor` never gets an empty input."""

    factor: Callable[..., Any]
    rule: Callable[..., Any]

    def kernel(self, *arrays: Array) -> Any:
        if all(x.size for x in arrays):
            return self.factor(*arrays)
        answer = self.rule(*(x.layout.spec for x in arrays))
        if isinstance(answer, Spec):
            return self.of_nothing(arrays[0], answer.shape, 0)
        return tuple(self.of_nothing(arrays[0], y.shape, i) for i, y in enumerate(answer))

    def of_nothing(self, a: Array, shape: Any, position: int) -> Array:
        """An output for empty matrices. Only a square orthogonal factor has any elements."""
        if len(shape) < 3:
            return a.backend.full(shape, 0, a.dtype)
        batch, rows, columns = shape
        return a.backend.copy(matrices.identity(a.backend, batch, rows, columns, a.dtype))

    def saves(self, arrays: list[Any], output: Any, needs: Edges) -> Sequence[Any]:
        return output if isinstance(output, tuple) else (output,)


def or_zeros(node: Node, gradients: Sequence[Variable | None]) -> list[Variable]:
    """The gradients of a node's outputs, with zeros where none came."""
    return [zeros_for(y) if g is None else g for g, y in zip(gradients, node.outputs, strict=True)]


def stacked(a: Variable) -> Variable:
    return with_shape(widened(a), (math.prod(a.shape[:-2]), *a.shape[-2:]))


def unstacked(y: Variable, a: Variable) -> Variable:
    """A result with the batch axes and the dtype of `a`."""
    return with_shape(narrowed(y, a), (*a.shape[:-2], *y.shape[1:]))


def eye_like(a: Variable) -> Variable:
    batch, rows, columns = a.shape
    return Variable(matrices.identity(backend_for(a), batch, rows, columns, a.raw.dtype))


def _positions(x: Variable) -> tuple[Variable, Variable]:
    """The numbers of the rows and of the columns."""
    rows, columns = (Variable(backend_for(x).arange(n)) for n in x.shape[1:])
    return with_shape(rows, (x.shape[1], 1)), columns


_lower = Pointwise("triangle", FLOAT, lambda x, i, j: f.where(i > j, x, f.where(i < j, 0, x * 0.5)))
_mean = Pointwise("symmetric", FLOAT, lambda x, turned: (x + turned) * 0.5)


def lower_half(x: Variable) -> Variable:
    """The lower triangles, with half of the diagonal."""
    return _lower.apply(x, *_positions(x))


def symmetric(x: Variable) -> Variable:
    return _mean.apply(x, x.mT)
