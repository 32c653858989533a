"""Drops a copy of a formula's result: the formula writes where the copy would have.

Such copies come from `concat`, `stack` and `pad`, and from a `reshape` after `swapaxes`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from typedgrad.backends.array import Array, Storage, layout_of
from typedgrad.backends.formula import COPY
from typedgrad.jit.steps import Call, Elementwise, Slot, Step, View, views_in


def drop_copies(steps: Sequence[Step], outliving: set[Slot]) -> list[Step]:
    uses = Counter(view.slot for step in steps for view in views_in(step))
    result: list[Step | None] = []
    # Where each formula stands that may still move down: nothing has changed its operands since.
    movable: dict[Slot, int] = {}
    readers: defaultdict[Slot, list[Slot]] = defaultdict(list)  # Those formulas, by what they use.
    for step in steps:
        if isinstance(step, Elementwise) and step.formula is COPY:
            source = step.operands[0]
            if isinstance(source, View) and source.slot in movable:
                formula = result[movable[source.slot]]
                assert isinstance(formula, Elementwise)
                if (target := _in_place_of(formula, source, step.results[0])) is not None:
                    result[movable.pop(source.slot)] = None
                    step = formula._replace(results=(target,))
        if isinstance(step, Call):  # It may write to anything.
            movable.clear()
        # A launch does not say which of its arrays it writes.
        for view in step.results if isinstance(step, Elementwise) else views_in(step):
            for slot in readers.pop(view.slot, ()):
                movable.pop(slot, None)
        if isinstance(step, Elementwise) and len(step.results) == 1:
            slot = step.results[0].slot
            if uses[slot] == 2 and slot not in outliving:
                movable[slot] = len(result)
                for view in views_in(step):
                    readers[view.slot].append(slot)
        result.append(step)
    return [step for step in result if step is not None]


def _in_place_of(formula: Elementwise, source: View, target: View) -> View | None:
    """The view of `target` to write to, if `source` is the formula's result with its axes moved."""
    made = formula.results[0]
    if (source.offset, source.layout.dtype) != (made.offset, target.layout.dtype):
        return None
    if source.layout.shape != target.layout.shape or not made.layout.dense:
        return None
    if any(view.slot is target.slot for view in views_in(formula)):
        return None
    axes = zip(source.layout.shape, source.layout.strides, target.layout.strides, strict=True)
    moved = {(size, old): new for size, old, new in axes if size > 1}
    own = list(zip(made.layout.shape, made.layout.strides, strict=True))
    if source.layout.size != made.layout.size or {a for a in own if a[0] > 1} != moved.keys():
        return None
    strides = tuple(moved.get(axis, 0) or axis[1] for axis in own)
    layout = layout_of(target.layout.device, target.layout.dtype, made.layout.shape, strides)
    return View(target.slot, Array(Storage(None), layout, target.offset))
