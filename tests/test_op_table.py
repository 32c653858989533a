"""Runs every row of the op table on every backend, beside PyTorch."""

import inspect
import itertools

import numpy as np
import pytest
import torch

import typedgrad as tg
from tests import targets
from tests.table import all_rows
from tests.table.row import Input
from typedgrad.core.check import translate
from typedgrad.rules.registry import find_rule
from typedgrad.rules.sizes import UNKNOWN

ROWS = dict(all_rows())
TOLERANCES = {np.float16: 1e-2, tg.bf16: 8e-2, np.float32: 1e-4, np.float64: 1e-9}
SIZED_BY_DATA = ("nonzero", "unique", "bincount")
HALVES = (np.float16, tg.bf16)


def rows_where(wanted=lambda row: True):
    chosen = {name: row for name, row in ROWS.items() if wanted(row)}
    return pytest.mark.parametrize("row", chosen.values(), ids=chosen)


def filled(value, fill):
    """`value` with each Input replaced."""
    if isinstance(value, Input):
        return fill(value)
    if isinstance(value, list | tuple):
        return type(value)(filled(item, fill) for item in value)
    if isinstance(value, dict):
        return {key: filled(item, fill) for key, item in value.items()}
    return value


def inputs_of(row):
    found = []
    filled((row.args, row.kwargs), found.append)
    return found


def arrays_for(row, dtype):
    rng = np.random.default_rng(0)
    arrays = [np.asarray(described.make(rng)) for described in inputs_of(row)]
    return [array.astype(dtype) if array.dtype == np.float64 else array for array in arrays]


def differentiable(row):
    pairs = zip(inputs_of(row), arrays_for(row, np.float64), strict=True)
    return [described.grad and array.dtype.kind == "f" for described, array in pairs]


def flat(result):
    if isinstance(result, list | tuple):
        return [y for part in result for y in flat(part)]
    return [] if result is None else [result]


def arguments(row, variables):
    supply = iter(variables)
    return filled((row.args, row.kwargs), lambda _: next(supply))


def call(row, variables):
    args, kwargs = arguments(row, variables)
    return flat(row.function(*args, **kwargs))


def as_view(array, device):
    """The same values, with reversed axes, gaps, a negative stride and an offset."""
    if not array.ndim:
        return tg.variable(np.stack([array, array]), device=device)[1]
    spaced = np.repeat(array.T[::-1], 2, axis=-1)
    return tg.variable(spaced, device=device)[::-1][..., 1::2].permute(*range(array.ndim)[::-1])


def both_sides(row, dtype, device, make=lambda array, device: tg.variable(array, device=device)):
    """Our inputs, and PyTorch's, which are f64 so that only our rounding counts."""
    ours, theirs = [], []
    for array, wanted in zip(arrays_for(row, dtype), differentiable(row), strict=True):
        ours.append(make(array, device))
        ours[-1].requires_grad = wanted
        exact = row.smooth or dtype in HALVES  # Overflow and kinks depend on the dtype.
        wide = array.astype(np.float64) if exact and array.dtype == dtype else array
        theirs.append(torch.tensor(wide, requires_grad=wanted))
    return ours, theirs


def assert_close(ours, theirs, tolerance, what):
    have, want = ours.to(tg.CPU()).numpy(), theirs.detach().numpy()
    assert have.shape == want.shape, what
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(have, want, what, strict=True)
        return
    have = have.astype(np.float64)
    scale = min(np.abs(want[np.isfinite(want)]).max(initial=1), 10)
    np.testing.assert_allclose(have, want, tolerance, tolerance * scale / 10, err_msg=what)


def weighted_sums(ours, theirs, seed):
    """Each side's outputs reduced with the same random upstream gradients."""
    rng = np.random.default_rng(seed)
    our_sum = their_sum = None
    for y, twin in zip(ours, theirs, strict=True):
        if y.requires_grad and twin is not None and twin.requires_grad:
            upstream = np.asarray(rng.standard_normal(y.shape), y.dtype)
            term = (y * tg.variable(upstream, device=y.device)).sum()
            our_sum = term if our_sum is None else our_sum + term
            term = (twin * torch.tensor(upstream.astype(np.float64))).sum()
            their_sum = term if their_sum is None else their_sum + term
    return our_sum, their_sum


def gradients(ours, theirs, our_sum, their_sum, **options):
    ours, theirs = ([x for x in side if x.requires_grad] for side in (ours, theirs))
    twins = torch.autograd.grad(their_sum, theirs, materialize_grads=True, **options)
    found = tg.grad(our_sum, ours, **options)
    for x, gx in zip(ours, found, strict=True):
        assert (gx.dtype, gx.shape, gx.device) == (x.dtype, x.shape, x.device)
    return found, twins


def compare(row, dtype, device, **options):
    tolerance = TOLERANCES[dtype] * row.tolerance
    ours, theirs = both_sides(row, dtype, device, **options)
    outputs, twins = call(row, ours), flat(row.reference(*theirs))
    assert len(outputs) == len(twins)
    for position, (y, twin) in enumerate(zip(outputs, twins, strict=True)):
        assert y.device is device
        assert_close(y, twin, tolerance, f"output {position}")
        if twin.requires_grad:
            assert y.requires_grad
            assert y.dtype is dtype or row.name == "astype"
    sums = weighted_sums(outputs, twins, seed=1)
    if sums[0] is not None:
        for position, pair in enumerate(zip(*gradients(ours, theirs, *sums), strict=True)):
            assert_close(*pair, tolerance, f"gradient {position}")


@rows_where()
def test_f32(row, device):
    compare(row, np.float32, device)


@rows_where(lambda row: any(differentiable(row)))
def test_f64(row, device):
    compare(row, np.float64, device)


@rows_where()
def test_views(row, device):
    compare(row, np.float32, device, make=as_view)


@pytest.mark.slow
@rows_where(lambda row: row.smooth and any(differentiable(row)))
def test_f16(row, device):
    compare(row, np.float16, device)


@pytest.mark.slow
@rows_where(lambda row: row.smooth and any(differentiable(row)))
def test_bf16(row, device):
    compare(row, tg.bf16, device)


@pytest.mark.slow
@rows_where()
def test_a_replay_on_other_values_gives_the_eager_result(row, device):
    ours, _ = both_sides(row, np.float32, device)

    def run(*given):
        variables = [x.detach() for x in given]
        for x, described in zip(variables, ours, strict=True):
            x.requires_grad = described.requires_grad
        outputs = call(row, variables)
        total = [y.sin().sum().astype(tg.f32) for y in outputs if y.requires_grad]
        leaves = [x for x in variables if x.requires_grad]
        return [*(y.detach() for y in outputs), *(tg.grad(sum(total), leaves) if total else ())]

    jitted, plain = tg.jit(run), [x.detach() for x in ours]
    try:
        jitted(*[x * 0.5 if x.dtype is tg.f32 else x for x in plain])
    except RuntimeError as error:
        assert "cannot read a value" in str(error)
        assert row.name in (*SIZED_BY_DATA, "__getitem__", "masked_select", "ctc_loss")
        return
    for have, want in zip(jitted(*plain), run(*plain), strict=True):
        np.testing.assert_allclose(
            have.to(tg.CPU()).numpy() * 1.0, want.to(tg.CPU()).numpy() * 1.0, 1e-5, 1e-6
        )


@pytest.fixture
def reference_cpu():
    with targets.using("numpy") as cpu:
        yield cpu


@rows_where(lambda row: row.smooth and any(differentiable(row)))
def test_finite_differences(row, reference_cpu):
    ours, _ = both_sides(row, np.float64, reference_cpu)
    if sum(x.size for x in ours) <= 150:
        assert tg.gradcheck(lambda *variables: call(row, variables), ours)
        return
    # Large inputs move along two random directions, and give one random mix of the outputs.
    directions = [tg.randn((*x.shape, 2), tg.f64) if x.requires_grad else None for x in ours]

    def along(step):
        moved = [x if d is None else x + d @ step for x, d in zip(ours, directions, strict=True)]
        outputs = [y for y in call(row, moved) if y.requires_grad]
        tg.seed(1)
        return [(y * tg.randn_like(y)).sum() for y in outputs]

    assert tg.gradcheck(along, [tg.zeros((2,), tg.f64)])


@rows_where(lambda row: row.smooth and any(differentiable(row)))
def test_second_derivatives(row, reference_cpu):
    ours, _ = both_sides(row, np.float64, reference_cpu)
    directions = [tg.randn((*x.shape, 2), tg.f64) if x.requires_grad else None for x in ours]

    def slope(step):
        moved = [x if d is None else x + d @ step for x, d in zip(ours, directions, strict=True)]
        outputs = [y.astype(tg.f64) for y in call(row, moved) if y.requires_grad]
        tg.seed(1)
        total = sum(((y * tg.randn_like(y)).sin().sum() for y in outputs), step.sum())
        return tg.grad(total, step, create_graph=True)

    if row.twice:
        assert tg.gradcheck(slope, [tg.zeros((2,), tg.f64)])
    else:
        with pytest.raises(RuntimeError, match="second derivative"):
            tg.gradcheck(slope, [tg.zeros((2,), tg.f64)])


@rows_where(lambda row: find_rule(row.name) is not None)
def test_the_rule_gives_the_shape_that_the_kernel_returns(row, reference_cpu):
    ours, _ = both_sides(row, np.float32, reference_cpu)
    rule = find_rule(row.name)
    args, kwargs = arguments(row, ours)
    bound = inspect.signature(row.function).bind(*args, **kwargs).arguments
    positional, named = [], {}
    for name, parameter in inspect.signature(rule).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional = [*named.values(), *translate(bound.get(name, ()))]
            named = {}
        elif name in bound:
            named[name] = translate(bound[name])
    answers = specs_in(rule(*positional, **named))
    for answer, y in itertools.zip_longest(answers, call(row, ours)):
        actual = translate(y)
        shape = [
            own if size is UNKNOWN else size
            for size, own in zip(answer.shape, y.shape, strict=True)
        ]
        assert answer.with_shape(shape) == actual


def specs_in(answer):
    if answer is None or hasattr(answer, "with_shape"):
        return [answer] if answer else []
    return [spec for part in answer for spec in specs_in(part)]
