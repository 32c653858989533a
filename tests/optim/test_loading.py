"""Each option in a loaded state is followed or refused."""

import copy

import pytest
import torch

import typedgrad as tg
from tests.optim.test_schedules import SCHEDULES, build, settings, two_groups
from typedgrad import nn, optim
from typedgrad.rules.errors import OptionError


def one_weight():
    return nn.Parameter(tg.ones((1,)))


def twin(kind, **options):
    return getattr(torch.optim, kind)([torch.nn.Parameter(torch.ones(1))], **options)


@pytest.mark.parametrize(
    "state",
    [
        lambda: twin("AdamW", lr=0.1, weight_decay=0.5).state_dict(),
        lambda: optim.AdamW([one_weight()], lr=0.1, weight_decay=0.5).state_dict(),
    ],
)
def test_adam_follows_decoupled_decay(state, device):
    weight = nn.Parameter(tg.ones((1,), device=device))
    optimizer = optim.Adam([weight])
    optimizer.load_state_dict(state())
    weight.grad = tg.ones((1,), device=device)
    optimizer.step()
    assert weight.item() == pytest.approx(1 - 0.1 * 0.5 - 0.1)


def test_adamw_refuses_coupled_decay():
    optimizer = optim.AdamW([one_weight()])
    with pytest.raises(OptionError, match="use Adam"):
        optimizer.load_state_dict(twin("Adam", weight_decay=0.5).state_dict())
    assert optimizer.param_groups[0]["weight_decay"] == 0.01
    optimizer.load_state_dict(twin("Adam").state_dict())
    assert optimizer.param_groups[0]["decoupled_weight_decay"]


@pytest.mark.parametrize(
    ("ours", "theirs", "option"),
    [("Adam", "NAdam", "momentum_decay"), ("SGD", "Adam", "betas"), ("RMSprop", "Adadelta", "rho")],
)
def test_an_unknown_option_is_refused(ours, theirs, option):
    optimizer = getattr(optim, ours)([one_weight()], lr=7)
    with pytest.raises(ValueError, match=f"unknown option: param_groups.0.{option}"):
        optimizer.load_state_dict(twin(theirs).state_dict())
    assert optimizer.param_groups[0]["lr"] == 7


def test_a_users_own_entries_come_back():
    first, second = (optim.SGD([{"params": one_weight(), "pair": ("a", 1)}]) for _ in "ab")
    first.param_groups[0].update(scale=0.5, pair=("a", 2), sizes=(1, 2), table={"x": 3})
    second.load_state_dict(first.state_dict())
    assert {**second.param_groups[0], "params": 0} == {**first.param_groups[0], "params": 0}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_goes_on_from_pytorchs_state(name, tmp_path):
    theirs, their_schedules = build(torch.optim, "SGD", name)
    for step in range(30):
        for part in (theirs, *their_schedules):
            part.step()
        if step in (3, 20):
            optimizer, schedules = build(optim, "SGD", name)
            for part, source in zip(
                (optimizer, *schedules), (theirs, *their_schedules), strict=True
            ):
                torch.save(source.state_dict(), tmp_path / "state")
                part.load_state_dict(
                    source.state_dict() if step == 3 else tg.load(tmp_path / "state")
                )
        elif step > 3:
            for schedule in schedules:
                schedule.step()
            assert settings(optimizer) == pytest.approx(settings(theirs), rel=1e-9, abs=1e-15)


@pytest.mark.parametrize(
    ("make", "option"),
    [
        (lambda s, o, other: s.StepLR(o, 2 + other), "step_size is 3 in the state, but 2 here"),
        (lambda s, o, other: s.MultiStepLR(o, [2, 5][: 2 - other]), "milestones.5 is absent"),
        (lambda s, o, other: s.LinearLR(o) if other else s.StepLR(o, 1), "start_factor"),
        (lambda s, o, other: s.OneCycleLR(o, 1, 10, pct_start=0.3 + other / 5), "end_step"),
        (lambda s, o, other: s.ReduceLROnPlateau(o, ["min", "max"][other]), "mode"),
        (
            lambda s, o, other: s.SequentialLR(o, [s.StepLR(o, 1), s.StepLR(o, 1 + other)], [3]),
            "1.step",
        ),
    ],
)
def test_a_schedule_refuses_other_options(make, option):
    theirs = make(torch.optim.lr_scheduler, two_groups(torch.optim), 1)
    ours = make(optim.lr_scheduler, two_groups(optim), 0)
    with pytest.raises(OptionError, match=option):
        ours.load_state_dict({**theirs.state_dict(), "last_epoch": 2})
    assert ours.last_epoch == 0


def test_one_cycle_follows_the_rates_in_the_optimizers_state():
    theirs, ours = two_groups(torch.optim), two_groups(optim)
    their_cycle = torch.optim.lr_scheduler.OneCycleLR(theirs, 2.0, 10, base_momentum=0.5)
    cycle = optim.lr_scheduler.OneCycleLR(ours, 1.0, 10)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    cycle.load_state_dict(their_cycle.state_dict())
    for _ in range(9):
        theirs.step(), their_cycle.step(), cycle.step()
        assert settings(ours) == pytest.approx(settings(theirs))
    optim.lr_scheduler.OneCycleLR(ours, 0.25, 10)
    assert ours.param_groups[0]["lr"] == pytest.approx(0.01)


def as_version_0_1_saved_it(optimizer):
    state = optimizer.state_dict()
    return {k: x for k, x in state.items() if "_own_entries" not in k and "decoupled" not in k}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_an_old_state_with_an_entry_of_the_users_loads(kind):
    first, second = (getattr(optim, kind)([one_weight()], lr=lr) for lr in (0.5, 0.25))
    first.param_groups[0]["params"][0].grad = tg.ones((1,))
    first.step()
    first.param_groups[0]["rho"] = 0.05
    second.load_state_dict(as_version_0_1_saved_it(first))
    assert (second.param_groups[0]["lr"], second.param_groups[0]["rho"]) == (0.5, 0.05)


def test_a_flat_state_may_not_bring_options_in_silence(tmp_path):
    optimizer = optim.SGD([one_weight()])
    torch.save(twin("Adam").state_dict(), tmp_path / "adam")
    for state in (
        as_version_0_1_saved_it(optim.Adam([one_weight()])),
        tg.load(tmp_path / "adam"),
        {**optimizer.state_dict(), "param_groups.0.trust": 0.1},
    ):
        with pytest.raises(ValueError, match="unknown option"):
            optimizer.load_state_dict(state)
    theirs = twin("SGD")
    theirs.param_groups[0]["trust"] = 0.1
    torch.save(theirs.state_dict(), tmp_path / "lars")
    with pytest.warns(RuntimeWarning, match="trust, which this optimizer does not use"):
        optimizer.load_state_dict(tg.load(tmp_path / "lars"))


def test_a_schedules_state_may_hold_entries_of_the_users():
    schedule = optim.lr_scheduler.StepLR(optim.SGD([one_weight()]), 2)
    schedule.load_state_dict({**schedule.state_dict(), "last_epoch": 3, "best": 0.5})
    assert schedule.last_epoch == 3
    with pytest.raises(OptionError, match="gamma"):
        schedule.load_state_dict({**schedule.state_dict(), "gamma": 0.5})


def test_state_that_overflows_gets_a_warning(device):
    wide = nn.Parameter(tg.ones((1,), dtype=tg.f64))
    wide.grad = tg.ones((1,), dtype=tg.f64) * 1e30
    (source := optim.Adam([wide])).step()
    optimizer = optim.Adam([nn.Parameter(tg.ones((1,), device=device))])
    with pytest.warns(RuntimeWarning, match="state.0.exp_avg_sq overflows f32"):
        optimizer.load_state_dict(source.state_dict())
