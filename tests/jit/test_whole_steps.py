"""A training step is one call of C, though what the host does for it then runs out of turn."""

import contextlib
import copy
import types

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.backends.cpu.launcher import Launcher
from typedgrad.backends.devices import own_backend
from typedgrad.core import random_stream
from typedgrad.optim import lr_scheduler as schedules

SCHEDULES = {
    "cosine": lambda optimizer: schedules.CosineAnnealingLR(optimizer, 20),
    "one cycle": lambda optimizer: schedules.OneCycleLR(optimizer, 0.1, total_steps=20),
    "sequential": lambda optimizer: schedules.SequentialLR(
        optimizer, [schedules.LinearLR(optimizer), schedules.StepLR(optimizer, 2)], [4]
    ),
}


def training(wrap, schedule="cosine", device=None):
    """Its last check comes after the optimizer's step, and its first after one draw."""
    tg.seed(1)
    placed = {"device": device or tg.CPU()}
    embed, head = nn.Embedding(7, 4, **placed), nn.Linear(4, 3, **placed)
    optimizer = optim.AdamW([*embed.parameters(), *head.parameters()], 0.1)
    rates, seen = SCHEDULES[schedule](optimizer), types.SimpleNamespace(calls=0)

    def step(words, labels, rows):
        optimizer.zero_grad()
        hidden = tg.dropout(embed(words), 0.3)
        seen.calls += 1
        hidden = tg.checkpoint(lambda x: tg.dropout(x, 0.3), hidden)
        loss = tg.cross_entropy(tg.dropout(head(hidden), 0.1), labels + 0)
        (loss + tg.rand((), **placed)).backward()
        optim.clip_grad_norm_(head.parameters(), 0.5)
        optimizer.step()
        rates.step()
        return loss + tg.dropout(head.bias.detach()[rows], 0.5).sum()

    def state():
        found = nn.Sequential(embed, head).state_dict() | rates.state_dict()
        values = {key: x.tolist() for key, x in (found | optimizer.state_dict()).items()}
        return values, random_stream.get_state(), seen.calls

    return wrap(step), state


def batch(words=(0, 6, 3), labels=(2, -100, 0), rows=(-3, 2), device=None):
    return [tg.variable(list(x), device=device or tg.CPU()) for x in (words, labels, rows)]


@pytest.fixture
def calls_of_c(monkeypatch, device, target):
    """A list with the number of launches in each call."""
    if target != "c":
        pytest.skip("only C kernels run as one call")
    backend = own_backend(device)
    calls, prepare, launch = [], Launcher._prepare, backend.launch

    def counted_prepare(self, launches):
        run = prepare(self, launches)
        return lambda: calls.append(len(launches)) or run()

    monkeypatch.setattr(Launcher, "_prepare", counted_prepare)
    monkeypatch.setitem(vars(backend), "launch", lambda *given: calls.append(1) or launch(*given))
    return calls


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_whole_step_is_one_call_with_the_eager_bits(schedule, calls_of_c):
    found = []
    for wrap in (copy.copy, tg.jit):
        (step, state), given = training(wrap, schedule), batch()
        losses = [step(*given).item() for _ in range(3)]
        calls_of_c.clear()
        results = [step(*given) for _ in range(4)]
        calls = list(calls_of_c)
        found.append((losses, [y.item() for y in results], state()))
    assert found[0] == found[1]
    assert len(calls) == 4


@pytest.mark.parametrize(
    "bad", [{"words": (0, 7, 1)}, {"words": (-1, 0, 0)}, {"labels": (0, 3, 0)}, {"rows": (0, -4)}]
)
def test_a_failing_check_leaves_what_the_plain_function_does(bad, device):
    found = []
    for wrap in (copy.copy, tg.jit):
        step, state = training(wrap, "one cycle", device)
        for _ in range(3):
            step(*batch(device=device))
        with pytest.raises(IndexError) as raised:
            step(*batch(**bad, device=device))
        after_failure = state()
        step(*batch(device=device))
        found.append((str(raised.value).lower(), after_failure, state()))
    assert found[0][0] == found[1][0]
    for (want, *want_counts), (have, *have_counts) in zip(found[0][1:], found[1][1:], strict=True):
        assert (want.keys(), want_counts) == (have.keys(), have_counts)
        for key in want:
            np.testing.assert_allclose(have[key], want[key], 1e-4, 1e-6, err_msg=key)


def test_a_schedule_that_raises_does_so_in_its_turn():
    found = []
    for wrap in (copy.copy, tg.jit):
        step, state = training(wrap, "one cycle")
        for _ in range(20):
            step(*batch())
        with pytest.raises(ValueError, match="total_steps"):
            step(*batch())
        found.append(state())
    assert found[0] == found[1]


@pytest.mark.parametrize("by_schedule", [False, True])
def test_a_rate_that_is_read_from_a_variable_is_read_in_its_turn(by_schedule):
    found = []
    for wrap in (copy.copy, tg.jit):
        w, rate = tg.ones((2,), requires_grad=True), tg.zeros(())
        optimizer = optim.SGD([w], 1.0 if by_schedule else rate)
        rates = by_schedule and schedules.LambdaLR(optimizer, lambda _, rate=rate: rate.item())

        def step(x, w=w, rate=rate, optimizer=optimizer, rates=rates):
            optimizer.zero_grad()
            (w * w).sum().backward()
            rate.assign(x)
            if rates:
                rates.step()
            optimizer.step()

        step = wrap(step)
        for value in range(5):
            step(tg.full((), value / 16))
        found.append(w.tolist())
    assert found[0] == found[1]


@pytest.mark.parametrize("dtype", [tg.f32, tg.f64, tg.f16])
@pytest.mark.parametrize("bad", [1.5, -0.5, float("nan")])
def test_probabilities_are_checked_in_a_replay(dtype, bad):
    draw, probs = tg.jit(lambda x: tg.bernoulli(x.T[::-1, 1:])), tg.ones((3, 2), dtype)
    probs[0].assign(bad)  # That is outside the view.
    for _ in range(3):
        assert draw(probs).tolist() == [[1, 1], [1, 1]]
    probs[2, 0].assign(bad)
    with pytest.raises(ValueError, match=f"between 0 and 1, but one is {bad}"):
        draw(probs)


@pytest.mark.parametrize("dtype", [tg.u8, tg.i32, tg.i64])
def test_integers_of_each_width_are_checked_in_a_replay(dtype):
    f = tg.jit(lambda x, y: tg.one_hot(x // y, 3))
    for _ in range(3):
        f(tg.variable([4, 1], dtype), tg.variable([2, 1], dtype))
    with pytest.raises(ZeroDivisionError):
        f(tg.variable([4, 1], dtype), tg.variable([2, 0], dtype))
    with pytest.raises(IndexError, match="200"):
        f(tg.variable([4, 200], dtype), tg.variable([2, 1], dtype))


def test_members_are_watched_beside_attributes_that_keep_changing():
    model = nn.Module()
    model.parts = ([nn.Linear(1, 1)],)
    count = tg.jit(lambda x: x * len(list(model.parameters())))
    for layers in range(1, 4):
        for turn in range(40):
            model.turn = turn * (layers == 2)
            assert count(tg.ones(())).item() == 2 * layers
        model.parts[0].append(nn.Linear(1, 1))


@pytest.mark.parametrize("dtype", [tg.f32, tg.f64])
def test_replayed_draws_are_the_plain_ones_for_any_key_and_count(device, dtype):
    found = []
    for wrap in (copy.copy, tg.jit):
        draw = wrap(lambda: [tg.rand((n,), dtype, device=device) for n in (0, 1, 7)])
        for key in (0, -1, 2**63 + 12345):
            tg.seed(key)
            found.append([x.tolist() for _ in range(2) for x in draw()])
    assert found[:3] == found[3:]


def test_a_failed_replay_keeps_what_it_assigned_to_an_argument():
    table, count = tg.arange(4), tg.zeros(())

    @tg.jit
    def look_up(count, rows):
        count.assign(count + 1)
        return table[rows]

    for _ in range(3):
        look_up(count, tg.variable([1]) + 0)
    with pytest.raises(IndexError):
        look_up(count, tg.variable([4]) + 0)
    assert count.item() == 4


@pytest.mark.parametrize("writer", ["optimizer", "assign", "optimizer, then a failed check"])
def test_weights_that_are_packed_during_a_step_do_not_stay(writer, monkeypatch, target):
    """As when one thread evaluates while another trains."""
    if target != "c":
        pytest.skip("only C kernels pack weights")
    layer, x, table = nn.Linear(8, 8), tg.randn((16, 8)), tg.arange(4)
    optimizer, prepare, meanwhile = optim.SGD(layer.parameters(), 0.1), Launcher._prepare, []

    def interrupted_prepare(self, launches):
        run = prepare(self, launches)
        return lambda: (meanwhile and meanwhile.pop()(), run())[1]

    @tg.jit
    def evaluate(x):
        with tg.no_grad():
            return layer(x)

    @tg.jit
    def step(rows):
        optimizer.zero_grad()
        layer(x).sum().backward()
        if writer == "assign":
            layer.weight.assign(layer.weight.detach() - layer.weight.grad)
        else:
            optimizer.step()
        return table[rows * rows]

    monkeypatch.setattr(Launcher, "_prepare", interrupted_prepare)
    for _ in range(3):
        step(tg.variable([1])), evaluate(x)
    meanwhile.append(lambda: evaluate(x))
    with pytest.raises(IndexError) if "failed" in writer else contextlib.nullcontext():
        step(tg.variable([2 if "failed" in writer else 1]))
    assert not meanwhile
    np.testing.assert_allclose(evaluate(x).numpy(), layer(x).numpy(), rtol=1e-4, atol=1e-4)
