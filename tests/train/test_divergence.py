"""What is not finite never replaces a snapshot."""

import math

import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.train import EarlyStopping, Snapshot, Trainer


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(Trainer, "_plot", lambda self: None)


def trainer_of(spoil, device, **options):
    model = nn.Linear(2, 1, device=device)
    batches = tg.data.batches(tg.randn((12, 2), device=device), batch_size=4)

    def step(x):
        loss = (model(x) ** 2).mean()
        return spoil(run, loss)

    run = Trainer(model, optim.SGD(model.parameters(), 0.1), step, batches, quiet=True, **options)
    return run


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("every", [None, 3])
def test_a_bad_loss_stops_the_run_which_can_go_on(tmp_path, device, bad, every):
    def spoil(run, loss):
        return loss + (bad if run.steps == 4 and run.optimizer.param_groups[0]["lr"] > 0.05 else 0)

    run = trainer_of(spoil, device, folder=tmp_path, snapshot_every=every)
    run.run(1)
    before = files(tmp_path)
    with pytest.raises(FloatingPointError, match=rf"at step 5: the loss is {bad}\..*restore\(\)"):
        run.run(3)
    assert files(tmp_path) == before
    run.restore()
    run.optimizer.param_groups[0]["lr"] = 0.01
    assert [record["step"] for record in run.run(3)] == [3, 6, 9]


def test_it_stops_without_a_folder_too(device):
    run = trainer_of(lambda run, loss: loss * (math.nan if run.steps else 1), device)
    with pytest.raises(FloatingPointError, match=r"at step 2: .*no snapshot"):
        run.run(1)
    assert device is not tg.CPU() or tg.isfinite(run.model.weight).all().item()


def test_weights_that_a_finite_loss_has_spoiled_are_not_saved(tmp_path, device):
    def spoil(run, loss):  # The root of 0 has no finite gradient.
        return (0 * loss).sqrt() if run.steps == 5 else loss

    run = trainer_of(spoil, device, folder=tmp_path, early_stopping=EarlyStopping("loss"))
    run.run(1)
    before = files(tmp_path)
    with pytest.raises(FloatingPointError, match=r"after step 6: model\.weight is not finite"):
        run.run(2)
    assert files(tmp_path) == before


def test_a_snapshot_takes_what_a_model_holds_on_purpose(tmp_path):
    model = nn.Module()
    model.transitions = nn.Parameter(tg.variable([0.0, -math.inf]))
    model.mask, model.unset = nn.Buffer(tg.zeros((2,))), nn.Buffer(tg.full((), math.nan))
    model.variance = nn.Buffer(tg.ones((2,)))
    snapshot = Snapshot(tmp_path / "state", model=model)
    snapshot.save(epoch=1)
    model.mask.assign(-math.inf)
    snapshot.save(epoch=2)
    for name, value in (("variance", math.inf), ("transitions", -math.inf)):
        getattr(model, name).assign(value)
        with pytest.raises(FloatingPointError, match=f"model.{name} is not finite"):
            snapshot.save(epoch=3)
        assert snapshot.restore() == {"epoch": 2}
