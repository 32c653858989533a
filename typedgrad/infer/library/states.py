"""State dicts, and the checkpoints that a program saves and then loads."""

from pathlib import PurePath

from typedgrad.infer.engine import calls, flow
from typedgrad.infer.engine.constants import new_dict
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, load, unseen_call
from typedgrad.infer.engine.models import DICT, built_in, is_a, method, model
from typedgrad.infer.engine.values import (
    Instance,
    Marker,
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
from typedgrad.rules.spec import Spec

_MOST_LISTED = 3
_PARTLY_KNOWN = built_in("checkpoint", is_partial=True)  # As one with an optimizer's state is.
_ENTRIES = Marker("ENTRIES")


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


method(MODULE, "trainable_state_dict")(
    lambda run, module: run.unknown("which weights are frozen is only known at run time")
)


@method(MODULE, "load_state_dict")
def _load_state_dict(run: Execution, module: Instance, state: Value, strict: Value = True) -> Value:
    run.guesses += 1
    targets, sources = _state(run, module), _given(run, state)
    if targets is None or sources is None:
        return harmless()
    return _check_fit(run, module, targets, sources, strict)


def _check_fit(
    run: Execution,
    module: Instance,
    targets: dict[str, Tensor],
    sources: dict[str, Tensor],
    strict: Value,
) -> Value:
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


def _flattened(run: Execution, state: Value, prefix: str = "") -> dict[str, Tensor | None]:
    """Under dotted keys. None stands for a value, or a whole part, that is not known."""
    state = flow.certain(run, state)
    if type(state) is Tensor and state.kind != "ndarray":
        return {prefix: state}
    pairs = dicts.entries(run, state) if is_a(state, DICT) and prefix.count(".") < 9 else None
    if pairs is None or not pairs.is_exact or any(type(key) is not str for key, _ in pairs.items):
        return {prefix: None}
    parts = (_flattened(run, x, f"{prefix}.{key}" if prefix else key) for key, x in pairs.items)
    return {key: value for part in parts for key, value in part.items()}


@model("typedgrad.save", "typedgrad.io.save")
def _save(run: Execution, state: Value, path: Value, metadata: Value = None) -> None:
    saved = _flattened(run, state)
    if isinstance(path, str | PurePath):
        run.heap.set(run.saved, PurePath(path), (run.unseen_calls, tuple(saved.items())))
    else:  # It may replace any of them.
        run.unseen_calls += 1


def _saved_at(run: Execution, path: Value) -> dict[str, Tensor | None] | None:
    run.guesses += 1
    kept = run.heap.get(run.saved, PurePath(path)) if isinstance(path, str | PurePath) else None
    # Any code that was not followed may have replaced the file since.
    if type(kept) is not tuple or type(kept[1]) is not tuple or kept[0] != run.unseen_calls:
        return None
    return {key: x if type(x) is Tensor else None for key, x in kept[1]}


@model("typedgrad.io.load_into")
def _load_into(
    run: Execution,
    module: Value,
    path: Value,
    rename: Value = None,
    strict: Value = True,
    *,
    skip: Value = (),
) -> Value:
    """It changes no dtype or shape. A file that the program has saved itself is checked."""
    saved, skipped = _saved_at(run, path), (skip,) if isinstance(skip, str) else skip
    targets = _state(run, module) if is_a(module, MODULE) else None
    is_plain = rename is None and type(skipped) is tuple and all(type(x) is str for x in skipped)
    if saved is None or targets is None or None in saved.values() or not is_plain:
        escape(run, rename)
        return harmless()
    sources = {key: x for key, x in saved.items() if x is not None}
    return _check_fit(run, module, *rules.to_be_paired(targets, sources, skipped), strict)


model("typedgrad.io.read_metadata")(lambda run, path: harmless())


@model("typedgrad.load", "typedgrad.io.load")
def _load(run: Execution, path: Value, device: Value = CPU, *, widen: Value = True) -> Value:
    saved = _saved_at(run, path)
    if saved is None:
        return run.unknown("this checkpoint is only known at run time")

    def loaded(spec: Spec) -> Tensor:
        if spec.dtype == "bf16" and widen is not False:
            spec = spec._replace(dtype="f32" if widen is True else None)
        return Tensor(spec._replace(device=device_name(device)))

    placed = {key: None if x is None else loaded(x.spec) for key, x in saved.items()}
    if None not in placed.values():
        return new_dict(run, placed)
    made = run.new(_PARTLY_KNOWN)
    made.fields[_ENTRIES] = tuple(placed.items())
    return made


@method(_PARTLY_KNOWN, "__getattr__")
def _used_otherwise(run: Execution, state: Instance, name: str) -> Value:
    return unseen_call(run, None, state)


@model("typedgrad.io.section")
def _section(run: Execution, state: Value, name: Value) -> Value:
    saved = load(run, state, _ENTRIES) if is_a(state, _PARTLY_KNOWN) else None
    given = dict(saved) if type(saved) is tuple else _given(run, state)
    if given is None or not isinstance(name, str):
        return Unknown()
    inside = {
        key.removeprefix(f"{name}."): x for key, x in given.items() if key.startswith(f"{name}.")
    }
    return new_dict(run, inside) if inside and None not in inside.values() else Unknown()


@model("typedgrad.io.export_onnx")
def _export_onnx(
    run: Execution, module: Value, path: Value, *inputs: Value, dynamic: Value = True
) -> None:
    calls.call(run, module, inputs)
    escape(run, module)  # It is also called at other sizes, and may keep something of those.
