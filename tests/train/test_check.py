"""The Trainer's check and `tg.summary` leave no trace."""

import functools
import itertools
import os
import queue
import random
import sqlite3
import sys
import threading

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.core.dry import isolation


def stateful_model(device, iterators=True):
    """It keeps state in every kind of place, and cannot be deep-copied."""
    calls, counter, cycle = 0, itertools.count(), itertools.cycle([1.0, 2.0, 3.0])
    own_random, numpy_random, table = random.Random(1), np.random.default_rng(1), np.zeros(1)

    @functools.cache
    def positions(n):
        return tg.randn((n,), device=device)

    @functools.lru_cache(maxsize=2)
    def mask(n):
        return tg.ones((n, 1), device=device)

    class Model(nn.Module):
        seen = 0

        def __init__(self):
            self.fc = nn.Linear(4, 4, device=device)
            self.scale, self.ready = nn.Buffer(tg.ones((), device=device)), False
            self.lock, self.head, self.history = threading.Lock(), None, []

        def forward(self, x):
            nonlocal calls
            if not self.ready:
                self.scale.assign(1 / x.std())
                self.head, self.ready = nn.Linear(4, 1, device=device), True
            with self.lock:
                calls += 1
            Model.seen += 1
            table[0] += 1
            self.history.append(len(x))
            numbers = [calls, Model.seen, len(self.history), table[0]]
            numbers += [next(counter), next(cycle)] if iterators else []
            draws = random.random(), np.random.rand(), own_random.random(), numpy_random.random()
            h = tg.dropout(self.fc(x * self.scale + positions(4)), 0.1) * mask(len(x))
            return self.head(h) + float(sum(numbers) / 100 + sum(draws))

    return Model()


def trainer_of(step, model=None, rows=10, device=None, **options):
    model = model or nn.Linear(4, 1)
    x = tg.randn((rows, 4), device=device or tg.CPU())
    batches = tg.data.batches(x, batch_size=4, shuffle=True)
    optimizer = optim.SGD(model.parameters(), lr=0.01)
    return tg.train.Trainer(
        model, optimizer, lambda x: step(model, x), batches, batches, quiet=True, **options
    )


def squares(model, x):
    return (model(x) ** 2).mean()


def bits(run):
    losses = [(record["loss"], record["val_loss"]) for record in run.run(2)]
    return losses, {key: x.tolist() for key, x in run.model.state_dict().items()}


def seed_all():
    for seed in (tg.seed, random.seed, np.random.seed):
        seed(0)


def test_training_gives_the_same_bits_with_and_without(device):
    def train(check):
        seed_all()
        model = stateful_model(device)
        if check:
            table = tg.summary(model, tg.zeros((3, 4), device=device))
            assert [row.path for row in table.rows] == ["fc", "head"]
            assert table.parameters == table.trainable == 25
        return bits(trainer_of(squares, model, device=device, check=check))

    assert train(True) == train(False)


def test_files_generators_and_data_sets_are_not_advanced(tmp_path, capfd):
    (tmp_path / "numbers").write_text("".join(f"{n}\n" for n in range(100)))

    def train(check):
        seed_all()
        log, halves = tmp_path / f"log{check}", (n / 2 for n in range(100))

        class Noisy:
            def __len__(self):
                return 6

            def __getitem__(self, index):
                return tg.full((4,), next(halves) + np.random.rand())

        def step(x):
            print("step")
            with log.open("a") as file:
                file.write("step\n")
            return squares(model, x) * int(numbers.readline()) / 1000

        model = nn.Linear(4, 1)
        batches = tg.data.loader(Noisy(), batch_size=4, workers=0)
        parts = model, optim.SGD(model.parameters()), step, batches, batches
        with (tmp_path / "numbers").open("rb", buffering=0) as numbers:
            result = bits(tg.train.Trainer(*parts, quiet=True, check=check))
        return result, log.read_text(), capfd.readouterr()

    assert train(True) == train(False)


def test_check_false_leaves_a_fault_to_the_real_step():
    run = trainer_of(lambda model, x: model(x).reshape(4).mean(), check=False)
    with pytest.raises(tg.ShapeError):
        run.run(1)
    assert run.steps == 2


def test_an_error_keeps_its_class_its_line_and_what_was_printed(capsys):
    class Unpicklable(LookupError):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def step(model, x):
        print(x.shape)
        raise Unpicklable(1, 2)

    with pytest.raises(Unpicklable, match="1 and 2\nTrainer found this before") as caught:
        trainer_of(step).run(1)
    assert "raise Unpicklable(1, 2)" in str(caught.value.__cause__)
    assert capsys.readouterr().out == "(4, 4)\n"


def selecting(model, x):
    keep = x[:, 0] > -5
    return squares(model, x[keep].reshape(int(keep.sum().item()), 4))


def test_a_step_whose_sizes_depend_on_values_is_no_false_alarm(device):
    run = trainer_of(selecting, nn.Linear(4, 1, device=device), device=device)
    if device is tg.CPU():
        run.run(1)
    else:
        with pytest.warns(UserWarning, match="needs real values"):
            run.run(1)
    assert run.steps == 3


def test_a_fault_behind_a_value_is_still_found_early():
    run = trainer_of(lambda model, x: selecting(model, x) + x.reshape(16).sum())
    with pytest.raises(tg.ShapeError, match="trial of the training step on the last batch"):
        run.run(1)
    assert run.steps == 0


def test_what_reaches_outside_ends_the_check_and_not_the_training(tmp_path):
    def run_with(action, reason):
        run = trainer_of(lambda model, x: (action(), squares(model, x))[1])
        with pytest.warns(UserWarning, match=f"could not check .*{reason}.*check=False") as caught:
            run.run(1)
        assert caught[0].filename == __file__

    names = (tmp_path / str(n) for n in itertools.count())
    run_with(lambda: next(names).mkdir(), "os.mkdir")
    assert len(list(tmp_path.iterdir())) == 6

    reading, writing = os.pipe()
    os.write(writing, b"123456.")
    run_with(lambda: os.read(reading, 1), "file descriptor")
    assert os.read(reading, 9) == b"."
    os.close(reading), os.close(writing)

    if sys.platform == "linux":
        shared = np.memmap(tmp_path / "shared", np.int64, "w+", shape=1)
        run_with(lambda: np.add(shared, 1, out=shared), "shared memory")
        assert shared[0] == 6


def test_a_step_that_waits_for_a_thread_does_not_hang(monkeypatch):
    monkeypatch.setattr(isolation, "_IDLE_SECONDS", 0.3)
    numbers = queue.Queue(1)
    feeder = threading.Thread(target=lambda: [numbers.put(1) for _ in range(6)], daemon=True)
    feeder.start()
    with pytest.warns(UserWarning, match="waits for another thread"):
        trainer_of(lambda model, x: squares(model, x) * numbers.get()).run(1)
    feeder.join()


LAZY = {"calls": 0}
TABLE = None


@pytest.fixture
def no_fork(monkeypatch):
    monkeypatch.delattr(os, "fork", raising=False)


def test_without_fork_all_that_can_be_reached_is_put_back(no_fork, device):
    def step(model, x):
        global TABLE
        LAZY["calls"] += 1
        TABLE = tg.rand((), device=device) if TABLE is None else TABLE
        return squares(model, x) * TABLE + LAZY["calls"]

    def train(check):
        global TABLE
        seed_all()
        TABLE, LAZY["calls"], model = None, 0, stateful_model(device, iterators=False)
        if check:
            assert tg.summary(model, tg.zeros((3, 4), device=device)).parameters == 25
        return bits(trainer_of(step, model, device=device, check=check))

    assert train(True) == train(False)
    run = trainer_of(lambda model, x: model(x).reshape(4).mean())
    with pytest.raises(tg.ShapeError, match="last batch"):
        run.run(1)
    assert run.steps == 0


def test_without_fork_what_cannot_be_put_back_is_not_touched(no_fork, tmp_path):
    def train(check):
        seed_all()
        return bits(trainer_of(squares, stateful_model(tg.CPU()), check=check))

    with pytest.warns(UserWarning, match="it uses a count"):
        assert train(True) == train(False)
    with pytest.warns(UserWarning, match="outside the process"):
        trainer_of(lambda model, x: (tmp_path / "log").write_text("") + squares(model, x)).check()
    assert not list(tmp_path.iterdir())


def test_summary_gives_its_table_whatever_the_model_does(tmp_path):
    def train(summarise):
        seed_all()
        model = stateful_model(tg.CPU(), iterators=False)
        outer = nn.Sequential(model)
        names = (tmp_path / f"{summarise}{n}" for n in itertools.count())
        outer.forward = lambda x: (next(names).mkdir(), model(x))[1]
        if summarise:
            with pytest.warns(UserWarning, match="in place, because .*os.mkdir") as caught:
                assert tg.summary(outer, tg.zeros((3, 4))).parameters == 25
            assert caught[0].filename == __file__
        return bits(trainer_of(squares, model, check=False))

    assert train(True) == train(False)


def test_an_error_that_only_the_copy_has_does_not_stop_training(tmp_path):
    asked, answers = queue.Queue(), queue.Queue()
    worker = threading.Thread(target=lambda: [*map(answers.put, iter(asked.get, None))])
    database = sqlite3.connect(tmp_path / "log.db", isolation_level=None)
    database.executescript("pragma synchronous = 0; create table losses (x)")
    (tmp_path / "note").write_text("old")

    def ask_the_worker():
        asked.put(1)
        try:
            answers.get(timeout=60 if worker.is_alive() else 0)
        except queue.Empty:
            raise RuntimeError("the worker has died") from None

    def read_back():
        (tmp_path / "note").write_text("1")
        int((tmp_path / "note").read_text())

    worker.start()
    try:
        for act in (
            ask_the_worker,
            read_back,
            lambda: database.execute("insert into losses values (1)"),
        ):
            run = trainer_of(lambda model, x, act=act: (act(), squares(model, x))[1])
            with pytest.warns(UserWarning, match="could not check"):
                run.run(1)
    finally:
        asked.put(None)
    assert database.execute("select count(*) from losses").fetchone() == (6,)  # With validation.
    database.close()
