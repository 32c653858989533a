"""The machinery of elementwise ops: a formula becomes a checked, differentiable function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.array import Layout
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula, Term, TermLike, as_term
from typedgrad.core.check import check, translate
from typedgrad.core.function import zeros_for
from typedgrad.core.graph import Edge, Gradients, Node, edge_to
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


class _Joint(NamedTuple):
    formula: Formula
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
        read = derivatives.operands_in(root) | {gy}
        used = [term for term in terms if term in read]

        def write(*own: Term) -> Term:
            return derivatives.replace(root, dict(zip(used, own, strict=True)))

        op = Pointwise(f"{self.name}_grad", FLOAT, write)
        op._arity = len(used)
        return _Partial(op, tuple(int(term.value) for term in used))

    @functools.cache  # noqa: B019
    def joint(self, positions: tuple[int, ...]) -> _Joint | None:
        """The partials of these operands as one formula, if each of them is an op."""
        partials = [self.partial(position) for position in positions]
        parts = [(one.op._write, one.uses) for one in partials if one and one.op]
        if len(parts) < len(positions):
            return None
        uses = sorted({use for _, own in parts for use in own})

        def write(*terms: Term) -> tuple[TermLike, ...]:
            return tuple(part(*(terms[uses.index(use)] for use in own)) for part, own in parts)

        return _Joint(Formula(f"{self.name}_grad", write, len(uses)), tuple(uses))


def _inspect(operands: Sequence[Any]) -> tuple[tuple[object, ...], list[Any]]:
    """All that a recipe depends on, and what the kernel takes."""
    key: list[object] = []
    arrays = []
    for x in operands:
        if isinstance(x, Variable):
            arrays.append(x._array)
            key += (x._array.layout, x._requires_grad)
        else:
            arrays.append(x)
            key.append(type(x))
    return tuple(key), arrays


class _Recipe:
    """What calls on like operands have in common. Small ops spend most of their time here."""

    def __init__(self, op: Pointwise, device: Device, dtype: str, operands: Sequence[Any]) -> None:
        self.op, self.formula, self.device, self.dtype = op, op.formula, device, dtype
        self.count = len(operands)
        self.wanted = {
            position: x._array.layout for position, x in enumerate(operands) if edge_to(x)
        }
        self.needs = [position in self.wanted for position in range(self.count)]
        self.uses: set[int] | None = None  # The positions of (y, *operands) to save, from 1.
        self.joint: _Joint | None = None

    def follow(self, operands: Sequence[Any], arrays: list[Any]) -> Variable:
        array = backend_of(self.device).elementwise(self.formula, arrays, self.dtype)[0]
        y: Variable = Variable(array)
        if self.wanted and mode.recording and array.layout.dtype in FLOAT.dtypes:
            uses = self._derive(array.layout) if self.uses is None else self.uses
            edges: list[Edge | None] = [None] * self.count
            for position in self.wanted:
                x = operands[position]
                edges[position] = (x._node or x, x._index)
            saved = {}
            for use in uses:
                saved[use] = array if use == 1 else operands[use - 2]
            y._node = Node(_Call(self, saved), edges, (array.layout,))
            y._requires_grad = True
        return y

    def _derive(self, output: Layout) -> set[int]:
        if all((x.shape, x.dtype) == (output.shape, output.dtype) for x in self.wanted.values()):
            self.joint = self.op.joint(tuple(self.wanted))
        partials = map(self.op.partial, self.wanted)
        self.uses = {use for partial in partials if partial for use in partial.uses if use}
        return self.uses


class _Call:
    """A recorded call, which keeps only what its gradients read."""

    needs_grad: Sequence[bool]

    def __init__(self, recipe: _Recipe, saved: dict[int, Any]) -> None:
        self.recipe = recipe
        self.saved = saved

    def __str__(self) -> str:
        return self.recipe.op.name

    def _pull_back(self, node: Node, gradients: Gradients) -> Gradients:
        recipe = self.recipe
        results: list[Variable | None] = [None] * recipe.count
        if recipe.joint is None or mode.recording or self.needs_grad != recipe.needs:
            for position, layout in recipe.wanted.items():
                if self.needs_grad[position]:
                    results[position] = self._gradient(node, gradients[0], position, layout)
            return results
        # The usual case: one kernel gives all the gradients, and none needs summing or converting.
        formula, uses = recipe.joint
        arrays = []
        for use in uses:
            x: Any = self.saved[use] if use else gradients[0]
            arrays.append(x._array if isinstance(x, Variable) else x)
        made = backend_of(recipe.device).elementwise(formula, arrays, recipe.dtype)
        for index, position in enumerate(recipe.wanted):
            results[position] = Variable(made[index])
        return results

    def _gradient(self, node: Node, gy: Any, position: int, layout: Layout) -> Variable:
        partial, output = self.recipe.op.partial(position), node.outputs[0]
        if partial is None:
            return zeros_for(layout)
        gx: Variable = gy
        if partial.op is not None:
            values = {0: gy, **self.saved}
            if 1 in values:
                values[1] = node.attach(values[1])
            gx = partial.op.run(output.device, output.dtype, [values[use] for use in partial.uses])
        if layout.shape != output.shape:
            gx = sum_to(gx, layout.shape)
        if layout.dtype != output.dtype:
            gx = CONVERT.run(output.device, layout.dtype, (gx,))
        return gx


CONVERT = Pointwise("astype", FLOAT, lambda x: x)


def plain(operands: Sequence[Any]) -> list[Any]:
    """The operands with NumPy's scalars as Python's."""
    return [x if isinstance(x, Variable) else translate(x) for x in operands]
