import functools
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import typedgrad as tg
from tests.train.runs import outcome, trainer
from typedgrad import nn, optim
from typedgrad.train import EarlyStopping, Log, Metrics, Snapshot, Trainer


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(Trainer, "_plot", lambda self: None)


def test_learns_on_any_device(device):
    records = trainer(device=device).run(6)
    assert [(one["epoch"], one["step"]) for one in records] == [(n, 6 * n) for n in range(1, 7)]
    assert records[-1]["val_loss"] < 0.7 * records[0]["val_loss"]


def test_shows_a_bar_a_log_and_a_plot(tmp_path, capsys):
    records = trainer(tmp_path, quiet=False).run(1)
    assert [
        json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()
    ] == records
    printed = capsys.readouterr()
    assert printed.out.startswith("epoch 1  step 6  loss ")
    assert "epoch 1/1:" in printed.err
    with Image.open(tmp_path / "curves.png") as picture:
        assert picture.size == (900, 350)


def linear_run(step, rows=9, **options):
    model = nn.Linear(2, 1)
    batches = tg.data.batches(tg.randn((rows, 2)), batch_size=4, shuffle=True)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    return Trainer(
        model, optimizer, lambda x: step(model, x), batches, batches, quiet=True, **options
    )


def squares(model, x):
    return (model(x) ** 2).mean()


def test_a_plateau_is_stepped_after_each_epoch_and_resumes(tmp_path, no_plots):
    def rates(epochs):
        def after_epoch(record):
            plateau.step(record["val_loss"])

        model, batches = nn.Linear(2, 1), tg.data.batches(tg.zeros((1, 2)), batch_size=1)
        parts = model, optim.SGD(model.parameters(), lr=1), lambda x: 0 * model(x).sum()
        plateau = optim.lr_scheduler.ReduceLROnPlateau(parts[1], factor=0.5, patience=1)
        with pytest.raises(TypeError, match="after_epoch"):
            Trainer(*parts, batches, epoch_schedule=plateau)
        options = {"after_epoch": after_epoch, "also_save": {"plateau": plateau}}
        Trainer(*parts, batches, batches, folder=tmp_path, quiet=True, **options).run(epochs)
        return plateau.get_last_lr()

    assert [rates(2), rates(3)] == [[1], [0.5]]


def test_takes_the_steps_of_a_hand_written_loop():
    run = linear_run(squares)
    (record,) = run.run(1)
    tg.seed(0)
    twin, losses = linear_run(squares), []
    for (x,) in twin.batches:
        twin.model.zero_grad()
        (loss := squares(twin.model, x)).backward()
        twin.optimizer.step()
        losses += [loss.item()] * len(x)
    assert run.model.weight.tolist() == twin.model.weight.tolist()
    assert record["loss"] == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda model, x: model(x.T).mean(), {}, "training step on the first batch"),
        (lambda model, x: model(x).reshape(4).mean(), {}, "training step on the last batch"),
        (lambda model, x: model(x), {}, "rank 0"),
        (lambda model, x: {"error": squares(model, x)}, {}, 'Variable as "loss"'),
        (lambda model, x: None, {}, "gives NoneType"),
        (lambda model, x: squares(nn.Linear(2, 1), x), {}, "none of the optimizer's parameters"),
        (squares, {"evaluate": lambda x: x + x[0, :1, None].T.T[:0]}, "evaluation step"),
        (squares, {"early_stopping": EarlyStopping("val_accuracy")}, "got loss, val_loss"),
    ],
)
def test_a_fault_is_found_before_any_training(tmp_path, step, options, message):
    run = linear_run(step, folder=tmp_path / "run", **options)
    before = run.model.weight.tolist()
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        run.run(1)
    assert run.model.weight.tolist() == before
    assert not list(tmp_path.iterdir())


def test_a_dry_run_of_a_whole_run_writes_nothing(tmp_path):
    with tg.dry_run():
        run = trainer(tmp_path / "run", tg.CUDA(), early_stopping=EarlyStopping(), quiet=False)
        assert len(run.run(2)) == 2
    assert not list(tmp_path.iterdir())


def test_a_dry_run_leaves_the_epochs_still_to_do(tmp_path, no_plots):
    trainer(tmp_path / "alone").run(2)
    trainer(tmp_path / "tried").run(1)
    run = trainer(tmp_path / "tried")
    with tg.dry_run():
        run.run(2)
    run.run(2)
    assert outcome(tmp_path / "tried") == outcome(tmp_path / "alone")


def test_stops_early_and_keeps_the_best(tmp_path, no_plots):
    losses, weights = [3.0, 1.0, 1.0, float("nan"), 0.0], []

    def make():
        run = linear_run(
            squares,
            evaluate=lambda x: {"loss": losses[run.epoch]},
            early_stopping=EarlyStopping(patience=2),
            after_epoch=lambda record: weights.append(run.model.weight.tolist()),
            folder=tmp_path,
        )
        return run

    assert len(make().run(5)) == len(make().run(5)) == 4
    assert tg.load(tmp_path / "best.safetensors")["weight"].tolist() == weights[1]
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["val_loss"] is None


def test_resumes_with_the_same_bits(tmp_path, no_plots):
    trainer(tmp_path / "alone").run(3)
    for last in (5, 6, 7, 11):
        run = trainer(tmp_path / "broken", snapshot_every=2)

        def step(*batch, run=run, last=last, real=run._step):
            if run.steps == last:
                raise KeyboardInterrupt
            return real(*batch)

        run._step = step
        with pytest.raises(KeyboardInterrupt):
            run.run(3)
    trainer(tmp_path / "broken").run(3)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "alone")


def test_a_look_at_the_batches_between_epochs_does_not_disturb_resuming(tmp_path, no_plots):
    def make(name):
        run = trainer(tmp_path / name, after_epoch=lambda record: next(iter(run.batches)))
        return run

    make("alone").run(2)
    make("broken").run(1)
    make("broken").run(2)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "alone")


def test_changes_between_two_runs_are_kept(tmp_path, no_plots):
    run = linear_run(squares, folder=tmp_path)
    run.run(1)
    run.optimizer.param_groups[0]["lr"] = 0.0
    run.model.weight.assign(tg.ones((1, 2)))
    assert len(run.run(2)) == 2
    assert run.model.weight.tolist() == [[1, 1]]


def test_an_interrupted_epoch_is_left_out_of_the_means():
    def step(model, x):
        if run.steps == 2 and phase == [9]:
            raise KeyboardInterrupt
        return {"loss": squares(model, x), "phase": phase[0]}

    phase, run = [9], linear_run(step)
    with pytest.raises(KeyboardInterrupt):
        run.run(1)
    phase = [1]
    assert run.run(1)[0]["phase"] == 1


def test_a_data_set_may_keep_its_items():
    class Cached:
        __getitem__ = staticmethod(functools.cache(lambda index: tg.full((2,), 1.0 + index)))

        def __len__(self):
            return 3

    model = nn.Linear(2, 1)
    optimizer, batches = optim.SGD(model.parameters()), tg.data.loader(Cached(), batch_size=2)
    run = Trainer(model, optimizer, lambda x: x.mean() + 0 * squares(model, x), batches, quiet=True)
    assert run.run(1)[0]["loss"] == 2


def test_what_would_fail_after_an_epoch_fails_at_once(tmp_path, no_plots):
    run = linear_run(squares)
    run._step_schedule = optim.lr_scheduler.OneCycleLR(run.optimizer, 0.1, total_steps=6)
    with pytest.raises(ValueError, match=r"needs 9 more steps .* total_steps=6"):
        run.run(3)
    assert run.steps == 0
    assert len(run.run(2)) == 2

    with pytest.raises(TypeError, match="notes, a dict, which needs the methods state_dict"):
        linear_run(squares, folder=tmp_path, also_save={"notes": {}})
    (notes := nn.Module()).state_dict = lambda: {"title": "text"}
    with pytest.raises(TypeError, match="dry run of the saving of notes"):
        linear_run(squares, folder=tmp_path, also_save={"notes": notes}).check()


def test_a_log_takes_numbers_only():
    log = Log(echo=False)
    log.write(epoch=np.int64(1), loss=tg.ones(()))
    assert json.dumps(log.records) == '[{"epoch": 1, "loss": 1.0}]'
    with pytest.raises(TypeError, match="name is a str"):
        log.write(name="1")


def test_a_snapshot_of_format_1_still_resumes(tmp_path, device, no_plots):
    """It was saved after 8 steps, in the middle of the second epoch."""
    shutil.copy(
        Path(__file__).with_name("snapshot1.safetensors"), tmp_path / "snapshot.safetensors"
    )
    run, steps = trainer(tmp_path, device), []
    run._evaluate = lambda *batch: steps.append(run.steps) or run._step(*batch)
    records = run.run(2)
    assert 6 not in steps
    assert records[1]["loss"] == pytest.approx(0.75603, rel=1e-3)


def test_another_runs_snapshot_is_refused_and_kept(tmp_path, no_plots):
    linear_run(squares, folder=tmp_path).run(1)
    before = outcome(tmp_path)
    with pytest.raises(tg.io.FileFormatError, match="not a snapshot of this run"):
        trainer(tmp_path).run(1)
    assert outcome(tmp_path) == before


def test_the_parts_serve_a_hand_written_loop(tmp_path, device):
    def session():
        metrics, log = Metrics(), Log(tmp_path / "log.jsonl", echo=False)
        return metrics, log, Snapshot(tmp_path / "state", metrics=metrics, log=log)

    metrics, log, snapshot = session()
    assert snapshot.restore() == {}
    metrics.add(3, loss=tg.ones((), device=device), rate=0.5)
    log.write(epoch=1)
    snapshot.save(epoch=1)
    log.write(epoch=2)
    expected = tg.rand(()).item(), random.gauss(), np.random.randn()

    metrics, log, snapshot = session()
    assert snapshot.restore() == {"epoch": 1}
    metrics.add(1, loss=tg.full((), 5.0, device=device))
    assert metrics.means() == {"loss": 2, "rate": 0.5}
    assert metrics.means() == {}
    assert (tmp_path / "log.jsonl").read_text() == '{"epoch": 1}\n'
    assert (tg.rand(()).item(), random.gauss(), np.random.randn()) == expected


def test_without_mpi_nothing_is_wrapped():
    run = linear_run(squares)
    assert (tg.train.rank(), tg.train.world_size()) == (0, 1)
    assert tg.train.data_parallel(run.optimizer) is run.optimizer
    assert tg.train.shard(run.batches) is run.batches


def test_an_epoch_moves_only_the_numbers_that_it_prints(device):
    images, labels = (x[:50].to(device) for x in tg.data.fashion_sample().train)
    model = nn.Sequential(nn.Flatten(), nn.Linear(24 * 24, 10, device=device))

    def step(x, y):
        x = tg.data.cutout(tg.data.random_flip(tg.data.random_crop(x, 24, padding=2)), 4)
        x, soft = tg.data.mixup(*tg.data.cutmix(x.astype(tg.f32) / 255, y, 10))
        logits = model(x)
        return {"loss": tg.cross_entropy(logits, soft), "hard": tg.cross_entropy(logits, y)}

    batches = tg.data.batches(*tg.data.shuffle(images, labels), batch_size=32, shuffle=True)
    run = Trainer(
        model, optim.AdamW(model.parameters()), step, batches, max_grad_norm=1, quiet=True
    )
    with tg.profile() as report:
        run.run(1)
    printed = [] if device is tg.CPU() else [("download", ())] * 2
    assert [(move.direction, move.shape) for move in report.transfers] == printed
