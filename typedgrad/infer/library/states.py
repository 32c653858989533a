"""State dicts, and the checkpoints that a program saves and then loads."""

from pathlib import PurePath

from typedgrad.infer.engine import flow
from typedgrad.infer.engine.constants import new_dict
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import DICT, is_a, method, model
from typedgrad.infer.engine.values import (
    Instance,
    Tensor,
    Unknown,
    Value,
    harmless,
    has_rank,
)
from typedgrad.infer.library.modules import MODULE, Members
from typedgrad.infer.library.rule_calls import CPU, device_name, mismatch
from typedgrad.infer.python import dicts
from typedgrad.rules import states as rules
from typedgrad.rules.errors import ShapeError

_MOST_LISTED = 3


def _state(run: Execution, module: Instance) -> dict[str, Tensor] | None:
    members = Members(run, module)
    found = {name: x for name, x in members.found if type(x) is Tensor}
    return None if members.uncertain else found


def _given(run: Execution, state: Value) -> dict[str, Tensor] | None:
    pairs = dicts.entries(run, state) if is_a(state, DICT) else None
    if pairs is None or not pairs.is_exact:
        return None
    found = {key: flow.certain(run, value) for key, value in pairs.items}
    return found if all(type(k) is str and type(x) is Tensor for k, x in found.items()) else None


@method(MODULE, "state_dict")
def _state_dict(run: Execution, module: Instance) -> Value:
    state = _state(run, module)
    if state is None:
        return run.unknown("the module's weights are not all known")
    return new_dict(run, {name: Tensor(x.spec) for name, x in state.items()})


@method(MODULE, "load_state_dict")
def _load_state_dict(run: Execution, module: Instance, state: Value, strict: Value = True) -> Value:
    run.guesses += 1
    targets, sources = _state(run, module), _given(run, state)
    if targets is None or sources is None:
        return harmless()
    if not all(has_rank(x.loose) for x in (*targets.values(), *sources.values())):
        return harmless()
    shapes = [{key: x.spec.shape for key, x in own.items()} for own in (targets, sources)]
    if faults := rules.misfits(shapes[0], shapes[1], strict is True):
        more = [f"and {len(faults) - _MOST_LISTED} more"] * (len(faults) > _MOST_LISTED)
        error = ShapeError(f"cannot load this state: {', '.join(faults[:_MOST_LISTED] + more)}")
        odd = [key for key in sources if key in targets and shapes[0][key] != shapes[1][key]][:1]
        return mismatch(
            run, error, module.cls.name, [x[key] for key in odd for x in (sources, targets)]
        )
    return harmless()


@model("typedgrad.save", "typedgrad.io.save")
def _save(run: Execution, state: Value, path: Value) -> None:
    saved = _given(run, state)
    for key in run.heap.keys(run.saved) if not isinstance(path, str | PurePath) else ():
        run.heap.set(run.saved, key, None)
    if isinstance(path, str | PurePath) and not any(
        x.kind == "ndarray" for x in (saved or {}).values()
    ):
        kept = None if saved is None else (run.unseen_calls, tuple(saved.items()))
        run.heap.set(run.saved, PurePath(path), kept)


@model("typedgrad.load", "typedgrad.io.load")
def _load(run: Execution, path: Value, device: Value = CPU) -> Value:
    run.guesses += 1
    kept = run.heap.get(run.saved, PurePath(path)) if isinstance(path, str | PurePath) else None
    # Any code that was not followed may have replaced the file since.
    if type(kept) is not tuple or kept[0] != run.unseen_calls:
        return run.unknown("this checkpoint is only known at run time")
    placed = {key: Tensor(x.spec._replace(device=device_name(device))) for key, x in kept[1]}
    return new_dict(run, placed)


@model("typedgrad.io.section")
def _section(run: Execution, state: Value, name: Value) -> Value:
    given = _given(run, state)
    if given is None or not isinstance(name, str):
        return Unknown()
    inside = (key for key in given if key.startswith(f"{name}."))
    return new_dict(run, {key.removeprefix(f"{name}."): given[key] for key in inside})
