"""The array functions at their edges: digits, limits, and sizes that data decides."""

import math

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad.backends import distances

INF, NAN = math.inf, math.nan
SMALL = [0.0, -0.0, 1e-30, -1e-6, 1e-3, 0.3, -0.99999, 1.0]
LARGE = [*SMALL, 5.0, -30.0, 89.2, -89.2, 1e30, INF, -INF, NAN]


def host(x):
    return x.to(tg.CPU()).numpy()


def softplus(x):
    return np.logaddexp(0, x)


@pytest.mark.parametrize(
    ("name", "exact", "values"),
    [
        *((name, getattr(np, name), LARGE) for name in ("sinh", "cosh", "arctan", "exp2")),
        *((name, getattr(np, name), [*SMALL, 1.5, NAN]) for name in ("arcsin", "arccos")),
        ("logsigmoid", lambda x: -softplus(-x), [*SMALL, 30.0, -1e30, INF, -INF, NAN]),
        (
            "mish",
            lambda x: np.nan_to_num(x, posinf=INF) * np.tanh(softplus(x)),
            [*SMALL, -30, 1e30, INF, -INF],
        ),
        ("hardswish", lambda x: np.maximum(x, -3) * np.clip(x / 6 + 0.5, 0, 1), LARGE),
    ],
)
def test_all_digits_hold_near_zero_and_far_from_it(device, name, exact, values):
    x = np.float32(values)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(host(getattr(tg, name)(tg.variable(x, device=device))), wanted, 1e-6)


def test_angles_all_round_the_circle(device):
    y, x = np.random.default_rng(0).standard_normal((2, 5000), np.float32) ** 5
    y[:4], x[:4] = [0.0, -0.0, 0.0, -0.0], [-0.0, -0.0, -1.0, -1.0]
    angles = tg.arctan2(*(tg.variable(one, device=device) for one in (y, x)))
    np.testing.assert_allclose(host(angles), np.arctan2(y, x, dtype=np.float64), 5e-7)


def test_whole_powers_are_exact():
    twos, tens = np.arange(-149, 128, dtype=np.float32), np.arange(11, dtype=np.float32)
    assert tg.exp2(tg.variable(twos)).tolist() == [2.0**n for n in twos.tolist()]
    assert tg.log2(tg.exp2(tg.variable(twos))).tolist() == twos.tolist()
    assert tg.log10(tg.variable([10.0**n for n in range(11)])).tolist() == tens.tolist()


@pytest.mark.parametrize(
    ("function", "a", "b", "wanted"),
    [
        (tg.logaddexp, [-INF, -INF, INF], [-INF, 1.0, 1.0], [[0.5, 0, 1], [0.5, 1, 0]]),
        (
            tg.arctan2,
            [0, 3e-30, 3e30, INF],
            [0, 4e-30, 4e30, 1],
            [[0, 16e28, 16e-32, 0], [0, -12e28, -12e-32, 0]],
        ),
    ],
)
def test_gradients_stay_finite(device, function, a, b, wanted):
    pair = [tg.variable(np.float32(x), device=device, requires_grad=True) for x in (a, b)]
    np.testing.assert_allclose([*map(host, tg.grad(function(*pair).sum(), pair))], wanted, 1e-5)


def test_shifts_are_operators_of_integers(device):
    x = tg.variable([-5, 1, 3], tg.i32, device=device)
    assert [(x << 2).tolist(), (x >> 1).tolist()] == [[-20, 4, 12], [-3, 0, 1]]
    assert [(1 << x).tolist(), (-64 >> x).tolist()] == [[0, 2, 8], [-1, -32, -8]]
    for other in (x.astype(tg.f32), x > 0):
        with pytest.raises(tg.DTypeError, match="left_shift takes its input as an integer dtype"):
            other << 1


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_limits_are_pytorchs(name):
    dtype = tg.bf16 if name == "bfloat16" else getattr(np, name)
    ours, theirs = tg.finfo(dtype), torch.finfo(getattr(torch, name))
    assert ours._asdict() == pytest.approx(
        {key: getattr(theirs, key) for key in ours._fields}, 1e-12, 0
    )
    cleaned = tg.variable([INF, -INF, NAN], dtype).nan_to_num()
    assert cleaned.tolist() == [ours.max, ours.min, 0]


@pytest.mark.parametrize("p", [2, 1, 200, INF])
def test_distances_in_several_blocks_are_those_of_the_composition(device, monkeypatch, p):
    monkeypatch.setattr(distances, "_BLOCK", 100)
    a, b = (tg.randint(0, 3, (2, n, 3), tg.f32, device=device, requires_grad=True) for n in (7, 5))
    sides = tg.cdist(a, b, p), (a[:, :, None] - b[:, None]).norm(p, -1)
    for ours, plain in zip(*([y, *tg.grad(y.sin().sum(), [a, b])] for y in sides), strict=True):
        np.testing.assert_allclose(host(ours), host(plain), 1e-5, 1e-5)


def test_near_points_keep_their_distance_and_equal_ones_have_no_gradient(device):
    points = np.float32([[1000, 1000], [1000 + 3 / 1024, 1000 + 4 / 1024], [1000, 1000]])
    x = tg.variable(points, device=device, requires_grad=True)
    y = tg.cdist(x, x)
    assert (y * 1024).tolist() == [[0, 5, 0], [5, 0, 5], [0, 5, 0]]
    y.sum().backward()
    np.testing.assert_allclose(host(x.grad), [[-1.2, -1.6], [2.4, 3.2], [-1.2, -1.6]], 1e-6)


def test_the_median_of_huge_and_of_no_values():
    assert tg.variable([3e38, 3.2e38]).median().item() == pytest.approx(3.1e38)
    assert math.isnan(tg.zeros((0,)).median().item())


def test_allclose_is_a_python_bool(device):
    x = tg.variable([1.0, NAN], device=device)
    assert (tg.allclose(x, x), tg.allclose(x, x + 1e-6, equal_nan=True)) == (False, True)
    assert tg.allclose(x[:0], 3) is True


def test_a_dry_run_takes_upper_bounds_from_what_it_knows():
    labels = tg.variable([0, 2, 2, 1, 0, 2])
    with tg.dry_run():
        guesses = tg.randn((9, 4)).argmax(1)
        assert [len(tg.unique(x)) for x in (labels, guesses, tg.randn((9,)))] == [3, 4, 9]
        assert [len(tg.bincount(x)) for x in (labels, guesses)] == [3, 4]
        assert len(tg.bincount(guesses * 4 + guesses, minlength=16)) == 16
        assert [x.shape for x in tg.nonzero(tg.randn((2, 3)))] == [(6,), (6,)]


def test_a_replay_counts_into_minlength_bins_or_raises(device):
    count = tg.jit(lambda x: tg.bincount(x, minlength=3))
    for labels, wanted in ([0, 0, 1], [2, 1, 0]), ([2, 2, 2], [0, 0, 3]):
        assert count(tg.variable(labels, device=device)).tolist() == wanted
    with pytest.raises(IndexError, match="got the value 3 with minlength=3"):
        count(tg.variable([0, 1, 3], device=device))


@pytest.mark.parametrize("function", [tg.nonzero, tg.unique, tg.bincount])
def test_a_size_that_data_decides_is_never_replayed(device, function):
    with pytest.raises(RuntimeError, match="cannot read a value"):
        tg.jit(function)(tg.variable([0, 1, 1], device=device))


def test_a_softmax_over_each_nodes_edges(device):
    """With scores whose exponentials overflow, and a node that has no edge."""
    node = tg.variable([0, 2, 0, 2, 2], device=device)
    scores = tg.variable([900.0, -900.0, 901.0, -900.0, -902.0], device=device, requires_grad=True)
    top = tg.full((3,), -INF, device=device).at[node].max(scores)
    weights = tg.exp(scores - top[node])
    weights = weights / tg.bincount(node, weights, 3)[node]
    assert top.tolist() == [901, -INF, -900]
    for edges in ([0, 2], [1, 3, 4]):
        sides = weights[edges], tg.softmax(scores[edges])
        slopes = [tg.grad(y[0], [scores], retain_graph=True)[0] for y in sides]
        for ours, plain in (sides, slopes):
            np.testing.assert_allclose(host(ours), host(plain), 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: tg.outer(x, x[0]), tg.ShapeError, "outer takes vectors"),
        (lambda x: tg.diag(x[None]), tg.ShapeError, "use tg.diagonal"),
        (lambda x: tg.trace(x, 0, 1, -1), tg.ShapeError, "trace got axis1=1 and axis2=-1"),
        (lambda x: tg.moveaxis(x, (0, 1), 0), tg.ShapeError, "a destination for each source"),
        (lambda x: tg.meshgrid(x[0], indexing="yx"), ValueError, "meshgrid takes indexing as"),
        (lambda x: tg.meshgrid([*x]), ValueError, "a Variable of its own"),
        (lambda x: tg.cdist(x, x.T), tg.ShapeError, "equally many features"),
        (lambda x: tg.cdist(x, x, -1), ValueError, "p of at least 0"),
        (lambda x: tg.glu(x), tg.ShapeError, "its size 3 is odd"),
        (lambda x: tg.prelu(x, x[:, 0]), tg.ShapeError, "takes 2 channels"),
        (lambda x: tg.bincount(x[0]), tg.DTypeError, "an integer dtype"),
        (lambda x: tg.bincount(tg.variable([1, -1])), IndexError, "0 or more, but got -1"),
        (lambda x: tg.searchsorted(x, x[0]), tg.ShapeError, r"values of shape \(2, n\)"),
        (lambda x: tg.median(x.astype(tg.i64)), tg.DTypeError, "a float dtype"),
        (lambda x: tg.finfo(tg.i64), tg.DTypeError, "finfo takes a float dtype"),
        (lambda x: tg.allclose(x, x.T), tg.ShapeError, "allclose cannot broadcast"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call(tg.ones((2, 3)))
