"""In replays an optimizer keeps its kernels, and still follows whatever is done to it."""

import copy

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.jit import record

OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.1),
    "momentum": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, dampening=0.1),
    "adamw": lambda parameters: optim.AdamW(parameters, 0.01),
}


def set_option(name, value):
    return lambda optimizer: optimizer.param_groups[0].update({name: value})


def restart_one(optimizer):
    optimizer.state.pop(optimizer.param_groups[0]["params"][1])


def recount_one(optimizer):
    optimizer.state[optimizer.param_groups[0]["params"][2]]["step"] = 100


CHANGES = [
    set_option("lr", 0.02),
    set_option("weight_decay", 0.5),
    lambda optimizer: optimizer.load_state_dict(optimizer.state_dict()),
    restart_one,
    recount_one,
    set_option("maximize", True),
    lambda optimizer: optimizer.state.clear(),
    lambda optimizer: optimizer.step(),
]


def training(make, device):
    tg.seed(1)
    model = nn.Sequential(nn.Linear(3, 4, device=device), nn.Tanh(), nn.Linear(4, 2, device=device))
    optimizer = make(model.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        tg.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return model, optimizer, step


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_changes_between_replays(make, device):
    batch = tg.randn((5, 3), device=device), tg.randint(0, 2, (5,), device=device)
    states = []
    for wrap in (copy.copy, tg.jit):
        model, optimizer, step = training(make, device)
        step = wrap(step)
        for change in [lambda optimizer: None, *CHANGES]:
            change(optimizer)
            for _ in range(5):
                step(*batch)
        states.append(model.state_dict() | optimizer.state_dict())
    assert states[0].keys() == states[1].keys()
    for key, plain in states[0].items():
        have, want = (x.to(tg.CPU()).numpy() for x in (states[1][key], plain))
        np.testing.assert_allclose(have * 1.0, want * 1.0, 1e-4, 1e-6, err_msg=key)


def test_a_graph_from_before_a_replayed_step_is_known_to_be_stale():
    model, _, step = training(OPTIMIZERS["sgd"], tg.CPU())
    step, batch = tg.jit(step), (tg.randn((5, 3)), tg.randint(0, 2, (5,)))
    for _ in range(5):
        step(*batch)
    loss = model(batch[0]).sum()
    step(*batch)
    with pytest.raises(RuntimeError, match="has changed since"):
        loss.backward()


def test_neighbouring_launches_are_one_call(monkeypatch, device, target):
    if target == "numpy":
        pytest.skip("NumPy's kernels are no launches")
    runs, bind = [], record.bind
    monkeypatch.setattr(record, "bind", lambda steps: runs.extend(bind(steps)) or runs)
    function = tg.jit(lambda x: tg.softmax(tg.relu(x @ x) @ x).exp())
    for _ in range(2):
        function(tg.randn((8, 8), device=device))
    assert len(runs) == 1
