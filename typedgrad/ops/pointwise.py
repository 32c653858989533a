"""The machinery of elementwise ops: a formula becomes a checked, differentiable function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula, Term, TermLike, as_term
from typedgrad.core.check import check, translate
from typedgrad.core.function import zeros_for
from typedgrad.core.graph import Edge, Edges, Gradients, Node, edge_to
from typedgrad.core.modes import mode
from typedgrad.core.variable import Variable
from typedgrad.ops import derivatives
from typedgrad.ops.broadcasting import sum_to
from typedgrad.rules import elementwise as rules
from typedgrad.rules.spec import FLOAT, Kind

_Write = Callable[..., TermLike]
_RECIPES_KEPT = 1024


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
        self._recipes: dict[object, _Recipe] = {}

    @functools.cached_property
    def formula(self) -> Formula:
        return Formula(self.name, self._write, self._arity)

    def __call__(self, *operands: Any) -> Variable:
        """Check the operands, which are Variables of one dtype or Python scalars, and run."""
        key, arrays = _inspect(operands)
        recipe = self._recipes.get(key)
        if recipe is None:
            check(rules.elementwise, self.kind, *operands, name=self.name)
            layout = next(x._array.layout for x in operands if isinstance(x, Variable))
            odd = any(not isinstance(x, Variable) and type(x) not in (int, float) for x in operands)
            if odd or (int in key and layout.dtype not in FLOAT.dtypes):  # The value decides.
                return self.run(layout.device, layout.dtype, plain(operands))
            recipe = self._remember(key, layout.device, layout.dtype, operands)
        return recipe.follow(operands, arrays)

    def apply(self, x: Variable, *others: Variable | float) -> Variable:
        """Run unchecked, in the dtype of `x`. The others broadcast freely, and are converted."""
        layout = x._array.layout
        return self.run(layout.device, layout.dtype, (x, *others))

    def run(self, device: Device, dtype: str, operands: Sequence[Variable | float]) -> Variable:
        kinds, arrays = _inspect(operands)
        key = (device, dtype, kinds)
        recipe = self._recipes.get(key) or self._remember(key, device, dtype, operands)
        return recipe.follow(operands, arrays)

    def _remember(
        self, key: object, device: Device, dtype: str, operands: Sequence[Any]
    ) -> _Recipe:
        if len(self._recipes) >= _RECIPES_KEPT:
            self._recipes.clear()
        recipe = self._recipes[key] = _Recipe(self, device, dtype, operands)
        return recipe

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


def _inspect(operands: Sequence[Any]) -> tuple[tuple[object, ...], tuple[Any, ...]]:
    """All that a recipe depends on, and what the kernel takes."""
    key: tuple[object, ...] = ()
    arrays: tuple[Any, ...] = ()
    for x in operands:
        if isinstance(x, Variable):
            key += (x._array.layout, x._requires_grad)
            arrays += (x._array,)
        else:
            key += (type(x),)
            arrays += (x,)
    return key, arrays


class _Recipe:
    """What calls on like operands have in common. Small ops spend most of their time here."""

    def __init__(self, op: Pointwise, device: Device, dtype: str, operands: Sequence[Any]) -> None:
        self.op, self.formula, self.device, self.dtype = op, op.formula, device, dtype
        self.wanted = {
            position: x._array.layout for position, x in enumerate(operands) if edge_to(x)
        }
        self.blanks: list[Any] = [None] * len(operands)
        self.outputs: tuple[Layout, ...] | None = None  # Known after the first recorded call.

    def __str__(self) -> str:
        return self.op.name

    def follow(self, operands: Sequence[Any], arrays: tuple[Any, ...]) -> Variable:
        array = backend_of(self.device).elementwise(self.formula, arrays, self.dtype)[0]
        y: Variable = Variable(array)
        if self.wanted and mode.recording:
            if self.outputs is None:
                self._derive(array.layout)
            if self.outputs:
                edges = self.blanks.copy()
                for position in self.wanted:
                    x = operands[position]
                    edges[position] = (x._node or x, x._index)
                y._node = Node(self, edges, self.outputs, self.keep((None, array, *arrays)))
                y._requires_grad = True
        return y

    def _derive(self, output: Layout) -> None:
        """Find what a node must keep, which is only what its gradients read."""
        if output.dtype not in FLOAT.dtypes:
            self.outputs = ()
            return
        alike = all(x.spec == output.spec for x in self.wanted.values())
        self.joint = self.op.joint(tuple(self.wanted)) if alike else None
        partials = map(self.op.partial, self.wanted)
        self.uses = sorted({use for partial in partials if partial for use in partial.uses} - {0})
        # For one item or none, only a slice makes it give a tuple.
        first = self.uses[0] if self.uses else 0
        parts = self.uses if len(self.uses) > 1 else [slice(first, first + len(self.uses))]
        self.keep: Callable[[Any], Any] = operator.itemgetter(*parts)
        self.outputs = (output,)

    def _pull_back(self, node: Node, gradients: Gradients, wanted: Edges) -> Gradients:
        gy: Any = gradients[0]
        results = self.blanks.copy()
        is_partial = wanted is not node.edges and not all(wanted[i] for i in self.wanted)
        if self.joint is None or mode.recording or is_partial:
            for position, layout in self.wanted.items():
                if wanted[position]:
                    results[position] = self._gradient(node, gy, position, layout)
            return results
        # The usual case: one kernel gives all the gradients, and none needs summing or converting.
        made = backend_of(self.device).elementwise(self.joint, (gy._array, *node.saved), self.dtype)
        for index, position in enumerate(self.wanted):
            results[position] = Variable(made[index])
        return results

    def _gradient(self, node: Node, gy: Variable, position: int, layout: Layout) -> Variable:
        partial, output = self.op.partial(position), node.outputs[0]
        if partial is None:
            return zeros_for(layout)
        gx = gy
        if partial.op is not None:
            sources = (None, (node, 0), *node.edges)
            saved = dict(zip(self.uses, node.saved, strict=True))
            values = [_revived(saved[use], sources[use]) if use else gy for use in partial.uses]
            gx = partial.op.run(output.device, output.dtype, values)
        if layout.shape != output.shape:
            gx = sum_to(gx, layout.shape)
        if layout.dtype != output.dtype:
            gx = CONVERT.run(output.device, layout.dtype, (gx,))
        return gx


def _revived(saved: Array | float, edge: Edge | None) -> Variable | float:
    """A saved operand or result, with its place in the graph."""
    if not isinstance(saved, Array):
        return saved
    if edge is None:
        return Variable(saved)
    source, index = edge
    return source.attach(saved, index) if isinstance(source, Node) else source


CONVERT = Pointwise("astype", FLOAT, lambda x: x)


def plain(operands: Sequence[Any]) -> list[Any]:
    """The operands with NumPy's scalars as Python's."""
    return [x if isinstance(x, Variable) else translate(x) for x in operands]
