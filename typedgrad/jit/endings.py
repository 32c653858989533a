"""Hands a formula to the kernel just before it, which runs it on each block that it has finished.

So an activation or a residual after a product or a convolution takes no pass over memory.
"""

from collections import Counter
from collections.abc import Sequence

from typedgrad.backends.array import Array, Storage, packed_strides
from typedgrad.backends.cpu.endings import describe_ending
from typedgrad.backends.cpu.launcher import Endable, Launcher
from typedgrad.backends.devices import own_backend
from typedgrad.backends.program import plan_elementwise
from typedgrad.jit.steps import Elementwise, Launch, Slot, Step, View, mapped, views_in


def end_launches(steps: Sequence[Step], outliving: set[Slot]) -> list[Step]:
    uses = Counter([*(view.slot for view in views_in(steps)), *outliving])
    result: list[Step] = []
    for step in steps:
        if result and (joined := _joined(result[-1], step, uses)):
            result[-1] = joined
        else:
            result.append(step)
    return result


def _joined(launch: Step, step: Step, uses: Counter[Slot]) -> Launch | None:
    if not (isinstance(launch, Launch) and isinstance(step, Elementwise)):
        return None
    numbers = next((x for x in launch.arguments if isinstance(x, Endable)), None)
    if numbers is None or launch.arguments[-1] is not None or not step.layout.size:
        return None
    *others, made, _ = launch.arguments
    arrays = [*views_in(step)]
    read = {view.slot for view in views_in(others)}
    # Other blocks are still to be computed. And a record must see each write to state.
    if any(y.slot in read or not y.slot.made_inside for y in step.results):
        return None
    layouts = [x.layout if isinstance(x, View) else None for x in step.operands]
    targets = [y.layout for y in step.results]
    plan = plan_elementwise(step.layout.device, step.formula, step.dtype, layouts, targets)
    in_order = packed_strides(plan.sizes, range(len(plan.sizes)))
    walks = dict(zip(arrays, plan.strides, strict=True))
    own = [view for view in walks if view.slot is made.slot]
    whole = (made.offset, "f32", in_order)
    if {(view.offset, view.layout.dtype, walks[view]) for view in own} != {whole}:
        return None
    if step.layout.size != made.layout.size:
        return None
    backend = own_backend(step.layout.device)
    assert isinstance(backend, Launcher)
    scalars = [x for x in step.operands if not isinstance(x, View)]
    table = describe_ending(backend.library, plan, scalars, numbers.columns)
    if table is None:
        return None
    arguments = (*others, made, _kept(table), *arrays)
    if uses[made.slot] == 1 + sum(view.slot is made.slot for view in views_in(step.operands)):
        # Nothing else reads the kernel's result, so it may lie where one of the formula's will.
        for y in step.results:
            is_alone = sum(view.slot is y.slot for view in arrays) == 1
            if is_alone and (y.layout.dtype, walks[y]) == whole[1:]:
                return launch._replace(arguments=_moved(arguments, made.slot, y))
    return launch._replace(arguments=arguments)


def _kept(table: Array) -> View:
    slot = Slot(table.layout.device, made_inside=False)
    slot.storage = table.storage
    return View(slot, table)


def _moved(arguments: tuple[object, ...], slot: Slot, to: View) -> tuple[object, ...]:
    def moved(view: View) -> View:
        if view.slot is not slot:
            return view
        return View(to.slot, Array(Storage(None), view.layout, to.offset))

    return tuple(mapped(arguments, View, moved))
