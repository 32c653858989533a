"""mypy runs the rules on sizes that are names, and on arguments that it does not know."""

import contextlib
import functools
import inspect

import numpy as np
import pytest

import typedgrad as tg
from tests.nn.test_twins import build, by_name, each_case
from tests.nn.twins import nested
from tests.table import images, layers, losses, volumes
from tests.test_op_table import arguments, arrays_for
from typedgrad.rules.errors import Undecided
from typedgrad.rules.registry import find_layer, find_rule
from typedgrad.rules.sizes import UNKNOWN, UNKNOWN_FLOAT, Unknown, named, substitute
from typedgrad.rules.spec import Spec

H = named("H")


def blurred(value):
    """Each way to forget one thing about `value`."""
    if isinstance(value, Spec):
        yield from (value._replace(dtype=None), value._replace(device=None))
        yield from (value.with_size(axis, UNKNOWN) for axis in range(value.rank))
    elif isinstance(value, dict):
        yield from (value | {key: less} for key in value for less in blurred(value[key]))
    else:
        yield UNKNOWN_FLOAT if isinstance(value, float) else UNKNOWN
        for at, item in enumerate(value) if isinstance(value, tuple) else ():
            yield from ((*value[:at], less, *value[at + 1 :]) for less in blurred(item))


def assert_fits(answer, truth):
    if isinstance(answer, Unknown):
        return
    if not isinstance(truth, Spec):
        for pair in zip(answer or (), truth or (), strict=True):
            assert_fits(*pair)
        return
    for have, want in zip(
        (answer.dtype, answer.device, *answer.shape),
        (truth.dtype, truth.device, *truth.shape),
        strict=True,
    ):
        assert have in (want, None, UNKNOWN)


def with_defaults(rule, given):
    parameters = inspect.signature(rule).parameters.values()
    known = {p.name: p.default for p in parameters if p.default is not p.empty} | given
    # What mypy cannot see of a Variable comes as a Spec with nothing known, never as UNKNOWN.
    absent = {p.name for p in parameters if p.annotation == Spec | None and known[p.name] is None}
    return {name: value for name, value in known.items() if name not in absent}


def assert_no_false_alarm(run, given):
    truth = run(**given)
    for less in blurred(given):
        with contextlib.suppress(Undecided):
            assert_fits(run(**less), truth)


ROWS = images.ROWS + volumes.ROWS + volumes.MORE + layers.ROWS + losses.ROWS


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_an_op_raises_no_false_alarm_on_what_is_unknown(row):
    rule = find_rule(row.name)
    args, kwargs = arguments(row, map(tg.variable, arrays_for(row, np.float32)))
    given = with_defaults(rule, by_name(row.function, rule, args, kwargs))
    if row.name == "batch_norm":
        rule = functools.partial(rule, running_mean=None, running_var=None)
    assert_no_false_alarm(rule, given)


@each_case
def test_a_layer_raises_no_false_alarm_on_what_is_unknown(name, built, called):
    ours, rule = build(name, built, tg.CPU()), find_layer(name)
    (built, called), _ = nested((built, called), tg.variable)
    options = with_defaults(rule, by_name(type(ours), rule, *built))
    for key in options.keys() & {"device", "dtype"}:
        del options[key]
    forward = rule(**options).forward
    inputs = with_defaults(forward, by_name(ours.forward, forward, *called))
    assert_no_false_alarm(lambda **options: rule(**options).forward(**inputs), options)
    assert_no_false_alarm(forward, inputs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Conv2d", (2, 2, 3, 2, 1)),
        ("Conv2d", (2, 2, 4, 1, "same", 2)),
        ("ConvTranspose2d", (2, 2, 3, 2, 1, 1)),
        ("MaxPool2d", (3, 2, 1, 1, True)),
        ("AvgPool2d", (2, 3, 1, True)),
        ("Upsample", (None, 1.5)),
    ],
)
def test_a_formula_in_names_holds_for_every_size(name, options):
    rule = find_layer(name)(*options)
    general = rule.forward(Spec("f32", (1, 2, H, H), "CPU"))
    for size in range(1, 13):
        exact = rule.forward(Spec("f32", (1, 2, size, size), "CPU"))
        assert substitute(general.shape[2], {"H": size}) == exact.shape[2]
