"""Sizes that a model takes from its inputs follow them in the file, or the export is refused."""

import functools
import math

import numpy as np
import onnx
import pytest

import typedgrad as tg
from tests.onnx.running import assert_agrees, run, session_for
from typedgrad import nn
from typedgrad.io import ExportError, export_onnx

TABLE = tg.variable(np.linspace(-1, 1, 256 * 4, dtype="f4").reshape(256, 4))


def padded_to_blocks(x):
    padded = tg.pad(x, ((0, 0), (0, -x.shape[1] % 4), (0, 0)))
    return padded.reshape(x.shape[0], -1, 4, 4).sum(axis=2)


def split_heads(x):
    batch, time, width = x.shape
    heads = x.reshape(batch, time, 2, width // 2).swapaxes(1, 2)
    scores = heads @ heads.mT / math.sqrt(time)
    hidden = tg.tril(tg.ones((time, time))) == 0
    y = tg.softmax(tg.masked_fill(scores, hidden, -math.inf)) @ heads
    return y.swapaxes(1, 2).reshape(batch * time, width)


def gradient(x):
    with tg.enable_grad():
        x = x.detach()
        x.requires_grad = True
        return tg.grad(tg.tanh(x @ TABLE[:4]).sum(), [x])[0]


# Functions of (batch, time, 4).
FOLLOWING = {
    "heads": split_heads,
    "positions": lambda x: x + TABLE[: x.shape[1]] + tg.arange(x.shape[1]).astype(tg.f32)[:, None],
    "last_steps": lambda x: x[:, -16:].mean(axis=1) + x[:, -1] + x[:, :20].sum(axis=1),
    "steps": lambda x: tg.concat([x[:, ::2], x[::-1, 1::3], x[:, x.shape[1] // 2 :]], 1).var(
        axis=1
    ),
    "divisors": lambda x: (
        x.sum(axis=(0, 1)) / (x.shape[0] * x.shape[1]) + x.std(axis=(0, 2), ddof=1)[0]
    ),
    "token": lambda x: tg.concat([tg.broadcast_to(TABLE[0], (len(x), 1, 4)), x], 1).flatten(1),
    "made": lambda x: (tg.zeros_like(x), tg.eye(len(x)), tg.full((len(x), 2), x.shape[1] + 1)),
    "ramp": lambda x: x * tg.arange(3, 2 * x.shape[1] + 3, 2).astype(tg.f32)[:, None],
    "spaced": lambda x: (tg.linspace(-1, 2, len(x)), tg.linspace(0, len(x), 5, endpoint=False)),
    "picked": lambda x: x[tg.arange(len(x)), x[..., 0].argmax(axis=1)],
    "masked": lambda x: (x[x > 0].mean(), x[x[..., 0] > 0].reshape(-1, 2, 2)),
    "updated": lambda x: x.at[:, -1].set(0).at[x > 1].add(3).at[:, ::2, 1].max(0.5),
    "blocks": padded_to_blocks,
    "ordered": lambda x: (tg.sort(x, 1), x.cumsum(1), x.cumprod(1), x.prod(axis=1)),
    "moved": lambda x: (tg.roll(x, 7, 1), tg.flip(x, 1), tg.tile(x, (2, 1, 1)), tg.repeat(x, 2, 1)),
    "backwards": lambda x: (x[:, -5::-1], x[:, 3::-2]),
    "listed": lambda x: x[..., :2] * tg.variable([len(x), x.shape[1]], tg.f32) + tg.variable(0.5),
    "ratio": lambda x: x * (len(x) / x.shape[1]),
    "beyond": lambda x: (x[:, 30:].sum(axis=1), x[:, ::32] * 2),
    "cropped": lambda x: (y := x if x.shape[1] <= 32 else x[:, -32:]) + TABLE[: y.shape[1]],
    "hashed": lambda x: ((x * 9).astype(tg.i64) * (2**61 - 1)).sum(axis=1),
    "gradient": gradient,
    "edges": lambda x: tg.pad(x, ((0, 0), (2, 3), (0, 0)), "edge"),
    "loss": lambda x: tg.cross_entropy(x, x.argmin(axis=2)),
    "einsum": lambda x: tg.einsum("btc,bsc,bsd->btd", x, x, x) + tg.einsum("btc,bsc->btc", x, x),
}


@pytest.mark.parametrize("example", [(1, 4), pytest.param((4, 4), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("model", FOLLOWING.values(), ids=FOLLOWING)
def test_sizes_follow_two_free_axes(model, example, tmp_path):
    export_onnx(model, tmp_path / "m.onnx", tg.randn((*example, 4)), dynamic=(0, 1))
    session = session_for(tmp_path / "m.onnx")
    for sizes in (example, (9, 37), (2, 3)):
        assert_agrees(session, model, tg.randn((*sizes, 4)))


IMAGES = {
    "strided": lambda x: tg.max_pool2d(x, 3, 2, 1, ceil_mode=True).flatten(2).mean(axis=2),
    "averaged": lambda x: tg.avg_pool2d(x, 3, 2, 1, True) + tg.avg_pool2d(x, x.shape[2:]),
    "adaptive": lambda x: tg.adaptive_avg_pool2d(x, 3) + tg.adaptive_max_pool2d(x, 3),
    "back_up": lambda x: x + tg.interpolate(tg.avg_pool2d(x, 2), x.shape[2:], mode="bilinear"),
    "scaled": lambda x: (tg.interpolate(x, scale_factor=2), tg.interpolate(x, scale_factor=0.7)),
    "columns": lambda x: tg.max_pool2d(x, (x.shape[2], 2)) + tg.avg_pool2d(x, (x.shape[2], 2)),
    "if_unequal": lambda x: (
        y
        if (y := x[..., : x.shape[3] // 2 * 2]).shape == x.shape
        else tg.interpolate(y, x.shape[2:])
    ),
    "groups": lambda x: tg.group_norm(x, 2),
    "blocks": lambda x: (tg.unfold(x, 3, padding=1, stride=2), tg.pixel_shuffle(x, 2)),
}


@pytest.mark.parametrize("model", IMAGES.values(), ids=IMAGES)
def test_height_and_width_may_be_free(model, tmp_path):
    export_onnx(model, tmp_path / "m.onnx", tg.randn((1, 4, 12, 12)), dynamic=(0, 2, 3))
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((3, 4, 41, 18)))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_scale_factor_rounds_as_in_the_model(mode, tmp_path):
    def model(x):
        return tg.interpolate(x, scale_factor=(1.02, 0.7), mode=mode)

    export_onnx(model, tmp_path / "m.onnx", tg.randn((1, 2, 8, 8)), dynamic=(2, 3))
    for sizes in ((20, 90), (60, 2)):
        assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((1, 2, *sizes)))


FORMULAS = {
    "float_share": lambda n: int(n * 0.7),
    "exact_share": lambda n: n * 7 // 10,
    "nearly_a_third": lambda n: int(n * 0.33),
    "at_least_one": lambda n: max(1, round(n * 0.15)),
    "far_limit": lambda n: min(n, 200),
    "far_slope": lambda n: max(1.0, n / 256),
    "to_next_block": lambda n: 8 - n % 8,
    "power_of_two": lambda n: 1 << (n - 1).bit_length(),
    "logarithm": lambda n: math.log(n + 1),
    "pairs": lambda n: 1 / (n * (n + 1)),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_formula_holds_at_every_size(formula, tmp_path):
    export_onnx(lambda x: x[0] * formula(len(x)), tmp_path / "m.onnx", tg.ones((6,), tg.f64))
    session, sizes = session_for(tmp_path / "m.onnx"), range(1, 400)
    found = [run(session, tg.ones((n,), tg.f64))[0] for n in sizes]
    np.testing.assert_allclose(found, [*map(formula, sizes)], 1e-9)


def test_a_model_may_take_only_squares(tmp_path):
    def model(x):
        return x[1:].reshape(math.isqrt(len(x)), math.isqrt(len(x))).sum(axis=0)

    export_onnx(model, tmp_path / "m.onnx", tg.randn((17,)))
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((197,)))


def test_a_table_that_the_first_call_makes_is_a_constant(tmp_path):
    table = functools.cache(lambda: tg.arange(64, dtype=tg.f32).cos())

    def model(x):
        return x * table()[: len(x)]

    export_onnx(model, tmp_path / "m.onnx", tg.randn((5,)))
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((40,)))


def test_a_model_may_take_only_multiples(tmp_path):
    def u_net(x):
        return tg.concat([x, tg.interpolate(tg.max_pool2d(x, 8), scale_factor=8)], 1).mean(axis=2)

    export_onnx(u_net, tmp_path / "m.onnx", tg.randn((2, 1, 16, 16)), dynamic=(0, 2, 3))
    assert_agrees(session_for(tmp_path / "m.onnx"), u_net, tg.randn((3, 1, 88, 24)))


def test_a_quotient_that_few_sizes_leave_in_doubt_is_tried_at_more(tmp_path):
    def model(x):
        return x * (x.shape[0] // 16)

    export_onnx(model, tmp_path / "m.onnx", tg.randn((20,)))
    for size in (15, 16, 31, 32, 200):
        assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((size,)))


def axes_of(path):
    graph = onnx.load(path).graph
    return {
        x.name: [axis.dim_param or axis.dim_value for axis in x.type.tensor_type.shape.dim]
        for x in (*graph.input, *graph.output)
    }


def attend(query, memory):
    return tg.softmax(query @ memory.mT) @ memory


@pytest.mark.parametrize(
    ("dynamic", "query", "memory"),
    [
        (True, ["batch", 3, 4], ["batch", 3, 4]),
        (False, [3, 3, 4], [3, 3, 4]),
        ((0, 1), ["batch", "query_1", 4], ["batch", "memory_1", 4]),
        ({0: "n", -2: "time"}, ["n", "time", 4], ["n", "time", 4]),
        ([None, {1: "keys"}], [3, 3, 4], [3, "keys", 4]),
        ({"query": [1]}, [3, "query_1", 4], [3, 3, 4]),
    ],
)
def test_the_ways_to_name_free_axes(dynamic, query, memory, tmp_path):
    x = tg.randn((3, 3, 4))
    export_onnx(attend, tmp_path / "m.onnx", x, x, dynamic=dynamic)
    assert axes_of(tmp_path / "m.onnx") == {"query": query, "memory": memory, "output": query}


def test_axes_that_are_equal_only_in_the_example_stay_apart(tmp_path):
    def model(a, b):
        return a.mean(axis=0) * len(b) + b.mean(axis=0)

    export_onnx(model, tmp_path / "m.onnx", tg.randn((4, 2)), tg.randn((4, 2)))
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((9, 2)), tg.randn((2, 2)))


@pytest.mark.parametrize("size", [1, 3])
def test_only_the_axes_that_must_be_equal_are_tied(size, tmp_path):
    def model(a, b, a_mask, b_mask):
        return (a * a_mask).mean() + b * b_mask

    export_onnx(model, tmp_path / "m.onnx", *[tg.ones((size,))] * 4)
    axes = axes_of(tmp_path / "m.onnx")
    assert axes["a"] == axes["a_mask"] != axes["b"] == axes["b_mask"]


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ((0, 3), r"axis 3 in dynamic, but query has the shape \(2, 3, 4\)"),
        ({"keys": 0}, "'keys' in dynamic, but the inputs are query, memory"),
        ([(0,)], "an entry for each of query, memory"),
        ("batch", "takes as dynamic some axes"),
        ({1: "time"}, 'sizes 3 and 5 for the axis "time"'),
    ],
)
def test_bad_free_axes(dynamic, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        inputs = tg.randn((2, 3, 4)), tg.randn((2, 5, 4))
        export_onnx(attend, tmp_path / "m.onnx", *inputs, dynamic=dynamic)


def written_out(x):
    return x.reshape(6, 2, 2)


def looping(x):
    return tg.stack([row * 2 for row in x])


def branching(x):
    return x.exp() if len(x) > 5 else x.sin()


def from_numpy(x):
    return x * tg.variable(np.arange(len(x), dtype="f4"))[:, None]


def from_a_list(x):
    return x * tg.variable([1.0, 2, 3, math.sin(len(x))])


def scaled_to_fit(x):
    return tg.interpolate(x.T[None], scale_factor=12 / len(x))


def odd_number(x):
    return x * math.sin(len(x))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (written_out, "do not follow axis 0 of x"),
        (looping, "ops depend on a free size"),
        (branching, "ops depend on a free size"),
        (from_numpy, "a constant that is another"),
        (from_a_list, "a constant that is another"),
        (scaled_to_fit, "options follow a free size"),
        (odd_number, "cannot work out"),
    ],
)
def test_what_does_not_follow_is_refused_at_its_line(model, message, tmp_path):
    with pytest.raises(ExportError, match=message) as caught:
        export_onnx(model, tmp_path / "m.onnx", tg.randn((6, 4)))
    assert f"line {model.__code__.co_firstlineno + 1}: return" in str(caught.value)
    assert not list(tmp_path.iterdir())
    export_onnx(model, tmp_path / "m.onnx", tg.randn((6, 4)), dynamic=False)
    assert_agrees(session_for(tmp_path / "m.onnx"), model, tg.randn((6, 4)))


def test_another_path_at_size_one_is_refused_for_the_batch(tmp_path):
    def model(x):
        return x - x.mean(axis=0) if len(x) > 1 else x * 1

    with pytest.raises(ExportError, match="others at the example's sizes"):
        export_onnx(model, tmp_path / "m.onnx", tg.randn((1, 4)))
    with pytest.raises(ExportError, match="others at batch=1"):
        export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)))
    with pytest.warns(UserWarning, match="at x_1=1 the model takes another path"):
        export_onnx(lambda x: model(x.T), tmp_path / "m.onnx", tg.randn((3, 4)), dynamic=1)


def test_another_path_far_above_the_example_is_found(tmp_path):
    linear = nn.Linear(4, 2).eval()

    def model(x, most):
        return linear(x if len(x) < most else x.exp())

    with pytest.raises(ExportError, match="others at batch=128"):
        export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)), 100)
    with pytest.warns(UserWarning, match=r"at batch=2050 .* another path .* agree at batch=509"):
        export_onnx(model, tmp_path / "m.onnx", tg.randn((3, 4)), 1000)
