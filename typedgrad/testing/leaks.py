"""Changes some samples or steps of the inputs, and sees whether the others' outputs change."""

import operator
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from typedgrad.context import real_work
from typedgrad.rules.sizes import show_shape
from typedgrad.testing.blame import Mask, culprit, is_float, moved
from typedgrad.testing.runs import Model, Subject, Values

_MOST_CUTS = 64  # A longer sequence is cut at so many places, each of which costs two calls.


def assert_independent(
    model: Model,
    /,
    *inputs: object,
    axis: int = 0,
    output_axis: int | None = None,
    training: bool = False,
    **options: object,
) -> None:
    """Raise AssertionError if one sample changes another's output, and name the module at fault.

    It calls `model(*inputs, **options)` with some samples along `axis` changed, in each input that
    has as many as the first. `options` stay as they are. The model runs in evaluation mode, unless
    `training` is set, and it is left as it was.
    """
    __tracebackhide__ = True
    if leak := _find("sample", model, inputs, options, axis, output_axis, training):
        raise AssertionError(leak)


def assert_causal(
    model: Model,
    /,
    *inputs: object,
    axis: int = 1,
    output_axis: int | None = None,
    training: bool = False,
    **options: object,
) -> None:
    """Raise AssertionError if a step sees a later one, and name the module at fault.

    It is called as `assert_independent` is, and changes the steps along `axis` from some step on.
    """
    __tracebackhide__ = True
    if leak := _find("step", model, inputs, options, axis, output_axis, training):
        raise AssertionError(leak)


def _find(
    unit: Literal["sample", "step"],
    model: Model,
    inputs: tuple[object, ...],
    options: dict[str, object],
    axis: int,
    output_axis: int | None,
    training: bool,
) -> str | None:
    """The first leak, in words."""
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"the model must be an nn.Module or a function, not {model!r}")
    subject, axis = Subject(model, inputs, options, training), operator.index(axis)
    varied, count = _varied_inputs(subject.inputs, axis, unit)
    leak = _search(subject, varied, count, axis, output_axis, unit)
    if leak is None:  # Without values, only the call itself can be checked.
        model(*inputs, **options)
    return leak


@real_work
def _search(
    subject: Subject, varied: Values, count: int, axis: int, output_axis: int | None, unit: str
) -> str | None:
    """The first leak, in words, or "" if there is none."""
    before = subject.run({}).outputs
    axes = _output_axes(before, axis, output_axis, count, unit)
    again = subject.run({}).outputs
    if any(_spoilt(before[place], again.get(place), axes[place][0]).any() for place in axes):
        raise ValueError(
            "the model gives two results for the same inputs, so a leak cannot be told from "
            "chance; draw its random numbers from typedgrad or from a generator that it holds"
        )
    splits = list(_groups(count) if unit == "sample" else _cuts(count))
    tried = False
    for is_wild, others in enumerate(_replacements(varied, axis)):
        for kept in splits:
            changed = {place: _mixed(varied[place], x, kept, axis) for place, x in others.items()}
            if all(np.array_equal(x, varied[place]) for place, x in changed.items()):
                continue
            after = _outputs_if_valid(subject, changed, before) if is_wild else None
            after = after if is_wild else subject.run(changed).outputs
            if after is None:
                continue
            tried = True
            for place, possible in axes.items():
                hits = [_spoilt(before[place], after.get(place), at) & kept for at in possible]
                if all(hit.any() for hit in hits):
                    name = culprit(subject.run({}, True), subject.run(changed, True), kept)
                    return _report(
                        unit, name, f"output{place}", int(hits[0].argmax()), kept, list(changed)
                    )
    if not tried:
        raise ValueError(f"all {unit}s of the inputs are alike; give inputs that vary")
    return ""


def _varied_inputs(inputs: Values, axis: int, unit: str) -> tuple[Values, int]:
    """The inputs that have the samples or steps, and how many those are."""
    if not inputs:
        raise TypeError("give the model's inputs after the model, with a Variable among them")
    with_axis = {place: x for place, x in inputs.items() if -x.ndim <= axis < x.ndim}
    first = next(iter((with_axis or inputs).values()))
    if not with_axis or first.shape[axis] < 2:
        raise ValueError(
            f"the test needs 2 or more {unit}s along axis {axis}, "
            f"but the input has the shape {show_shape(first.shape)}"
        )
    # Steps come after the same batch axes, which a (T, T) mask lacks.
    start = 0 if unit == "step" and axis > 0 else axis
    sizes = slice(start, axis + 1 or None)
    alike = {place: x for place, x in with_axis.items() if x.shape[sizes] == first.shape[sizes]}
    return alike, first.shape[axis]


def _output_axes(
    outputs: Values, axis: int, output_axis: int | None, count: int, unit: str
) -> dict[str, list[int]]:
    """The outputs to watch, each with its possible axes. A loss, say, may depend on anything."""
    at = axis if output_axis is None else output_axis
    found = {
        place: at for place, y in outputs.items() if -y.ndim <= at < y.ndim and y.shape[at] == count
    }
    if not found and output_axis is None:
        found = {k: y.shape.index(count) for k, y in outputs.items() if y.shape.count(count) == 1}
    if not found:
        shapes = ", ".join(show_shape(y.shape) for y in outputs.values()) or "no Variable"
        raise ValueError(
            f"no output has the {count} {unit}s along axis {at}: the model returns {shapes}. "
            f"Give output_axis, or test a function that returns a value for each {unit}"
        )
    (first, at), *others = found.items()
    axes = {first: [at]}
    # A recurrent state, (layers, batch, features), may have that size there by chance.
    for place, at in others:
        shape = outputs[place].shape
        if unit == "sample":
            axes[place] = [axis for axis, size in enumerate(shape) if size == count]
        elif at < 0 or shape[:at] == outputs[first].shape[:at]:
            axes[place] = [at]
    return axes


def _groups(count: int) -> Iterator[Mask]:
    """Samples to keep. Two samples differ in some bit, so each is kept while the other changes."""
    for bit in range((count - 1).bit_length()):
        ones = np.arange(count) >> bit & 1
        yield from (ones == 0, ones == 1)


def _cuts(count: int) -> Iterator[Mask]:
    """Steps to keep: those before a cut."""
    cuts = np.arange(1, count)
    if len(cuts) > _MOST_CUTS:  # At random, since even strides could all miss a model's windows.
        inner = np.random.default_rng(0).choice(cuts[1:-1], _MOST_CUTS - 2, replace=False)
        cuts = np.sort([1, *inner, count - 1])
    return (np.arange(count) < cut for cut in cuts[::-1])


def _replacements(inputs: Values, axis: int) -> tuple[Values, Values]:
    """Other values for the inputs: first their own, moved along the axis, and then wilder ones.

    The first are surely valid, as tokens, masks or probabilities. The second also show a leak
    through a maximum, or with inputs that are all ones.
    """
    random = np.random.default_rng(0)
    own = {place: _shifted(x, axis) for place, x in inputs.items()}
    wild = dict(own)
    for number, (place, x) in enumerate(own.items()):
        if is_float(x):
            values = x.astype(np.float64)
            finite = values[np.isfinite(values)]
            spread = (finite.std() if finite.size else 0) or 1
            with np.errstate(over="ignore"):
                wild[place] = (values + 3 * spread * random.normal(size=x.shape)).astype(x.dtype)
        elif not number and np.array_equal(x, inputs[place]):
            wild[place] = (x == 0).astype(x.dtype)
    return own, wild


def _shifted(x: NDArray[Any], axis: int) -> NDArray[Any]:
    """In the place of each item along the axis, the next one that differs from it."""
    items = np.moveaxis(x, axis, 0)
    kinds = np.unique([hash(item.tobytes()) for item in items], return_inverse=True)[1]
    # With no such item the offset is 0, and the item stays.
    offsets = np.array([np.argmax(np.roll(kinds, -i) != kind) for i, kind in enumerate(kinds)])
    return np.take(x, (np.arange(len(items)) + offsets) % len(items), axis)


def _mixed(x: NDArray[Any], other: NDArray[Any], kept: Mask, axis: int) -> NDArray[Any]:
    return np.where(kept.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)), x, other)


def _outputs_if_valid(subject: Subject, changed: Values, before: Values) -> Values | None:
    """None if the model cannot take these values. A NaN would spread even through a zero weight."""
    try:
        with np.errstate(all="ignore"):
            after = subject.run(changed).outputs
    except (ValueError, IndexError, AssertionError, ArithmeticError):
        return None
    broken = [sum(np.count_nonzero(~np.isfinite(y)) for y in x.values()) for x in (before, after)]
    return after if broken[1] <= broken[0] else None


def _spoilt(before: NDArray[Any], after: NDArray[Any] | None, axis: int) -> Mask:
    """For each item along the axis, whether it has changed."""
    if after is None or after.shape != before.shape:
        raise ValueError(
            "the shapes of the model's outputs depend on the values of its inputs; "
            "test a function that pads them"
        )
    change = np.moveaxis(moved(before, after), axis, 0)
    return np.asarray(change.any(axis=tuple(range(1, change.ndim))))


def _report(unit: str, name: str, output: str, item: int, kept: Mask, places: list[str]) -> str:
    changed = np.flatnonzero(~kept).tolist()
    if unit == "sample":
        listed = ", ".join(map(str, changed[:4])) + ", ..." * (len(changed) > 4)
        fault, cause = "mixes samples", f"sample{'s' * (len(changed) > 1)} {listed}"
    else:
        fault, cause = "lets a step see later ones", f"the steps from {changed[0]} on"
    message = f"{name} {fault}: a change to {cause} changed {unit} {item} of the {output}"
    if len(places) > 1:
        names = ", ".join(f"inputs{place}" for place in places)
        message += f". {names} were changed; pass by keyword any that has no {unit}s"
    return message
