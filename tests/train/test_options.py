"""The Trainer's gradient accumulation, jitted steps and TensorBoard logs."""

import math
import struct

import numpy as np
import pytest

import typedgrad as tg
from tests.train.runs import outcome, trainer
from typedgrad import nn, optim


def regression(size, wrap=lambda step: step, device=None, calls=None, **options):
    """Two epochs on 23 rows, with nothing that depends on how they are grouped."""
    tg.seed(0)
    device, calls = device or tg.CPU(), [] if calls is None else calls
    model, rows = nn.Linear(3, 1, device=device), tg.randn((23, 3), device=device)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    def step(x):
        calls.append(0)
        return {"loss": ((model(x) - x[:, :1]) ** 2).mean(), "constant": 2.0}

    batches = tg.data.batches(rows, batch_size=size, shuffle=True)
    steps = 2 * math.ceil(len(batches) / options.get("accumulate", 1))
    options["step_schedule"] = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps)
    run = tg.train.Trainer(
        model, optimizer, wrap(step), batches, batches, max_grad_norm=2, quiet=True, **options
    )
    records = run.run(2)
    numbers = [record[name] for record in records for name in ("step", "loss", "val_loss")]
    return [*numbers, *model.weight.tolist()[0], model.bias.item()]


@pytest.mark.parametrize(("size", "count"), [(3, 3), (5, 2), (4, 9)])
def test_accumulated_batches_act_as_one(size, count):
    got = regression(size, accumulate=count, check=False)
    assert got == pytest.approx(regression(size * count, check=False), abs=1e-5)


def test_a_jitted_step_is_replayed_with_its_weight(device):
    calls, options = [], {"device": device, "accumulate": 3, "check": False}
    got = regression(3, jit=True, calls=calls, **options)
    assert got == pytest.approx(regression(3, **options), abs=1e-5)
    assert len(calls) == 5  # The first, a later and the short batch, and two for validation.


def test_a_step_that_is_jitted_already():
    calls = []
    assert regression(5, tg.jit, calls=calls) == pytest.approx(regression(5, check=False), abs=1e-6)
    assert len(calls) == 4


def test_a_run_that_is_interrupted_inside_a_group_resumes_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(tg.train.Trainer, "_plot", lambda self: None)
    options = {"accumulate": 4, "snapshot_every": 1, "check": False}
    trainer(tmp_path / "alone", **options).run(2)
    for batches in (6, 5):  # Each epoch has a group of four and one of two.
        run = trainer(tmp_path / "resumed", **options)
        turns = iter(range(batches - 1))

        def interrupt(module, args, turns=turns):
            if module.training and next(turns, None) is None:
                raise KeyboardInterrupt

        run.model.register_forward_pre_hook(interrupt)
        with pytest.raises(KeyboardInterrupt):
            run.run(2)
    trainer(tmp_path / "resumed", **options).run(2)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "alone")


def events_in(folder):
    from tensorboardX.proto.event_pb2 import Event

    for path in sorted(folder.iterdir(), key=lambda path: path.suffix):
        data = path.read_bytes()
        while data:  # A length, its checksum, the event, and its checksum.
            (length,) = struct.unpack("<Q", data[:8])
            yield Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_tensorboard_gets_steps_and_epochs_and_learns_of_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(tg.train.Trainer, "_plot", lambda self: None)
    for epochs in (1, 2):
        records = trainer(tmp_path, tensorboard=True, check=epochs == 1).run(epochs)
    events, curves = list(events_in(tmp_path / "tensorboard")), {}
    for event in events:
        for value in event.summary.value:
            curves.setdefault(value.tag, {})[event.step] = value.simple_value
    assert curves["val_loss"] == pytest.approx({x["step"]: x["val_loss"] for x in records})
    assert list(curves["steps/lr"]) == [6, 10, 12]
    recent = curves["steps/loss"]
    assert np.average([recent[10], recent[12]], weights=[32, 12]) == pytest.approx(
        records[1]["loss"]
    )
    assert [event.step for event in events if event.HasField("session_log")] == [1, 7]


def test_bad_options(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="accumulate"):
        trainer(accumulate=0)
    with pytest.raises(ValueError, match="needs a folder for tensorboard=True"):
        trainer(tensorboard=True)
    monkeypatch.setattr("typedgrad.io.extras.is_installed", lambda library: False)
    with pytest.raises(ModuleNotFoundError, match=r"typedgrad\[tensorboard\]"):
        trainer(tensorboard=tmp_path)
