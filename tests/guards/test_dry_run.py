"""`tg.dry_run()`, the paths in errors, and `tg.summary`."""

import contextlib
import copy
import pickle
import threading

import numpy as np
import pytest

import typedgrad as tg
from tests import targets
from typedgrad import CPU, CUDA, f32, nn, optim
from typedgrad.backends import devices
from typedgrad.core.modes import is_dry


def convnet(device):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, device=device),
        nn.BatchNorm2d(4, device=device),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(36, 5, device=device),
    )


def step(model, optimizer, device, batch=4):
    x, y = tg.randn((batch, 1, 8, 8), device=device), tg.randint(0, 5, (batch,), device=device)
    loss = tg.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optim.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss


def test_cuda_needs_no_driver_and_no_memory(monkeypatch):
    monkeypatch.setattr(devices, "own_backend", lambda device: pytest.fail(f"{device} was opened"))
    device = CUDA(3)
    with tg.dry_run():
        model = convnet(device)
        loss = step(model, optim.Adam(model.parameters()), device, batch=10**12)
        assert (loss.shape, loss.dtype, loss.device) == ((), f32, device)
        assert all(p.grad.shape == p.shape and p.grad.device is device for p in model.parameters())
        assert loss.item() == 1
        assert device.name and device.memory and device.capability
        device.synchronize()
        with pytest.raises(tg.DeviceError):
            loss.numpy()
        with pytest.raises(tg.DeviceError):
            model(tg.zeros((2, 1, 8, 8), device=CUDA(0)))


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("fails", [False, True])
def test_training_goes_on_as_if_it_had_not_happened(steps_before, fails):
    device = CPU()

    def train(with_dry_run):
        tg.seed(1)
        model = convnet(device)
        optimizer = optim.Adam(model.parameters(), lr=0.1)
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for _ in range(steps_before):
            step(model, optimizer, device)
        gradients = [p.grad for p in model.parameters()]
        if with_dry_run:
            with contextlib.suppress(tg.ShapeError), tg.dry_run():
                tg.seed(2)
                for _ in range(2):
                    step(model, optimizer, device)
                    schedule.step()
                model.load_state_dict(convnet(device).state_dict())
                next(model.parameters()).assign(0.0)
                next(model.parameters()).requires_grad = False
                model.eval()(tg.zeros((2, 1 + fails, 8, 8), device=device))
        assert all(p.grad is g for p, g in zip(model.parameters(), gradients, strict=True))
        losses = [step(model, optimizer, device).item() for _ in range(2)]
        return losses, {key: x.to(CPU()).numpy() for key, x in model.state_dict().items()}

    with targets.using("numpy"):
        np.testing.assert_equal(train(True), train(False))


def test_a_real_graph_survives_a_dry_write():
    weight = tg.ones((3,), requires_grad=True)
    loss = (weight * weight).sum()
    with tg.dry_run():
        weight.assign(5.0)
    loss.backward()
    assert weight.grad.tolist() == [2, 2, 2]


def test_a_value_changed_since_the_forward_pass_is_noticed():
    with tg.dry_run():
        weight = tg.ones((3,), requires_grad=True)
        loss = (weight * weight).sum()
        weight.assign(5.0)
        with pytest.raises(RuntimeError, match="has changed since the forward pass"):
            loss.backward()


@pytest.mark.parametrize(
    "use",
    [
        lambda x, real: x + 1,
        lambda x, real: real @ x,
        lambda x, real: x[0, 0].item(),
        lambda x, real: x.T.to(CPU()).numpy(),
        lambda x, real: x.sum(),
        lambda x, real: tg.softmax(x, axis=1),
        lambda x, real: real.assign(x),
        lambda x, real: x.assign(real),
        lambda x, real: pickle.dumps(x),
    ],
)
def test_what_was_made_inside_raises_outside(device, use):
    with tg.dry_run():
        made = [tg.ones((2, 2), device=device), tg.variable(np.ones((2, 2), f32), device=device)]
    for x in made:
        assert x.shape == (2, 2)
        assert "dry" in repr(x)
        with pytest.raises(RuntimeError, match="made in a dry run"):
            use(x, tg.ones((2, 2), device=device))


def test_placeholders_and_upper_bounds():
    with tg.dry_run():
        x = tg.randn((3, 4))
        assert (x.numpy().shape, x.numpy().dtype) == ((3, 4), f32)
        assert [type(y.item()) for y in (x.sum(), x.argmax(), (x > 0).any())] == [float, int, bool]
        assert x[x > 0].shape == tg.masked_select(x, x > 0).shape == (12,)
        assert x[x[:, 0] > 0].shape == (3, 4)
        assert copy.deepcopy(x).shape == (3, 4)
        assert tg.from_dlpack(np.from_dlpack(x)).shape == (3, 4)


def test_host_data_reads_as_it_is_until_it_is_written():
    values = np.arange(12).reshape(3, 4).T
    with tg.dry_run():
        labels = tg.variable(values)
        assert labels[::-1, 1:].tolist() == values[::-1, 1:].tolist()
        assert labels.to(CUDA()).max().item() == 11
        labels.assign(7)
        assert labels.max().item() == 1
    assert values.max() == 11


def test_it_is_per_thread_and_nests():
    sums = []

    @tg.dry_run()
    def rehearse():
        with tg.dry_run():
            pass
        thread = threading.Thread(target=lambda: sums.append(tg.ones((3,)).sum().item()))
        thread.start()
        thread.join()
        sums.append(tg.ones((3,)).sum().item())

    rehearse()
    assert sums == [3, 1]
    assert not is_dry()


def test_a_module_loses_what_it_cached_in_the_dry_run():
    class Caching(nn.Module):
        def __init__(self):
            self.masks, self.state, self.seen = {}, None, []

        def forward(self, x):
            mask = self.masks.setdefault(len(x), tg.ones(x.shape))
            self.state = self.last = x * mask + (0 if self.state is None else self.state)
            self.seen.append(x.shape)
            return self.state

    model, x = Caching(), tg.ones((2,))
    with tg.dry_run():
        model(x)
    assert not hasattr(model, "last")
    assert model(x).tolist() == [1, 1]
    assert model.seen == [(2,), (2,)]


class Block(nn.Module):
    def __init__(self, n_in, n_out):
        self.fc = nn.Linear(n_in, n_out)

    def forward(self, x):
        return nn.ReLU()(self.fc(x)) + x


class Encoder(nn.Module):
    def __init__(self, *widths):
        self.blocks = [Block(*pair) for pair in widths]

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Model(nn.Module):
    def __init__(self, *widths):
        self.encoder = Encoder(*widths)

    def forward(self, x):
        return self.encode(x)

    def encode(self, x):
        return self.encoder(x)


@pytest.mark.parametrize("method", ["__call__", "encode"])
def test_errors_give_the_module_path(method):
    x = tg.zeros((2, 4))
    with pytest.raises(
        tg.ShapeError, match=r"^Linear takes 5 .* \(in module encoder.blocks.2.fc\)$"
    ) as e:
        getattr(Model((4, 4), (4, 4), (5, 4)), method)(x)
    assert str(pickle.loads(pickle.dumps(e.value))) == str(e.value)
    with (
        pytest.raises(tg.ShapeError, match=r"^add .* \(in module encoder.blocks.1\)$"),
        tg.dry_run(),
    ):
        getattr(Model((4, 4), (4, 3)), method)(x)


def test_an_op_in_a_users_module_keeps_its_name_inside_sequential():
    with pytest.raises(tg.ShapeError, match=r"^add .* \(in module 1\)$"):
        nn.Sequential(nn.ReLU(), Block(4, 3))(tg.zeros((2, 4)))
    with pytest.raises(tg.ShapeError, match=r"^Linear [^()]*\(2, 4\) has 4$"):
        nn.Linear(5, 2)(tg.zeros((2, 4)))


def test_summary():
    model = convnet(CPU())
    next(model.parameters()).requires_grad = False
    table = tg.summary(model, tg.zeros((2, 1, 8, 8)))
    assert table.splitlines() == [
        "Layer  Type         Output        Parameters  FLOPs",
        "---------------------------------------------------",
        "0      Conv2d       (2, 4, 6, 6)          40  5,184",
        "1      BatchNorm2d  (2, 4, 6, 6)           8      0",
        "2      ReLU         (2, 4, 6, 6)           0      0",
        "3      MaxPool2d    (2, 4, 3, 3)           0      0",
        "4      Flatten      (2, 36)                0      0",
        "5      Dropout      (2, 36)                0      0",
        "6      Linear       (2, 5)               185    720",
        "---------------------------------------------------",
        "Total  Sequential   (2, 5)               233  5,904",
        "Trainable parameters: 197",
    ]
    assert (table.parameters, table.trainable, table.flops) == (233, 197, 5904)
    assert model.state_dict()["1.num_batches_tracked"].item() == 0


def test_summary_of_shared_and_repeated_layers():
    model = Model((4, 4), (4, 4))
    first, second = model.encoder.blocks
    second.fc.weight = first.fc.weight
    model.encoder.blocks.append(first)
    table = tg.summary(model, x=tg.zeros((3, 4)))
    assert [(row.path, row.calls, row.flops) for row in table.rows[:3]] == [
        ("encoder", 1, 288),
        ("encoder.blocks.0", 2, 192),
        ("encoder.blocks.0.fc", 2, 192),
    ]
    assert table.parameters == 24
    with pytest.raises(tg.ShapeError, match=r"encoder\.blocks\.0\.fc"):
        tg.summary(model, tg.zeros((3, 5)))
    with pytest.raises(TypeError, match=r"takes an nn\.Module"):
        tg.summary(tg.relu, tg.zeros((3,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda nn: nn.Conv2d(4, 6, 3, stride=2, groups=2), (2, 4, 9, 9)),
        (lambda nn: nn.ConvTranspose2d(4, 6, 3, stride=2), (2, 4, 5, 5)),
        (lambda nn: nn.Conv1d(4, 6, 3), (2, 4, 9)),
        (lambda nn: nn.GRU(4, 6, 2, batch_first=True, bidirectional=True), (2, 5, 4)),
    ],
)
def test_flops_are_pytorchs(build, shape):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        build(torch.nn)(torch.zeros(shape))
    assert tg.summary(build(nn), tg.zeros(shape)).flops == counter.get_total_flops()
