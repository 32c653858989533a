import copy
import pickle

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.core.variable import to_host

SHAPES = [(3, 4), (5,), (), (0, 2)]
CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.05}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


def twins(device, dtype=np.float32):
    values = [np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in SHAPES]
    ours = [nn.Parameter(tg.variable(x, device=device)) for x in values]
    return ours, [torch.tensor(x, requires_grad=True) for x in values]


def give_gradients(step, ours, theirs=()):
    for position, parameter in enumerate(ours):
        values = np.random.default_rng([step, position]).normal(size=parameter.shape)
        values = values.astype(parameter.dtype)
        absent = position == 1 and step % 3 == 0
        parameter.grad = None if absent else tg.variable(values, device=parameter.device)
        if theirs:
            theirs[position].grad = None if absent else torch.tensor(values)


def assert_close(ours, theirs, tolerance=2e-5):
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(to_host(mine), other.detach(), rtol=tolerance, atol=tolerance)


def follow(ours, theirs, optimizer, twin, steps):
    for step in steps:
        give_gradients(step, ours, theirs)
        optimizer.step()
        twin.step()


@pytest.mark.parametrize(("name", "options"), CASES)
def test_follows_its_twin_for_50_steps(device, name, options):
    ours, theirs = twins(device)
    optimizer, twin = (
        getattr(library, name)([{"params": p[:1], "lr": 0.02}, {"params": p[1:]}], **options)
        for library, p in ((optim, ours), (torch.optim, theirs))
    )
    follow(ours, theirs, optimizer, twin, range(50))
    assert_close(ours, theirs)
    assert optimizer.defaults.items() <= twin.defaults.items()


@pytest.mark.parametrize(("name", "options"), CASES)
def test_takes_over_from_pytorch_and_from_its_own_state(name, options):
    ours, theirs = twins(tg.CPU(), np.float64)
    optimizer = getattr(optim, name)(ours, **options)
    twin = getattr(torch.optim, name)(theirs, **options)
    follow(ours, theirs, optimizer, twin, range(5))
    for start, source in ((5, optimizer), (10, twin)):
        optimizer = getattr(optim, name)(ours, lr=7.0)
        optimizer.load_state_dict(source.state_dict())
        follow(ours, theirs, optimizer, twin, range(start, start + 5))
        assert_close(ours, theirs, 1e-12)


def test_a_state_that_does_not_fit_changes_nothing():
    ours, _ = twins(tg.CPU())
    source = optim.Adam(ours, lr=0.5)
    give_gradients(1, ours)
    source.step()
    for target, message in [
        (optim.Adam(ours[::-1]), r"wrong shape: state.0.exp_avg is \(3, 4\)"),
        (optim.Adam(ours[:2]), "4 parameters in 1 groups"),
        (optim.SGD(ours), "extra: state.0.exp_avg"),
    ]:
        with pytest.raises(tg.ShapeError, match=message):
            target.load_state_dict(source.state_dict())
        assert not target.state
        assert target.param_groups[0]["lr"] == 1e-3


def test_a_parameter_listed_twice_is_stepped_once_and_a_frozen_one_never(device):
    twice, frozen = (nn.Parameter(tg.ones((2,), device=device)) for _ in range(2))
    optimizer = optim.SGD([{"params": [twice, frozen, twice]}, {"params": twice}], lr=0.25)
    (twice + frozen).sum().backward()
    frozen.requires_grad = False
    optimizer.step()
    assert to_host(twice).tolist() == [0.75, 0.75]
    assert to_host(frozen).tolist() == [1, 1]


def test_small_updates_of_f16_add_up_and_assign_wins(device):
    parameter = nn.Parameter(tg.ones((3,), dtype=tg.f16, device=device))
    optimizer = optim.Adam([parameter], lr=1e-4)
    parameter.grad = tg.full((3,), 1e-4, dtype=tg.f16, device=device)  # Its square is 0 in f16.
    for _ in range(100):
        optimizer.step()
    np.testing.assert_allclose(to_host(parameter), 0.99, atol=5e-4)
    assert optimizer.state[parameter]["exp_avg_sq"].dtype is tg.f32
    parameter.assign(0.0)
    optimizer.step()
    np.testing.assert_allclose(to_host(parameter), -1e-4, rtol=1e-2)


@pytest.mark.parametrize("dtype", [tg.f16, tg.bf16])
def test_the_master_copy_yields_only_to_a_write_however_small(device, dtype):
    rng = np.random.default_rng(0)
    start = (rng.standard_normal(4000) * 2.0 ** rng.integers(-26, 12, 4000)).astype(dtype)
    master = start.astype(np.float32)
    parameter = nn.Parameter(tg.variable(start, device=device))
    optimizer = optim.SGD([parameter], lr=2**-13)
    parameter.grad = tg.variable((master / 3).astype(dtype), device=device)
    step = to_host(parameter.grad).astype(np.float32) * np.float32(2**-13)
    for _ in range(40):
        optimizer.step()
        master -= step
    np.testing.assert_array_equal(to_host(optimizer.state[parameter]["master"]), master)
    np.testing.assert_array_equal(to_host(parameter), master.astype(dtype))
    neighbours = (master.astype(dtype).view(np.uint16) + np.uint16(1)).view(dtype)
    parameter.assign(tg.variable(neighbours, device=device))
    optimizer.step()
    now = to_host(optimizer.state[parameter]["master"])
    written = neighbours.astype(np.float32)
    is_tie = written - master == master - master.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(now[~is_tie], (written - step)[~is_tie])


def test_decaying_state_does_not_stick_at_a_denormal(device):
    parameter = nn.Parameter(tg.ones((2,), device=device))
    optimizer = optim.Adam([parameter])
    parameter.grad = tg.full((2,), 1e-30, device=device)
    for _ in range(100):
        optimizer.step()
        parameter.grad = tg.zeros((2,), device=device)
    assert optimizer.state[parameter]["exp_avg"].tolist() == [0, 0]


def test_a_step_between_forward_and_backward_raises():
    parameter = nn.Parameter(tg.ones((2,)))
    parameter.grad = tg.ones((2,))
    loss = (parameter * parameter).sum()
    optim.SGD([parameter]).step()
    with pytest.raises(RuntimeError, match="has changed since"):
        loss.backward()


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_dry_run_leaves_everything_as_it_was(steps_before):
    ours, theirs = twins(tg.CPU())
    optimizer, twin = optim.Adam(ours, lr=0.1), torch.optim.Adam(theirs, lr=0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1)
    follow(ours, theirs, optimizer, twin, range(steps_before))
    with tg.dry_run():
        give_gradients(1, ours)
        optim.clip_grad_norm_(ours, 0.1)
        optimizer.step()
        schedule.step()
        optimizer.param_groups[0]["eps"] = 5
    assert schedule.last_epoch == 0
    follow(ours, theirs, optimizer, twin, range(3))
    assert_close(ours, theirs)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_its_own_parameters(clone):
    ours, theirs = twins(tg.CPU())
    optimizer, twin = optim.Adam(ours, lr=0.1), torch.optim.Adam(theirs, lr=0.1)
    follow(ours, theirs, optimizer, twin, range(2))
    ours, optimizer = clone((ours, optimizer))
    follow(ours, theirs, optimizer, twin, range(2, 4))
    assert_close(ours, theirs)


@pytest.mark.parametrize("wrap", [lambda step: step, tg.jit], ids=["eager", "jit"])
def test_step_takes_a_closure(wrap):
    parameter = nn.Parameter(tg.ones((1,)))
    optimizer = optim.SGD([parameter], lr=0.5)

    @wrap
    def step(x):
        def closure():
            optimizer.zero_grad()
            (loss := (parameter * x).sum()).backward()
            return loss

        with tg.no_grad():
            return optimizer.step(closure).detach()

    assert [step(tg.full((1,), x)).item() for x in (1.0, 2.0, 3.0, 4.0)] == [1, 1, -1.5, -8]
    assert parameter.item() == -4


@pytest.mark.parametrize(
    "owner", [lambda model: model, lambda model: optim.SGD(model.parameters())]
)
def test_zero_grad_can_leave_zeros(owner):
    model = nn.Linear(2, 1)
    model.weight.sum().backward()
    owner(model).zero_grad(set_to_none=False)
    assert (model.weight.grad.tolist(), model.bias.grad) == ([[0, 0]], None)
    owner(model).zero_grad(set_to_none=True)
    assert model.weight.grad is None


def test_users_can_write_one():
    class SignSGD(optim.Optimizer):
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p]["calls"] = self.state[p].get("calls", 0) + 1
                    p.assign(p.detach() - group["lr"] * tg.sign(p.grad))

    parameter = nn.Parameter(tg.ones((2,)))
    parameter.grad = tg.variable([3.0, -4.0])
    first, second = SignSGD([parameter], {"lr": 0.5}), SignSGD([parameter], {"lr": 9})
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert parameter.numpy().tolist() == [0, 2]
    assert second.state[parameter] == {"calls": 2}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([p], lr=-1), "SGD needs lr of at least 0, but got lr=-1"),
        (lambda p: optim.SGD([p], lr=float("nan")), "lr=nan"),
        (lambda p: optim.SGD([p], nesterov=True), "needs a momentum"),
        (lambda p: optim.Adam([{"params": [p], "betas": (0.9, 1)}]), r"betas=\(0.9, 1\)"),
        (lambda p: optim.Adam([]), "no parameters"),
        (lambda p: optim.Adam([p * 2]), "result of an op"),
        (lambda p: optim.Adam([tg.arange(3)]), "float dtype"),
        (lambda p: optim.Adam([("weight", p)]), "got tuple"),
        (lambda p: optim.clip_grad_norm_([p], -1), "max_norm=-1"),
        (lambda p: optim.clip_grad_value_([p], -1), "clip_value=-1"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(nn.Parameter(tg.ones((2,))))


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (1, 1), (1, 3), (0.5, np.inf)])
def test_clipping_by_norm(device, limit, order):
    ours, theirs = twins(device)
    give_gradients(1, ours, theirs)
    norm = optim.clip_grad_norm_([*ours, ours[0]], limit, order)
    expected = torch.nn.utils.clip_grad_norm_(theirs[:3], limit, order)
    assert_close([norm, *(p.grad for p in ours)], [expected, *(p.grad for p in theirs)])


def test_clipping_by_value(device):
    ours, theirs = twins(device)
    give_gradients(1, ours, theirs)
    optim.clip_grad_value_(ours, 0.3)
    torch.nn.utils.clip_grad_value_(theirs, 0.3)
    assert_close([p.grad for p in ours], [p.grad for p in theirs])


def test_the_norm_of_f16_gradients_does_not_overflow(device):
    parameter = nn.Parameter(tg.ones((4,), dtype=tg.f16, device=device))
    parameter.grad = tg.full((4,), 60000, dtype=tg.f16, device=device)
    assert optim.clip_grad_norm_(parameter, 1).item() == pytest.approx(120000)
    np.testing.assert_allclose(to_host(parameter.grad), 0.5, rtol=1e-3)
