"""The machinery of elementwise ops: a formula becomes a checked, differentiable function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.formula import Formula, Term, TermLike, as_term
from typedgrad.core.check import check, translate
from typedgrad.core.function import zeros_for
from typedgrad.core.graph import Gradients, Node, edge_to
from typedgrad.core.modes import mode
from typedgrad.core.variable import Variable
from typedgrad.ops import derivatives
from typedgrad.ops.broadcasting import sum_to
from typedgrad.rules import elementwise as rules
from typedgrad.rules.spec import FLOAT, Kind

_Write = Callable[..., TermLike]
_VERDICTS_KEPT = 1024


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
        self._verdicts: dict[object, tuple[Device, str]] = {}

    @functools.cached_property
    def formula(self) -> Formula:
        return Formula(self.name, self._write, self._arity)

    def __call__(self, *operands: Any) -> Variable:
        """Check the operands, which are Variables of one dtype or Python scalars, and run."""
        key = tuple([x._array.layout if isinstance(x, Variable) else type(x) for x in operands])
        verdict = self._verdicts.get(key)
        if verdict is None:
            check(rules.elementwise, self.kind, *operands, name=self.name)
            layout = next(x._array.layout for x in operands if isinstance(x, Variable))
            verdict = layout.device, layout.dtype
            if any(not isinstance(x, Variable) and type(x) not in (int, float) for x in operands):
                return self.run(*verdict, plain(operands))
            if layout.dtype in FLOAT.dtypes or int not in key:  # Else the value decides.
                if len(self._verdicts) >= _VERDICTS_KEPT:
                    self._verdicts.clear()
                self._verdicts[key] = verdict
        return self.run(verdict[0], verdict[1], operands)

    def apply(self, x: Variable, *others: Variable | float) -> Variable:
        """Run unchecked, in the dtype of `x`. The others broadcast freely, and are converted."""
        layout = x._array.layout
        return self.run(layout.device, layout.dtype, (x, *others))

    def run(self, device: Device, dtype: str, operands: Sequence[Variable | float]) -> Variable:
        arrays = [x._array if isinstance(x, Variable) else x for x in operands]
        array = backend_of(device).elementwise(self.formula, arrays, dtype)[0]
        if mode.recording and array.layout.dtype in FLOAT.dtypes:
            edges = [*map(edge_to, operands)]
            if any(edges):
                call = _Call(self, operands, array, tuple([edge is not None for edge in edges]))
                return Node(call, edges, (array.layout,)).attach(array)
        return Variable(array)

    @functools.cache  # noqa: B019 - ops live as long as the process.
    def uses(self, needed: tuple[bool, ...]) -> tuple[int, ...]:
        """The positions of (gy, y, *operands), without gy, that these gradients read."""
        partials = (self.partial(position) for position, need in enumerate(needed) if need)
        return tuple({use for partial in partials if partial for use in partial.uses if use})

    @functools.cache  # noqa: B019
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


class _Call:
    """A recorded call, which keeps only what its gradients read."""

    needs_grad: Sequence[bool]

    def __init__(
        self, op: Pointwise, operands: Sequence[Any], result: Any, needed: tuple[bool, ...]
    ) -> None:
        self.op = op
        values = (None, result, *operands)
        self.saved = {use: values[use] for use in op.uses(needed)}
        self.layouts = [x._array.layout if isinstance(x, Variable) else None for x in operands]

    def __str__(self) -> str:
        return self.op.name

    def _pull_back(self, node: Node, gradients: Gradients) -> Gradients:
        values: dict[int, Any] = {0: gradients[0], **self.saved}
        if 1 in values:
            values[1] = node.attach(values[1])
        output = node.outputs[0]
        results: list[Variable | None] = []
        for position, layout in enumerate(self.layouts):
            if layout is None or not self.needs_grad[position]:
                results.append(None)
                continue
            partial = self.op.partial(position)
            if partial is None:
                results.append(zeros_for(layout))
                continue
            gx = values[0]
            if partial.op is not None:
                operands = [values[use] for use in partial.uses]
                gx = partial.op.run(output.device, output.dtype, operands)
            if layout.shape != output.shape:
                gx = sum_to(gx, layout.shape)
            if layout.dtype != output.dtype:
                gx = CONVERT.run(output.device, layout.dtype, (gx,))
            results.append(gx)
        return results


CONVERT = Pointwise("astype", FLOAT, lambda x: x)


def plain(operands: Sequence[Any]) -> list[Any]:
    """The operands with NumPy's scalars as Python's."""
    return [x if isinstance(x, Variable) else translate(x) for x in operands]
