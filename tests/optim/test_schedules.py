import math

import pytest
import torch

import typedgrad as tg
from typedgrad import nn, optim

SCHEDULES = {
    "step": lambda s, o: [s.StepLR(o, 7, 0.5)],
    "multi-step": lambda s, o: [s.MultiStepLR(o, [3, 20, 20])],
    "exponential": lambda s, o: [s.ExponentialLR(o, 0.9)],
    "warm-up": lambda s, o: [s.LinearLR(o)],
    "cool-down": lambda s, o: [s.LinearLR(o, 1.0, 0.0, 30)],
    "cosine": lambda s, o: [s.CosineAnnealingLR(o, 12, 0.001)],
    "restarts": lambda s, o: [s.CosineAnnealingWarmRestarts(o, 7)],
    "longer restarts": lambda s, o: [s.CosineAnnealingWarmRestarts(o, 3, 2, 0.001)],
    "lambda": lambda s, o: [s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: 0.9**n])],
    "two at once": lambda s, o: [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 60)],
    "warm-up, then cosine": lambda s, o: [
        s.SequentialLR(o, [s.LinearLR(o, 0.01, total_iters=9), s.CosineAnnealingLR(o, 41)], [9])
    ],
    "one cycle": lambda s, o: [s.OneCycleLR(o, [1.0, 0.3], total_steps=50)],
    "three phases": lambda s, o: [
        s.OneCycleLR(o, 1, epochs=5, steps_per_epoch=10, anneal_strategy="linear", three_phase=True)
    ],
}


def two_groups(library, kind="SGD"):
    make = torch.nn.Parameter if library is torch.optim else nn.Parameter
    ones = torch.ones if library is torch.optim else tg.ones
    groups = [{"params": [make(ones((1,)))], "lr": lr} for lr in (0.1, 0.02)]
    return getattr(library, kind)(groups)


def build(library, kind, schedule):
    optimizer = two_groups(library, kind)
    return optimizer, SCHEDULES[schedule](library.lr_scheduler, optimizer)


def settings(optimizer):
    groups = optimizer.param_groups
    return [x for g in groups for x in (g["lr"], g.get("momentum", 0), *g.get("betas", ()))]


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_follows_its_twin_across_a_reload(kind, name):
    optimizer, schedules = build(optim, kind, name)
    twin, twin_schedules = build(torch.optim, kind, name)
    for step in range(50):
        assert settings(optimizer) == pytest.approx(settings(twin), rel=1e-9, abs=1e-15)
        for part in (optimizer, *schedules, twin, *twin_schedules):
            part.step()
        if step in (4, 23):
            states = [schedule.state_dict() for schedule in schedules]
            optimizer, schedules = build(optim, kind, name)
            for schedule, state in zip(schedules, states, strict=True):
                schedule.load_state_dict(state)


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"mode": "max", "patience": 0, "factor": 0.5, "cooldown": 2, "threshold": 0.2},
        {"patience": 2, "threshold": 0.3, "threshold_mode": "abs", "min_lr": [0.004, 0.05]},
        {"mode": "max", "patience": 1, "threshold": 0.3, "threshold_mode": "abs", "eps": 1e-3},
    ],
)
def test_a_plateau_follows_its_twin_across_reloads(options):
    def make(library):
        return library.lr_scheduler.ReduceLROnPlateau(two_groups(library), **options)

    plateau, twin = make(optim), make(torch.optim)
    values = [2, 1.75, 1.875, 2.25, 1.5, 1.625, math.nan, 3, 1.375, 1.25, 3.25, -1, -1, 0] * 2
    for step, value in enumerate(values):
        plateau.step(tg.variable(value) if step % 2 else value)
        twin.step(value)
        assert plateau.get_last_lr() == pytest.approx(twin.get_last_lr())
        state = (twin if step % 3 else plateau).state_dict()
        plateau = make(optim)
        plateau.load_state_dict(state)
    assert plateau.get_last_lr()[0] < 0.1


def test_a_plateau_is_left_alone_by_a_dry_run_and_refused_by_jit():
    plateau = optim.lr_scheduler.ReduceLROnPlateau(two_groups(optim), patience=0)
    with tg.dry_run():
        plateau.step(1.0)
        plateau.step(2.0)
    assert (plateau.get_last_lr(), plateau.best) == ([0.1, 0.02], math.inf)
    with pytest.raises(RuntimeError, match=r"outside tg\.jit"):
        tg.jit(plateau.step)(1.0)


STARTING_LATE = {
    "StepLR": lambda s, o: (2, 0.5),
    "MultiStepLR": lambda s, o: ([2, 6], 0.5),
    "ExponentialLR": lambda s, o: (0.9,),
    "LinearLR": lambda s, o: (0.1, 1.0, 8),
    "CosineAnnealingLR": lambda s, o: (9, 0.001),
    "LambdaLR": lambda s, o: (lambda n: 1 / (n + 1),),
    "OneCycleLR": lambda s, o: (1.0, 10),
    "SequentialLR": lambda s, o: ([s.LinearLR(o), s.ExponentialLR(o, 0.5)], [3]),
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("name", STARTING_LATE)
def test_last_epoch_goes_on_from_that_step(name, loaded):
    def make(optimizer, **options):
        s = optim.lr_scheduler
        return getattr(s, name)(optimizer, *STARTING_LATE[name](s, optimizer), **options)

    first, second = (optim.SGD([nn.Parameter(tg.ones((1,)))], lr=0.1) for _ in range(2))
    schedule = make(first)
    for _ in range(4):
        schedule.step()
    if loaded:
        second.load_state_dict(first.state_dict())
    late = make(second, last_epoch=3)
    for _ in range(4):
        assert settings(second) == settings(first)
        schedule.step()
        late.step()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s, o: s.StepLR(o, 0), "step_size=0"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=-2), "last_epoch=-2"),
        (lambda s, o: [s.StepLR(o, 1, last_epoch=2) for _ in "ab"], "with load_state_dict"),
        (lambda s, o: s.CosineAnnealingLR(o, 0), "T_max=0"),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 0), "T_mult=0"),
        (lambda s, o: s.ReduceLROnPlateau(o, "low"), "mode='low'"),
        (lambda s, o: s.ReduceLROnPlateau(o, factor=1), "factor=1"),
        (lambda s, o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), "without a metric"),
        (lambda s, o: s.LinearLR(o, 0), "start_factor=0"),
        (lambda s, o: s.OneCycleLR(o, 1.0), "total_steps=None"),
        (lambda s, o: s.OneCycleLR(o, [1.0, 2.0], 5), "one max_lr for each of 1 groups"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), r"milestones=\[3\]"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict({}), "missing: last_epoch"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(tg.MismatchError, match=message):
        make(optim.lr_scheduler, optim.SGD([nn.Parameter(tg.ones((1,)))]))
