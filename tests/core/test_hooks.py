"""`enable_grad`, hooks on gradients, and hooks on modules."""

import copy
import gc
import pickle
import weakref

import pytest

import typedgrad as tg
from typedgrad import D2, Variable, f32, nn


def leaf(*values, device=None):
    return tg.variable(list(values), f32, device=device or tg.CPU(), requires_grad=True)


def test_enable_grad_records_inside_no_grad():
    x = leaf(1, 2)

    @tg.enable_grad()
    def squares():
        yield x * x

    with tg.no_grad():
        with tg.enable_grad():
            assert (x * x).requires_grad
        turns = squares()
        assert next(turns).requires_grad
        assert not (x * x).requires_grad
    assert (x * x).requires_grad


def test_hooks_replace_a_gradient_in_turn_and_once_it_is_whole(device):
    x, seen = leaf(1, 2, device=device), []
    h = 3 * x
    h.retain_grad()
    h.retain_grad()
    h.register_hook(lambda g: seen.append(g.tolist()))
    h.register_hook(lambda g: g + 1)
    x.register_hook(lambda g: g * 10)
    (h.sum() + h[0]).backward()
    assert (seen, h.grad.tolist(), x.grad.tolist()) == ([[2, 1]], [3, 2], [90, 60])


def test_a_retained_gradient_adds_up_and_tg_grad_leaves_it_alone():
    h = leaf(1, 2) * 2
    h.retain_grad()
    loss = (h * h).sum()
    with h.register_hook(lambda g: -g):
        assert tg.grad(loss, h, retain_graph=True)[0].tolist() == [-4, -8]
    assert h.grad is None
    loss.backward(retain_graph=True)
    loss.backward()
    assert h.grad.tolist() == [8, 16]


def test_each_output_of_an_op_has_its_own_hooks():
    x = leaf(1, 2, 3, 4)
    first, second = tg.split(x, 2)
    second.register_hook(lambda g: 5 * g)
    first.retain_grad()
    (first + second).sum().backward()
    assert (x.grad.tolist(), first.grad.tolist()) == ([1, 1, 5, 5], [1, 1])


def test_a_hook_shares_no_memory_with_other_gradients():
    a, b, kept, constant = leaf(1), leaf(1), [], tg.ones((1,))
    h = a * 1
    h.register_hook(lambda g: g.assign(7))
    b.register_hook(kept.append)
    b.register_hook(lambda g: constant)
    (h + b).backward(tg.ones((1,)))
    assert a.grad.item() == 7
    b.grad.assign(0)
    assert (kept[0].item(), constant.item()) == (1, 1)


def test_a_hook_is_part_of_a_second_derivative():
    x = leaf(2)
    with x.register_hook(lambda g: g * g):
        (first,) = tg.grad((x**2).sum(), x, create_graph=True)
    assert tg.grad(first.sum(), x)[0].item() == 16


def test_retain_grad_keeps_nothing_alive():
    gc.disable()
    try:
        h = leaf(1) * 2
        h.retain_grad()
        loss, reference = h.sum(), weakref.ref(h)
        del h
        assert reference() is None
        loss.backward()
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        (lambda g: g.sum(), tg.ShapeError),
        (lambda g: g.astype(tg.f64), tg.DTypeError),
        (lambda g: 1.0, TypeError),
    ],
)
def test_a_hook_must_give_a_gradient_like_its_own(hook, error):
    x = leaf(1, 2)
    x.register_hook(hook)
    with pytest.raises(error, match="a gradient hook"):
        x.sum().backward()
    assert x.grad is None


def test_what_cannot_have_a_hook():
    with pytest.raises(RuntimeError, match="retain_grad needs a Variable that gets a gradient"):
        tg.ones((2,)).retain_grad()
    with pytest.raises(tg.DTypeError, match="register_hook"):
        tg.arange(2).register_hook(print)
    with pytest.raises(TypeError, match="must be a function"):
        nn.ReLU().register_forward_hook(None)


class Scale(nn.Module):
    def forward(self, x: Variable[f32, D2], by: float = 1.0) -> Variable[f32, D2]:
        return x * by


def doubled(module, args, output):
    return output * 2


def test_forward_hooks_run_in_order_around_the_guarded_call():
    layer, x, calls = Scale(), tg.ones((1,)), []
    with (
        layer.register_forward_pre_hook(lambda module, args: args[0][None]),
        layer.register_forward_pre_hook(lambda m, a, k: (a, {"by": 3}), with_kwargs=True),
        layer.register_forward_hook(doubled),
        layer.register_forward_hook(lambda module, args, y: y[0] + 1, prepend=True),
        layer.register_forward_hook(lambda *given: calls.append(given), with_kwargs=True),
    ):
        assert layer(x).tolist() == [8]
    ((module, (given,), options, output),) = calls
    assert (module, given.shape, options, output.item()) == (layer, (1, 1), {"by": 3}, 8)
    with pytest.raises(tg.ShapeError):
        layer(x)


def test_a_hook_may_remove_itself():
    layer = nn.Identity()
    once = layer.register_forward_hook(lambda *_: once.remove())
    layer.register_forward_hook(doubled)
    assert [layer(tg.ones(())).item() for _ in range(2)] == [2, 2]
    once.remove()


def test_a_hook_is_no_member_and_goes_with_a_copy(recwarn):
    model = nn.Sequential(nn.Identity())
    handle = model[0].register_forward_hook(doubled)
    with model.register_forward_hook(nn.Linear(1, 1)):
        assert (model.state_dict(), len(model), recwarn.list) == ({}, 1, [])
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    handle.remove()
    assert [one(tg.ones(())).item() for one in (model, *twins)] == [1, 2, 2]


def test_a_replay_follows_hooks_and_what_they_read():
    model, x, settings = nn.Sequential(nn.Linear(1, 1, bias=False)), tg.ones((1, 1)), {"by": 2}
    weight, runs = model[0].weight, []

    @tg.jit
    def step():
        runs.append(0)
        model.zero_grad()
        model(x).sum().backward()
        return weight.grad

    def steady():
        values = [step().item(), step().item()]
        runs.clear()
        assert step().item() == values[0] == values[1] and not runs
        return values[0]

    assert steady() == 1
    with model[0].register_forward_hook(lambda module, args, y: y * settings["by"]):
        assert steady() == 2
        settings["by"] = 3
        assert steady() == 3
    with weight.register_hook(lambda g: g * settings["by"] + 1):
        assert steady() == 4
        settings["by"] = 4
        assert steady() == 5
    assert steady() == 1


@pytest.mark.parametrize("kept", [lambda y: y, lambda y: y.shape])
def test_a_hook_that_looks_misses_no_call_of_a_jitted_function(kept):
    layer, seen, latest = nn.Tanh(), [], tg.zeros(())
    layer.register_forward_hook(lambda module, args, y: latest.assign(args[0]))
    step = tg.jit(layer)
    for n in range(3):
        step(tg.full((), float(n)))
    assert latest.item() == 2
    hook = layer.register_forward_hook(lambda module, args, y: seen.append(kept(y)))
    with hook, pytest.warns(RuntimeWarning, match="a hook looks at each call"):
        for _ in range(6):
            step(tg.ones(()))
    step(tg.ones(()))
    assert len(seen) == 6


def test_hooks_that_a_jitted_function_sets_are_replayed():
    layer, runs = nn.Identity(), []

    @tg.jit
    def slope(x):
        runs.append(0)
        x.requires_grad = True
        with layer.register_forward_hook(doubled):
            h = layer(x)
        h.retain_grad()
        h.register_hook(lambda g: g + 1)
        (h * h).sum().backward()
        return h.grad

    assert [slope(tg.full((), float(n))).item() for n in range(4)] == [1, 5, 9, 13]
    assert len(runs) == 1


def test_a_dry_run_checks_hooks_and_leaves_no_gradient():
    h = leaf(1, 2) * 2
    h.retain_grad()
    with tg.dry_run():
        h.sum().backward(retain_graph=True)
        with h.register_hook(lambda g: g[:1]), pytest.raises(tg.ShapeError):
            h.sum().backward()
    assert h.grad is None
