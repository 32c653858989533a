"""The machinery of elementwise ops: a formula becomes a checked, differentiable function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula, Term, TermLike, as_term
from typedgrad.context import context, observed
from typedgrad.core.check import check, translate
from typedgrad.core.graph import Edges, Gradients, Node, edge_to, revived
from typedgrad.core.op import Op, apply
from typedgrad.core.variable import Variable, zeros_for
from typedgrad.ops.support import derivatives
from typedgrad.ops.support.broadcasting import sum_to
from typedgrad.rules import elementwise as rules
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.spec import FLOAT, Kind

_Write = Callable[..., TermLike]
_OPS_KEPT = 1024


class _Partial(NamedTuple):
    """The gradient of one operand: an op on these positions of (gy, y, *operands), or gy itself."""

    op: Pointwise | None
    uses: tuple[int, ...]


class Pointwise:
    """An elementwise op: `Pointwise("softsign", FLOAT, lambda x: x / (1 + abs(x)))`.

    Its gradients are derived from the formula. Where that would overflow or lose digits, give one
    formula of `(gy, y, *operands)` for each operand instead, or None for one to be derived.
    """

    def __init__(self, name: str, kind: Kind, write: _Write, *gradients: _Write | None) -> None:
        self.name = name
        self.kind = kind
        self._write = write
        self._gradients = gradients
        self._arity: int | None = None
        self._ops: dict[object, Elementwise] = {}

    @functools.cached_property
    def formula(self) -> Formula:
        return Formula(self.name, self._write, self._arity)

    def __call__(self, *operands: Any) -> Variable:
        """Check the operands, which are Variables of one dtype or Python scalars, and run."""
        key: tuple[object, ...] = ()
        arrays = []
        for x in operands:
            if isinstance(x, Variable):
                key += (x.raw.layout, x._requires_grad)
                arrays.append(x.raw)
            else:
                key += (type(x),)
                arrays.append(x)
        op = self._ops.get(key)
        if op is None:
            check(rules.elementwise, self.kind, *operands, name=self.name)
            layout = next(x.raw.layout for x in operands if isinstance(x, Variable))
            odd = any(not isinstance(x, Variable) and type(x) not in (int, float) for x in operands)
            if odd or (int in key and layout.dtype not in FLOAT.dtypes):  # The value decides.
                return self.run(layout.device, layout.dtype, plain(operands))
            op = self._remember(key, layout.device, layout.dtype, operands)
        return apply(op, operands, arrays, op.tracked)

    def apply(self, x: Variable, *others: Variable | float) -> Variable:
        """Run unchecked, in the dtype of `x`. The others broadcast freely, and are converted."""
        layout = x.raw.layout
        return self.run(layout.device, layout.dtype, (x, *others))

    def widely(self, x: Variable, *others: Variable | float) -> Variable:
        """As `apply`, but halves give f32, with no f32 copy of them."""
        layout = x.raw.layout
        return self.run(layout.device, computed_as(layout.dtype), (x, *others))

    def run(self, device: Device, dtype: str, operands: Sequence[Variable | float]) -> Variable:
        key: tuple[object, ...] = (device, dtype)
        arrays = []
        for x in operands:
            key += (x.raw.layout, x._requires_grad) if isinstance(x, Variable) else (type(x),)
            arrays.append(x.raw if isinstance(x, Variable) else x)
        op = self._ops.get(key) or self._remember(key, device, dtype, operands)
        return apply(op, operands, arrays, op.tracked)

    def _remember(
        self, key: object, device: Device, dtype: str, operands: Sequence[Any]
    ) -> Elementwise:
        if len(self._ops) >= _OPS_KEPT:
            self._ops.clear()
        op = self._ops[key] = Elementwise(self, device, dtype, operands)
        return op

    @functools.cache  # noqa: B019 - ops live as long as the process.
    def partial(self, position: int) -> _Partial | None:
        """None where the gradient is always zero."""
        terms = [Term("operand", value=index) for index in range(self.formula.arity + 2)]
        gy, y, *operands = terms
        given = self._gradients[position] if position < len(self._gradients) else None
        if given is not None:
            root = as_term(given(*terms))
        else:
            result = as_term(self._write(*operands))
            derived = derivatives.tangent(result, operands[position], gy)
            if derived is None:
                return None
            root = derivatives.replace(derived, {result: y} if result.args else {})
        if root is gy:
            return _Partial(None, (0,))
        root = derivatives.zero_where_unused(root, gy)
        read = derivatives.operands_in(root) | {gy}
        used = [term for term in terms if term in read]

        def write(*own: Term) -> Term:
            return derivatives.replace(root, dict(zip(used, own, strict=True)))

        op = Pointwise(f"{self.name}_grad", FLOAT, write)
        op._arity = len(used)
        return _Partial(op, tuple(int(term.value) for term in used))

    @functools.cache  # noqa: B019
    def joint(self, positions: tuple[int, ...]) -> Formula | None:
        """The partials of these operands as one formula of all they use, if each is an op."""
        partials = [self.partial(position) for position in positions]
        parts = [(one.op._write, one.uses) for one in partials if one and one.op]
        if len(parts) < len(positions):
            return None
        uses = sorted({use for _, own in parts for use in own})

        def write(*terms: Term) -> tuple[TermLike, ...]:
            return tuple(part(*(terms[uses.index(use)] for use in own)) for part, own in parts)

        return Formula(f"{self.name}_grad", write, len(uses))


class Elementwise(Op):
    """A formula for operands of certain layouts. Calls on such operands share one, for speed."""

    def __init__(self, of: Pointwise, device: Device, dtype: str, operands: Sequence[Any]) -> None:
        self.of, self.name, self.formula = of, of.name, of.formula
        self.device, self.dtype = device, dtype
        self.wanted = {position: x.raw.layout for position, x in enumerate(operands) if edge_to(x)}
        self.tracked = bool(self.wanted)
        self.pick: Callable[[Any], Sequence[Any]] | None = None  # Set by the first recorded call.

    def kernel(self, *operands: Array | float) -> Array:
        backend = (not observed and self.device._backend) or backend_of(self.device)
        return backend.elementwise(self.formula, operands, self.dtype)[0]

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Any]:
        return (self.pick or self._derive(output.layout))((None, output, *arrays))

    def _derive(self, output: Layout) -> Callable[[Any], Sequence[Any]]:
        """Find the gradients' formulas, and what they read of (gy, y, *operands)."""
        alike = all(x.spec == output.spec for x in self.wanted.values())
        self.joint = self.of.joint(tuple(self.wanted)) if alike else None
        self.partials = {position: self.of.partial(position) for position in self.wanted}
        uses = {position: one.uses for position, one in self.partials.items() if one}
        self.uses = sorted({use for own in uses.values() for use in own} - {0})
        # Where the operands of each gradient lie among gy and what is saved.
        self.places = {i: [*map([0, *self.uses].index, own)] for i, own in uses.items()}
        # For one item or none, only a slice makes it give a sequence.
        first = self.uses[0] if self.uses else 0
        parts = self.uses if len(self.uses) > 1 else [slice(first, first + len(self.uses))]
        self.pick = operator.itemgetter(*parts)
        return self.pick

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        is_whole = needs is node.edges or all(map(needs.__getitem__, self.wanted))
        results: list[Variable | None] = []
        if self.joint is None or context.recording or not is_whole:
            for position, need in enumerate(needs):
                results.append(need and self._gradient(node, gy, position))
            return results
        # The usual case: one kernel gives all the gradients, and none needs summing or converting.
        backend = (not observed and self.device._backend) or backend_of(self.device)
        made = iter(backend.elementwise(self.joint, (gy.raw, *node.saved), self.dtype))
        for need in needs:
            results.append(need and Variable(next(made)))
        return results

    def _gradient(self, node: Node, gy: Variable, position: int) -> Variable:
        partial, layout, output = self.partials[position], self.wanted[position], node.outputs[0]
        if partial is None:
            return zeros_for(layout)
        gx = gy
        if partial.op is not None and (observed or context.recording):
            sources = (None, (node, 0), *node.edges)
            saved = dict(zip(self.uses, node.saved, strict=True))
            values = [revived(saved[use], sources[use]) if use else gy for use in partial.uses]
            gx = partial.op.run(output.device, output.dtype, values)
        elif partial.op is not None:  # Nobody needs the op.
            operands = [*map((gy.raw, *node.saved).__getitem__, self.places[position])]
            gx = Variable(gy.raw.backend.elementwise(partial.op.formula, operands, output.dtype)[0])
        if layout.shape != output.shape:
            gx = sum_to(gx, layout.shape)
        if layout.dtype != output.dtype:
            gx = CONVERT.run(output.device, layout.dtype, (gx,))
        return gx


CONVERT = Pointwise("astype", FLOAT, lambda x: x)


def plain(operands: Sequence[Any]) -> list[Any]:
    """The operands with NumPy's scalars as Python's."""
    return [x if isinstance(x, Variable) else translate(x) for x in operands]
