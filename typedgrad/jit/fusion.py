"""Merges neighbouring elementwise steps into one formula, and drops what nothing reads."""

from collections.abc import Sequence

from typedgrad.backends.formula import Formula, Term
from typedgrad.jit.steps import Elementwise, Slot, Step, View, views_in
from typedgrad.ops.support.derivatives import replace
from typedgrad.rules.dtypes import HALVES

# Longer kernels take long to build, and run out of registers or of arguments.
_MOST_STEPS = 12
_MOST_ARRAYS = 24


class _Chain:
    """Steps of one shape, each of whose elements depends only on that element of the others."""

    def __init__(self, first: Elementwise) -> None:
        self.steps = [first]

    def accepts(self, step: Elementwise) -> bool:
        first = self.steps[0]
        if len(self.steps) == _MOST_STEPS or step.dtype != first.dtype or step.dtype in HALVES:
            return False  # f16 is rounded after each step.
        if (step.layout.device, step.results[0].place[3]) != (
            first.layout.device,
            first.results[0].place[3],
        ):
            return False
        steps = [*self.steps, step]
        written = {view.slot for one in steps for view in one.results}
        places = {view.place for view in views_in(steps)}
        shared = [place for place in places if place[0] in written]
        return len(shared) == len(written) and len(places) <= _MOST_ARRAYS

    def merged(self, needed: set[Slot]) -> Elementwise | None:
        """One step that writes the slots in `needed`, or None if it has none of them."""
        kept = {v.slot: v for one in self.steps for v in one.results if v.slot in needed}
        if not kept or len(self.steps) == 1:
            return self.steps[0] if kept else None
        operands: list[View | float] = []
        terms: dict[object, Term] = {}

        def term_for(operand: View | float) -> Term:
            # Scalars go by their text, since 0.0 equals -0.0.
            key = operand.place if isinstance(operand, View) else repr(operand)
            if key not in terms:
                terms[key] = Term("operand", value=len(operands))
                operands.append(operand)
            return terms[key]

        for step in self.steps:
            given = dict(zip(step.formula.operands, map(term_for, step.operands), strict=True))
            for view, result in zip(step.results, step.formula.results, strict=True):
                term = replace(result, given)
                if result.op == "operand":
                    source = step.operands[int(result.value)]
                    if isinstance(source, View) and source.layout.dtype != view.layout.dtype:
                        term = term * 1  # The store converted it; arithmetic does the same.
                terms[view.place] = term
        results = tuple(terms[view.place] for view in kept.values())
        formula = Formula("fused", lambda *_: results, len(operands))
        return Elementwise(formula, tuple(operands), self.steps[0].dtype, tuple(kept.values()))


def fuse(steps: Sequence[Step], outliving: set[Slot]) -> list[Step]:
    """`outliving` holds the slots that are read after the last step."""
    grouped: list[Step | _Chain] = []
    for step in steps:
        last = grouped[-1] if grouped else None
        if not isinstance(step, Elementwise):
            grouped.append(step)
        elif isinstance(last, _Chain) and last.accepts(step):
            last.steps.append(step)
        else:
            grouped.append(_Chain(step))
    needed, result = set(outliving), []
    for group in reversed(grouped):
        kept = group.merged(needed) if isinstance(group, _Chain) else group
        if kept is not None:
            result.append(kept)
            needed.update(view.slot for view in views_in(kept))
    return result[::-1]
